"""A prepared task: its label rows, what was fitted on `train`, and the events that trials can reach."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cachedsum.data.splits import SPLITS
from cachedsum.data.windows import Window

PADDING, UNKNOWN = 0, 1


@dataclass(frozen=True)
class Cohort:
    fingerprint: str
    """Stands for the labels, splits and histories, whichever files hold them."""
    codes: list[str]
    """Every code in any history, sorted."""

    # One entry per label row, sorted by (subject_id, prediction_time).
    subject_id: np.ndarray
    prediction_time: np.ndarray
    label: np.ndarray
    split: np.ndarray
    length: np.ndarray
    first: np.ndarray
    end: np.ndarray
    """`first` and `end` are where the history begins and ends in `Events`, which may lack its middle."""

    # One entry per code.
    event_counts: np.ndarray
    train_counts: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @cached_property
    def token_of_code(self) -> np.ndarray:
        in_train = self.train_counts > 0
        return np.where(in_train, UNKNOWN + np.cumsum(in_train), UNKNOWN).astype(np.int32)

    @property
    def vocabulary_size(self) -> int:
        return UNKNOWN + 1 + int(np.count_nonzero(self.train_counts))

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.split == split)

    def locate(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Start and stop of each row's summary window in `Events`."""
        start, stop = window.bounds(self.length)
        origin = self.first if window.source == "distant" else self.end - self.length
        return origin + start, origin + stop

    def statistics(self) -> dict[str, dict[str, Any]]:
        result = {}
        for split, name in enumerate(SPLITS):
            rows = self.rows(split)
            result[name] = {
                "subjects": len(np.unique(self.subject_id[rows])),
                "labels": len(rows),
                "positives": int(self.label[rows].sum()),
                "history_quartiles": np.quantile(self.length[rows], [0.25, 0.5, 0.75]).round().tolist(),
            }
        return result


@dataclass(frozen=True)
class Events:
    """The kept events of all of a cohort's histories, oldest first within each."""

    code: np.ndarray
    """An index into `Cohort.codes`."""
    gap: np.ndarray
    """Scaled time since the subject's previous event."""
    value: np.ndarray
    """Scaled value; NaN where there is none."""


@dataclass(frozen=True)
class TaskData:
    """All that summarizers and trials read of a task."""

    cohort: Cohort
    events: Events
    descriptions: list[str]
    """One per code."""
