"""How well predicted risks match observed rates."""

import numpy as np
import pandas as pd

from .findings import Findings

_BINS = 10
_SMALLEST_BIN = 20
"""A bin's rate is shown in the report, so it must not be that of a handful of patients."""


def brier_scores(findings: Findings, trial_ids: pd.Series) -> list[float]:
    label = findings.run.held_out(findings.task).boolean_value.to_numpy()
    return [float(np.square(risk - label).mean()) for risk in findings.run.prediction_arrays(findings.task, trial_ids)]


def calibration(findings: Findings) -> pd.DataFrame:
    """For each arm at the smallest N: bins of equal size by predicted risk, averaged over seeds."""
    held_out = findings.run.held_out(findings.task)
    bins = min(len(held_out) // _SMALLEST_BIN, _BINS)
    if not findings.measure.has_risks or bins < 2:
        return pd.DataFrame()
    label, rows = held_out.boolean_value.to_numpy(), []
    for arm, selection in findings.main_models.items():
        n = findings.values("N", arm)[0]
        trial_ids = findings.trials(N=n, **selection).trial_id
        risks = findings.run.prediction_arrays(findings.task, trial_ids)
        for risk, brier in zip(risks, brier_scores(findings, trial_ids), strict=True):
            for number, members in enumerate(np.array_split(np.argsort(risk, kind="stable"), bins)):
                point = {"predicted": risk[members].mean(), "observed": label[members].mean(), "brier": brier}
                rows.append({"arm": arm, "N": n, "bin": number, **point})
    return pd.DataFrame(rows).groupby(["arm", "N", "bin"], sort=False).mean().reset_index() if rows else pd.DataFrame()
