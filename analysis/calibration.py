"""How well predicted risks match observed rates."""

import numpy as np
import pandas as pd

from .findings import Findings

_BINS = 10
_SMALLEST_BIN = 20
"""A bin's rate is shown in the report, so it must not be that of a handful of patients."""


def brier_scores(findings: Findings, trial_ids: pd.Series) -> list[float]:
    label = findings.run.held_out(findings.task).boolean_value.to_numpy()
    return [float(np.square(own - label).mean()) for own in findings.run.predicted(findings.task, trial_ids)]


def calibration(findings: Findings) -> pd.DataFrame:
    """For each arm at the smallest N: bins of equal size by predicted risk, averaged over seeds."""
    run, task = findings.run, findings.task
    if not findings.measure.has_risks:
        return pd.DataFrame()
    label = run.held_out(task).boolean_value.to_numpy()
    bins, rows = min(len(label) // _SMALLEST_BIN, _BINS), []
    arms = [findings.baseline, *filter(None, [findings.best])]
    arms += [findings.tuned(arm="oracle", S=size) for size in findings.values("S", "oracle")[-1:]]
    for arm in arms if bins > 1 else ():
        n = findings.values("N", arm["arm"])[0]
        trials = run.select(task=task, N=n, **arm).trial_id
        for probability, brier in zip(run.predicted(task, trials), brier_scores(findings, trials), strict=True):
            for number, members in enumerate(np.array_split(np.argsort(probability, kind="stable"), bins)):
                point = {"predicted": probability[members].mean(), "observed": label[members].mean(), "brier": brier}
                rows.append({"arm": arm["arm"], "N": n, "bin": number, **point})
    return pd.DataFrame(rows).groupby(["arm", "N", "bin"], sort=False).mean().reset_index() if rows else pd.DataFrame()
