"""The report's prose: the answer in plain sentences, and what is missing."""

import re

import pandas as pd

from . import search
from .comparison import Selection
from .findings import Findings
from .run import Run
from .wording import WITHOUT, axis_name, configuration_name, counted, difference, listed

_NEARLY_PERFECT_AUROC = 0.99
_RELATIONS = {
    "better": "beats",
    "worse": "loses to",
    "equivalent": "is equivalent to",
    "inconclusive": "cannot be told apart from",
}


def answer(findings: Findings) -> list[str]:
    """A few paragraphs, the most important first."""
    if findings.run.is_search:
        return search.answer(findings)
    if findings.best is None or findings.gain.empty:
        if not findings.values("summarizer"):
            return ["The sweep has no summarizer."]
        return ["No cached trial and its baseline have both finished yet."]
    gain = findings.gain[findings.gain.summarizer == findings.best_summarizer]
    if gain.p_value.isna().all():
        return [f"This run cannot say whether summaries help. {gain.advice.iloc[0]}"]
    paragraphs = [_gain(gain, findings), _design(findings.best, findings), _oracle(findings)]
    paragraphs += [_parts(findings), _controls(findings), _certainty(gain)]
    # No-break spaces keep "N = 8" on one line.
    return [re.sub(r"\b([NSp]) ([=<]) ", "\\1\u00a0\\2\u00a0", paragraph) for paragraph in paragraphs if paragraph]


def _at(rows: pd.DataFrame) -> str:
    return f"N = {listed(rows.N)}"


def _no_change(findings: Findings) -> str:
    return f"changes {findings.measure.name} by less than {findings.scaled_margin:g}"


def _gain(gain: pd.DataFrame, findings: Findings) -> str:
    planned = findings.values("N")
    unfinished = [n for n in planned if n not in set(gain.N)]
    better, worse = gain[gain.verdict == "better"], gain[gain.verdict == "worse"]
    same, unsure = gain[gain.verdict == "equivalent"], gain[gain.verdict == "inconclusive"]
    if better.empty:
        sentences = ["No gain from summaries could be shown at any N" + (" that has results." if unfinished else ".")]
    elif len(planned) == 1:
        sentences = ["A summary helps."]
    elif len(better) == len(planned):
        sentences = [f"Summaries help at every N that was tried, up to N = {better.N.max()}."]
    elif better.N.tolist() == planned[: len(better)] and not unfinished:
        sentences = [f"Summaries help up to N = {better.N.max()}."]
    else:
        sentences = [f"Summaries help at {_at(better)}."]
    first = (better if len(better) else gain).iloc[0]
    sentences.append(
        f"With the last {counted(first.N, 'event')}, held-out {findings.measure.name} goes from {first.score_b:.3f} "
        f"without a summary to {first.score_a:.3f} with one, a difference of {difference(first)}."
    )
    if len(better) > 1:
        sentences.append(f"At N = {better.N.iloc[-1]} it is {difference(better.iloc[-1])}.")
    if len(worse):
        sentences.append(f"At {_at(worse)} a summary makes the model worse.")
    if len(same):
        sentences.append(f"At {_at(same)} a summary {_no_change(findings)}.")
    if unfinished:
        sentences.append(f"N = {listed(unfinished)} cannot be judged, for lack of finished trials.")
    if len(unsure):
        sentences.append(f"At {_at(unsure)} the result is inconclusive.")
    return " ".join(sentences)


def _design(best: Selection, findings: Findings) -> str:
    if not findings.varied:
        return f"These figures are for the one configuration that was tried: {configuration_name(best)}."
    sentences = [f"These figures are for the configuration that was best on tuning: {configuration_name(best)}."]
    for axis, rows in findings.design.groupby("axis", sort=False) if len(findings.design) else ():
        decided = rows[rows.verdict.isin(["better", "worse"])]
        if len(decided):
            row = decided.loc[decided.estimate.abs().idxmax()]
            winner, loser, sign = row["first"], row["second"], 1
            if row.verdict == "worse":
                winner, loser, sign = loser, winner, -1
            sentences.append(f"Among the choices, {winner} beats {loser}: {difference(row, sign)}.")
        elif (rows.verdict == "equivalent").all():
            sentences.append(f"The choice of {axis_name(axis).lower()} {_no_change(findings)}.")
        else:
            names = dict.fromkeys([*rows["first"], *rows.second])
            sentences.append(f"The run cannot decide between {listed(names)}.")
    return " ".join(sentences)


