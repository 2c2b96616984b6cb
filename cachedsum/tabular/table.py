"""A table of statistics with one row per summary. It is read in parts, so that no one has to hold all of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.data.windows import Window

State = dict[str, np.ndarray]

_SAMPLED_ROWS = 4_000
_LONG_AGO = float(np.log1p(24 * 365))


class Features(ABC):
    """Which statistics fill the columns. That is chosen on `train`, without the labels."""

    version: ClassVar[int] = 1
    """Raise it with any change that alters the table."""

    @classmethod
    @abstractmethod
    def fit(cls, sample: Iterable[TaskData], cohort: Cohort, window: Window) -> Self:
        """`sample` holds the cohort's `sampled_rows`, in any number of parts."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: State) -> Self: ...

    @abstractmethod
    def state(self) -> State: ...

    @property
    @abstractmethod
    def statistics_and_codes(self) -> list[tuple[str, str | None]]:
        """Per column. A statistic of all events has no code."""

    @abstractmethod
    def table(self, data: TaskData, window: Window) -> np.ndarray:
        """[rows, columns], with NaN for what a window lacks. Counts and hours are logarithms."""

    @property
    def names(self) -> list[str]:
        return [name if code is None else f"{code}: {name}" for name, code in self.statistics_and_codes]

    @cached_property
    def blanks(self) -> np.ndarray:
        """For models that cannot take NaN: a missing value is the code's median, and a missing event is long ago."""
        return np.array([_LONG_AGO * (name == "hours since") for name, _ in self.statistics_and_codes], np.float32)

    def filled(self, table: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(table), self.blanks, table)


def sampled_rows(cohort: Cohort) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(cohort.rows(TRAIN))[:_SAMPLED_ROWS])


@dataclass(frozen=True)
class Table:
    features: Features
    parts: Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]
    """Each is the numbers of some rows, and their statistics."""
    cohort: Cohort
    """The label rows."""
    row_of_label: np.ndarray
    has_window: np.ndarray
    """Per row of the table."""

    @classmethod
    def in_memory(cls, kind: type[Features], data: TaskData, window: Window) -> Self:
        cohort, rows = data.cohort, np.arange(len(data.cohort.label))
        features = kind.fit([replace(data, cohort=cohort.take(sampled_rows(cohort)))], cohort, window)
        statistics = features.table(data, window)
        return cls(features, lambda: iter([(rows, statistics)]), cohort, rows, cohort.has_window(window))

    def __len__(self) -> int:
        return len(self.has_window)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """[rows, columns] float32"""
        taken, place = np.empty((len(rows), len(self.features.names)), np.float32), np.empty(len(self), np.int64)
        for numbers, statistics in self.parts():
            place[:], place[numbers] = -1, np.arange(len(numbers))
            found = np.flatnonzero(place[rows] >= 0)
            taken[found] = statistics[place[rows[found]]]
        return taken
