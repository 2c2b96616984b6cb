"""The summarizers. Each names the passages that it needs encoded, then builds summaries from their vectors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy import sparse

from cachedsum.data import windows
from cachedsum.data.cohort import TaskData
from cachedsum.data.windows import Window
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.cache import CacheIndex

_ROWS_AT_ONCE = 4_096


class Summarizer(Protocol):
    def passages(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        """What has to be encoded for these windows of `data.events`, none of which is empty."""

    def summarize(self, data: TaskData, start: np.ndarray, stop: np.ndarray, cache: CacheIndex) -> np.ndarray:
        """[windows, width] float32."""


class Text:
    """The paper's method: the window's descriptions go through the model as one passage."""

    def passages(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        return Passages.of(data.descriptions, data.events.code, start, stop)

    def summarize(self, data: TaskData, start: np.ndarray, stop: np.ndarray, cache: CacheIndex) -> np.ndarray:
        return cache.vectors(self.passages(data, start, stop).keys)


class Pooled:
    """Each description goes through the model once, and a summary is the mean over the window."""

    def passages(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        codes = np.arange(len(data.descriptions))
        occurs = np.zeros(len(codes), bool)
        occurs[data.events.code[windows.covered(start, stop, len(data.events.code))]] = True
        return Passages.of(data.descriptions, codes, codes[occurs], codes[occurs] + 1)

    def summarize(self, data: TaskData, start: np.ndarray, stop: np.ndarray, cache: CacheIndex) -> np.ndarray:
        described = self.passages(data, start, stop)
        vectors = cache.vectors(described.keys)
        column_of = np.zeros(len(data.descriptions), np.int32)
        column_of[described.start] = np.arange(len(described))
        summaries = np.empty((len(start), vectors.shape[1]), np.float32)
        for first in range(0, len(start), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            sizes = stop[rows] - start[rows]
            columns = column_of[data.events.code[windows.positions(start[rows], stop[rows])]]
            entries = np.ones(len(columns), np.float32), columns, np.append(0, np.cumsum(sizes))
            counts = sparse.csr_array(entries, shape=(len(sizes), len(vectors)))
            # Sorts the columns too, so that each sum has one order whatever else is in the matrix.
            counts = counts.tocsc().tocsr()
            counts.sum_duplicates()
            summaries[rows] = (counts @ vectors) / sizes[:, None].astype(np.float32)
        return summaries


SUMMARIZERS: dict[str, Summarizer] = {"text": Text(), "pooled": Pooled()}


def needed_passages(kind: str, data: TaskData, wanted: Sequence[Window]) -> Passages:
    """The distinct passages behind these windows of every label row.

    They come window by window, so that the vectors which one trial reads end up in few shards.
    """
    start, stop = (np.concatenate(edge) for edge in zip(*map(data.cohort.locate, wanted), strict=True))
    first = np.unique(start * (int((stop - start).max()) + 1) + (stop - start), return_index=True)[1]
    first = np.sort(first[stop[first] > start[first]])
    return SUMMARIZERS[kind].passages(data, start[first], stop[first]).distinct()


def summarize(kind: str, data: TaskData, window: Window, cache: CacheIndex) -> tuple[np.ndarray, np.ndarray]:
    """Each label row's summary, and whether its window has any events. An empty window's summary is zero."""
    start, stop = data.cohort.locate(window)
    present = stop > start
    if not present.any():
        return np.zeros((len(present), 1), np.float32), present
    vectors = SUMMARIZERS[kind].summarize(data, start[present], stop[present], cache)
    summaries = np.zeros((len(present), vectors.shape[1]), np.float32)
    summaries[present] = vectors
    return summaries, present
