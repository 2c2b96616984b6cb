"""A search in the report: how it went, which settings mattered, and its winner on `held_out`."""

import warnings
from typing import Any

import pandas as pd

from .findings import Findings
from .tabular import TEST_COLUMNS, Table
from .wording import AXIS_NAMES, axis_statement, counted, difference, listed

_FEWEST_FOR_IMPORTANCE = 8
_ARM_NAMES = {"cached": "Cached", "baseline": "Baseline", "oracle": "Oracle"}


def searched(findings: Findings) -> pd.DataFrame:
    """The search trials that have a result, with their `tuning` score and the `best` one so far."""
    trials = findings.run.select(None, task=findings.task, stage="search")
    trials = trials[trials.status.isin(["done", "pruned"])]
    column, sign = findings.criterion_of(trials)
    best = (sign * trials[column]).groupby(trials.arm).cummax().groupby(trials.arm).ffill() * sign
    return trials.assign(tuning=trials[column], best=best)


def _spaces(findings: Findings) -> dict[str, dict[str, Any]]:
    """By arm, the axes that had more than one value to choose from."""
    return {
        own["arm"]: {axis: values for axis, values in own["space"].items() if len(values) > 1}
        for own in findings.run.manifest["searches"]
        if own["task"] == findings.task
    }


def importances(findings: Findings) -> pd.DataFrame:
    """Per arm and axis, the share of the variance in the `tuning` score that fANOVA puts down to that axis alone."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for arm, space in _spaces(findings).items():
        trials = searched(findings).dropna(subset="tuning").query("arm == @arm")
        if len(trials) < _FEWEST_FOR_IMPORTANCE or not space or trials.tuning.nunique() < 2:
            continue
        distributions: dict[str, Any] = {
            axis: FloatDistribution(own["min"], own["max"], log=axis == "learning_rate")
            if isinstance(own, dict)
            else CategoricalDistribution(trials[axis].unique().tolist())
            for axis, own in space.items()
        }
        study = optuna.create_study()
        for trial in trials.to_dict("records"):
            point = {axis: trial[axis] for axis in space}
            study.add_trial(optuna.trial.create_trial(params=point, distributions=distributions, value=trial["tuning"]))
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=32, seed=0)
            shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
        rows += [{"arm": arm, "axis": axis, "importance": share} for axis, share in shares.items()]
    return pd.DataFrame(rows)


def _settings_text(findings: Findings, trial: Any) -> str:
    axes = dict.fromkeys(["N", "summarizer", "S", "integration", "source", *_spaces(findings).get(trial["arm"], ())])
    return ", ".join(axis_statement(axis, trial[axis]) for axis in axes if pd.notna(trial[axis]))


def finalists(findings: Findings) -> Table | None:
    measure, rows = findings.measure, []
    for (arm, stage, _, _), trials in findings.done.groupby(["arm", "stage", "N", "S"], dropna=False, sort=False):
        scores = trials[list(measure.metrics.values())].mean().to_dict()
        model = f"{_ARM_NAMES[str(arm)]}, {'winner' if stage == 'winner' else 'default settings'}"
        about = {"model": model, "settings": _settings_text(findings, trials.iloc[0]), "seeds": len(trials)}
        rows.append(about | {"tuning": trials[findings.tuning_criterion].mean(), **scores})
    columns = {"Model": "{model}", "Settings": "{settings}", f"Tuning {findings.tuning_name}": "{tuning:.3f}"}
    columns |= {name: f"{{{column}:.3f}}" for name, column in list(measure.metrics.items())[:2]}
    caption = "Means over seeds that the search did not use. Only these models were scored on the held-out split."
    return Table("The winners", caption, pd.DataFrame(rows), columns) if rows else None


def search_tests(findings: Findings) -> Table | None:
    rows = findings.search
    if rows.empty:
        return None
    columns = {"Comparison": "{comparison}", f"{findings.measure.name}s": "{score_a:.3f}, {score_b:.3f}"}
    caption = f"No search trial enters a test. Holm's adjustment is over the {rows.family_size.iloc[0]} in this table."
    return Table("The winner on the held-out split", caption, rows, columns | TEST_COLUMNS)


def importance(findings: Findings) -> Table | None:
    shares = importances(findings)
    if shares.empty:
        return None
    arms = shares.arm.unique().tolist()
    rows = shares.pivot(index="axis", columns="arm", values="importance").sort_values(arms[0], ascending=False)
    rows = rows.reset_index().assign(setting=lambda own: own.axis.map(AXIS_NAMES))
    columns = {"Setting": "{setting}"} | {f"{_ARM_NAMES[arm]} search": f"{{{arm}:.0%}}" for arm in arms}
    caption = (
        "Each setting's share of the variance in the tuning score, by fANOVA. A rough guide: there are few trials, and "
        "a pruned one counts with the score that it had reached."
    )
    return Table("Which settings mattered", caption, rows, columns)


def search_trials(findings: Findings) -> Table | None:
    trials = searched(findings)
    if trials.empty:
        return None
    rows = trials.assign(settings=[_settings_text(findings, trial) for trial in trials.to_dict("records")])
    columns = {"Search": "{arm}", "Trial": "{number:d}", "Settings": "{settings}", "Epochs": "{epochs:.0f}"}
    columns |= {"Ended": "{status}", "Tuning": "{tuning:.3f}"}
    return Table("Every search trial", "In the order in which they were drawn.", rows, columns)


def answer(findings: Findings) -> list[str]:
    trials, measure, tests = searched(findings), findings.measure, findings.search
    counts = [
        f"{counted(len(own), 'trial')} for the {arm} model ({(own.status == 'pruned').sum()} pruned)"
        for arm, own in trials.groupby("arm", sort=False)
    ]
    budget = f"The search ran {listed(counts)}, steered by the tuning split alone." if counts else ""
    winners = findings.done[findings.done.stage == "winner"]
    if winners.empty:
        return [f"The search has no retrained winner yet. {budget}"]
    paragraphs = []
    for row in tests.itertuples():
        if pd.isna(row.p_value):
            paragraphs.append(f"{row.comparison}: this run cannot say. {row.advice}")
        else:
            paragraphs.append(
                f"{row.comparison}: {row.verdict}. Held-out {measure.name} is {row.score_a:.3f} against "
                f"{row.score_b:.3f}, a difference of {difference(row)}."
            )
    chosen = [
        f"The {arm} winner has {_settings_text(findings, own.iloc[0])}."
        for arm, own in winners.groupby("arm", sort=False)
    ]
    return [*paragraphs, " ".join([budget, *chosen])]
