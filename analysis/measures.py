"""The kinds of label, as the analysis sees them: what arms are compared on, and each subject's part in its error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from .auroc import HeldOut


@dataclass(frozen=True)
class Scoring:
    """A measure on one set of held-out rows."""

    score: Callable[[np.ndarray], tuple[float, np.ndarray]]
    """From predictions to the score and one influence per subject. The influences' squares add up to its variance."""
    subjects: int
    limiting_subjects: int
    """Those on whom the variance's estimate rests."""


@dataclass(frozen=True)
class Measure(ABC):
    about: Mapping[str, Any]
    """The task's `label` in run.json."""

    name: ClassVar[str]
    column: ClassVar[str] = "auroc"
    sign: ClassVar[int] = 1
    """-1 if lower is better."""
    label_column: ClassVar[str]
    prediction_column: ClassVar[str]
    metrics: ClassVar[dict[str, str]] = {"AUROC": "auroc", "AUPRC": "auprc", "Accuracy": "accuracy", "Loss": "loss"}
    gain_label: ClassVar[str] = "Gain in AUROC over the baseline"
    limiting: ClassVar[str]
    """The start of a sentence that ends in a count of `limiting_subjects`."""
    subject_variance: ClassVar[str]
    has_risks: ClassVar[bool] = False
    """Whether a prediction is one probability, whose calibration can be drawn."""

    @property
    def margin_unit(self) -> float:
        return 1.0

    def scaled(self, margin: float) -> float:
        """The margin of equivalence in the measure's own units."""
        return float(f"{margin * self.margin_unit:.3g}")

    def predictions(self, table: pa.Table) -> np.ndarray:
        return table[self.prediction_column].to_numpy()

    @abstractmethod
    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring: ...


class Binary(Measure):
    name = "AUROC"
    label_column, prediction_column = "boolean_value", "predicted_boolean_probability"
    limiting = "the rarer class has"
    subject_variance = "DeLong's method, clustered by subject"
    has_risks = True

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        rows = HeldOut(label, subject_id)
        return Scoring(rows.auroc, rows.subjects, rows.rarer_class_subjects)


class Multiclass(Measure):
    """The mean of each held-out class's AUROC against the rest."""

    name = "macro AUROC"
    label_column, prediction_column = "categorical_value", "predicted_probabilities"
    gain_label = "Gain in macro AUROC over the baseline"
    limiting = "the rarest class has"
    subject_variance = "DeLong's method for each class against the rest, clustered by subject"

    def predictions(self, table: pa.Table) -> np.ndarray:
        return table[self.prediction_column].combine_chunks().flatten().to_numpy().reshape(len(table), -1)

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        members = {at: label == name for at, name in enumerate(self.about["classes"])}
        each = {at: HeldOut(member, subject_id) for at, member in members.items() if member.any()}

        subjects = len(np.unique(subject_id))

        def score(probability: np.ndarray) -> tuple[float, np.ndarray]:
            if not each:  # every held-out row is of a class that train lacks
                return np.nan, np.zeros(subjects)
            areas, influences = zip(*(rows.auroc(probability[:, at]) for at, rows in each.items()), strict=True)
            return float(np.mean(areas)), np.mean(influences, axis=0)

        return Scoring(score, subjects, min((rows.rarer_class_subjects for rows in each.values()), default=0))


class Regression(Measure):
    name, column, sign = "MAE", "mae", -1
    label_column, prediction_column = "float_value", "predicted_float_value"
    metrics: ClassVar[dict[str, str]] = {"MAE": "mae", "RMSE": "rmse", "R\N{SUPERSCRIPT TWO}": "r2", "Loss": "loss"}
    gain_label = "Change in MAE (lower is better)"
    limiting = "the task has"
    subject_variance = "the absolute errors' variance, clustered by subject"

    @property
    def margin_unit(self) -> float:
        """Train's MAE of always predicting the median."""
        return self.about["spread"]

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        distinct, subject = np.unique(subject_id, return_inverse=True)
        bessel = (len(distinct) / max(len(distinct) - 1, 1)) ** 0.5

        def score(prediction: np.ndarray) -> tuple[float, np.ndarray]:
            error = abs(prediction - label)
            return float(error.mean()), np.bincount(subject, error - error.mean()) * bessel / len(error)

        return Scoring(score, len(distinct), len(distinct))


def measure_of(about: Mapping[str, Any]) -> Measure:
    kinds: dict[str, Any] = {"binary": Binary, "multiclass": Multiclass, "regression": Regression}
    return kinds[about["kind"]](about)
