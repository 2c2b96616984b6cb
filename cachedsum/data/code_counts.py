"""What each subject's history has of each code. Every split's counts, and every fold's, are sums of these."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cachedsum.base.durations import DAY
from cachedsum.data import windows
from cachedsum.data.meds import Timeline, is_birth
from cachedsum.data.scaling import ValueCounts
from cachedsum.data.splits import SPLITS, TRAIN
from cachedsum.data.tables import STATIC


@dataclass(frozen=True)
class CodeCounts:
    timeline: Timeline
    start: np.ndarray
    end: np.ndarray
    """Of one history per subject."""

    # One entry per history and code in it.
    history: np.ndarray
    code: np.ndarray
    events: np.ndarray
    values: np.ndarray
    is_static: np.ndarray
    last_value: np.ndarray
    described_value: np.ndarray
    """What a table of characteristics shows: the last value or, for a birth, the age in years."""

    @classmethod
    def of(cls, timeline: Timeline, start: np.ndarray, end: np.ndarray, prediction_time: np.ndarray) -> Self:
        at, history = windows.positions(start, end), np.repeat(np.arange(len(start), dtype=np.int32), end - start)
        # Small integers are sorted in linear time.
        order = np.argsort(timeline.code[at].astype(np.min_scalar_type(len(timeline.codes))), kind="stable")
        at, history = at[order], history[order]
        code = timeline.code[at]
        first = windows.run_starts(code.astype(np.int64) * len(start) + history)
        bounds, history, code = np.append(first, len(at)), history[first], code[first]

        measured = np.flatnonzero(np.isfinite(timeline.value[at]))
        measured_before = np.searchsorted(measured, bounds)
        values, last_value = np.diff(measured_before), np.full(len(first), np.nan, np.float32)
        last_value[values > 0] = timeline.value[at[measured[measured_before[1:][values > 0] - 1]]]
        time, described_value = timeline.time[at[first]], last_value.copy()
        born = is_birth(timeline.codes)[code] & (time != STATIC)
        described_value[born] = (prediction_time[history[born]] - time[born]) / (365.25 * DAY)
        per_code = history, code, np.diff(bounds), values, time == STATIC, last_value, described_value
        return cls(timeline, start, end, *per_code)

    def by_split(self, split: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that `merging` adds up, given each history's split. Codes that no history has are left out."""
        timeline = self.timeline
        used, code = np.unique(self.code, return_inverse=True)
        in_train, cell = split[self.history] == TRAIN, code * len(SPLITS) + split[self.history]
        most_values = np.zeros(len(used), np.int64)
        np.maximum.at(most_values, code[in_train], self.values[in_train])

        def per_split(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(cell, weights, len(used) * len(SPLITS)).reshape(-1, len(SPLITS)).astype(np.int64)

        is_read = windows.covered(self.start[split == TRAIN], self.end[split == TRAIN], len(timeline.code))
        new_code = np.searchsorted(used, np.arange(len(timeline.codes)))
        value_counts = {
            "value": ValueCounts.of(timeline.code[is_read], timeline.value[is_read]).renumbered(new_code),
            "last_value": ValueCounts.of(code[in_train], self.last_value[in_train]),
            "described_value": ValueCounts.of(cell, self.described_value),
        }
        return {
            "split_counts": per_split(self.events),
            "split_subjects": per_split(None),
            "static_subjects": per_split(self.is_static)[:, TRAIN],
            "most_values": most_values,
            **{f"{name}_keys": counts.key for name, counts in value_counts.items()},
            **{f"{name}_counts": counts.count for name, counts in value_counts.items()},
        }
