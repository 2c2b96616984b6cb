"""Choosing the risk from which a row is flagged. Every trial does that on `tuning`."""

import numpy as np

CHOSEN = "Best balance"
_SENSITIVE, _SPECIFIC = "90% sensitivity", "90% specificity"
_UNCHOSEN = 0.5


def choose_thresholds(label: np.ndarray, risk: np.ndarray) -> dict[str, float]:
    """By rule. The best balance has the highest sensitivity + specificity (Youden's index).

    Each has three significant digits, so that it is no patient's own risk.
    """
    if label.all() or not label.any():
        return {CHOSEN: _UNCHOSEN}
    exponent = 2 - np.floor(np.log10(risk.clip(1e-12, 1)))
    cuts = np.unique(np.floor(risk * 10**exponent) / 10**exponent)
    missed, specificity = (np.searchsorted(np.sort(part), cuts) / len(part) for part in (risk[label], risk[~label]))
    return {
        CHOSEN: float(cuts[np.argmax(specificity - missed)]),
        _SENSITIVE: float(cuts[missed <= 0.1].max(initial=0)),
        _SPECIFIC: float(cuts[specificity >= 0.9].min(initial=1)),
    }


def choose_threshold(label: np.ndarray, risk: np.ndarray) -> float:
    """The one behind `predicted_boolean_value`."""
    return choose_thresholds(label, risk)[CHOSEN]
