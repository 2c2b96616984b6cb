"""A sweep's trials and their identities."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from cachedsum.choices import Integration, Source
from cachedsum.config import Architecture, Sweep, Training
from cachedsum.data.windows import Window
from cachedsum.hashing import digest

METHOD_VERSION = 1
"""Part of every trial id. Raise it with any change that alters results, so that older results are not reused."""

Arm = Literal["baseline", "cached", "oracle"]
AXES = ("task", "arm", "summarizer", "N", "S", "integration", "source", "seed")


@dataclass(frozen=True)
class Trial:
    trial_id: str
    task: str
    training: Training
    model: Architecture
    arm: Arm
    N: int
    seed: int
    S: int | None = None
    summarizer: str | None = None
    integration: Integration | None = None
    source: Source | None = None

    @property
    def events_read(self) -> int:
        return self.N + (self.S or 0) if self.arm == "oracle" else self.N

    @property
    def window(self) -> Window | None:
        return Window(self.N, self.S, self.source) if self.S and self.source else None

    def axes(self) -> dict[str, Any]:
        return {axis: getattr(self, axis) for axis in AXES}

    @property
    def name(self) -> str:
        """Readable, and safe as a folder's name."""
        size = f"N{self.N}" + (f"_S{self.S}" if self.S else "")
        parts = [self.task, self.arm, self.summarizer, size, self.integration, self.source, f"seed{self.seed}"]
        return "_".join(safe_name(part)[:40] for part in parts if part)


def safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-") or "unnamed"


def plan_trials(sweep: Sweep, fingerprints: Mapping[str, str], summaries: Mapping[tuple[str, str], str]) -> list[Trial]:
    """`fingerprints` stand for each task's data, and `summaries` for each (task, summarizer)'s vectors."""
    # Defaults are left out, so that a setting which is added later changes no id.
    settings = sweep.training.model_dump(exclude_defaults=True), sweep.model.model_dump(exclude_defaults=True)
    trials: dict[str, Trial] = {}
    for task, fingerprint in fingerprints.items():
        for cell, seed in itertools.product(_cells(sweep), sweep.grid.seed):
            content = cell | {"summarizer": summaries.get((task, cell.get("summarizer", "")))}
            trial_id = digest(METHOD_VERSION, fingerprint, content, settings, seed)[:16]
            if trial_id in trials:  # one task or summarizer under two names still needs a row for each
                trial_id = digest(trial_id, task, cell)[:16]
            trials[trial_id] = Trial(trial_id, task, sweep.training, sweep.model, seed=seed, **cell)
    return list(trials.values())


def _cells(sweep: Sweep) -> Iterator[dict[str, Any]]:
    grid = sweep.grid
    yield from ({"arm": "baseline", "N": n} for n in grid.N)
    axes: dict[str, Any] = {"summarizer": list(sweep.summarizers), "N": grid.N, "S": grid.S, "source": grid.source}
    for *values, integration in itertools.product(*axes.values(), grid.integration):
        yield {"arm": "cached", "integration": integration, **dict(zip(axes, values, strict=True))}
    yield from ({"arm": "oracle", "N": n, "S": s} for n, s in sweep.oracle_cells)
