"""The paired test, on plain arrays. It covers two sources of chance: the held-out subjects and the training seeds.

Every seed is scored on the same subjects, so the two are crossed, as readers and cases are in a multi-reader study.
As in Obuchowski and Rockette's analysis of such studies, the variance of the mean difference is

    the covariance that sharing subjects gives two seeds' differences + the variance between seeds / seeds

and docs/statistics.md gives the reasons and the simulation that checks it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

ALPHA = 0.05
MIN_SUBJECTS_PER_CLASS = 10
_POWER = 0.8
_SEED_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
_SUBJECT_FACTORS = (1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100)


@dataclass(frozen=True)
class PairedTest:
    estimate: float
    seeds: int
    shared_variance: float
    """From the choice of subjects, and common to all seeds: only more subjects reduce it."""
    crossed_variance: float
    """From the choice of subjects, and particular to a seed: more of either reduce it."""
    seed_variance: float
    """Between seeds, on an infinitely large held-out set: only more seeds reduce it."""
    subject_df: float

    @classmethod
    def of(cls, differences: np.ndarray, influence: np.ndarray, limiting_subjects: int) -> "PairedTest":
        """`differences` is [seeds]; `influence` is [seeds, subjects], each subject's part in each difference."""
        seeds, mean_influence = len(differences), influence.mean(axis=0)
        crossed = float(np.square(influence - mean_influence).sum() / max(seeds - 1, 1))
        between = float(differences.var(ddof=1)) if seeds > 1 else 0.0
        shared = max(float(mean_influence @ mean_influence) - crossed / seeds, 0)
        parts = min(between, crossed), max(between - crossed, 0)
        return cls(float(differences.mean()), seeds, shared, *parts, limiting_subjects - 1)

    @property
    def standard_error(self) -> float:
        return (self.shared_variance + (self.crossed_variance + self.seed_variance) / self.seeds) ** 0.5

    @property
    def declines(self) -> bool:
        """With so few subjects in a class, or two arms that each rank perfectly, no variance can be trusted."""
        return self.subject_df + 1 < MIN_SUBJECTS_PER_CLASS or (self.standard_error == 0 and self.estimate != 0)

    @property
    def df(self) -> float:
        """The harmonic mean of the seeds' and the subjects' degrees of freedom, weighted by share of the variance.

        Satterthwaite squares the shares, which with three seeds gives up to 8% false positives. Two seeds say so
        little about their own variance that their share is raised further.
        """
        if not self.standard_error or self.seeds == 1:
            return self.subject_df
        share = max(1 - self.shared_variance / self.standard_error**2, 0) ** (0.5 if self.seeds == 2 else 1)
        return 1 / (share / (self.seeds - 1) + (1 - share) / self.subject_df)

    @property
    def p_value(self) -> float:
        if self.declines:
            return np.nan
        return float(2 * special.stdtr(self.df, -abs(self.estimate) / self.standard_error)) if self.estimate else 1.0

    @property
    def interval(self) -> tuple[float, float]:
        half = np.nan if self.declines else special.stdtrit(self.df, 1 - ALPHA / 2) * self.standard_error
        return float(self.estimate - half), float(self.estimate + half)

    def projected(self, seeds: int, subject_factor: float) -> "PairedTest":
        """What the test would look like with this many seeds, and this many times the subjects."""
        return replace(
            self,
            seeds=seeds,
            shared_variance=self.shared_variance / subject_factor,
            crossed_variance=self.crossed_variance / subject_factor,
            subject_df=self.subject_df * subject_factor,
        )

    def what_would_settle(self, margin: float, alpha: float, subjects: int) -> str:
        """The seeds or subjects that give an 80% chance of a verdict, if the estimate is the true difference."""
        distance = max(abs(self.estimate), margin - abs(self.estimate))

        def settles(seeds: int, factor: float) -> bool:
            test = self.projected(seeds, factor)
            return special.stdtrit(test.df, [1 - alpha / 2, _POWER]).sum() * test.standard_error <= distance

        def more_subjects(seeds: int) -> str | None:
            factor = next((factor for factor in _SUBJECT_FACTORS if settles(seeds, factor)), None)
            return f"about {float(f'{factor * subjects:.2g}'):,.0f} held-out subjects" if factor else None

        seeds = next((count for count in _SEED_COUNTS if count > self.seeds and settles(count, 1)), None)
        subjects_needed = more_subjects(self.seeds)
        if seeds and subjects_needed:
            return f"About {seeds} seeds, or {subjects_needed}, would settle it."
        if seeds:
            return f"About {seeds} seeds would settle it; more subjects alone would not."
        if subjects_needed:
            seeds_too = "" if self.seeds == 1 else "; more seeds alone would not"
            return f"{subjects_needed.capitalize()} would settle it{seeds_too}."
        for count in (10, 20, 50):
            if count > self.seeds and (both := more_subjects(count)):
                return f"It would take both about {count} seeds and {both}."
        return "It would take both more than 50 seeds and far more subjects."


def by_seed(values: np.ndarray, cell: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Average [pairs, ...] over cells into [seeds, ...]. `cell` and `seed` number each pair's from 0.

    Cells weigh equally. Where one lacks a seed, each seed's deviation is taken within cells, so that a difference
    between cells is not mistaken for one between seeds.
    """
    present = np.zeros((seed.max() + 1, cell.max() + 1))
    present[seed, cell] = 1
    seeds, cells = present.shape
    count = present.sum(axis=0)
    stretch = np.sqrt(count / np.maximum(count - 1, 1) * (seeds - 1) / seeds) * seeds / (cells * count)
    has_seed = np.arange(seeds)[:, None] == seed
    weights = 1 / (cells * count[cell]) + stretch[cell] * (has_seed - present[:, cell] / count[cell])
    return weights @ values


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment. A NaN, which is a test that declined, is no part of the family."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted
