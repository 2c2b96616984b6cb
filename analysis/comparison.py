"""Comparing any two sets of trials: pairing them, testing the difference, and the verdict."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .errors import AnalysisError
from .measures import Measure, independent_units
from .paired import ALPHA, MIN_SUBJECTS_PER_CLASS, PairedTest, by_seed, holm
from .run import AXES, SERVED_ARMS, TEXT_AXES, Run, load
from .wording import value_name

MARGIN = 0.01
"""Arms whose AUROCs surely differ by less than this count as equivalent. For MAE it is a share of the error of
always predicting the median."""

Selection = Mapping[str, Any]
Lengths = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """The held-out score of `a` minus that of `b`, averaged over cells and seeds."""

    a: str
    b: str
    measure: Measure
    score_a: float
    score_b: float
    test: PairedTest
    differences: np.ndarray
    """One per pair of trials."""
    cells: int
    subjects: int
    margin: float
    p_adjusted: float

    @property
    def estimate(self) -> float:
        return self.test.estimate

    @property
    def ci_low(self) -> float:
        return self.test.interval[0]

    @property
    def ci_high(self) -> float:
        return self.test.interval[1]

    @property
    def p_value(self) -> float:
        return self.test.p_value

    @property
    def verdict(self) -> str:
        if self.p_adjusted < ALPHA:
            return "better" if self.estimate * self.measure.sign > 0 else "worse"
        return "equivalent" if -self.margin < self.ci_low and self.ci_high < self.margin else "inconclusive"

    @cached_property
    def advice(self) -> str:
        test, notes = self.test, []
        if test.subject_df + 1 < MIN_SUBJECTS_PER_CLASS:
            return (
                f"Not tested: {self.measure.limiting_phrase} {test.subject_df + 1:.0f} held-out subjects, and the test "
                f"needs {MIN_SUBJECTS_PER_CLASS}. More subjects would help; more seeds would not."
            )
        if test.declines:
            return "Not tested: neither arm's score varies, so its error cannot be estimated. More subjects would help."
        if self.verdict == "inconclusive":
            alpha = ALPHA * self.p_value / self.p_adjusted if self.p_value < ALPHA else ALPHA
            notes.append(test.what_would_settle(self.margin, alpha, self.subjects))
        if test.seeds == 1:
            notes.append("With one seed, the interval leaves out how much the result varies between training runs.")
        return " ".join(notes)

    def to_dict(self) -> dict[str, Any]:
        names = "a b score_a score_b estimate ci_low ci_high p_value p_adjusted verdict margin advice cells subjects"
        row = {"metric": self.measure.column} | {name: getattr(self, name) for name in names.split()}
        return row | {"seeds": self.test.seeds, "pairs": len(self.differences)}

    def paper_protocol(self, family_size: int = 1) -> dict[str, float]:
        """The paper's statistics, which treat the pairs as independent. They decide no verdict."""
        from scipy import stats

        differences, pairs = self.differences, len(self.differences)
        nonzero = np.count_nonzero(differences)
        with warnings.catch_warnings(action="ignore"):  # scipy remarks on small samples, which the table shows
            p_value = float(stats.wilcoxon(differences).pvalue) if nonzero else 1.0
        spread = differences.std(ddof=1) if pairs > 1 else np.nan
        half = 1.96 * spread / pairs**0.5
        protocol = {
            "wilcoxon_p": p_value,
            "wilcoxon_smallest_p": min(2.0 ** (1 - int(nonzero)), 1.0),
            "bonferroni_p": min(p_value * family_size, 1.0),
            "normal_ci_low": differences.mean() - half,
            "normal_ci_high": differences.mean() + half,
            "cohens_d": differences.mean() / spread if spread else np.nan,
        }
        return protocol if np.isfinite(self.estimate) else dict.fromkeys(protocol, np.nan)

    def __repr__(self) -> str:
        return (
            f"{self.a} against {self.b}: {self.estimate:+.4f} {self.measure.name}, 95% interval {self.ci_low:+.4f} to "
            f"{self.ci_high:+.4f}, p = {self.p_adjusted:.2g}: {self.verdict}. {self.advice}"
        ).strip()


