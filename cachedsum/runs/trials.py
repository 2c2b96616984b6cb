"""A trial is a cell with a task and a seed. Its id is a hash of all that decides its result."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from cachedsum.base.choices import ALL
from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.config.sweep import SETTINGS, Sweep
from cachedsum.data.folds import TaskFold
from cachedsum.runs.cells import Cell, planned_cells
from cachedsum.summaries.store import Need, SummaryStore

_FIRST_DEFAULTS = {"max_epochs": 10, "patience": 3, "learning_rate": 1e-3, "batch_size": 64}
_FIRST_DEFAULTS |= {"width": 128, "layers": 2, "heads": 2, "dropout": 0.0}
"""A trial's id leaves out a setting that has this value. Never change one, whatever becomes of the defaults."""
_LATER_SETTINGS: dict[str, float] = {}
"""Each setting that was added since, with the value that does what was done before. With that value it is in no id."""

_CELL_AXES = ("arm", "summarizer", "N", "S", "integration", "source", "refresh_hours")
DESIGN = ("task", *_CELL_AXES, "seed", "fold", "lag", "stage")
AXES = (*DESIGN, *SETTINGS)

Row = dict[str, Any]
"""Flat, as a row of `results.parquet` or a config of Ray Tune is."""


@dataclass(frozen=True, kw_only=True)
class Trial(Cell):
    trial_id: str
    task: str
    fold: int | None = None
    seed: int

    @classmethod
    def of(cls, cell: Cell, trial_id: str, task: TaskFold, seed: int) -> Self:
        return cls(**vars(cell), trial_id=trial_id, task=task.task, fold=task.fold, seed=seed)

    @property
    def task_fold(self) -> TaskFold:
        return TaskFold(self.task, self.fold)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        return cls(**{name: row[name] for name in ("trial_id", *DESIGN, "max_events")}).with_settings(row)

    def row(self) -> Row:
        design = {name: getattr(self, name) for name in ("trial_id", *DESIGN)}
        return design | dict.fromkeys(SETTINGS) | self.settings() | {"max_events": self.max_events}

    def need(self, store: SummaryStore) -> Need:
        """The summaries that it reads. A live one takes in the tail too, unless a control makes it stale."""
        assert self.window
        window = self.window._replace(tail=0) if store.summarizer.is_live and not self.lag else self.window
        return store.need(self.task_fold, window, self.seed, self.refresh)

    @property
    def name(self) -> str:
        """Readable, and safe as a folder's name."""
        sizes = self.N and f"N{self.N}", self.S and f"S{'all' if self.S == ALL else self.S}"
        parts = [self.task, self.stage != "grid" and self.stage, self.arm, self.lag, self.summarizer, *sizes]
        parts += [self.integration, self.source, self.refresh and f"every{self.refresh_hours:g}h"]
        parts += [self.stage != "search" and f"seed{self.seed}", self.fold is not None and f"fold{self.fold}"]
        return "_".join(safe_name(str(part))[:40] for part in parts if part)


def settings_in_ids(settings: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in settings.items() if value != _LATER_SETTINGS.get(name)}


def safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-") or "unnamed"


@dataclass(frozen=True)
class Identities:
    """What trial ids are made of."""

    fingerprints: Mapping[TaskFold, str]
    """Each task's data."""
    summaries: Mapping[tuple[TaskFold, str], str]
    """Each (task, summarizer)'s vectors."""

    def trials(self, task: TaskFold, cells: Iterable[Cell], seeds: list[int], taken: set[str]) -> Iterator[Trial]:
        """`taken` has the ids so far, and gets these."""
        for cell in cells:
            design = cell.design() | {"summarizer": self.summaries.get((task, cell.summarizer or ""))}
            settings = [
                {name: value for name, value in section if value != (_FIRST_DEFAULTS | _LATER_SETTINGS)[name]}
                for section in (cell.training, cell.model)
            ]
            for seed in seeds:
                trial_id = digest(METHOD_VERSION, self.fingerprints[task], design, settings, seed)[:16]
                if trial_id in taken:  # one task or summarizer under two names still needs a row for each
                    stage = {} if cell.stage == "grid" else {"stage": cell.stage}
                    trial_id = digest(trial_id, str(task), cell.design() | settings_in_ids(cell.settings()) | stage)[
                        :16
                    ]
                taken.add(trial_id)
                yield Trial.of(cell, trial_id, task, seed)


def plan_trials(sweep: Sweep, identities: Identities) -> list[Trial]:
    cells, taken = planned_cells(sweep), set[str]()
    return [
        trial for task in identities.fingerprints for trial in identities.trials(task, cells, sweep.grid.seed, taken)
    ]
