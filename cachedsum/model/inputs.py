"""A trial's inputs as ready tensors, of which batches are slices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cachedsum.data.cohort import PADDING, TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.model.batch import EVENT_FEATURES, Batch

_EVENTS_AT_ONCE = 1 << 20
SUMMARY_LIMIT = 10.0
_CONSTANT_SPREAD = 1e-5


@dataclass(frozen=True)
class Summaries:
    """One per label row, standardised with the `mean` and `spread` of the train rows that have one."""

    vectors: np.ndarray
    present: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    has_age: bool = False
    """Whether the last dimension is a scheduled summary's age."""

    @classmethod
    def standardised(cls, vectors: np.ndarray, present: np.ndarray, split: np.ndarray) -> "Summaries":
        fitted = vectors[present & (split == TRAIN)]
        if not len(fitted):  # no weight that reads a summary would be trained
            fitted, present = np.zeros_like(vectors[:1]), np.zeros_like(present)
        mean = fitted.mean(axis=0, dtype=np.float64).astype(np.float32)
        fitted -= mean
        spread = np.sqrt(np.square(fitted, out=fitted).mean(axis=0, dtype=np.float64)).astype(np.float32)
        spread[spread < _CONSTANT_SPREAD] = 1
        scaled = vectors - mean
        scaled /= spread
        scaled[~present] = 0
        return cls(scaled.clip(-SUMMARY_LIMIT, SUMMARY_LIMIT, out=scaled), present, mean, spread)


def gather_tails(
    data: TaskData, events: int, token_of_code: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each label row's last `events` events, newest first: tokens, features and how many there are."""
    cohort = data.cohort
    token_of_code = cohort.token_of_code if token_of_code is None else token_of_code
    lengths = np.minimum(cohort.length, events)
    width = max(int(lengths.max()), 1)
    tokens = np.empty((len(lengths), width), np.int32)
    features = np.empty((len(lengths), width, EVENT_FEATURES), np.float32)
    back, step = np.arange(width), max(_EVENTS_AT_ONCE // width, 1)
    for first in range(0, len(lengths), step):
        rows = slice(first, first + step)
        real = back < lengths[rows, None]
        at = np.where(real, cohort.end[rows, None] - 1 - back, 0)
        token, value = token_of_code[data.events.code[at]], data.events.value[at]
        measured = real & ~np.isnan(value)
        tokens[rows] = np.where(real, token, PADDING)
        features[rows, :, 0] = np.where(real, data.events.gap[at], 0)
        features[rows, :, 1] = np.where(measured, value, 0)
        features[rows, :, 2] = measured
    return tokens, features, lengths


class Inputs:
    """Every label row of a task, on the trial's device."""

    def __init__(self, data: TaskData, events: int, summaries: Summaries | None, device: str) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        tokens, features, self.lengths = gather_tails(data, events)
        if not events:  # one blank event, for the summary to act on
            self.lengths = np.ones_like(self.lengths)
        self.summaries = summaries
        self.cohort, self.device, self.width = data.cohort, device, tokens.shape[1]
        self._any_is_padded = self.lengths.min() < self.width
        self.summary_width = summaries.vectors.shape[1] if summaries else 0
        self._tokens, self._features, self._lengths = tensor(tokens), tensor(features), tensor(self.lengths)
        self._labels = tensor(data.cohort.kind.targets(data.cohort.label))
        self.sampling_offset = tensor(data.cohort.sampling_offset.astype(np.float32))
        self._summaries = (tensor(summaries.vectors), tensor(summaries.present)) if summaries else ()

    def batch(self, index: Tensor, lengths: np.ndarray) -> tuple[Batch, Tensor]:
        """The rows in `index` and their labels. Having their `lengths` on the host avoids waiting for a GPU."""
        longest = max(int(lengths.max()), 1)
        return self._gather(index, longest, is_padded=lengths.min() < longest)

    def batch_of_fixed_shape(self, index: Tensor) -> tuple[Batch, Tensor]:
        return self._gather(index, self.width, self._any_is_padded)

    def _gather(self, index: Tensor, longest: int, is_padded: bool) -> tuple[Batch, Tensor]:
        batch = Batch(
            self._tokens[:, :longest].index_select(0, index),
            self._features[:, :longest].index_select(0, index),
            self._lengths[index] if is_padded else None,
            *(part.index_select(0, index) for part in self._summaries),
        )
        return batch, self._labels[index]

    def batches(self, rows: np.ndarray, size: int, piece_events: int | None) -> Iterator[list[tuple[Batch, Tensor]]]:
        """`rows` in batches of `size`, each a list of pieces of about `piece_events` events at most.

        A batch's rows are taken longest first, as `batch_order` gives them, so that pieces hold little padding.
        """
        rows = self.batch_order(rows, size)
        index, lengths = torch.from_numpy(rows).to(self.device), self.lengths[rows]
        for first in range(0, len(rows), size):
            stop = min(first + size, len(rows))
            pieces = []
            while first < stop:
                events_left = (stop - first) * (int(lengths[first]) + 1)
                pieces_left = 1 if piece_events is None else math.ceil(events_left / piece_events)
                piece = slice(first, first + math.ceil((stop - first) / pieces_left))
                pieces.append(self.batch(index[piece], lengths[piece]))
                first = piece.stop
            yield pieces

    def batch_order(self, rows: np.ndarray, size: int) -> np.ndarray:
        return rows[np.lexsort((-self.lengths[rows], np.arange(len(rows)) // size))]
