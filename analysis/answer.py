"""The report's prose: the answer in plain sentences, what is missing, and the methods."""

import re
from typing import Any

import pandas as pd

from .findings import Findings
from .run import Run
from .wording import AXIS_NAMES, configuration_name, counted, listed, p_statement, value_name

CITATION = (
    "Al Attrach R, Fani R, Restrepo D, Jia Y, Celi LA, Sch\N{LATIN SMALL LETTER U WITH DIAERESIS}ffler P. Cached "
    "Foundation Model Summaries for Memory-Efficient Clinical Time Series Inference. TSALM workshop at ICLR 2026."
)


def answer(findings: Findings) -> list[str]:
    """A few paragraphs, the most important first."""
    if findings.best is None or findings.gain.empty:
        planned = len(findings.values("summarizer"))
        return [
            "No cached trial and its baseline have both finished yet." if planned else "The sweep has no summarizer."
        ]
    gain = findings.gain[findings.gain.summarizer == findings.best["summarizer"]]
    if gain.p_value.isna().all():
        return [f"This run cannot say whether summaries help. {gain.advice.iloc[0]}"]
    paragraphs = [_gain(gain, findings), _design(findings), _oracle(findings), _certainty(findings, gain)]
    return [re.sub(r"\b([NSp]) ([=<]) ", "\\1\u00a0\\2\u00a0", paragraph) for paragraph in paragraphs if paragraph]


def _size(row: Any, sign: int = 1) -> str:
    low, high = sorted((sign * row.ci_low, sign * row.ci_high))
    return f"{sign * row.estimate:+z.3f} (95% interval {low:+z.3f} to {high:+z.3f}, {p_statement(row.p_adjusted)})"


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
        f"With the last {counted(first.N, 'event')}, held-out AUROC goes from {first.auroc_b:.3f} without a summary "
        f"to {first.auroc_a:.3f} with one, a difference of {_size(first)}."
    )
    if len(better) > 1:
        sentences.append(f"At N = {better.N.iloc[-1]} it is {_size(better.iloc[-1])}.")
    if len(worse):
        sentences.append(f"At {_at(worse)} a summary makes the model worse.")
    if len(same):
        sentences.append(f"At {_at(same)} a summary changes AUROC by less than {findings.margin:g}.")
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
            sign = 1 if row.estimate > 0 else -1
            winner, loser = (value_name(axis, row[side]) for side in ("first", "second")[::sign])
            sentences.append(f"Over the whole grid, {winner} beats {loser}: {_size(row, sign)}.")
        elif (rows.verdict == "equivalent").all():
            sentences.append(
                f"The choice of {AXIS_NAMES[axis].lower()} changes AUROC by less than {findings.margin:g}."
            )
        else:
            names = (value_name(axis, value) for value in findings.values(axis))
            between = f"S = {listed(names)}" if axis == "S" else listed(names)
            sentences.append(f"The run cannot decide between {between}.")
    return " ".join(sentences)


def _oracle(findings: Findings) -> str:
    closed = findings.gap_closed.dropna(subset="share") if len(findings.gap_closed) else findings.gap_closed
    if closed.empty:
        return ""
    row = next(closed.itertuples())
    return (
        f"At N = {row.N}, the summary closes {row.share:.0%} (95% interval {row.ci_low:.0%} to {row.ci_high:.0%}) of "
        f"the gap of {row.gap:.3f} between the baseline and an oracle that reads {row.oracle_events} events."
    )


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


def incompleteness(run: Run) -> str | None:
    counts = run.results.status.value_counts()
    if counts.get("done", 0) == len(run.results):
        return None
    text = (
        f"This run is incomplete: of {counted(len(run.results), 'trial')}, {counts.get('failed', 0):,} failed and "
        f"{counts.get('pending', 0):,} have not finished. Comparisons use complete pairs only."
    )
    bias = " Leaving out failed trials can flatter the arm in which they failed."
    return text + (bias if counts.get("failed") else "")


