"""Each description goes through the model once, and a summary is the mean over the window."""

import numpy as np
from scipy import sparse

from cachedsum.data import windows
from cachedsum.data.cohort import TaskData
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.from_descriptions import FromDescriptions
from cachedsum.summaries.summarizer import Encoded

_ROWS_AT_ONCE = 4_096


class Pooled(FromDescriptions):
    counts_repeats = True

    def passages_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        codes = np.arange(len(data.descriptions))
        occurs = np.zeros(len(codes), bool)
        occurs[data.events.code[windows.covered(start, stop, len(data.events.code))]] = True
        return Passages.of(data.descriptions, codes, codes[occurs], codes[occurs] + 1)

    def summaries_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray, encoded: Encoded) -> np.ndarray:
        described = self.passages_of(data, start, stop)
        vectors = encoded.vectors(described.keys)
        column_of = np.zeros(len(data.descriptions), np.int32)
        column_of[described.start] = np.arange(len(described))
        return mean_vectors(vectors, column_of[data.events.code], start, stop, self.counts_repeats)


def mean_vectors(
    vectors: np.ndarray, row: np.ndarray, start: np.ndarray, stop: np.ndarray, counts_repeats: bool
) -> np.ndarray:
    """For ranges of events, each of which has a `row` of the vectors. NaN for an empty range."""
    means = np.empty((len(start), vectors.shape[1]), np.float32)
    for first in range(0, len(start), _ROWS_AT_ONCE):
        ranges = slice(first, first + _ROWS_AT_ONCE)
        sizes, columns = stop[ranges] - start[ranges], row[windows.positions(start[ranges], stop[ranges])]
        entries = np.ones(len(columns), np.float32), columns, np.append(0, np.cumsum(sizes))
        counts = sparse.csr_array(entries, shape=(len(sizes), len(vectors)))
        # Sorts the columns too, so that each sum has one order whatever else is in the matrix.
        counts = counts.tocsc().tocsr()
        counts.sum_duplicates()
        if not counts_repeats:
            counts.data[:], sizes = 1, np.diff(counts.indptr)
        means[ranges] = (counts @ vectors) / np.where(sizes, sizes, np.nan)[:, None].astype(np.float32)
    return means
