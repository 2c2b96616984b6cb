"""Estimates with 95% intervals over subjects.

Each variance is the sum of the subjects' squared influence values: the infinitesimal jackknife, or sandwich estimator.
It takes one pass over the rows where a bootstrap takes a thousand, and keeps a subject's rows together.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..auroc import bessel
from ..paired import ALPHA, MIN_SUBJECTS_PER_CLASS

Scale = Literal["plain", "log", "logit", "share"]
"""On which an interval is symmetric. A `share` of rows gets Wilson's interval, at its effective sample size."""


class Estimate(NamedTuple):
    estimate: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan


def with_interval(value: float, influence: np.ndarray, subjects: int, scale: Scale = "plain") -> Estimate:
    """`subjects` is how many the variance rests on."""
    value, variance = float(value), float(influence @ influence)
    if subjects < MIN_SUBJECTS_PER_CLASS or not np.isfinite(value):
        return Estimate(value)
    quantile, sides = special.stdtrit(subjects - 1, 1 - ALPHA / 2), np.array([-1, 1])
    half = quantile * variance**0.5
    if scale == "share":
        size = value * (1 - value) / variance if variance > 1e-20 else subjects
        pull = quantile**2 / size
        ends = ((value + pull / 2 + sides * (half**2 + pull**2 / 4) ** 0.5) / (1 + pull)).clip(0, 1)
    elif variance < 1e-20:  # such as a perfect ranking, whose error the sample cannot show
        return Estimate(value)
    elif scale == "logit":
        ends = special.expit(special.logit(value) + sides * half / (value * (1 - value)))
    elif scale == "log":
        ends = value * np.exp(sides * half / value)
    else:
        ends = value + sides * half
    return Estimate(value, *ends.tolist())


class Sample:
    """Label rows, and which of them belong to one subject (or to one group of `split_by`)."""

    def __init__(self, label: np.ndarray, unit: np.ndarray) -> None:
        self.label, self.unit = label, pd.factorize(unit)[0]
        self.units = int(self.unit.max(initial=-1)) + 1

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.label[rows], self.unit[rows])

    def count(self, among: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.unit, among)))

    @cached_property
    def limiting(self) -> int:
        """The subjects of the rarer outcome; or all, unless the label is binary."""
        return min(self.count(self.label), self.count(~self.label)) if self.label.dtype == bool else self.units

    def summed(self, influence: np.ndarray) -> np.ndarray:
        """From each row's influence to each subject's."""
        return np.bincount(self.unit, influence, self.units) * bessel(self.limiting)

    def estimate(self, value: float, influence: np.ndarray, scale: Scale = "plain") -> Estimate:
        return with_interval(value, self.summed(influence), self.limiting, scale)

    def mean(self, values: np.ndarray, scale: Scale = "plain") -> Estimate:
        mean = values.mean()
        influence = np.bincount(self.unit, (values - mean) / len(values)) * bessel(self.units)
        return with_interval(mean, influence, self.units if self.limiting >= MIN_SUBJECTS_PER_CLASS else 0, scale)

    def ratio(self, above: np.ndarray, below: np.ndarray, scale: Scale = "share") -> Estimate:
        """Of two sums over the rows."""
        if not (total := below.sum()):
            return Estimate()
        ratio, subjects = above.sum() / total, self.count(below)
        influence = np.bincount(self.unit, (above - ratio * below) / total) * bessel(subjects)
        return with_interval(ratio, influence, subjects, scale)