def compare(run: Any, a: Selection, b: Selection, margin: float = MARGIN, history: Lengths | None = None) -> Comparison:
    """Test whether the trials that `a` selects score better on `held_out` than those that `b` selects.

    >>> compare(run, {"arm": "cached", "integration": "film", "N": 8}, {"arm": "baseline"})

    Trials are paired by seed, and on every other axis that both have, unless the two selections set it differently.
    `history` uses only the label rows whose history length lies in [low, high).
    """
    run = load(run)
    if run.folds and (fold := {**a, **b}.get("fold")) is not None:
        if fold not in range(len(run.folds)):
            raise AnalysisError(f"`fold` is one number from 0 to {len(run.folds) - 1}. Leave it out to pool them all.")
        run = run.folds[fold]
    pairs = pair_up(run, a, b)
    if pairs.empty:
        raise AnalysisError(f"No finished trials pair up for {describe(a)} against {describe(b)}. See `run.results`.")
    return compare_pairs(run, pairs, describe(a), describe(b), margin, history)


def adjust(family: Sequence[Comparison]) -> list[Comparison]:
    """The comparisons with Holm-adjusted p-values, and the verdicts that follow from them."""
    adjusted = holm(np.array([comparison.p_value for comparison in family]))
    return [replace(comparison, p_adjusted=float(p)) for comparison, p in zip(family, adjusted, strict=True)]


def describe(selection: Selection) -> str:
    values = {axis: selection[axis] for axis in AXES if axis in selection and axis != "task"}
    if "summarizer" in values and np.array_equal(values.get("refresh_hours", 1), 0):  # the usual case goes unsaid
        del values["refresh_hours"]
    return ", ".join(
        str(value) if axis in TEXT_AXES else f"{axis}={value if np.ndim(value) else value_name(axis, value)}"
        for axis, value in values.items()
    )


def _side(run: Run, selection: Selection) -> pd.DataFrame:
    """Never the trials that a search drew, and controls only if they are asked for."""
    trials = run.pooled(**selection)
    if "arm" not in selection and "lag" not in selection:
        trials = trials[trials.arm.isin(SERVED_ARMS)]
    return trials[trials.stage != "search"]


def pair_up(run: Run, a: Selection, b: Selection) -> pd.DataFrame:
    """One row per complete pair: its `task`, `seed`, `cell`, and the trial ids `a` and `b`.

    If no cell has several seeds, all pairs count as one seed's.
    """
    for axis in ("task", "seed"):
        if axis in a and axis in b and np.any(a[axis] != b[axis]):
            raise AnalysisError(f"Both sides of a paired comparison need the same {axis}.")
    sides = _side(run, a), _side(run, b)
    differing = {axis for axis in a.keys() & b.keys() if not np.array_equal(a[axis], b[axis])} | {"arm"}
    # Summarizers and the oracle can set these axes separately, with no value in common.
    differing |= {
        axis
        for axis in ("S", "integration", "source", "refresh_hours")
        if not sides[0][axis].isin(sides[1][axis]).any()
    }
    # Each search chooses its own N and settings.
    shared = ("task", "seed", "stage") if run.is_search else AXES
    keys = [axis for axis in shared if axis not in differing and all(side[axis].notna().all() for side in sides)]
    pairs = sides[0][["trial_id", *AXES]].merge(sides[1][["trial_id", *AXES]], on=keys, suffixes=("", "_b"))
    pairs = pairs[pairs.trial_id != pairs.trial_id_b]
    if pairs.task.nunique() > 1:
        raise AnalysisError(f"Name one task, as in {{'task': {run.tasks[0]!r}, ...}}.")
    cell_axes = [column for column in pairs if column.removesuffix("_b") not in ("trial_id", "seed")]
    cell = pairs.groupby(cell_axes, dropna=False).ngroup()
    pairs = pairs.assign(cell=cell, a=pairs.trial_id, b=pairs.trial_id_b)[["task", "seed", "cell", "a", "b"]]
    # A cell with one seed shows no variance between seeds, and would hide some of the other cells'.
    is_repeated = cell.duplicated(keep=False)
    return pairs[is_repeated] if is_repeated.any() else pairs.assign(seed=0)


