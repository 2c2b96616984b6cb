"""The one trial that stands for a task. The report names it, and `cachedsum export` writes it."""

from dataclasses import dataclass

import pandas as pd

from .findings import Findings
from .paired import MIN_SUBJECTS_PER_CLASS
from .wording import configuration_name, counted


@dataclass(frozen=True)
class Choice:
    trial_id: str
    explanation: str
    """What was chosen, and on how much evidence."""


def chosen_model(findings: Findings) -> Choice | None:
    """The report's best cached configuration, at the N with the best mean `tuning` score over seeds.

    The baseline takes its place only if its mean is better and `tuning` is large enough to tell. Of the seeds it is the
    one nearest to the mean, since the best seed is mostly the luckiest.
    """
    column, sign = findings.criterion_of(findings.done)
    cached, baseline = (_at_best_n(trials, column, sign) for trials in _contenders(findings))
    evidence, is_enough = _evidence(findings)
    baseline_is_better = sign * baseline[column].mean() > sign * cached[column].mean()
    trials = baseline if cached.empty or (baseline_is_better and is_enough) else cached
    if trials.empty:
        return None
    distance = (trials[column] - trials[column].mean()).abs().round(9)
    trial = trials.assign(distance=distance).sort_values(["distance", "seed"]).iloc[0]
    name = "the baseline, which reads no summary,"
    if trial.arm == "cached":
        axes = ("summarizer", "S", "integration", "source", *findings.varied_settings)
        name = f"the {configuration_name({axis: trial[axis] for axis in axes})},"
    sentences = [
        f"The chosen model is {name} at N={trial.N}. Its tuning {findings.tuning_name} is "
        f"{trials[column].mean():.3f} over {counted(len(trials), 'seed')}, on {evidence}."
    ]
    other, other_name = (baseline, "baseline") if trial.arm == "cached" else (cached, "cached model")
    if len(other):
        sentences.append(f"The best {other_name} has {other[column].mean():.3f}.")
    if not is_enough:
        kept = ", so the cached model was kept" if baseline_is_better else ""
        sentences.append(f"That is too little evidence to rank models by{kept}.")
    seed = f", whose seed ({trial.seed}) is the one nearest to that mean" if len(trials) > 1 else ""
    return Choice(trial.trial_id, " ".join([*sentences, f"It is trial {trial.trial_id}{seed}."]))


def _contenders(findings: Findings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The finished trials of the best cached configuration, and of the baseline."""
    run, task = findings.run, findings.task
    if run.is_search:
        winners = run.select(task=task, stage="winner")
        return winners[winners.arm == "cached"], winners[winners.arm == "baseline"]
    return run.select(task=task, **findings.best or {"arm": "cached"}), run.select(task=task, **findings.baseline)


def _at_best_n(trials: pd.DataFrame, column: str, sign: int) -> pd.DataFrame:
    """Among those with the most finished seeds, as a mean over fewer has more luck in it."""
    by_n = (sign * trials[column]).groupby(trials.N).agg(["size", "mean"])
    return trials[trials.N.isin(by_n.sort_values(["size", "mean"], ascending=False, kind="stable").index[:1])]


def _evidence(findings: Findings) -> tuple[str, bool]:
    """The size of `tuning` in words, and whether a held-out split of that size would be tested."""
    tuning = findings.run.manifest["tasks"][findings.task]["splits"]["tuning"]
    text, limiting = counted(tuning["subjects"], "subject"), tuning["subjects"]
    if "positives" in tuning:
        limiting = min(limiting, tuning["positives"], tuning["labels"] - tuning["positives"])
        text += f" with {tuning['positives']:,} positive labels of {tuning['labels']:,}"
    elif "class_subjects" in tuning:
        limiting = min(tuning["class_subjects"].values())
        text += f", {limiting:,} of them in the rarest class"
    return text, limiting >= MIN_SUBJECTS_PER_CLASS
