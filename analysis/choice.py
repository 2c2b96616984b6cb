"""The one trial that stands for a task. The report names it, and `cachedsum export` writes it."""

from dataclasses import dataclass

import pandas as pd

from .findings import DESIGN_AXES, Findings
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
    if findings.folds:
        first = chosen_model(findings.folds[0])
        rule = (
            f"Each of the {len(findings.folds)} folds chose a model on its own tuning split, and the figures pool "
            "their held-out predictions. `cachedsum export` writes that of fold 0, whatever its scores."
        )
        return first and Choice(first.trial_id, f"{rule} {first.explanation}")
    score_name, column, sign = findings.criterion
    cached, baseline = contenders(findings)
    evidence, limiting_count = findings.measure.evidence(findings.record["splits"]["tuning"])
    is_enough = limiting_count >= MIN_SUBJECTS_PER_CLASS  # as for a test on the held-out split
    baseline_is_better = sign * baseline[column].mean() > sign * cached[column].mean()
    trials = baseline if cached.empty or (baseline_is_better and is_enough) else cached
    if trials.empty:
        return None
    trial = typical(trials, column)
    name = "the baseline, which reads no summary,"
    if trial.arm == "cached":
        name = f"the {configuration_name(trial[[*DESIGN_AXES, *findings.varied_settings]].to_dict())},"
    sentences = [
        f"The chosen model is {name} at N={trial.N}. Its tuning {score_name} is "
        f"{trials[column].mean():.3f} over {counted(len(trials), 'seed')}, on {evidence}."
    ]
    other, other_name = (baseline, "baseline") if trial.arm == "cached" else (cached, "cached model")
    if len(other):
        sentences.append(f"The best {other_name} has {other[column].mean():.3f}.")
    if not is_enough:
        kept = ", so the cached model was kept" if baseline_is_better else ""
        sentences.append(f"The tuning split gives too little evidence to rank the models{kept}.")
    seed = f", whose seed ({trial.seed}) is the one nearest to that mean" if len(trials) > 1 else ""
    return Choice(trial.trial_id, " ".join([*sentences, f"It is trial {trial.trial_id}{seed}."]))


def typical(trials: pd.DataFrame, column: str) -> pd.Series:
    distance = (trials[column] - trials[column].mean()).abs().round(9)
    return trials.assign(distance=distance).sort_values(["distance", "seed"]).iloc[0]


def contenders(findings: Findings) -> list[pd.DataFrame]:
    """The finished trials of the best cached configuration, and of the baseline, each at its best N."""
    selections = [findings.best or {"arm": "cached"}, findings.baseline]
    if findings.run.is_search:
        selections = [{"arm": arm, "stage": "winner"} for arm in ("cached", "baseline")]
    _, column, sign = findings.criterion
    return [_at_best_n(findings.trials(**selection), column, sign) for selection in selections]


def _at_best_n(trials: pd.DataFrame, column: str, sign: int) -> pd.DataFrame:
    """Among those with the most finished seeds, as a mean over fewer has more luck in it."""
    by_n = (sign * trials[column]).groupby(trials.N).agg(["size", "mean"])
    return trials[trials.N.isin(by_n.sort_values(["size", "mean"], ascending=False, kind="stable").index[:1])]
