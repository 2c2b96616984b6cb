"""What a report says about how its figures came about: methods, cohort, audit, encoding and missing trials."""

from typing import Any

import pandas as pd

from .findings import Findings
from .manifest import Summarizer
from .run import SETTINGS, Run
from .tabular import Table
from .wording import ALL, AXIS_NAMES, counted, listed, value_name

CITATION = (
    "Al Attrach R, Fani R, Restrepo D, Jia Y, Celi LA, Sch\N{LATIN SMALL LETTER U WITH DIAERESIS}ffler P. Cached "
    "Foundation Model Summaries for Memory-Efficient Clinical Time Series Inference. TSALM workshop at ICLR 2026."
)
_SUMMARIZERS = {
    "text": "the descriptions of the window's events{values} were joined into one passage and encoded by {model}, "
    "taking the mean of its last hidden states",
    "pooled": "each event's description{values} was encoded by {model}, taking the mean of its last hidden states, and "
    "these vectors were averaged over the window",
    "stats": "the window was described by up to 768 per-code statistics at several time scales",
    "learned": "two gradient-boosted tree models and a linear model were trained on per-code statistics of the window "
    "with five-fold cross-fitting by subject, anew for each seed, and their scores were the summary",
    "custom": "the class {about} made the summary",
}
_CONTROLS = {
    "shuffled": "summaries shuffled between the subjects of each split",
    "no_tail": "the summary without the last N events",
    "stale": "summaries that ended earlier than the tail began",
    "logistic": "a ridge-penalised linear model on per-code statistics of the whole history",
    "trees": "gradient-boosted trees on such statistics, tuned by five-fold cross-validation within the train split",
}
_SOURCES = {"recent": "immediately before those N", "distant": "at the start of the record"}


def methods(run: Run, margin: float) -> str:
    version = run.manifest["versions"]["cachedsum"]
    opening = f"We followed the design of Al Attrach et al. (2026), using cachedsum {version}."
    return " ".join([opening, *_models(run), *_training(run), *_tests(run, margin)])


def _tried(run: Run, axis: str, arm: str | None = None) -> list[Any]:
    trials = run.results if arm is None else run.results[run.results.arm == arm]
    return sorted(trials[axis].dropna().unique().tolist(), key=lambda own: (own == ALL, own))


def _named(run: Run, axis: str, arm: str | None = None) -> str:
    return " or ".join(value_name(axis, own) for own in _tried(run, axis, arm))


def _models(run: Run) -> list[str]:
    sweep = run.manifest["sweep"]
    size = ", ".join(f"{AXIS_NAMES[axis].lower()} {_named(run, axis)}" for axis in ("layers", "heads", "width"))
    sentences = [
        f"A transformer encoder ({size}) predicted each label from the last N events up to its prediction time "
        f"(N = {_named(run, 'N')})."
    ]
    if sources := _tried(run, "source", "cached"):
        sentences.append(
            f"Cached models also received a summary of S events (S = {_named(run, 'S', 'cached')}) "
            f"{' or '.join(_SOURCES[source] for source in sources)}, through {_named(run, 'integration', 'cached')}; "
            "the baseline did not."
        )
    for name, entry in run.manifest["summarizers"].items():
        words = entry | {"model": model_name(entry), "values": ", with the level of each value," * entry["values"]}
        sentences.append(f"For the summarizer \u201c{name}\u201d, {_SUMMARIZERS[entry['kind']].format_map(words)}.")
    if oracle := sweep["oracle"]:
        limit = f", up to {oracle['max_events']:,} events" * (ALL in oracle["S"])
        sentences.append(f"The oracle read the last N + S events directly (S = {_named(run, 'S', 'oracle')}{limit}).")
    if controls := [text for name, text in _CONTROLS.items() if name in set(run.results.arm)]:
        sentences.append(f"The controls were: {'; '.join(controls)}.")
    if sweep["min_subjects"] > 1:
        sentences.append(f"Codes of fewer than {sweep['min_subjects']} train subjects shared one unknown token.")
    return sentences


def _training(run: Run) -> list[str]:
    sweep = run.manifest["sweep"]
    names = {"auroc": "AUROC", "mae": "MAE"}
    stopped_on = " or ".join(names.get(own, own) for own in run.select().stopped_on.dropna().unique()) or "score"
    seeds = counted(len(sweep["grid"]["seed"]), "seed")
    if run.is_search:
        trained = (
            f"Optuna's tree-structured Parzen estimator drew {counted(sweep['search']['trials'], 'trial')} for the "
            "cached model and as many for the baseline, of which ASHA pruned the poor ones; each winner was retrained "
            f"with {seeds}, using Adam and early stopping on tuning {stopped_on}"
        )
    else:
        setting = {axis: _named(run, axis) for axis in SETTINGS}
        trained = (
            f"Each model was trained with {seeds}, using Adam (learning rate {setting['learning_rate']}, batch size "
            f"{setting['batch_size']}) for at most {setting['max_epochs']} epochs, with early stopping on tuning "
            f"{stopped_on} (patience {setting['patience']})"
        )
    return [
        f"{trained}; the best epoch was scored once on the held-out split.",
        "Subjects were split before any fitting, and configurations were chosen on the tuning split alone.",
    ]


