"""What comes of acting on a model: errors at a threshold, alerts over time, and the net benefit."""

import numpy as np
import pandas as pd
from scipy import special

from ..paired import ALPHA, MIN_SUBJECTS_PER_CLASS
from .estimates import Estimate, Sample

_LONGEST_GAP = 10
"""In usual gaps between predictions. After a longer one the patient was away, and that time is not counted."""
_CURVE_POINTS = 40


def at_threshold(sample: Sample, flagged: np.ndarray) -> dict[str, Estimate]:
    label = sample.label
    return {
        "flagged": sample.ratio(flagged, np.ones(len(label))),
        "sensitivity": sample.ratio(flagged & label, label),
        "specificity": sample.ratio(~flagged & ~label, ~label),
        "ppv": sample.ratio(flagged & label, flagged),
        "npv": sample.ratio(~flagged & ~label, ~flagged),
    }


def has_repeated_labels(subject_id: np.ndarray) -> bool:
    return bool(np.median(np.unique(subject_id, return_counts=True)[1]) > 1)


def alerts(sample: Sample, subject_id: np.ndarray, time: np.ndarray, flagged: np.ndarray) -> dict[str, Estimate]:
    """Each subject's rows are adjacent and in order of time. A case is a subject with a positive label.

    It is caught if one of its positive rows is flagged. The lead time runs from the start of that unbroken series of
    alerts to the first positive label, and is negative if the alerts began later.
    """
    hours = (time - time.min()) / np.timedelta64(1, "h")
    goes_on = np.append(subject_id[1:] == subject_id[:-1], False)
    gap = np.diff(hours, append=0)
    usual = np.median(gap[goes_on])
    goes_on &= gap <= _LONGEST_GAP * usual
    days = np.where(goes_on, gap, usual) / 24
    is_new = flagged & ~np.roll(flagged & goes_on, 1)

    def first_of_each_subject(among: np.ndarray) -> np.ndarray:
        return np.flatnonzero(among)[np.unique(subject_id[among], return_index=True)[1]]

    onset, catch = first_of_each_subject(sample.label), first_of_each_subject(sample.label & flagged)
    is_caught = np.isin(subject_id[onset], subject_id[catch])
    began = np.maximum.accumulate(np.where(is_new, np.arange(len(hours)), 0))[catch]
    return {
        "alerts_per_day": sample.ratio(flagged, days, "log"),
        "new_alerts_per_day": sample.ratio(is_new, days, "log"),
        "cases_caught": sample.take(onset).ratio(is_caught, np.ones(len(onset))),
        "lead_hours": _median(hours[onset[is_caught]] - hours[began]),
    }


def _median(values: np.ndarray) -> Estimate:
    """With the interval of the sign test. Rounded, as each of the three is one patient's value."""
    if len(values) < MIN_SUBJECTS_PER_CLASS:
        return Estimate()
    outside = int(np.count_nonzero(special.bdtr(np.arange(len(values)), len(values), 0.5) <= ALPHA / 2))
    ends = np.sort(values)[[outside - 1, -outside]]
    return Estimate(*(float(f"{value:.2g}") for value in (np.median(values), *ends)))


def decision_thresholds(label: np.ndarray, risk: np.ndarray) -> np.ndarray:
    top = min(max(np.quantile(risk, 0.98), 3 * label.mean()), 0.9)
    return np.linspace(0, float(f"{top:.1g}"), _CURVE_POINTS + 1)[1:]


def net_benefit(sample: Sample, risk: np.ndarray, thresholds: np.ndarray) -> pd.DataFrame:
    """Vickers and Elkin's: per row, true alerts less false ones, which weigh as the threshold's odds."""
    gains = ((risk >= cut) * np.where(sample.label, 1, -cut / (1 - cut)) for cut in thresholds)
    return pd.DataFrame(map(sample.mean, gains))
