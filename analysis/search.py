"""A search in the report: how it went, which settings mattered, and its winner on `held_out`."""

import warnings
from typing import Any

import pandas as pd

from .findings import Findings
from .rendering import Table, table_of_tests
from .wording import axis_name, axis_statement, counted, difference, listed

_FEWEST_FOR_IMPORTANCE = 8


def searched(findings: Findings) -> pd.DataFrame:
    """The search trials with a result (of the first fold), with their `tuning` score and the `best` one so far."""
    findings = findings.folds[0] if findings.folds else findings
    trials = findings.run.select(None, task=findings.task, stage="search")
    trials = trials[trials.status.isin(["done", "pruned"])]
    _, column, sign = findings.criterion_of(trials)
    best = (sign * trials[column]).groupby(trials.arm).cummax().groupby(trials.arm).ffill() * sign
    return trials.assign(tuning=trials[column], best=best)


def _spaces(findings: Findings) -> dict[str, dict[str, Any]]:
    """By arm, the axes that had more than one value to choose from."""
    return {
        search["arm"]: {axis: values for axis, values in search["space"].items() if len(values) > 1}
        for search in findings.run.manifest["searches"]
        if search["task"] == findings.task
    }


def importances(findings: Findings) -> pd.DataFrame:
    """Per arm and axis, the share of the variance in the `tuning` score that fANOVA attributes to that axis alone."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for arm, space in _spaces(findings).items():
        trials = searched(findings).dropna(subset="tuning").query("arm == @arm")
        if len(trials) < _FEWEST_FOR_IMPORTANCE or not space or trials.tuning.nunique() < 2:
            continue
        distributions: dict[str, Any] = {
            axis: FloatDistribution(values["min"], values["max"], log=axis == "learning_rate")
            if isinstance(values, dict)
            else CategoricalDistribution(trials[axis].unique().tolist())
            for axis, values in space.items()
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
    return (
        ", ".join(axis_statement(axis, trial[axis]) for axis in axes if pd.notna(trial[axis]))
        or "other settings in each fold"
    )


def finalists(findings: Findings) -> Table:
    measure, rows = findings.measure, []
    for (arm, stage, _, _), trials in findings.done.groupby(["arm", "stage", "N", "S"], dropna=False, sort=False):
        scores = trials[list(measure.metrics.values())].mean().to_dict()
        model = f"{str(arm).capitalize()}, {'winner' if stage == 'winner' else 'default settings'}"
        row = {"model": model, "settings": _settings_text(findings, trials.iloc[0]), "seeds": len(trials)}
        rows.append(row | {"tuning": trials[findings.criterion.column].mean(), **scores})
    columns = {"Model": "{model}", "Settings": "{settings}", f"Tuning {findings.criterion.name}": "{tuning:.3f}"}
    columns |= {name: f"{{{column}:.3f}}" for name, column in list(measure.metrics.items())[:2]}
    caption = "Means over seeds that the search did not use. Only these models were scored on the held-out split."
    return Table("The winners", caption, pd.DataFrame(rows), columns)


def search_tests(findings: Findings) -> Table:
    columns = {"Comparison": "{comparison}", f"{findings.measure.name}s": "{score_a:.3f}, {score_b:.3f}"}
    caption = "Only retrained models are compared, and none of the trials that the search drew."
    return table_of_tests("The winner on the held-out split", findings.search, columns, caption)


def importance(findings: Findings) -> Table | None:
    shares = importances(findings)
    if shares.empty:
        return None
    arms = shares.arm.unique().tolist()
    rows = shares.pivot(index="axis", columns="arm", values="importance").sort_values(arms[0], ascending=False)
    rows = rows.assign(setting=rows.index.map(axis_name)).reset_index()
    columns = {"Setting": "{setting}"} | {f"{arm.capitalize()} search": f"{{{arm}:.0%}}" for arm in arms}
    caption = (
        "Each setting's share of the variance in the tuning score, by fANOVA. A rough guide: there are few trials, and "
        "a pruned one counts with the score that it had reached."
    )
    return Table("Which settings mattered", caption, rows, columns)


def search_trials(findings: Findings) -> Table:
    trials = searched(findings)
    rows = trials.assign(settings=[_settings_text(findings, trial) for trial in trials.to_dict("records")])
    columns = {"Search": "{arm}", "Trial": "{number:d}", "Settings": "{settings}", "Epochs": "{epochs:.0f}"}
    columns |= {"Ended": "{status}", "Tuning": "{tuning:.3f}"}
    return Table("Every search trial", "In the order in which they were drawn.", rows, columns)


def answer(findings: Findings) -> list[str]:
    trials, measure, tests = searched(findings), findings.measure, findings.search
    counts = [
        f"{counted(len(group), 'trial')} for the {arm} model ({(group.status == 'pruned').sum()} pruned)"
        for arm, group in trials.groupby("arm", sort=False)
    ]
    effort = f"The search ran {listed(counts)}, steered by the tuning split alone." if counts else ""
    if findings.folds:
        effort += " Each fold had such a search of its own, and the first is shown below."
    winners = findings.trials(stage="winner")
    if winners.empty:
        return [f"The search has no retrained winner yet. {effort}"]
    paragraphs = []
    for row in tests.itertuples():
        if pd.isna(row.p_value):
            paragraphs.append(f"{row.comparison}: this run cannot say. {row.advice}")
        else:
            paragraphs.append(
                f"{row.comparison}: {row.verdict}. Held-out {measure.name} is {row.score_a:.3f} against "
                f"{row.score_b:.3f}, a difference of {difference(row)}."
            )
    by_arm = winners.drop_duplicates("arm").to_dict("records")
    chosen = [f"The {trial['arm']} winner has {_settings_text(findings, trial)}." for trial in by_arm]
    return [*paragraphs, " ".join([effort, *chosen])]