def _oracle(findings: Findings) -> str:
    row = next((row for row in findings.gap_closed.itertuples() if pd.notna(row.share)), None)
    if row is None:
        return ""
    return (
        f"At N = {row.N}, the summary closes {row.share:.0%} (95% interval {row.ci_low:.0%} to {row.ci_high:.0%}) of "
        f"the gap of {abs(row.gap):.3f} between the baseline and an oracle that reads {row.oracle_events} events."
    )


def _parts(findings: Findings) -> str:
    """What each part of a joined summary adds to the others, at the smallest N."""
    sentences = []
    for row in findings.controls.dropna(subset="p_value").itertuples() if len(findings.controls) else ():
        if (
            row.b.startswith(WITHOUT)
            and findings.controls.N.min() == row.N
            and row.summarizer in findings.values("summarizer")
        ):
            part = row.comparison.partition(WITHOUT)[2]
            sentences.append(f"In {row.summarizer}, adding {part} to the rest gives {difference(row)}.")
    return " ".join(sentences)


def _controls(findings: Findings) -> str:
    rows = findings.controls
    if rows.empty:
        return ""
    rows = rows[
        (rows.summarizer == findings.best_summarizer) & (rows.N.min() == rows.N) & ~rows.b.str.startswith(WITHOUT)
    ]
    sentences: list[str] = []
    for verdict, group in rows.dropna(subset=["p_value", "against"]).groupby("verdict", sort=False):
        subject = "It" if sentences else f"At N = {group.N.min()}, the cached model"
        others = listed(f"{row.against} ({row.estimate:+z.3f})" for row in group.itertuples())
        sentences.append(f"{subject} {_RELATIONS[str(verdict)]} {others}.")
    return " ".join(sentences)


def _certainty(gain: pd.DataFrame) -> str:
    seeds, subjects = gain.seeds.min(), counted(gain.subjects.iloc[0], "held-out subject")
    if seeds == 1:
        text = (
            f"The intervals cover chance in the {subjects}. Where there is only one seed, they leave out how much "
            "results vary between training runs, so add seeds before relying on them."
        )
    else:
        text = f"The intervals cover chance in both the {subjects} and the {seeds} training seeds."
    text += " The p-values are adjusted for multiple comparisons."
    unsure = gain[(gain.verdict == "inconclusive") & (gain.seeds > 1)]
    return f"{text} At N = {unsure.N.iloc[0]} there is no verdict yet. {unsure.advice.iloc[0]}" if len(unsure) else text


def too_good(findings: Findings) -> str | None:
    """A warning of a leak that the audit may have missed. None for a small split, which can score so by luck."""
    best = findings.done.tuning_auroc.max()
    if not best >= _NEARLY_PERFECT_AUROC or findings.record["splits"]["tuning"]["subjects"] < 50:
        return None
    return f"A model of {findings.task} has a tuning AUROC of {best:.3f}. Such a high score usually comes from a leak."


def incompleteness(run: Run) -> str | None:
    counts = run.results.status.value_counts()
    if counts.get("done", 0) + counts.get("pruned", 0) == len(run.results):
        return None
    text = (
        f"This run is incomplete: of {counted(len(run.results), 'trial')}, {counts.get('failed', 0):,} failed and "
        f"{counts.get('pending', 0):,} have not finished. Comparisons use complete pairs only."
    )
    bias = " Leaving out failed trials can make the arm in which they failed look better than it is."
    return text + (bias if counts.get("failed") else "")
