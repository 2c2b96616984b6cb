"""The kinds of label: how each is stored, learned, predicted and scored. `analysis/measures.py` has their tests."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, assert_never

import numpy as np
import pyarrow as pa

from cachedsum.base.choices import MIN_SUBJECTS, LabelKindName

if TYPE_CHECKING:
    from torch import Tensor

Scores = dict[str, float | None]
METRICS = ("auroc", "auprc", "accuracy", "loss", "mae", "rmse", "r2")

_SMALLEST_PROBABILITY = np.finfo(np.float64).eps
_QUADRATIC_WITHIN = 0.1
_NO_TARGET = -100  # which PyTorch's cross-entropy passes over


@dataclass(frozen=True)
class LabelKind(ABC):
    """Labels are [rows]. Outputs and predictions are [rows], or [rows, classes] for a multiclass label."""

    name: ClassVar[LabelKindName]
    criterion: ClassVar[str] = "auroc"
    """The metric that stops training, and that arms are compared on."""
    trees_objective: ClassVar[str]

    @property
    def outputs(self) -> int:
        return 1

    def fitted(self, train_label: np.ndarray) -> Self:
        return self

    def renumbered(self, label: np.ndarray, unfitted: "LabelKind") -> np.ndarray:
        """The labels of the kind from which this one was fitted, as this one numbers them."""
        return label

    @property
    def unlearned_classes(self) -> tuple[str, ...]:
        return ()

    def targets(self, label: np.ndarray) -> np.ndarray:
        return label.astype(np.float32)

    def classes_of(self, train_label: np.ndarray) -> np.ndarray:
        return train_label.astype(np.int64)

    def strata(self, label: np.ndarray) -> np.ndarray:
        """What each fold should have an equal share of."""
        return label.astype(np.int64)

    @abstractmethod
    def offset_of_sample(self, kept_shares: np.ndarray) -> np.ndarray:
        """[outputs]: how far the right outputs move if only these shares of each class's rows are seen."""

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Summed over the rows."""

    @abstractmethod
    def predict(self, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def score(self, label: np.ndarray, prediction: np.ndarray) -> Scores:
        """A score that needs two classes is None without them."""

    @abstractmethod
    def label_column(self, label: np.ndarray, missing: np.ndarray | None = None) -> dict[str, pa.Array]: ...

    @abstractmethod
    def prediction_columns(self, prediction: np.ndarray, threshold: float) -> dict[str, pa.Array]:
        """The threshold is for a binary label."""

    @abstractmethod
    def statistics(self, label: np.ndarray, subject_id: np.ndarray) -> dict[str, Any]:
        """Aggregates, with a `distribution` in words."""

    @abstractmethod
    def groups(self, label: np.ndarray) -> dict[str, np.ndarray]:
        """Named sets of rows that a leaking code would give away."""

    def stopping_score(self, scores: Scores) -> tuple[str, float]:
        """What training stops on, and its value, signed so that higher is better."""
        name = self.criterion if scores[self.criterion] is not None else "loss"
        return name, (scores[name] or 0.0) * (1 if name == "auroc" else -1)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.name, **asdict(self)}


@dataclass(frozen=True)
class Binary(LabelKind):
    name = "binary"
    trees_objective = "binary"

    def offset_of_sample(self, kept_shares: np.ndarray) -> np.ndarray:
        return np.diff(np.log(kept_shares))

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum")

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs))

    def score(self, label: np.ndarray, prediction: np.ndarray) -> Scores:
        of_truth = np.where(label, prediction, 1 - prediction)
        return _class_scores([(label, prediction)], (prediction >= 0.5) == label, of_truth)

    def label_column(self, label: np.ndarray, missing: np.ndarray | None = None) -> dict[str, pa.Array]:
        return {"boolean_value": pa.array(label.astype(bool), mask=missing)}

    def prediction_columns(self, prediction: np.ndarray, threshold: float) -> dict[str, pa.Array]:
        return {
            "predicted_boolean_value": pa.array(prediction >= threshold),
            "predicted_boolean_probability": pa.array(prediction, pa.float64()),
        }

    def statistics(self, label: np.ndarray, subject_id: np.ndarray) -> dict[str, Any]:
        counts = {"positives": int(label.sum()), "positive_subjects": len(np.unique(subject_id[label]))}
        return counts | {"distribution": f"{label.sum():,} positive ({label.mean():.1%})"}

    def groups(self, label: np.ndarray) -> dict[str, np.ndarray]:
        return {"true": label} if label.mean() <= 0.5 else {"false": ~label}


@dataclass(frozen=True)
class Multiclass(LabelKind):
    """A label is an index into `names`. AUROC and AUPRC are means over the classes, each against the rest."""

    name = "multiclass"
    trees_objective = "multiclass"
    classes: tuple[str, ...]
    """Those that the model predicts."""
    others: tuple[str, ...] = ()
    """Those that `train` lacks. Their rows count as errors in the accuracy, and have no loss."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes + self.others

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def unlearned_classes(self) -> tuple[str, ...]:
        return self.others

    def fitted(self, train_label: np.ndarray) -> Self:
        learned = [self.names[number] for number in np.unique(train_label)]
        return replace(self, classes=tuple(learned), others=tuple(sorted(set(self.names) - set(learned))))

    def renumbered(self, label: np.ndarray, unfitted: LabelKind) -> np.ndarray:
        assert isinstance(unfitted, Multiclass)
        return np.array([self.names.index(name) for name in unfitted.names], np.int64)[label]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.name, "classes": self.classes}

    def targets(self, label: np.ndarray) -> np.ndarray:
        return np.where(label < self.outputs, label, _NO_TARGET).astype(np.int64)

    def offset_of_sample(self, kept_shares: np.ndarray) -> np.ndarray:
        return np.log(kept_shares)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(outputs, targets, reduction="sum")

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True))

    def score(self, label: np.ndarray, prediction: np.ndarray) -> Scores:
        learned = np.flatnonzero(label < self.outputs)
        each = [(label == number, prediction[:, number]) for number in np.unique(label[learned])]
        return _class_scores(each, prediction.argmax(axis=1) == label, prediction[learned, label[learned]])

    def label_column(self, label: np.ndarray, missing: np.ndarray | None = None) -> dict[str, pa.Array]:
        return {"categorical_value": pa.array(self.names).take(pa.array(label, mask=missing))}

    def prediction_columns(self, prediction: np.ndarray, threshold: float) -> dict[str, pa.Array]:
        return {
            "predicted_categorical_value": pa.array(self.classes).take(prediction.argmax(axis=1)),
            "predicted_probabilities": pa.FixedSizeListArray.from_arrays(prediction.ravel(), self.outputs),
        }

    def statistics(self, label: np.ndarray, subject_id: np.ndarray) -> dict[str, Any]:
        counts = dict(zip(self.names, np.bincount(label, minlength=len(self.names)).tolist(), strict=True))
        subjects = {name: len(np.unique(subject_id[label == at])) for at, name in enumerate(self.names)}
        # The name of a rare class can be one patient's story.
        shown = [name for name in sorted(counts, key=lambda name: -counts[name]) if subjects[name] >= MIN_SUBJECTS][:4]
        shares = [f"{counts[name] / len(label):.0%} {name}" for name in shown]
        rest = len(label) - sum(counts[name] for name in shown)
        if rest:
            shares.append(f"{rest / len(label):.0%} in smaller classes")
        return {"class_subjects": {name: subjects[name] for name in self.classes}, "distribution": ", ".join(shares)}

    def groups(self, label: np.ndarray) -> dict[str, np.ndarray]:
        return {self.names[number]: label == number for number in np.unique(label)}


