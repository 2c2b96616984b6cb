"""The assessment of a run's chosen model. Under cross-validation, each fold's own choice predicts that fold."""

import numpy as np
import pandas as pd

from .choice import chosen_model, contenders, typical
from .findings import DESIGN_AXES, Findings
from .performance.assessment import Assessment, Cut, Rival
from .run import SETTINGS, Run
from .thresholds import choose_thresholds
from .wording import WITHOUT, control_name, counted

_WRONG_SUMMARIES = ("shuffled", "stale")


def can_be_served(arm: str) -> bool:
    return arm not in _WRONG_SUMMARIES and not arm.startswith(WITHOUT)


def assess(findings: Findings) -> Assessment | None:
    run, task, folds = findings.run, findings.task, findings.folds or [findings]
    chosen = [choice.trial_id for fold in folds if (choice := chosen_model(fold))]
    if len(chosen) < len(folds):
        return None
    [prediction] = run.prediction_arrays(task, ["+".join(chosen)])
    cuts, controls = {}, []
    if findings.measure.has_risks:
        sizes = [len(fold.run.held_out(task)) for fold in folds]
        by_rule = pd.DataFrame(thresholds_of(run, trial_id) for trial_id in chosen).dropna(axis="columns")
        cuts = {rule: Cut(list(cut), prediction >= np.repeat(cut.to_numpy(), sizes)) for rule, cut in by_rule.items()}
    of_folds = list(map(_rival_trials, folds))
    for name, first in of_folds[0].items():
        if all(name in trials for trials in of_folds) and [trials[name].trial_id for trials in of_folds] != chosen:
            trials = [of_fold[name] for of_fold in of_folds]
            [theirs] = run.prediction_arrays(task, ["+".join(trial.trial_id for trial in trials)])
            exportable = first.trial_id if can_be_served(first.arm) else None
            controls.append(Rival(name, _title(trials), theirs, exportable_trial=exportable))
    setting = "that were held out from training"
    if findings.folds:
        setting = f"in {len(folds)}-fold cross-validation"
    return Assessment(task, findings.measure, run.held_out(task), prediction, setting, cuts, controls, findings.margin)


def thresholds_of(run: Run, trial_id: str) -> dict[str, float]:
    tuning = run.tuning_predictions(trial_id)
    return choose_thresholds(tuning.boolean_value.to_numpy(), tuning.predicted_boolean_probability.to_numpy())


def _rival_trials(findings: Findings) -> dict[str, pd.Series]:
    """The two contenders, and each control's counterpart of the best cached trial."""
    column = findings.criterion.column
    best = {trials.arm.iloc[0]: typical(trials, column) for trials in contenders(findings) if len(trials)}
    rivals = best.copy()
    for arm in findings.run.controls:
        trials = findings.trials(arm=arm)
        if trials.summarizer.notna().any():
            if "cached" not in best:
                continue
            trials = findings.trials(arm=arm, **best["cached"][[*DESIGN_AXES, *SETTINGS, "N"]].to_dict())
        for lag, of_lag in trials.groupby("lag", dropna=False):
            rivals[arm if pd.isna(lag) else f"{arm}_{lag}"] = typical(of_lag, column)
    return rivals


def _title(trials: list[pd.Series]) -> str:
    first = trials[0]
    if first.arm == "baseline":
        tails = sorted({trial.N for trial in trials})
        events = counted(tails[0], "event") if len(tails) == 1 else f"{tails[0]} to {tails[-1]} events"
        return f"a model that reads only the last {events}"
    if first.arm == "cached":
        return "the best model with a summary"
    name = control_name(first.arm, None if pd.isna(first.lag) else first.lag)
    return f"a model with {name}" if first.arm in _WRONG_SUMMARIES else name
