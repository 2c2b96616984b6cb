"""A bundle's model card. It holds aggregates only."""

import re
from typing import TYPE_CHECKING

from cachedsum.base.choices import ALL
from cachedsum.bundle.format import About

if TYPE_CHECKING:
    from analysis.manifest import Manifest


def _plain(text: object) -> str:
    """A user's name for something, which Markdown is to leave as text."""
    return re.sub(r"([\\`*\[\]<>|#])", r"\\\1", " ".join(str(text).split()))


def _inputs(about: About) -> str:
    trial, summarizer = about.trial, about.summarizer
    text = f"the last {about.events:,} events"
    if not summarizer:
        return text
    window = "all earlier events" if trial.S == ALL else f"{trial.S:,} {trial.source} events"
    maker = summarizer.class_path or (summarizer.model or "").rpartition("/")[2]
    kind = f"`{summarizer.kind}`" + (f", by {_plain(maker)}" if maker else "")
    return f"{text}, and a summary of {window} in {about.summary_width} numbers ({kind})"


def model_card(about: About, manifest: "Manifest", codes: int) -> str:
    task = manifest["tasks"][about.task]
    splits = [
        f"| {name} | {split['subjects']:,} | {split['labels']:,} | {_plain(split['distribution'])} |"
        for name, split in task["splits"].items()
    ]
    rules = [f"- Excluded: {_plain(pattern)}" for pattern in task["exclude"]]
    rules += [f"- Delayed by {duration}: {_plain(pattern)}" for pattern, duration in task["delay"].items()]
    leaks = [
        f"- {'Accepted in the sweep: ' if finding['is_accepted'] else ''}{_plain(finding['text'])}"
        for finding in task["audit"]["findings"]
    ]
    warning = ["**The labels may leak into the histories,** which would flatter every score below.", "", *leaks, ""]
    lines = [
        f"# {_plain(about.task)}",
        "",
        *(warning if leaks else []),
        "**Research software, not a medical device.** It has been tested on one held-out split alone.",
        "Validate and calibrate it before any use on other patients or hospitals.",
        *(["The data is SYNTHETIC, so this model says nothing about patients."] if manifest["synthetic"] else []),
        "",
        f"It predicts a {about.label['kind']} label from {_inputs(about)}.",
        f"{_plain(about.reason)} It was trained by cachedsum {about.versions['cachedsum']}.",
        "",
        "## Use",
        "",
        "`cachedsum predict` scores a MEDS data set. In service, `cachedsum summarize` makes summaries offline, and",
        "`predictor.py`, which needs only numpy and onnxruntime, predicts from them; its first lines show how.",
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
        "These are one seed's. The run's report has intervals and comparisons. No subgroup has been examined.",
        "",
        "## Privacy",
        "",
        f"The bundle names {codes:,} codes.",
        f"It holds no code, text or value of fewer than {about.min_subjects} train subjects.",
        "Its weights were fitted to patient data with no formal guarantee, so the data's terms may cover them.",
        "",
    ]
    return "\n".join(lines)
