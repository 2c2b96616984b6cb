"""The report's prose: the answer in plain sentences, and what is missing."""

import re

import pandas as pd

from . import search
from .findings import Findings
from .run import Run
from .wording import AXIS_NAMES, configuration_name, counted, difference, listed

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
        planned = len(findings.values("summarizer"))
        return [
            "No cached trial and its baseline have both finished yet." if planned else "The sweep has no summarizer."
        ]
    gain = findings.gain[findings.gain.summarizer == findings.best["summarizer"]]
    if gain.p_value.isna().all():
        return [f"This run cannot say whether summaries help. {gain.advice.iloc[0]}"]
    paragraphs = [
        _gain(gain, findings),
        _design(findings),
        _oracle(findings),
        _controls(findings),
        _certainty(findings, gain),
    ]
    return [re.sub(r"\b([NSp]) ([=<]) ", "\\1\u00a0\\2\u00a0", paragraph) for paragraph in paragraphs if paragraph]


def _at(rows: pd.DataFrame) -> str:
    return f"N = {listed(rows.N)}"


def _gain(gain: pd.DataFrame, findings: Findings) -> str:
    planned = findings.values("N")
    unfinished = [n for n in planned if n not in set(gain.N)]
    better, worse, same, unsure = (
        gain[gain.verdict == own] for own in ("better", "worse", "equivalent", "inconclusive")
    )
    if better.empty:
        sentences = ["No gain from summaries could be shown at any N" + (" that has results." if unfinished else ".")]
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
        sentences.append(
            f"At {_at(same)} a summary changes {findings.measure.name} by less than {findings.scaled_margin:g}."
        )
    if unfinished:
        sentences.append(f"N = {listed(unfinished)} cannot be judged, for lack of finished trials.")
    if len(unsure):
        sentences.append(f"At {_at(unsure)} the result is inconclusive.")
    return " ".join(sentences)


def _design(findings: Findings) -> str:
    assert findings.best
    if not findings.varied:
        return f"These figures are for the one configuration that was tried: {configuration_name(findings.best)}."
    sentences = [
        f"These figures are for the configuration that was best on tuning: {configuration_name(findings.best)}."
    ]
    for axis, rows in findings.design.groupby("axis", sort=False) if len(findings.design) else ():
        decided = rows[rows.verdict.isin(["better", "worse"])]
        if len(decided):
            row = decided.loc[decided.estimate.abs().idxmax()]
            sign = 1 if row.verdict == "better" else -1
            winner, loser = (row[side] for side in ("first", "second")[::sign])
            sentences.append(f"Among the choices, {winner} beats {loser}: {difference(row, sign)}.")
        elif (rows.verdict == "equivalent").all():
            sentences.append(
                f"The choice of {AXIS_NAMES[axis].lower()} changes {findings.measure.name} "
                f"by less than {findings.scaled_margin:g}."
            )
        else:
            names = dict.fromkeys([*rows["first"], *rows.second])
            sentences.append(f"The run cannot decide between {listed(names)}.")
    return " ".join(sentences)


def _oracle(findings: Findings) -> str:
    closed = findings.gap_closed.dropna(subset="share") if len(findings.gap_closed) else findings.gap_closed
    if closed.empty:
        return ""
    row = next(closed.itertuples())
    return (
        f"At N = {row.N}, the summary closes {row.share:.0%} (95% interval {row.ci_low:.0%} to {row.ci_high:.0%}) of "
        f"the gap of {abs(row.gap):.3f} between the baseline and an oracle that reads {row.oracle_events} events."
    )


def _controls(findings: Findings) -> str:
    assert findings.best
    rows = findings.controls
    if rows.empty:
        return ""
    rows = rows[(rows.summarizer == findings.best["summarizer"]) & (rows.N.min() == rows.N)].dropna(subset="p_value")
    rows, sentences = rows.dropna(subset="against"), list[str]()
    for verdict, own in rows.groupby("verdict", sort=False):
        others = listed(f"{row.against} ({row.estimate:+z.3f})" for row in own.itertuples())
        sentences.append(
            f"{'It' if sentences else f'At N = {own.N.min()}, the cached model'} {_RELATIONS[str(verdict)]} {others}."
        )
    return " ".join(sentences)


def _certainty(findings: Findings, gain: pd.DataFrame) -> str:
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
    return text + (f" For N = {unsure.N.iloc[0]}: {_lower_first(unsure.advice.iloc[0])}" if len(unsure) else "")


def _lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def too_good(findings: Findings) -> str | None:
    """The last line of defence against a leak that the audit has missed. Small splits give such scores by luck."""
    tuning = findings.run.manifest["tasks"][findings.task]["splits"]["tuning"]
    best = findings.done.tuning_auroc.max()
    if not best >= _NEARLY_PERFECT_AUROC or tuning["subjects"] < 50:
        return None
    return f"A model of {findings.task} has a tuning AUROC of {best:.3f}. So high a score usually comes from a leak."


def incompleteness(run: Run) -> str | None:
    counts = run.results.status.value_counts()
    if counts.get("done", 0) + counts.get("pruned", 0) == len(run.results):
        return None
    text = (
        f"This run is incomplete: of {counted(len(run.results), 'trial')}, {counts.get('failed', 0):,} failed and "
        f"{counts.get('pending', 0):,} have not finished. Comparisons use complete pairs only."
    )
    bias = " Leaving out failed trials can flatter the arm in which they failed."
    return text + (bias if counts.get("failed") else "")
