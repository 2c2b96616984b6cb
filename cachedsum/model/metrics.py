"""Scores of binary predictions. A score that needs both classes is None without them."""

import numpy as np

_SMALLEST_PROBABILITY = np.finfo(np.float64).eps


def score(label: np.ndarray, probability: np.ndarray) -> dict[str, float | None]:
    of_truth = np.where(label, probability, 1 - probability).clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    scores: dict[str, float | None] = {
        "auroc": None,
        "auprc": None,
        "accuracy": float(np.mean(decide(probability) == label)),
        "loss": float(-np.log(of_truth).mean()),
    }
    if label.any() and not label.all():
        # Counts at each distinct threshold, from the highest down.
        threshold = np.unique(-probability, return_inverse=True)[1]
        positives, negatives = np.bincount(threshold, label), np.bincount(threshold, ~label)
        found, alarms = np.cumsum(positives), np.cumsum(positives + negatives)
        scores["auroc"] = float(negatives @ (found - positives / 2) / (positives.sum() * negatives.sum()))
        scores["auprc"] = float(positives @ (found / alarms) / positives.sum())
    return scores


def decide(probability: np.ndarray) -> np.ndarray:
    return probability >= 0.5