def compare_pairs(
    run: Run, pairs: pd.DataFrame, a: str, b: str, margin: float, history: Lengths | None = None
) -> Comparison:
    if not 0 <= margin < 1:
        raise AnalysisError(f"The margin is between 0 and 1, such as 0.01, not {margin}.")
    scorer = _scorer(run, pairs.task.iloc[0], history)
    scores_a, scores_b = scorer.scores(pairs.a), scorer.scores(pairs.b)
    test = scorer.test(pairs, {"a": 1, "b": -1})
    mean_b = float(pd.Series(scores_b).groupby(pairs.cell.to_numpy()).mean().mean())
    sizes = pairs.cell.nunique(), scorer.subjects
    means, margin = (mean_b + test.estimate, mean_b), scorer.measure.scaled(margin)
    return Comparison(a, b, scorer.measure, *means, test, scores_a - scores_b, *sizes, margin, test.p_value)


def gap_closed(run: Run, cached: Selection, baseline: Selection, oracle: Selection) -> dict[str, float] | None:
    """(cached - baseline) / (oracle - baseline) in one cell, with a 95% interval by the delta method.

    The share is NaN unless the oracle is surely better than the baseline: a ratio to a doubtful gap means nothing.
    """
    to_oracle = pair_up(run, baseline, oracle).rename(columns={"a": "b", "b": "oracle"})[["b", "oracle"]]
    triples = pair_up(run, cached, baseline).merge(to_oracle, on="b")
    if triples.empty:
        return None
    scorer = _scorer(run, triples.task.iloc[0], None)
    gain, gap = scorer.test(triples, {"a": 1, "b": -1}), scorer.test(triples, {"oracle": 1, "b": -1})
    share = gain.estimate / gap.estimate if min(np.multiply(gap.interval, scorer.measure.sign)) > 0 else np.nan
    half = scorer.test(triples, {"a": 1, "b": share - 1, "oracle": -share}).interval[1] / (abs(gap.estimate) or np.nan)
    return {"gain": gain.estimate, "gap": gap.estimate, "share": share, "ci_low": share - half, "ci_high": share + half}


def held_out_scores(run: Run, task: str, trial_ids: pd.Series) -> np.ndarray:
    return _scorer(run, task, None).scores(trial_ids)


class _Scorer:
    """Each trial's score and influences on one set of held-out rows, computed once."""

    def __init__(self, run: Run, task: str, history: Lengths | None) -> None:
        held_out = run.held_out(task)
        low, high = history or (0, np.inf)
        self._is_kept = held_out.history_length.between(low, high, inclusive="left").to_numpy()
        rows = held_out[self._is_kept]
        self.measure, self.subjects = run.measure(task), rows.subject_id.nunique()
        units = independent_units(held_out)[self._is_kept]
        self._scoring = self.measure.scoring(rows[self.measure.label_column].to_numpy(), units)
        self._units = len(pd.unique(units))
        self._run, self._task = run, task
        self._scored: dict[str, tuple[float, np.ndarray]] = {}

    def _score(self, trial_ids: pd.Series) -> list[tuple[float, np.ndarray]]:
        unscored = list(set(trial_ids) - self._scored.keys())
        for trial_id, prediction in zip(unscored, self._run.prediction_arrays(self._task, unscored), strict=True):
            self._scored[trial_id] = self._scoring.score(prediction[self._is_kept])
        return [self._scored[trial_id] for trial_id in trial_ids]

    def scores(self, trial_ids: pd.Series) -> np.ndarray:
        return np.array([score for score, _ in self._score(trial_ids)])

    def test(self, pairs: pd.DataFrame, weights: Mapping[str, float]) -> PairedTest:
        """Test a weighted sum of the scores of the trials in these columns."""
        differences, influence = np.zeros(len(pairs)), np.zeros((len(pairs), self._units))
        for column, weight in weights.items():
            for row, (score, trial_influence) in enumerate(self._score(pairs[column])):
                differences[row] += weight * score
                influence[row] += weight * trial_influence
        cell, seed = pd.factorize(pairs.cell)[0], pd.factorize(pairs.seed)[0]
        averaged = by_seed(differences, cell, seed), by_seed(influence, cell, seed)
        return PairedTest.of(*averaged, self._scoring.limiting_subjects)


def _scorer(run: Run, task: str, history: Lengths | None) -> _Scorer:
    if (task, history) not in run.scorers:
        run.scorers[task, history] = _Scorer(run, task, history)
    return run.scorers[task, history]
