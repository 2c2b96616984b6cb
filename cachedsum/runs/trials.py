"""A sweep's trials and their identities."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from cachedsum.base.choices import ALL, Integration, Source
from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.config.sweep import SETTINGS, Architecture, Sweep, Training
from cachedsum.data.windows import ENDLESS, Window

_UNSTATED_IN_IDS = {"max_epochs": 10, "patience": 3, "learning_rate": 1e-3, "batch_size": 64}
_UNSTATED_IN_IDS |= {"width": 128, "layers": 2, "heads": 2, "dropout": 0.0}
"""An id leaves out a setting that has this value. Never change one, whatever becomes of the defaults.

A new setting is added here with the value that does what was done before it existed, and so changes no id.
"""

Arm = Literal["baseline", "cached", "oracle", "shuffled", "no_tail", "stale", "logistic", "trees"]
Stage = Literal["grid", "search", "winner", "default"]
DESIGN = ("task", "arm", "summarizer", "N", "S", "integration", "source", "seed", "lag", "stage")
AXES = (*DESIGN, *SETTINGS)

Cell = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    trial_id: str
    task: str
    training: Training
    model: Architecture
    arm: Arm
    seed: int
    N: int | None = None
    S: int | None = None
    summarizer: str | None = None
    integration: Integration | None = None
    source: Source | None = None
    lag: int | None = None
    """How many events before the tail's start a stale summary ends."""
    max_events: int | None = None
    """What an oracle of the whole history reads at most."""
    stage: Stage = "grid"

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From `values()`, or any mapping that has its keys."""

        def given(names: Iterable[str]) -> dict[str, Any]:
            return {name: values[name] for name in names if values.get(name) is not None}

        training, model = Training(**given(Training.model_fields)), Architecture(**given(Architecture.model_fields))
        return cls(**given(own.name for own in fields(cls)), training=training, model=model)

    @property
    def has_network(self) -> bool:
        return self.N is not None

    @property
    def events_read(self) -> int:
        if self.N is None:
            return ENDLESS
        if self.arm == "oracle":
            return self.max_events or self.N + (self.S or 0)
        return 0 if self.arm == "no_tail" else self.N

    @property
    def window(self) -> Window | None:
        return Window(self.N + (self.lag or 0), self.S, self.source) if self.N and self.S and self.source else None

    def axes(self) -> dict[str, Any]:
        settings = self.training.model_dump() | self.model.model_dump() if self.has_network else dict.fromkeys(SETTINGS)
        return {axis: getattr(self, axis) for axis in DESIGN} | settings

    def values(self) -> dict[str, Any]:
        return {"trial_id": self.trial_id, **self.axes(), "max_events": self.max_events}

    @property
    def name(self) -> str:
        """Readable, and safe as a folder's name."""
        sizes = self.N and f"N{self.N}", self.S and f"S{'all' if self.S == ALL else self.S}"
        parts = [self.task, self.stage != "grid" and self.stage, self.arm, self.lag, self.summarizer, *sizes]
        parts += [self.integration, self.source, self.stage != "search" and f"seed{self.seed}"]
        return "_".join(safe_name(str(part))[:40] for part in parts if part)


def safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-") or "unnamed"


@dataclass(frozen=True)
class Identities:
    """What trial ids are made of."""

    fingerprints: Mapping[str, str]
    """Each task's data."""
    summaries: Mapping[tuple[str, str], str]
    """Each (task, summarizer)'s vectors."""

    def trials(self, task: str, cells: Iterable[Cell], seeds: list[int], taken: set[str]) -> Iterator[Trial]:
        """A cell holds its settings too. `taken` has the ids so far, and gets these."""
        for cell in cells:
            values = Trial.of({**cell, "trial_id": "", "task": task, "seed": 0})
            settings = [
                {name: value for name, value in section if value != _UNSTATED_IN_IDS[name]}
                for section in (values.training, values.model)
            ]
            content = {key: own for key, own in cell.items() if key not in (*SETTINGS, "stage") and own is not None}
            content["summarizer"] = self.summaries.get((task, cell.get("summarizer") or ""))
            for seed in seeds:
                trial_id = digest(METHOD_VERSION, self.fingerprints[task], content, settings, seed)[:16]
                if trial_id in taken:  # one task or summarizer under two names still needs a row for each
                    trial_id = digest(trial_id, task, cell)[:16]
                taken.add(trial_id)
                yield replace(values, trial_id=trial_id, seed=seed)


def plan_trials(sweep: Sweep, identities: Identities) -> list[Trial]:
    """The grid. Under a search, which plans its own trials, that is the oracles alone."""
    if sweep.search:
        cells = [cell | sweep.settings() | {"stage": "default"} for cell in sweep.oracle_cells]
    else:
        cached = sweep.cached_cells()
        cells = [*({"arm": "baseline", "N": n} for n in sweep.tails), *cached, *sweep.oracle_cells]
        cells += [
            cell | control
            for control in sweep.controls.of_cached()
            for cell in cached
            if control in sweep.controls.of_cached(cell["source"])
        ]
        axes = sweep.setting_axes()
        settings = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        cells = [cell | sweep.settings() | own for cell in cells for own in settings] + sweep.controls.of_history()
    taken: set[str] = set()
    return [
        trial for task in identities.fingerprints for trial in identities.trials(task, cells, sweep.grid.seed, taken)
    ]
