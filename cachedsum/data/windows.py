"""The arithmetic of histories, tails and summary windows. Every range is half-open."""

from typing import NamedTuple

import numpy as np

from cachedsum.base.choices import ALL, Source
from cachedsum.base.durations import DAY

ENDLESS = 2**48
"""More events than any history has."""


class Depth(NamedTuple):
    """How many of a history's first and last events are kept."""

    first: int
    last: int


USUAL_DEPTH = Depth(first=512, last=768)
"""Excerpts are at least as deep as the paper's grid needs, so that most sweeps on a task share them."""
WHOLE = Depth(0, ENDLESS)


class Window(NamedTuple):
    """The `size` (S) events that are summarised when the model reads the last `tail` (N)."""

    tail: int
    size: int
    source: Source

    @property
    def most_events(self) -> int:
        return ENDLESS if self.size == ALL else self.size

    def bounds(self, length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Start and stop within histories of these lengths."""
        before_tail = np.maximum(length - self.tail, 0)
        if self.source == "recent":
            return np.maximum(before_tail - self.most_events, 0), before_tail
        return np.zeros_like(length), np.minimum(before_tail, self.most_events)


def history_ends(time: np.ndarray, start: np.ndarray, stop: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    """For each sorted stretch time[start:stop], the position after its last time <= cutoff."""
    low, high = start.copy(), stop.copy()
    while (low < high).any():
        searching = np.flatnonzero(low < high)
        middle = (low[searching] + high[searching]) // 2
        known = time[middle] <= cutoff[searching]
        low[searching[known]] = middle[known] + 1
        high[searching[~known]] = middle[~known]
    return low


def positions(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The ranges [start, stop), one after another."""
    sizes = stop - start
    return np.repeat(start - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def two_ranges(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each row has two ranges (start, stop). Gives their positions, row after row, and the row of each position."""
    start, stop = np.stack([first, second], axis=-1)  # each [rows, 2]
    return positions(start.ravel(), stop.ravel()), np.repeat(np.arange(len(start)), (stop - start).sum(axis=1))


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)


def covered(start: np.ndarray, stop: np.ndarray, total: int) -> np.ndarray:
    """A mask of the positions below `total` that lie in any of the ranges, which may overlap."""
    order = np.argsort(start, kind="stable")
    stop = np.maximum.accumulate(stop[order])
    start = np.maximum(start[order], np.append(0, stop[:-1]))
    edges = np.concatenate([[0], np.column_stack([start, stop]).ravel(), [total]])
    return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))


def last_refresh(time: np.ndarray, period: int) -> np.ndarray:
    """Refreshes fall on multiples of the period since midnight; those of over a day, since that of 1970-01-01."""
    return time - (time % DAY if period < DAY else time) % period


def next_refresh(time: np.ndarray, period: int) -> np.ndarray:
    after_a_period = last_refresh(time, period) + period
    return np.minimum(after_a_period, last_refresh(time, DAY) + DAY) if period < DAY else after_a_period


def find_repeats(subject_starts: np.ndarray, time: np.ndarray, code: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Per event, whether its subject has an earlier one with the same time, code and value."""
    begins_tie = np.ones(len(time) + 1, bool)
    begins_tie[1:-1] = time[1:] != time[:-1]
    begins_tie[subject_starts] = True
    tied = np.flatnonzero(~(begins_tie[:-1] & begins_tie[1:]))
    key = np.cumsum(begins_tie[tied]) << 32 | code[tied]
    order = np.argsort(key, kind="stable")
    equals_next = np.diff(key[order]) == 0
    # Few share their time and code, so only those are sorted by value too.
    alike = order[np.append(equals_next, False) | np.append(False, equals_next)] if len(order) else order
    numbers = value[tied[alike]]
    bits = np.where(np.isfinite(numbers), numbers + np.float32(0), np.float32(np.inf)).view(np.int32)
    by_value = np.lexsort((bits, key[alike]))
    is_repeat = np.zeros(len(time), bool)
    is_repeat[tied[alike[by_value[1:]]]] = (np.diff(key[alike][by_value]) == 0) & (np.diff(bits[by_value]) == 0)
    return is_repeat
