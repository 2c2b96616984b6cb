"""Sums and extremes over many ranges of one array, at a cost that does not grow with how much they overlap."""

import numpy as np


class Ranges:
    """The array is cut wherever a range begins or ends, so that each number is read once."""

    def __init__(self, start: np.ndarray, stop: np.ndarray) -> None:
        self._count, self._filled = len(start), np.flatnonzero(stop > start)
        self._cuts, edges = np.unique([start[self._filled], stop[self._filled]], return_inverse=True)
        self._first_piece, last_cut = edges.reshape(2, -1)
        self._pieces = last_cut - self._first_piece

    def reduce(self, operation: np.ufunc, numbers: np.ndarray, nothing: float) -> np.ndarray:
        """Per range. `nothing` is the result for an empty one."""
        results = np.full(self._count, float(nothing))
        if not len(self._filled):
            return results
        # Entry i covers `span` pieces from piece i. A range takes one entry for each bit in its number of pieces.
        spans, span = operation.reduceat(numbers[: self._cuts[-1]], self._cuts[:-1]), 1
        found, at = results[self._filled], self._first_piece.copy()
        while span <= self._pieces.max():
            taking = np.flatnonzero(self._pieces & span)
            found[taking] = operation(found[taking], spans[at[taking]])
            at[taking] += span
            spans, span = operation(spans[:-span], spans[span:]), 2 * span
        results[self._filled] = found
        return results
