"""Scaling of values and time gaps that withstands outliers.

Values are counted in buckets of three significant digits. Counts add up exactly, so the fitted scaling is the same
however the data is sharded, and no step holds all the values at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cachedsum.base.durations import MINUTE

_DROPPED_BITS = 13  # leaves a float32's sign, exponent and 10 bits of mantissa
_BUCKET_BITS = 32 - _DROPPED_BITS
_LARGEST_VALUE = 1e30
_LIMIT = 5.0
_NORMAL_IQR = 1.349
_FEWEST_FOR_QUARTILES = 40

_Estimate = Callable[[np.ndarray, np.ndarray], tuple[float, float]]


@dataclass(frozen=True)
class ValueCounts:
    """How often each code had a value in each bucket. A key is `code << _BUCKET_BITS | bucket`."""

    key: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, code: np.ndarray, value: np.ndarray) -> "ValueCounts":
        """Count the finite ones of float32 values."""
        is_finite = np.isfinite(value)
        code, value = code[is_finite], value[is_finite]
        bits = value.clip(-_LARGEST_VALUE, _LARGEST_VALUE).view(np.uint32)
        bucket = (bits + np.uint32(1 << (_DROPPED_BITS - 1))) >> np.uint32(_DROPPED_BITS)
        return cls(*np.unique(code.astype(np.int64) << _BUCKET_BITS | bucket, return_counts=True))

    @classmethod
    def merge(cls, parts: list["ValueCounts"]) -> "ValueCounts":
        key, inverse = np.unique(np.concatenate([part.key for part in parts]), return_inverse=True)
        return cls(key, np.bincount(inverse, np.concatenate([part.count for part in parts])).astype(np.int64))

    def renumbered(self, new_code: np.ndarray) -> "ValueCounts":
        code, bucket = np.divmod(self.key, 1 << _BUCKET_BITS)
        return ValueCounts(new_code[code].astype(np.int64) << _BUCKET_BITS | bucket, self.count)

    def totals(self, codes: int) -> np.ndarray:
        return np.bincount(self.key >> _BUCKET_BITS, self.count, codes).astype(np.int64)

    def near(self, centre: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Per code, how many values are within this distance of the centre."""
        code, values = self._codes_and_values()
        return np.bincount(code, self.count * (abs(values - centre[code]) <= distance[code]), len(centre))

    def quartiles(self, codes: int) -> np.ndarray:
        """[codes, 3], to three significant digits. NaN for a code with so few values that they would show."""
        (code, values), totals = self._codes_and_values(), self.totals(codes)
        order, has_enough = np.lexsort((values, code)), totals >= _FEWEST_FOR_QUARTILES
        ranks = (np.cumsum(totals) - totals)[:, None] + totals[:, None] * np.array([0.25, 0.5, 0.75])
        found = values[order[np.searchsorted(np.cumsum(self.count[order]), ranks[has_enough])]]
        quartiles = np.full((codes, 3), np.nan)
        quartiles[has_enough] = np.char.mod("%.3g", found).astype(float)
        return quartiles

    def _codes_and_values(self) -> tuple[np.ndarray, np.ndarray]:
        code, bucket = np.divmod(self.key, 1 << _BUCKET_BITS)
        return code, (bucket.astype(np.uint32) << np.uint32(_DROPPED_BITS)).view(np.float32).astype(np.float64)

    def fit(self, codes: int) -> tuple[np.ndarray, np.ndarray]:
        """Each code's median and spread, from merged counts. The median is NaN for a code that had no values."""
        return self._fit(np.ones(codes, bool), _median_and_spread)

    def fit_means(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `fit`, for the wanted codes, with means: a median is itself one of the values."""
        return self._fit(wanted, _trimmed_mean_and_spread)

    def _fit(self, wanted: np.ndarray, estimate: _Estimate) -> tuple[np.ndarray, np.ndarray]:
        code, values = self._codes_and_values()
        bounds = np.searchsorted(code, np.arange(len(wanted) + 1))
        centre, spread = np.full(len(wanted), np.nan, np.float32), np.ones(len(wanted), np.float32)
        for index in np.flatnonzero((np.diff(bounds) > 0) & wanted):
            of_code = slice(bounds[index], bounds[index + 1])
            centre[index], spread[index] = estimate(values[of_code], self.count[of_code])
        return centre, spread


def _trimmed_mean_and_spread(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    def trimmed_mean(numbers: np.ndarray) -> float:
        cut = len(numbers) // 5
        return np.sort(numbers)[cut : len(numbers) - cut].mean()

    each = np.repeat(values, counts)
    centre = trimmed_mean(each)
    return centre, trimmed_mean(abs(each - centre)) * 2 / _NORMAL_IQR or 1.0


def _median_and_spread(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], weights=counts, method="inverted_cdf")
    if high > low:
        return median, (high - low) / _NORMAL_IQR
    # Most values are equal, so the spread is the usual distance of the others.
    others = values != median
    if not others.any():
        return median, 1.0
    return median, np.quantile(abs(values[others] - median), 0.5, weights=counts[others], method="inverted_cdf")


def scale_values(value: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Linear near the median, logarithmic far from it, and bounded. NaN stays NaN."""
    with np.errstate(over="ignore"):
        return np.arcsinh((value - centre) / spread).clip(-_LIMIT, _LIMIT)


def scale_gaps(microseconds: np.ndarray) -> np.ndarray:
    """No gap is 0, an hour is about 1, and 50 years are about 4."""
    return (np.log1p(microseconds / MINUTE) / 4).astype(np.float32)
