"""The cells of a sweep's grid. A cell is a model with all its settings; with a task and a seed it is a trial."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from cachedsum.base.choices import ALL, IntegrationName, Source
from cachedsum.base.durations import HOUR
from cachedsum.config.sweep import OWN_PART, SETTINGS, Architecture, Sweep, Training
from cachedsum.data.windows import ENDLESS, Window
from cachedsum.runs import controls

Stage = Literal["grid", "search", "winner", "default"]
SERVED_ARMS = ("baseline", "cached", "oracle")
"""Any other arm is a control."""
WITHOUT = "without "


@dataclass(frozen=True)
class Cell:
    arm: str
    N: int | None = None
    """None for a control that has no network."""
    S: int | None = None
    summarizer: str | None = None
    integration: IntegrationName | None = None
    source: Source | None = None
    refresh_hours: float | None = None
    """0 if each prediction has a new summary."""
    lag: int | None = None
    """How many events before the tail's start a stale summary ends."""
    max_events: int | None = None
    """What an oracle of the whole history reads at most."""
    stage: Stage = "grid"
    training: Training = field(default_factory=Training)
    model: Architecture = field(default_factory=Architecture)

    @property
    def has_network(self) -> bool:
        return self.N is not None

    @property
    def variation(self) -> controls.Variation:
        return controls.Variation() if self.arm in SERVED_ARMS or self.left_out else controls.variation(self.arm)

    @property
    def left_out(self) -> str | None:
        """The part of a joined summary that this control does without."""
        return self.arm.removeprefix(WITHOUT) if self.arm.startswith(WITHOUT) else None

    @property
    def events_read(self) -> int:
        if self.N is None:
            return ENDLESS
        if self.arm == "oracle":
            return self.max_events or self.N + (self.S or 0)
        return self.N if self.variation.reads_tail else 0

    @property
    def refresh(self) -> int:
        """In microseconds."""
        return round((self.refresh_hours or 0) * HOUR)

    @property
    def window(self) -> Window | None:
        """A scheduled summary cannot know what a later tail will hold, so it leaves out nothing."""
        if not (self.N and self.S and self.source):
            return None
        return Window(0 if self.refresh else self.N + (self.lag or 0), self.S, self.source)

    def design(self) -> dict[str, str | int]:
        """What applies to this cell, apart from its settings and stage."""
        axes = "arm", "N", "S", "summarizer", "integration", "source", "lag", "max_events"
        design = {axis: getattr(self, axis) for axis in axes if getattr(self, axis) is not None}
        return design | {"refresh": self.refresh} if self.refresh else design

    def settings(self) -> dict[str, float]:
        return self.training.model_dump() | self.model.model_dump() if self.has_network else {}

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        """Of the values, those that are keys of `training` or `model`."""
        merged = self.settings() | {name: values[name] for name in SETTINGS if values.get(name) is not None}
        training = {name: merged.pop(name) for name in Training.model_fields if name in merged}
        return replace(self, training=Training.model_validate(training), model=Architecture.model_validate(merged))


def baseline_cell(sweep: Sweep, n: int) -> Cell:
    return Cell("baseline", n, training=sweep.training, model=sweep.model)


def cached_cell(
    sweep: Sweep,
    summarizer: str,
    n: int,
    s: int,
    source: Source,
    integration: IntegrationName,
    refresh_hours: float = 0.0,
) -> Cell:
    source = "recent" if s == ALL else source  # the whole history is one window, from either end
    return Cell(
        "cached", n, s, summarizer, integration, source, refresh_hours, training=sweep.training, model=sweep.model
    )


def baseline_cells(sweep: Sweep) -> list[Cell]:
    return [baseline_cell(sweep, n) for n in sweep.tails]


def cached_cells(sweep: Sweep) -> list[Cell]:
    cells = (
        cached_cell(sweep, summarizer, *values)
        for summarizer in sweep.tried_summarizers
        for values in itertools.product(sweep.tails, *sweep.design_axes(summarizer).values())
    )
    return list(dict.fromkeys(cells))


def oracle_cells(sweep: Sweep) -> list[Cell]:
    if (oracle := sweep.oracle) is None:
        return []
    return [
        replace(baseline_cell(sweep, n), arm="oracle", S=s, max_events=oracle.max_events if s == ALL else None)
        for n in sweep.tails
        if n in (oracle.N or sweep.tails)
        for s in oracle.S
    ]


def planned_cells(sweep: Sweep) -> list[Cell]:
    """The whole grid. Under a search, which draws its cells as it goes, that is the oracles alone."""
    if sweep.search:
        return [replace(cell, stage="default") for cell in oracle_cells(sweep)]
    cached = cached_cells(sweep)
    cells = [*baseline_cells(sweep), *cached, *oracle_cells(sweep)]
    for name, lag in sweep.controls.variations():
        cells += [replace(cell, arm=name, lag=lag) for cell in cached if controls.variation(name).suits(cell)]
    for cell in cached:
        parts = sweep.summarizers[cell.summarizer or ""].parts
        cells += [replace(cell, arm=WITHOUT + part) for part in ([*parts, OWN_PART] if parts else [])]
    axes = sweep.setting_axes()
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    cells = [cell.with_settings(values) for cell in cells for values in combinations]
    return cells + [Cell(name) for name in sweep.controls.history_models()]
