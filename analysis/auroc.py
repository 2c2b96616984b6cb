"""AUROC, and how much each subject contributes to its sampling error."""

import numpy as np


class BinaryLabels:
    """Yes-or-no labels, of which a subject can have several."""

    def __init__(self, label: np.ndarray, subject_id: np.ndarray) -> None:
        self.label = label.astype(bool)
        distinct, self._subject = np.unique(subject_id, return_inverse=True)
        self.subjects = len(distinct)
        self.positive_subjects = len(np.unique(self._subject[self.label]))
        self.negative_subjects = len(np.unique(self._subject[~self.label]))

    @property
    def rarer_class_subjects(self) -> int:
        return min(self.positive_subjects, self.negative_subjects)

    def auroc(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """The AUROC, and one influence per subject. The influences' squares add up to its variance.

        They are DeLong's placement values, centred and summed within each subject as in Obuchowski's method for
        clustered data. With one row per subject the variance is exactly DeLong's.
        """
        if not self.rarer_class_subjects:
            return np.nan, np.zeros(self.subjects)
        label, level = self.label, np.unique(score, return_inverse=True)[1]
        positives, negatives = np.bincount(level, label), np.bincount(level, ~label)
        negatives_below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
        positives_above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
        area = float(positives @ negatives_below / positives.sum())
        influence = np.where(
            label,
            (negatives_below[level] - area) * bessel(self.positive_subjects) / positives.sum(),
            (positives_above[level] - area) * bessel(self.negative_subjects) / negatives.sum(),
        )
        return area, np.bincount(self._subject, influence, self.subjects)


def bessel(subjects: int) -> float:
    """Bessel's correction, as a factor on a standard deviation."""
    return (subjects / max(subjects - 1, 1)) ** 0.5
