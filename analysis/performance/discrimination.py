"""How well a score ranks cases above the others."""

import numpy as np
import pandas as pd

from ..auroc import BinaryLabels
from .estimates import Estimate, Sample, with_interval

_ROWS_PER_STEP = 10
"""A curve that stepped at every row would show each patient's outcome and rank."""
_STEPS = 100


def auroc(sample: Sample, score: np.ndarray) -> Estimate:
    return with_interval(*BinaryLabels(sample.label, sample.unit).auroc(score), sample.limiting, "logit")


def average_precision(label: np.ndarray, score: np.ndarray) -> tuple[float, np.ndarray]:
    """The area under the precision-recall curve, and each row's influence on it."""
    if not label.any():
        return np.nan, np.zeros(len(label))
    level = np.unique(-score, return_inverse=True)[1]
    positives, flagged = np.bincount(level, label), np.cumsum(np.bincount(level))
    precision = np.cumsum(positives) / flagged
    area = positives @ precision / label.sum()
    # A row counts in the precision of every positive that is ranked with it or below it.
    gain, loss = (np.cumsum(terms[::-1])[::-1] for terms in (positives / flagged, positives * precision / flagged))
    return float(area), (label * (precision[level] - area + gain[level]) - loss[level]) / label.sum()


def auprc(sample: Sample, score: np.ndarray) -> Estimate:
    return sample.estimate(*average_precision(sample.label, score), "logit")


def coarse_cuts(values: np.ndarray) -> np.ndarray:
    """Values at which to draw a curve, from the highest down, with finer steps at the top."""
    rows = len(values)
    steps = np.append(np.geomspace(1, rows, _STEPS), np.linspace(1, rows, _STEPS)) // _ROWS_PER_STEP
    ranks = np.unique(steps).astype(int) * _ROWS_PER_STEP
    ranks = np.append(ranks[(ranks > 0) & (ranks <= rows - _ROWS_PER_STEP)], rows)
    return np.unique(np.sort(values)[rows - ranks])[::-1]


def operating_points(label: np.ndarray, score: np.ndarray) -> pd.DataFrame:
    cuts = coarse_cuts(score)
    found, false = (len(part) - np.searchsorted(np.sort(part), cuts) for part in (score[label], score[~label]))
    rates = {"sensitivity": found / label.sum(), "false_alarms": false / (~label).sum()}
    return pd.DataFrame(rates | {"ppv": found / (found + false)})