def _tests(run: Run, margin: float) -> list[str]:
    measures = {own.name: own for own in map(run.measure, run.tasks)}
    return [
        f"Differences in {listed(measures)} were tested with a paired t-test whose variance covers the sampling of "
        f"held-out subjects ({'; '.join(own.subject_variance for own in measures.values())}) and the training seeds "
        "(as readers in the Obuchowski-Rockette model); its degrees of freedom are the variance-weighted harmonic mean "
        "of those of the two sources.",
        "P-values are two-sided and Holm-adjusted within each family of comparisons; 95% intervals are not adjusted.",
        f"Two arms were called equivalent if the interval lay within {margins(run, margin)}.",
    ]


def margins(run: Run, margin: float) -> str:
    texts = (f"\N{PLUS-MINUS SIGN}{margin * own.margin_unit:.3g} {own.name}" for own in map(run.measure, run.tasks))
    return " or ".join(dict.fromkeys(texts))


def model_name(entry: Summarizer) -> str:
    """A local model's folder is named without the path to it."""
    name = entry.get("model", "")
    return name.rpartition("/")[2] if name.startswith("/") else name


def provenance(run: Run) -> list[tuple[str, str]]:
    manifest = run.manifest
    return [
        ("Data set", ", ".join(manifest["dataset"].values()) or "not named in its dataset.json"),
        ("Splits", manifest["splits"]),
        *((f"Fingerprint of {task}", about["fingerprint"]) for task, about in manifest["tasks"].items()),
        *(
            (f"Model of {name}", f"{model_name(entry)}, revision {entry['revision']}, {entry['precision']}")
            if "model" in entry
            else (f"Summarizer {name}", f"{entry['about']}, key {entry['key']}")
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


def cohort(findings: Findings) -> Table | None:
    about = findings.run.manifest["tasks"][findings.task]
    rows = pd.DataFrame([{"split": split, **own} for split, own in about["splits"].items()])
    rows = rows.drop(columns="class_subjects", errors="ignore")  # it names every class, however rare
    rows[["history_q1", "history_median", "history_q3"]] = rows.pop("history_quartiles").tolist()
    columns = {"Split": "{split}", "Subjects": "{subjects:,d}", "Labels": "{labels:,d}"}
    columns |= {"Outcomes": "{distribution}", "Events described": "{described:.1%}"}
    columns |= {
        "Events in a history, median [quartiles]": "{history_median:,.0f} [{history_q1:,.0f}, {history_q3:,.0f}]"
    }
    shares = ", ".join(f"{share:.1%} {source}" for source, share in about["description_coverage"].items() if share)
    caption = f"{about['events']:,} events of {about['codes']:,} codes. Their descriptions come from: {shares}."
    return Table("Cohort", caption, rows, columns)


def audit(findings: Findings) -> Table | None:
    about = findings.run.manifest["tasks"][findings.task]
    found = about["audit"]
    rows = [("Possible leakage", finding["text"]) for finding in found["findings"]]
    rows = rows or [("Possible leakage", "These checks have no finding.")]
    ties = ", ".join(f"{share:.0%} at N={n}" for n, share in found["cut_inside_tie"].items())
    rows.append(("Tails cut inside a tie of times", f"{ties}. There the file's order decides what the model reads."))
    rows += [("Excluded", pattern) for pattern in about["exclude"]]
    rows += [(f"Delayed by {duration}", pattern) for pattern, duration in about["delay"].items()]
    caption = f"Checked: {found['checked']}"
    frame = pd.DataFrame(rows, columns=["check", "result"])
    return Table("Leakage audit", caption, frame, {"Check": "{check}", "Result": "{result}"})


def encoding(findings: Findings) -> Table | None:
    entries = findings.run.manifest["summarizers"].items()
    rows = pd.DataFrame(
        [{"summarizer": name, **own, "model": model_name(own)} for name, own in entries if "bytes" in own]
    )
    if rows.empty:
        return None
    rows["ms_per_text"] = 1e3 * rows.actor_seconds / rows.encoded.where(rows.encoded > 0)
    rows["kb_per_text"] = rows.bytes / 1e3 / rows.distinct_texts.where(rows.distinct_texts > 0)
    rows["megabytes"] = rows.bytes / 1e6
    columns = {
        "Summarizer": "{summarizer} ({kind})",
        "Windows": "{windows:,.0f}",
        "Distinct texts": "{distinct_texts:,.0f}",
    }
    columns |= {"Encoded in this run": "{encoded:,.0f}", "Device time (s)": "{actor_seconds:,.1f}"}
    columns |= {
        "ms per text": "{ms_per_text:,.1f}",
        "KB per text": "{kb_per_text:.2f}",
        "Cache (MB)": "{megabytes:,.2f}",
    }
    caption = "Over all tasks. Each distinct text is encoded once; those not encoded in this run were in the cache."
    return Table("Encoding cost and storage", caption, rows, columns)


def missing(findings: Findings) -> Table | None:
    planned = findings.run.results[findings.run.results.task == findings.task]
    cached = ("cached, " + planned.summarizer + ", " + planned.integration).where(planned.arm == "cached")
    arm = cached.fillna(planned.arm).where(planned.stage != "search", planned.arm + " search").rename("arm")
    rows = pd.crosstab(arm, planned.status.replace("pruned", "done"))
    rows = rows.reindex(columns=["done", "failed", "pending"], fill_value=0)
    if rows.done.sum() == len(planned):
        return None
    columns = {"Arm": "{arm}", "Done": "{done:d}", "Failed": "{failed:d}", "Not finished": "{pending:d}"}
    return Table(f"Trials of {findings.task}", "`cachedsum status` gives the causes.", rows.reset_index(), columns)
