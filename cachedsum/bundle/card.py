"""A bundle's model card. It holds aggregates only."""

import re
from typing import TYPE_CHECKING

from cachedsum.base.choices import ALL
from cachedsum.bundle.format import About
from cachedsum.summaries.summarizer import State
from cachedsum.tabular.live_features import LiveFeatures

if TYPE_CHECKING:
    from analysis.manifest import Manifest, Task


def _plain(text: object) -> str:
    """A user's name for something, which Markdown is to leave as text."""
    return re.sub(r"([\\`*\[\]<>|#])", r"\\\1", " ".join(str(text).split()))


def _what_it_reads(about: About, state: State, network_is_untrained: bool) -> list[str]:
    trial, summarizer = about.trial, about.summarizer
    tail = f"The last {about.events:,} events."
    if not summarizer:
        return [tail, "Nothing before them."]
    if about.summary_holds_tail and not about.reads_tail:
        return [f"Statistics of the whole history, in the control `{trial.model_dump()['arm']}`.", "No network."]
    if not about.reads_tail:
        tail = "Nothing else: it is the control without a tail."
    elif network_is_untrained:
        tail = f"Nothing else. Training did not improve on the summary, so the last {about.events:,} events "
        tail += (
            "count only as far as it holds them."
            if about.is_live or about.summary_holds_tail or about.refresh_hours
            else "have **no effect**."
        )
    maker = summarizer.class_path or (summarizer.model or "").rpartition("/")[2]
    kind = f"`{summarizer.kind}`" + (f", by {_plain(maker)}" if maker else "")
    window = "all events" if trial.S == ALL else f"{trial.S:,} {trial.source} events"
    summary = f"A summary in {about.summary_width} numbers ({kind}) of {window}"
    if about.is_live:
        codes = len(set(LiveFeatures.from_state(state).channels.codes))
        summary += f" up to the prediction time, from running statistics of {codes:,} codes. A repeat counts once."
    elif about.refresh_hours:
        summary += (
            f" up to the last refresh, which is every {about.refresh_hours:g} hours, and its age, of at most "
            f"{about.oldest_summary_hours:g} hours. It misses events between that and the last {about.events:,}."
        )
    else:
        summary += " up to the prediction time." if about.summary_holds_tail else f" before the last {about.events:,}."
        summary += " It has to be made anew for each prediction."
    lines = [summary, tail]
    if summarizer.parts:
        lines.append(f"The summary includes scores of {_plain(', '.join(summarizer.parts))}.")
    if summarizer.model and about.is_live:
        lines.append("A code that is not in vocabulary.json is passed over, as rare codes were in training.")
    elif summarizer.model:
        lines.append("A description or text that it has never seen is encoded by the language model, as in training.")
    return lines


def model_card(
    about: About, manifest: "Manifest", task: "Task", codes: int, state: State, network_is_untrained: bool
) -> str:
    splits = [
        f"| {name} | {split['subjects']:,} | {split['labels']:,} | {_plain(split['distribution'])} |"
        for name, split in task["splits"].items()
    ]
    rules = [f"- Refined by its text, which has to be given: {_plain(pattern)}" for pattern in about.refine]
    rules += [f"- Excluded: {_plain(pattern)}" for pattern in task["exclude"]]
    rules += [f"- Delayed by {duration}: {_plain(pattern)}" for pattern, duration in task["delay"].items()]
    leaks = [
        f"- {'Accepted in the sweep: ' if finding['is_accepted'] else ''}{_plain(finding['text'])}"
        for finding in task["audit"]["findings"]
    ]
    warning = ["**The labels may leak into the histories,** which would flatter every score below.", "", *leaks, ""]
    service = "follows a patient event by event" if about.is_live else "takes what `cachedsum summarize` makes offline"
    lines = [
        f"# {_plain(about.task)}",
        "",
        *(warning if leaks else []),
        "**Research software, not a medical device.** It has been tested on held-out subjects of one data set.",
        "Validate and calibrate it before any use on other patients or hospitals.",
        *(["The data is SYNTHETIC, so this model says nothing about patients."] if manifest["synthetic"] else []),
        "",
        f"It predicts a {about.label['kind']} label.",
        *([f"It flags a risk of {about.threshold:g} or more."] if about.label["kind"] == "binary" else []),
        f"{_plain(about.reason)} It was trained by cachedsum {about.versions['cachedsum']}.",
        "",
        "## What it reads",
        "",
        *(f"- {line}" for line in _what_it_reads(about, state, network_is_untrained)),
        "",
        "## Use",
        "",
        "`cachedsum predict` scores a MEDS data set. In service, `predictor.py` needs only numpy and onnxruntime.",
        f"It {service}; its first lines show how.",
        "",
        "## Data",
        "",
        _plain(", ".join(manifest["dataset"].values()) or "The data set is not named in its dataset.json") + ".",
        "",
        "| Split | Subjects | Labels | Outcomes |",
        "|---|---|---|---|",
        *splits,
        "",
        *rules,
        f"- Leakage audit: {len(leaks) or 'no'} findings. Checked: {_plain(task['audit']['checked'])}",
        "",
        "## Held-out scores",
        "",
        ", ".join(f"{name} {value:.3f}" for name, value in about.held_out.items()) + ".",
        "These are this one model's. The run's report has intervals, comparisons and any subgroups.",
        "",
        "## Privacy",
        "",
        f"The bundle names {codes:,} codes.",
        f"It holds no code, text or value of fewer than {about.min_subjects} train subjects.",
        "Its weights were fitted to patient data with no formal guarantee, so the data's terms may cover them.",
        "",
    ]
    return "\n".join(lines)