@dataclass(frozen=True)
class Regression(LabelKind):
    """Learned in units of `spread` around `centre`, with a loss that is the absolute error but for a rounded tip."""

    name = "regression"
    criterion = "mae"
    trees_objective = "l1"
    centre: float = 0.0
    spread: float = 1.0
    """The mean absolute error of always predicting the centre, which is train's median."""

    def fitted(self, train_label: np.ndarray) -> Self:
        centre = float(np.median(train_label))
        return replace(self, centre=centre, spread=float(abs(train_label - centre).mean()))

    def targets(self, label: np.ndarray) -> np.ndarray:
        return ((label - self.centre) / self.spread).astype(np.float32)

    def classes_of(self, train_label: np.ndarray) -> np.ndarray:
        return np.zeros(len(train_label), np.int64)

    def strata(self, label: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.quantile(label, [0.2, 0.4, 0.6, 0.8]), label)

    def offset_of_sample(self, kept_shares: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.smooth_l1_loss(outputs, targets, reduction="sum", beta=_QUADRATIC_WITHIN)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * outputs

    def score(self, label: np.ndarray, prediction: np.ndarray) -> Scores:
        error = abs(prediction - label)
        scaled, tip = error / self.spread, _QUADRATIC_WITHIN
        return {
            "mae": float(error.mean()),
            "rmse": float(np.square(error).mean() ** 0.5),
            "r2": float(1 - np.square(error).mean() / label.var()) if np.ptp(label) else None,
            "loss": float(np.where(scaled < tip, scaled**2 / (2 * tip), scaled - tip / 2).mean()),
        }

    def label_column(self, label: np.ndarray, missing: np.ndarray | None = None) -> dict[str, pa.Array]:
        return {"float_value": pa.array(label, pa.float64(), mask=missing)}

    def prediction_columns(self, prediction: np.ndarray, threshold: float) -> dict[str, pa.Array]:
        return {"predicted_float_value": pa.array(prediction, pa.float64())}

    def statistics(self, label: np.ndarray, subject_id: np.ndarray) -> dict[str, Any]:
        # Two digits, so that a quartile is no one patient's figure.
        low, median, high = (float(f"{value:.2g}") for value in np.quantile(label, [0.25, 0.5, 0.75]))
        return {"quartiles": [low, median, high], "distribution": f"median {median:,g} [{low:,g}, {high:,g}]"}

    def groups(self, label: np.ndarray) -> dict[str, np.ndarray]:
        low, high = np.quantile(label, [0.2, 0.8])
        return {
            "above its median": label > self.centre,
            "among the highest": label > high,
            "among the lowest": label < low,
        }


def kind_from_json(content: dict[str, Any]) -> LabelKind:
    name: LabelKindName = content["kind"]
    match name:
        case "binary":
            return Binary()
        case "multiclass":
            return Multiclass(tuple(content["classes"]), tuple(content.get("others", ())))
        case "regression":
            return Regression(content["centre"], content["spread"])
        case _:
            assert_never(name)


def _class_scores(each: list[tuple[np.ndarray, np.ndarray]], is_right: np.ndarray, of_truth: np.ndarray) -> Scores:
    areas = [_areas(member, probability) for member, probability in each if member.any() and not member.all()]
    auroc, auprc = np.mean(areas, axis=0).tolist() if areas else (None, None)
    losses = -np.log(of_truth.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))
    loss = float(losses.mean()) if len(losses) else None
    return {"auroc": auroc, "auprc": auprc, "accuracy": float(is_right.mean()), "loss": loss}


def _areas(member: np.ndarray, probability: np.ndarray) -> tuple[float, float]:
    # Counts at each distinct threshold, from the highest down.
    threshold = np.unique(-probability, return_inverse=True)[1]
    positives, negatives = np.bincount(threshold, member), np.bincount(threshold, ~member)
    found, alarms = np.cumsum(positives), np.cumsum(positives + negatives)
    auroc = negatives @ (found - positives / 2) / (positives.sum() * negatives.sum())
    return auroc, positives @ (found / alarms) / positives.sum()
