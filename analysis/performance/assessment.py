"""One model's predictions for some label rows, with the rivals and the subgroups to hold it against."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comparison import MARGIN, Comparison, adjust
from ..measures import Measure, independent_units
from ..paired import PairedTest
from ..thresholds import CHOSEN
from . import decisions
from .discrimination import auroc
from .estimates import Sample
from .metrics import Metrics, each_class, limiting_subjects, metrics_of, of_risks
from .subgroups import SMALLEST_CELL, columns_of, named_groups

COLUMNS = ["task", "model", "subgroup", "metric", "estimate", "ci_low", "ci_high"]
_MOST_CLASSES = 20


@dataclass(frozen=True)
class Rival:
    name: str
    """In `performance.csv`."""
    title: str
    """In a sentence."""
    prediction: np.ndarray
    """NaN where a score is missing."""
    is_score: bool = False
    is_calibrated: bool = True
    exportable_trial: str | None = None

    @property
    def is_present(self) -> np.ndarray:
        return ~np.isnan(self.prediction) if self.is_score else np.ones(len(self.prediction), bool)


class Cut(NamedTuple):
    thresholds: list[float]
    """One per fold."""
    flagged: np.ndarray


class Subgroup(NamedTuple):
    name: str
    subjects: int
    metrics: dict[str, Metrics]
    """By model. Empty if too few subjects have one of the outcomes."""


@dataclass(frozen=True)
class Assessment:
    task: str
    measure: Measure
    rows: pd.DataFrame
    """Label rows with their attributes, each subject's together and in order of time."""
    prediction: np.ndarray
    setting: str
    """How these rows came to be scored, as in "that it had never seen"."""
    cuts: dict[str, Cut] = field(default_factory=dict)
    controls: list[Rival] = field(default_factory=list)
    margin: float = MARGIN
    name: str = "chosen"

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.rows[self.measure.label_column].to_numpy(), independent_units(self.rows))

    @cached_property
    def has_intervals(self) -> bool:
        return limiting_subjects(self.measure, self.sample) >= SMALLEST_CELL

    @cached_property
    def has_repeated_labels(self) -> bool:
        return decisions.has_repeated_labels(self.rows.subject_id.to_numpy())

    @cached_property
    def overall(self) -> Metrics:
        found = metrics_of(self.measure, self.sample, self.prediction) | self.by_threshold.get(CHOSEN, {})
        return self._without_patients(found)

    def _without_patients(self, metrics: Metrics) -> Metrics:
        """A mean over a handful of subjects is nearly one patient's figure."""
        main = self.measure.column
        return metrics if self.sample.units >= SMALLEST_CELL else {main: metrics[main]}

    @cached_property
    def by_threshold(self) -> dict[str, Metrics]:
        keys, found = (self.rows.subject_id.to_numpy(), self.rows.prediction_time.to_numpy()), {}
        for rule, cut in self.cuts.items():
            found[rule] = decisions.at_threshold(self.sample, cut.flagged)
            if self.has_repeated_labels:
                found[rule] |= decisions.alerts(self.sample, *keys, cut.flagged)
        return found

    @cached_property
    def classes(self) -> dict[str, tuple[Sample, np.ndarray]]:
        """The commonest classes that may be named, each against the rest and with its probabilities."""
        if not (names := self.measure.label.get("classes")):
            return {}
        samples = sorted(each_class(self.measure, self.sample).items(), key=lambda item: -item[1].label.sum())
        shown = [(column, sample) for column, sample in samples if sample.limiting >= SMALLEST_CELL][:_MOST_CLASSES]
        return {names[column]: (sample, self.prediction[:, column]) for column, sample in shown}

    @cached_property
    def by_class(self) -> dict[str, Metrics]:
        highest = self.prediction.max(axis=-1)
        return {
            name: of_risks(sample, risk) | decisions.at_threshold(sample, risk == highest)
            for name, (sample, risk) in self.classes.items()
        }

    @cached_property
    def rivals(self) -> list[Rival]:
        """One column cannot hold a probability for each class, so a multiclass task has no scores."""
        scores = {} if "classes" in self.measure.label else columns_of(self.rows, "score")
        found = (self._score(name, cells.to_numpy(float)) for name, cells in scores.items())
        return [*(score for score in found if score.is_present.sum() >= SMALLEST_CELL), *self.controls]

    def _score(self, title: str, score: np.ndarray) -> Rival:
        is_present, taken = ~np.isnan(score), {self.name, *(control.name for control in self.controls)}
        name, given = f"{title} (score)" if title in taken else title, score[is_present]
        if not self.measure.has_risks:
            return Rival(name, title, score, is_score=True)
        # Such as the Glasgow Coma Scale. Turning it round can only favour the score.
        if auroc(self.sample.take(is_present), given).ci_high < 0.5:
            return Rival(name, f"{title} (reversed)", -score, is_score=True, is_calibrated=False)
        are_risks = ((given >= 0) & (given <= 1)).all() and (given % 1).any()
        return Rival(name, title, score, is_score=True, is_calibrated=bool(are_risks))

    def _of_rival(self, rival: Rival, among: np.ndarray) -> Metrics:
        return metrics_of(self.measure, self.sample.take(among), rival.prediction[among], rival.is_calibrated)

    @cached_property
    def by_rival(self) -> dict[str, Metrics]:
        return {rival.name: self._without_patients(self._of_rival(rival, rival.is_present)) for rival in self.rivals}

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The model against each rival, on the rows that have both."""
        results = adjust([self._compare(rival) for rival in self.rivals])
        tested = sum(not result.test.declines for result in results)
        family = {"task": self.task, "family": "the model against its rivals", "family_size": tested}
        return pd.DataFrame(
            family | result.to_dict() | {"advice": result.advice if result.test.declines else ""} for result in results
        )

    def _compare(self, rival: Rival) -> Comparison:
        among = rival.is_present
        scoring = self.measure.scoring(self.sample.label[among], self.sample.unit[among])
        (ours, our_influence), (theirs, influence) = (
            scoring.score(prediction[among]) for prediction in (self.prediction, rival.prediction)
        )
        difference = np.array([ours - theirs])
        test = PairedTest.of(difference, (our_influence - influence)[None], scoring.limiting_subjects)
        sizes, margin = (1, self.rows.subject_id[among].nunique()), self.measure.scaled(self.margin)
        return Comparison(
            self.name, rival.name, self.measure, ours, theirs, test, difference, *sizes, margin, test.p_value
        )

    @cached_property
    def subgroups(self) -> list[Subgroup]:
        columns = columns_of(self.rows, "subgroup")
        return [group for name, cells in columns.items() for group in self._subgroups_of(name, cells)]

    def _subgroups_of(self, column: str, cells: pd.Series) -> Iterator[Subgroup]:
        groups = cells if isinstance(cells.dtype, pd.CategoricalDtype) else named_groups(cells, self.rows.subject_id)
        members = {name: (groups == name).to_numpy() for name in groups.cat.categories}
        counts = {name: limiting_subjects(self.measure, self.sample.take(among)) for name, among in members.items()}
        withheld = [count for count in counts.values() if count < SMALLEST_CELL]
        # The outcomes of withheld groups follow from the total, unless together they are many.
        shown = {name: count for name, count in counts.items() if count >= SMALLEST_CELL}
        veiled = min(shown, key=lambda name: shown[name], default=None) if 0 < sum(withheld) < SMALLEST_CELL else None
        for name, among in members.items():
            metrics = self._within(among) if name in shown else {}
            if name == veiled:
                main = self.measure.column
                metrics = {model: {main: of_model[main]} for model, of_model in metrics.items()}
            yield Subgroup(f"{column}: {name}", self.rows.subject_id[among].nunique(), metrics)

    def _within(self, among: np.ndarray) -> dict[str, Metrics]:
        sample = self.sample.take(among)
        found = {self.name: metrics_of(self.measure, sample, self.prediction[among])}
        if CHOSEN in self.cuts:
            found[self.name] |= decisions.at_threshold(sample, self.cuts[CHOSEN].flagged[among])
        for score in (rival for rival in self.rivals if rival.is_score):
            rows = among & score.is_present
            if (scored := self.sample.take(rows)).limiting >= SMALLEST_CELL:
                metrics, main = metrics_of(self.measure, scored, score.prediction[rows], False), self.measure.column
                found[score.name] = {main: metrics[main]}
        return found

    def frame(self) -> pd.DataFrame:
        """What `performance.csv` holds."""
        of_classes = {
            f"{metric}: {name}": estimate
            for name, metrics in self.by_class.items()
            for metric, estimate in metrics.items()
        }
        parts = [(self.name, "", self.overall | of_classes)]
        parts += [(name, "", metrics) for name, metrics in self.by_rival.items()]
        parts += [(model, group.name, metrics) for group in self.subgroups for model, metrics in group.metrics.items()]
        rows = [
            (self.task, model, subgroup, metric, *estimate)
            for model, subgroup, metrics in parts
            for metric, estimate in metrics.items()
        ]
        return pd.DataFrame(rows, columns=COLUMNS)
