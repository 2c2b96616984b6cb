"""The train rows that the audit looks at, and those of their events that the sweep's models can read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.histories import Histories
from cachedsum.data.splits import TRAIN
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import ENDLESS, USUAL_DEPTH, WHOLE, Depth

MOST_GROUPS = 12

_MOST_ROWS, _FEWEST_ROWS, _MOST_EVENTS = 6_000, 1_500, 8_000_000
_ROWS_PER_GROUP = 100


class Reach(NamedTuple):
    """What any model of a sweep reads of a history."""

    last: int
    """So many of the newest events."""
    first: int = 0
    background: bool = False
    """Static facts and the birth, however long ago."""
    dates: bool = False
    """The calendar, and not only the time between events."""

    def describe(self) -> str:
        if self.last == ENDLESS:
            return "whole histories"
        ends = f"the first {self.first:,} and " if self.first else ""
        background = "static facts and " if self.background and not self.first else ""
        return f"{background}{ends}the last {self.last:,} events of each history"


@dataclass(frozen=True)
class Sample:
    data: TaskData
    reach: Reach
    rows: np.ndarray
    """Of `data`, one per subject, so that they are independent."""
    groups: dict[str, np.ndarray]
    """Sets of those rows, by their label, that a leak would give away."""
    is_left_out: np.ndarray
    """Per code, whether to treat it as excluded."""
    previous_label_time: np.ndarray
    """`STATIC` for a subject's first row."""
    only_since_previous_label: bool = False

    @classmethod
    def draw(cls, histories: Histories, reach: Reach, copies: np.ndarray) -> Self:
        """`copies` are subjects that repeat another's record. A label and its copy would seem to predict each other."""
        cohort, random = histories.cohort, np.random.default_rng(0)
        rows = _one_row_per_subject(cohort, cohort.rows(TRAIN), random)
        rows = random.permutation(rows[~np.isin(cohort.subject_id[rows], copies)])
        groups = cohort.kind.groups(cohort.label[rows])
        groups = {name: member for name, member in groups.items() if MIN_SUBJECTS <= member.sum() < len(rows)}
        groups = dict(sorted(groups.items(), key=lambda group: -group[1].sum())[:MOST_GROUPS])
        events = np.cumsum(np.minimum(cohort.length[rows], reach.first + reach.last))
        is_taken = np.arange(len(rows)) < np.clip(np.searchsorted(events, _MOST_EVENTS), _FEWEST_ROWS, _MOST_ROWS)
        for member in groups.values():  # a rare outcome would otherwise hardly be in the sample
            is_taken[np.flatnonzero(member)[:_ROWS_PER_GROUP]] = True
        groups = {name: member[is_taken] for name, member in groups.items()}
        rows, in_order = rows[is_taken], np.sort(rows[is_taken])
        has_previous = (rows > 0) & (cohort.subject_id[rows - 1] == cohort.subject_id[rows])
        previous_time = np.where(has_previous, cohort.prediction_time[rows - 1], STATIC)
        data = histories.take(in_order).load(WHOLE)
        return cls(
            data, reach, np.searchsorted(in_order, rows), groups, np.zeros(len(cohort.codes), bool), previous_time
        )

    def without(self, codes: np.ndarray) -> Self:
        return replace(self, is_left_out=self.is_left_out | codes) if codes.any() else self

    @cached_property
    def events(self) -> "SampledEvents":
        cohort, reach, data = self.data.cohort, self.reach, self.data
        # More than the models read, so that other events can move up in the place of those that are left out.
        depth = Depth(max(reach.first, USUAL_DEPTH.first), max(reach.last, USUAL_DEPTH.last))
        at, row = cohort.usual_events(self.rows, depth)
        is_kept = ~self.is_left_out[data.events.code[at]]
        at, row = at[is_kept], row[is_kept]

        bounds, number = np.searchsorted(row, np.arange(len(self.rows) + 1)), np.arange(len(row))
        later = bounds[row + 1] - 1 - number
        is_read = (later < reach.last) | (number - bounds[row] < reach.first)
        if reach.background:
            is_read |= (data.raw.time[at] == STATIC) | cohort.is_birth[data.events.code[at]]
        if self.only_since_previous_label:
            is_read &= data.raw.time[at] > self.previous_label_time[row]
        at = at[is_read]
        text = data.raw.text[at] if len(data.raw.text) else None
        columns = data.events.code[at], data.raw.time[at], data.raw.value[at], text
        return SampledEvents(row[is_read], *columns, later[is_read])


@dataclass(frozen=True)
class SampledEvents:
    """In the order of the sample's rows, and oldest first within each."""

    row: np.ndarray
    code: np.ndarray
    time: np.ndarray
    value: np.ndarray
    text: np.ndarray | None
    """None if no model reads texts."""
    later: np.ndarray
    """How many of the row's events follow."""

    @cached_property
    def by_code(self) -> np.ndarray:
        """Their order by code, row and time."""
        return np.sort(self.code.astype(np.int64) << 32 | np.arange(len(self.code))) & 0xFFFF_FFFF


def _one_row_per_subject(cohort: Cohort, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Where a subject has several, a row's chance is in inverse proportion to how common its label is."""
    _, label, counts = np.unique(cohort.label[rows], return_inverse=True, return_counts=True)
    rows = rows[np.argsort(random.exponential(counts[label]))]
    return rows[np.unique(cohort.subject_id[rows], return_index=True)[1]]
