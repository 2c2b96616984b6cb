"""A search: its space, its trials' identities, its winner, and the trials that then go on to `held_out`.

A search trial is known by its number, so the run folder alone says how far a search has come.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.config.sweep import Range, Sweep
from cachedsum.data.folds import TaskFold
from cachedsum.runs.cells import Cell, baseline_cell, baseline_cells, cached_cell, cached_cells
from cachedsum.runs.outcome import PENDING, Outcome, Point
from cachedsum.runs.trials import Identities, Row, Trial, settings_in_ids

SEED = 1_000_003
"""Search trials have a seed of their own, so that the winner's luck with it is not repeated in the final test."""

Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True)
class Search:
    sweep: Sweep
    identities: Identities
    task: TaskFold
    arm: Literal["cached", "baseline"]

    @cached_property
    def space(self) -> dict[str, list[Any] | Range]:
        space: dict[str, Any] = {"N": sorted(self.sweep.tails)}
        if self.arm == "cached":
            space["summarizer"] = sorted(self.sweep.tried_summarizers)
            designs = list(map(self.sweep.design_axes, space["summarizer"]))
            for axis in dict.fromkeys(axis for axes in designs for axis in axes):
                space[axis] = sorted({value for axes in designs for value in axes.get(axis, [0.0])})
        varied = self.sweep.setting_axes()
        return space | {
            name: values if isinstance(values, Range) else sorted(values) for name, values in varied.items()
        }

    @property
    def described_space(self) -> dict[str, Any]:
        return {
            name: values.model_dump() if isinstance(values, Range) else values for name, values in self.space.items()
        }

    @cached_property
    def trial_ids(self) -> list[str]:
        assert self.sweep.search
        space = self.described_space
        summarizers = [
            (self.identities.summaries[self.task, name], self.sweep.design_axes(name))
            for name in space.get("summarizer", ())
        ]
        data = str(self.task), self.identities.fingerprints[self.task]
        key = digest(METHOD_VERSION, data, space, summarizers, settings_in_ids(self.sweep.settings()))
        return [digest(key, number)[:16] for number in range(self.sweep.search.trials)]

    def cell(self, point: Point) -> Cell:
        if self.arm == "baseline":
            return baseline_cell(self.sweep, point["N"]).with_settings(point)
        # A summarizer that has axes of its own takes their first value in place of one that it lacks.
        axes = self.sweep.design_axes(point["summarizer"])
        design = (point[axis] if point[axis] in values else values[0] for axis, values in axes.items())
        return cached_cell(self.sweep, point["summarizer"], point["N"], *design).with_settings(point)

    def trial(self, trial_id: str, point: Point) -> Trial:
        return Trial.of(replace(self.cell(point), stage="search"), trial_id, self.task, SEED)

    def candidates(self) -> list[Trial]:
        """One trial for each design that it can draw, with the sweep's own settings."""
        cells = cached_cells(self.sweep) if self.arm == "cached" else baseline_cells(self.sweep)
        return list(self.identities.trials(self.task, cells, [SEED], set()))

    def rows(self, outcomes: Outcomes) -> list[Row]:
        """For the results table. A trial has no values until it has been drawn."""
        rows = []
        for number, trial_id in enumerate(self.trial_ids, 1):
            point = outcomes.get(trial_id, PENDING).point
            undrawn = {"trial_id": trial_id, **self.task._asdict(), "arm": self.arm, "stage": "search"}
            rows.append((self.trial(trial_id, point).row() if point else undrawn) | {"number": number})
        return rows

    def spent(self, outcomes: Outcomes) -> dict[str, Outcome]:
        return {trial_id: outcomes[trial_id] for trial_id in self.trial_ids if outcomes.get(trial_id, PENDING).point}

    def is_over(self, outcomes: Outcomes) -> bool:
        # From the last, which is drawn last: this is asked after every trial.
        return all(outcomes.get(trial_id, PENDING).point for trial_id in reversed(self.trial_ids))

    def finalists(self, outcomes: Outcomes, taken: set[str]) -> list[Trial]:
        """Once it is over: the winner on every seed, and its cell with the sweep's own settings."""
        scored = [outcome for outcome in self.spent(outcomes).values() if outcome.status == "done"]
        if not self.is_over(outcomes) or not scored:
            return []
        winner = self.cell(max(scored, key=lambda outcome: outcome.score or 0.0).point or {})
        cells = [replace(winner, stage="winner")]
        if (default := winner.with_settings(self.sweep.settings())) != winner:
            cells.append(replace(default, stage="default"))
        return list(self.identities.trials(self.task, cells, self.sweep.grid.seed, taken))


def plan_searches(sweep: Sweep, identities: Identities) -> list[Search]:
    arms: list[Literal["cached", "baseline"]] = ["cached", "baseline"] if sweep.summarizers else ["baseline"]
    return [Search(sweep, identities, task, arm) for task in identities.fingerprints for arm in arms if sweep.search]
