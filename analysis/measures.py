"""The kinds of label, as the analysis sees them: what arms are compared on, and each subject's part in its error."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, assert_never

import numpy as np
import pandas as pd
import pyarrow as pa

from .auroc import BinaryLabels, bessel
from .manifest import Label, Split
from .wording import counted

FEWEST_GROUPS = 100


@dataclass(frozen=True)
class Scoring:
    """A measure on one set of held-out rows."""

    score: Callable[[np.ndarray], tuple[float, np.ndarray]]
    """From predictions to the score and one influence per subject. The influences' squares add up to its variance."""
    limiting_subjects: int
    """How many subjects the estimate of the variance rests on: those of the rarest class, or all for a regression."""


@dataclass(frozen=True)
class Measure(ABC):
    label: Label

    name: ClassVar[str]
    column: ClassVar[str] = "auroc"
    sign: ClassVar[int] = 1
    """-1 if lower is better."""
    label_column: ClassVar[str]
    prediction_column: ClassVar[str]
    metrics: ClassVar[dict[str, str]] = {"AUROC": "auroc", "AUPRC": "auprc", "Accuracy": "accuracy", "Loss": "loss"}
    limiting_phrase: ClassVar[str]
    """The start of a sentence that ends in a count of `limiting_subjects`."""
    variance_method: ClassVar[str]
    has_risks: ClassVar[bool] = False
    """Whether a prediction is one probability, whose calibration can be drawn."""

    def scaled(self, margin: float) -> float:
        """The margin of equivalence in the units of the measure."""
        return float(f"{margin:.3g}")

    def predictions(self, table: pa.Table) -> np.ndarray:
        return table[self.prediction_column].to_numpy()

    @abstractmethod
    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring: ...

    @abstractmethod
    def evidence(self, *splits: Split) -> tuple[str, int]:
        """The size of these splits together in words, and the count that limits what they can show."""


class Binary(Measure):
    name = "AUROC"
    label_column, prediction_column = "boolean_value", "predicted_boolean_probability"
    limiting_phrase = "the rarer class has"
    variance_method = "DeLong's method, clustered by subject"
    has_risks = True

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        rows = BinaryLabels(label, subject_id)
        return Scoring(rows.auroc, rows.rarer_class_subjects)

    def evidence(self, *splits: Split) -> tuple[str, int]:
        subjects, labels = _subjects(splits), sum(split["labels"] for split in splits)
        positives = sum(split["positives"] for split in splits)
        cases = sum(split.get("positive_subjects", subjects) for split in splits)
        text = f"{counted(subjects, 'subject')} with {positives:,} positive labels of {labels:,}"
        return text, min(cases, positives, labels - positives)


class Multiclass(Measure):
    """The mean of each held-out class's AUROC against the rest."""

    name = "macro AUROC"
    label_column, prediction_column = "categorical_value", "predicted_probabilities"
    limiting_phrase = "the rarest class has"
    variance_method = "DeLong's method for each class against the rest, clustered by subject"

    def predictions(self, table: pa.Table) -> np.ndarray:
        return table[self.prediction_column].combine_chunks().flatten().to_numpy().reshape(len(table), -1)

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        members = {column: label == name for column, name in enumerate(self.label["classes"])}
        classes = {column: BinaryLabels(member, subject_id) for column, member in members.items() if member.any()}

        def score(probability: np.ndarray) -> tuple[float, np.ndarray]:
            if not classes:  # every held-out row is of a class that train lacks
                return np.nan, np.zeros(len(np.unique(subject_id)))
            results = [rows.auroc(probability[:, column]) for column, rows in classes.items()]
            areas, influences = zip(*results, strict=True)
            return float(np.mean(areas)), np.mean(influences, axis=0)

        return Scoring(score, min((rows.rarer_class_subjects for rows in classes.values()), default=0))

    def evidence(self, *splits: Split) -> tuple[str, int]:
        rarest = min(sum(split["class_subjects"].get(name, 0) for split in splits) for name in self.label["classes"])
        return f"{counted(_subjects(splits), 'subject')}, {rarest:,} of them in the rarest class", rarest


class Regression(Measure):
    name, column, sign = "MAE", "mae", -1
    label_column, prediction_column = "float_value", "predicted_float_value"
    metrics: ClassVar[dict[str, str]] = {"MAE": "mae", "RMSE": "rmse", "R\N{SUPERSCRIPT TWO}": "r2", "Loss": "loss"}
    limiting_phrase = "the task has"
    variance_method = "the absolute errors' variance, clustered by subject"

    def scaled(self, margin: float) -> float:
        """A share of the train split's MAE when always predicting the median."""
        return super().scaled(margin * self.label["spread"])

    def scoring(self, label: np.ndarray, subject_id: np.ndarray) -> Scoring:
        distinct, subject = np.unique(subject_id, return_inverse=True)

        def score(prediction: np.ndarray) -> tuple[float, np.ndarray]:
            error = abs(prediction - label)
            return float(error.mean()), np.bincount(subject, error - error.mean()) * bessel(len(distinct)) / len(error)

        return Scoring(score, len(distinct))

    def evidence(self, *splits: Split) -> tuple[str, int]:
        return counted(_subjects(splits), "subject"), _subjects(splits)


def _subjects(splits: tuple[Split, ...]) -> int:
    return sum(split["subjects"] for split in splits)


def independent_units(rows: pd.DataFrame) -> np.ndarray:
    """Per row, what errors are clustered by: the group of `split_by` if there are enough of those, else the subject."""
    has_groups = "group" in rows and rows.group.nunique() >= FEWEST_GROUPS
    return rows["group" if has_groups else "subject_id"].to_numpy()


def measure_of(label: Label) -> Measure:
    match label["kind"]:
        case "binary":
            return Binary(label)
        case "multiclass":
            return Multiclass(label)
        case "regression":
            return Regression(label)
        case unknown:
            assert_never(unknown)