def methods(run: Run, margin: float) -> str:
    sweep, summarizers = run.manifest["sweep"], run.manifest["summarizers"]
    model, training, grid = sweep["model"], sweep["training"], sweep["grid"]
    how = {
        "text": "the descriptions of the window's events were joined into one passage and encoded by {model}, taking "
        "the mean of its last hidden states",
        "pooled": "each event's description was encoded by {model}, taking the mean of its last hidden states, and "
        "these vectors were averaged over the window",
    }
    where = {"recent": "immediately before those N", "distant": "at the start of the record"}
    sentences = [
        f"We followed the design of Al Attrach et al. (2026), using cachedsum {run.manifest['versions']['cachedsum']}.",
        f"A transformer encoder ({counted(model['layers'], 'layer')}, {counted(model['heads'], 'head')}, width "
        f"{model['width']}) predicted each label from the last N events up to its prediction time "
        f"(N = {listed(sorted(grid['N']))}).",
    ]
    if summarizers:
        sentences.append(
            f"Cached models also received a summary of S events (S = {listed(sorted(grid['S']))}) "
            f"{' or '.join(where[source] for source in grid['source'])}, through "
            f"{' or '.join(value_name('integration', own) for own in grid['integration'])}; the baseline did not."
        )
    for name, entry in summarizers.items():
        sentences.append(
            f"For the summarizer \u201c{name}\u201d, {how[entry['kind']].format(model=model_name(entry))}."
        )
    if sweep["oracle"]:
        sentences.append(f"The oracle read the last N + S events directly (S = {listed(sweep['oracle']['S'])}).")
    stopped_on = " or ".join({"auroc": "AUROC"}.get(own, own) for own in run.select().stopped_on.unique()) or "AUROC"
    sentences += [
        f"Each model was trained with {counted(len(grid['seed']), 'seed')}, using Adam (learning rate "
        f"{training['learning_rate']:g}, batch size {training['batch_size']}) for at most "
        f"{counted(training['max_epochs'], 'epoch')}, with early stopping on tuning {stopped_on} (patience "
        f"{training['patience']}); the best epoch was scored once on the held-out split.",
        "Subjects were split before any fitting, and configurations were chosen on the tuning split alone.",
        "Differences in AUROC were tested with a paired t-test whose variance covers the sampling of held-out subjects "
        "(DeLong's method, clustered by subject) and the training seeds (as readers in the Obuchowski-Rockette model); "
        "its degrees of freedom are the variance-weighted harmonic mean of those of the two sources.",
        "P-values are two-sided and Holm-adjusted within each family of comparisons; 95% intervals are not adjusted.",
        f"Two arms were called equivalent if the interval lay within \N{PLUS-MINUS SIGN}{margin:g}.",
    ]
    return " ".join(sentences)


def model_name(entry: dict[str, Any]) -> str:
    """A local model's folder is named without the path to it."""
    return entry["model"].rpartition("/")[2] if entry["model"].startswith("/") else entry["model"]


def provenance(run: Run) -> list[tuple[str, str]]:
    manifest = run.manifest
    return [
        ("Data set", ", ".join(manifest["dataset"].values()) or "not named in its dataset.json"),
        ("Splits", manifest["splits"]),
        *((f"Fingerprint of {task}", about["fingerprint"]) for task, about in manifest["tasks"].items()),
        *(
            (f"Model of {name}", f"{model_name(entry)}, revision {entry['revision']}, {entry['precision']}")
            for name, entry in manifest["summarizers"].items()
        ),
        ("Seeds", listed(manifest["sweep"]["grid"]["seed"])),
        (
            "Trained on",
            ", ".join(run.select().device.unique()) + f" (cluster: {manifest['hardware'] or 'not recorded'})",
        ),
        ("Method version", str(manifest["method_version"])),
        ("Software", ", ".join(f"{library} {version}" for library, version in manifest["versions"].items())),
    ]
