"""A search: its space, its trials' identities, its winner, and the trials that then go on to `held_out`.

A search trial is known by its number, so the run folder alone says how far a search has come.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.config.sweep import SETTINGS, Range, Sweep, cached_cell
from cachedsum.runs.trials import Identities, Trial

SEED = 1_000_003
"""Search trials have a seed of their own, so that the winner's luck with it is not repeated in the final test."""

Outcomes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Search:
    sweep: Sweep
    identities: Identities
    task: str
    arm: Literal["cached", "baseline"]

    @cached_property
    def space(self) -> dict[str, list[Any] | Range]:
        space: dict[str, Any] = {"N": sorted(self.sweep.tails)}
        if self.arm == "cached":
            space["summarizer"] = sorted(self.sweep.summarizers)
            for axis in ("S", "source", "integration"):
                space[axis] = sorted(
                    {own for name in space["summarizer"] for own in self.sweep.design_axes(name)[axis]}
                )
        varied = self.sweep.setting_axes()
        return space | {name: own if isinstance(own, Range) else sorted(own) for name, own in varied.items()}

    @property
    def described_space(self) -> dict[str, Any]:
        return {name: own.model_dump() if isinstance(own, Range) else own for name, own in self.space.items()}

    @cached_property
    def trial_ids(self) -> list[str]:
        assert self.sweep.search
        space = self.described_space
        summarizers = [
            (self.identities.summaries[self.task, name], self.sweep.design_axes(name))
            for name in space.get("summarizer", ())
        ]
        data = self.task, self.identities.fingerprints[self.task]
        key = digest(METHOD_VERSION, data, space, summarizers, self.sweep.settings())
        return [digest(key, number)[:16] for number in range(self.sweep.search.trials)]

    def cell(self, point: Mapping[str, Any]) -> dict[str, Any]:
        settings = self.sweep.settings() | {name: point[name] for name in SETTINGS if name in point}
        if self.arm == "baseline":
            return {"arm": "baseline", "N": point["N"], **settings}
        # A summarizer that has axes of its own takes their first value in place of one that it lacks.
        axes = self.sweep.design_axes(point["summarizer"])
        design = (point[axis] if point[axis] in values else values[0] for axis, values in axes.items())
        return cached_cell(point["summarizer"], point["N"], *design) | settings

    def trial(self, trial_id: str, point: Mapping[str, Any]) -> Trial:
        return Trial.of(self.cell(point) | {"trial_id": trial_id, "task": self.task, "seed": SEED, "stage": "search"})

    def rows(self, outcomes: Outcomes) -> list[dict[str, Any]]:
        """For the results table. A trial has no values until it has been drawn."""
        undrawn = {"task": self.task, "arm": self.arm, "stage": "search"}
        return [
            {"trial_id": trial_id, "number": number}
            | (self.trial(trial_id, point).axes() if (point := outcomes.get(trial_id, {}).get("point")) else undrawn)
            for number, trial_id in enumerate(self.trial_ids, 1)
        ]

    def spent(self, outcomes: Outcomes) -> dict[str, Mapping[str, Any]]:
        return {own: outcomes[own] for own in self.trial_ids if "point" in outcomes.get(own, {})}

    def finalists(self, outcomes: Outcomes, taken: set[str]) -> list[Trial]:
        """Once the budget is spent: the winner on every seed, and its cell with the sweep's own settings."""
        spent = self.spent(outcomes)
        scored = [own for own in spent.values() if own["status"] == "done"]
        if len(spent) < len(self.trial_ids) or not scored:
            return []
        winner = self.cell(max(scored, key=lambda own: own["score"])["point"])
        cells = [winner | {"stage": "winner"}]
        if (default := winner | self.sweep.settings()) != winner:
            cells.append(default | {"stage": "default"})
        return list(self.identities.trials(self.task, cells, self.sweep.grid.seed, taken))


def plan_searches(sweep: Sweep, identities: Identities) -> list[Search]:
    arms: list[Any] = ["cached"] * bool(sweep.summarizers) + ["baseline"]
    return [Search(sweep, identities, task, arm) for task in identities.fingerprints for arm in arms if sweep.search]
