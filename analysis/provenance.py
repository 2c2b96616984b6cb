"""What a report says about how its figures came about: methods, cohort, audit, encoding and missing trials."""

from typing import cast

import pandas as pd

from .findings import Findings
from .manifest import Summarizer
from .measures import FEWEST_GROUPS
from .rendering import Table
from .run import SETTINGS, Run
from .wording import ALL, axis_name, control_method, counted, listed, value_name

_SUMMARIZERS = {
    "text": "the descriptions of the window's events{values} were joined into one passage and encoded by {model}, "
    "{pooling}",
    "pooled": "each event's description{values} was encoded by {model}, {pooling}, and "
    "these vectors were averaged over the window",
    "stats": "the window was described by up to 768 per-code statistics at several time scales",
    "learned": "two gradient-boosted tree models and a linear model were trained on per-code statistics of the window "
    "with five-fold cross-fitting by subject, anew for each seed, and their scores were the summary",
    "live": "running per-code statistics took in every event up to the prediction time or the refresh, the last N "
    "included, and the summary was the scores of gradient-boosted trees on them (and, for under 20,000 train rows, of "
    "a linear model), with five-fold cross-fitting by subject, anew for each seed",
    "custom": "the class {about} made the summary",
}
_SOURCES = {"recent": "immediately before those N", "distant": "at the start of the record"}
_UNDESCRIBED = "own words"
"""The source that run.json records for a code that has no description."""


def follows_the_paper(run: Run) -> bool:
    """Whether the grid has the paper's main axes: a language model's summary at several N."""
    has_language_model = any(entry["kind"] in ("text", "pooled") for entry in run.manifest["summarizers"].values())
    return has_language_model and len(run.values("N", arm="cached")) > 1


def methods(run: Run, margin: float, has_tests: bool) -> str:
    version = run.manifest["versions"]["cachedsum"]
    design = "followed" if follows_the_paper(run) else "built on"
    opening = f"We {design} the design of Al Attrach et al. (2026), using cachedsum {version}."
    sentences = [opening, *_models(run), *_training(run), *_validation(run)]
    return " ".join([*sentences, *(_tests(run, margin) if has_tests else [])])


def _named(run: Run, axis: str, **axes: str) -> str:
    """Every value that was planned, in a search's trials too."""
    values = run.values(axis, stage=run.results.stage.unique(), **axes)
    return " or ".join(value_name(axis, value) for value in values)


def _summarizer_method(entry: Summarizer) -> str:
    values = ", with the level of each value," if entry.get("values") else ""
    template = _SUMMARIZERS.get(entry["kind"], "the summary was of the kind \u201c{kind}\u201d")
    values += " with any text," if entry.get("free_text") else ""
    pooling = "pooled as its makers define" if "pooling" in entry else "taking the mean of its last hidden states"
    text = template.format_map({**entry, "model": model_name(entry), "values": values, "pooling": pooling})
    for name, part in entry.get("parts", {}).items():
        of_part = cast(Summarizer, {**entry, **part, "parts": {}, "about": part["class"]})
        once = ", each distinct one counting once" if part["kind"] == "pooled" else ""
        text += f". A cross-fitted ridge model added scores of \u201c{name}\u201d, for which "
        text += _summarizer_method(of_part) + once
    return text


def _models(run: Run) -> list[str]:
    sweep = run.manifest["sweep"]
    size = ", ".join(f"{axis_name(axis).lower()} {_named(run, axis)}" for axis in ("layers", "heads", "width"))
    sentences = [
        f"A transformer encoder ({size}) predicted each label from the last N events up to its prediction time "
        f"(N = {_named(run, 'N')})."
    ]
    if sources := sorted(run.results.source[run.results.arm == "cached"].dropna().unique()):
        sentences.append(
            f"Cached models also received a summary of S events (S = {_named(run, 'S', arm='cached')}) "
            f"{' or '.join(_SOURCES[source] for source in sources)}, "
            f"through {_named(run, 'integration', arm='cached')}; the baseline did not."
        )
    if periods := [hours for hours in run.values("refresh_hours", stage=run.results.stage.unique()) if hours]:
        sentences.append(
            f"Scheduled summaries were made every {' or '.join(f'{hours:g}' for hours in periods)} hours, counted "
            "from midnight, and ended at that time; the model was given their age."
        )
    for name, entry in run.manifest["summarizers"].items():
        sentences.append(f"For the summarizer \u201c{name}\u201d, {_summarizer_method(entry)}.")
    if oracle := sweep["oracle"]:
        sizes = _named(run, "S", arm="oracle")
        limit = f", up to {oracle['max_events']:,} events" if ALL in oracle["S"] else ""
        sentences.append(f"The oracle read the last N + S events directly (S = {sizes}{limit}).")
    if controls := [control_method(arm, _named(run, "lag", arm=arm)) for arm in run.controls]:
        sentences.append(f"The controls were: {'; '.join(controls)}.")
    if refined := sweep.get("refine"):
        sentences.append(f"Short texts refined the codes {listed(refined)}.")
    if sweep["min_subjects"] > 1:
        sentences.append(f"Codes of fewer than {sweep['min_subjects']} train subjects shared one unknown token.")
    return sentences


def _training(run: Run) -> list[str]:
    sweep = run.manifest["sweep"]
    names = {"auroc": "AUROC", "mae": "MAE"}
    stopped_on = " or ".join(names.get(name, name) for name in run.select().stopped_on.dropna().unique()) or "score"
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
    samples = [
        f"For {name}, models learned from a sample of {sampled:,} train labels that kept all of the rare classes, with "
        "their outputs corrected for the sampling; every tuning and held-out label was scored."
        for name, task in run.manifest["tasks"].items()
        if (sampled := task["splits"]["train"].get("sampled_labels"))
    ]
    return [
        *samples,
        f"{trained}; the best epoch was scored once on the held-out split.",
        "Models read the events that were recorded, so nothing was imputed, but for a linear model's missing "
        "statistics, which were set to typical values. Classes were not reweighted.",
    ]


def _validation(run: Run) -> list[str]:
    split_by = run.manifest["sweep"].get("split_by")
    sentences = ["Subjects were split before any fitting, and configurations were chosen on the tuning split alone."]
    if run.folds:
        sentences = [
            f"We used {len(run.folds)}-fold cross-validation, stratified by the label. In each fold, a sixth of the "
            "other subjects formed the tuning split. All fitting and every choice took place within the fold, and the "
            "held-out predictions of all folds were pooled."
        ]
    if split_by:
        sentences.append(
            f"Subjects with the same {split_by} were kept in one split, and counted as one in intervals and tests if "
            f"at least {FEWEST_GROUPS} such groups were held out."
        )
    if any(run.measure(task).has_risks for task in run.tasks):
        sentences.append("The threshold had the highest Youden index on the tuning split.")
    return [
        *sentences,
        "The chosen model's intervals come from influence functions clustered by subject, and its calibration slope, "
        "intercept and spline curve from regressions of the label on the prediction (for risks, logistic on the "
        "logit).",
    ]


def _tests(run: Run, margin: float) -> list[str]:
    measures = {measure.name: measure for measure in map(run.measure, run.tasks)}
    variances = "; ".join(measure.variance_method for measure in measures.values())
    return [
        f"Differences in {listed(measures)} were tested with a paired t-test whose variance covers the sampling of "
        f"held-out subjects ({variances}) and the training seeds (as readers in the Obuchowski-Rockette model); its "
        "degrees of freedom are the variance-weighted harmonic mean of those of the two sources.",
        "P-values are two-sided and Holm-adjusted within each family of comparisons; 95% intervals are not adjusted.",
        f"Two arms were called equivalent if the interval lay within {margins(run, margin)}.",
    ]


def margins(run: Run, margin: float) -> str:
    texts = (f"\N{PLUS-MINUS SIGN}{measure.scaled(margin):g} {measure.name}" for measure in map(run.measure, run.tasks))
    return " or ".join(dict.fromkeys(texts))


def model_name(entry: Summarizer) -> str:
    """A local model's folder is named without the path to it."""
    name = entry.get("model", "")
    return name.rpartition("/")[2] if name.startswith("/") else name


def provenance(run: Run) -> dict[str, str]:
    manifest = run.manifest
    facts = {"Data set": ", ".join(manifest["dataset"].values()) or "not named in its dataset.json"}
    facts["Splits"] = manifest["splits"]
    facts |= {f"Fingerprint of {name}": task["fingerprint"] for name, task in manifest["tasks"].items()}
    for name, entry in manifest["summarizers"].items():
        if "model" in entry:
            facts[f"Model of {name}"] = f"{model_name(entry)}, revision {entry['revision']}, {entry['precision']}"
        else:
            facts[f"Summarizer {name}"] = f"{entry.get('about', entry['kind'])}, key {entry['key']}"
    return facts | {
        "Seeds": listed(manifest["sweep"]["grid"]["seed"]),
        "Trained on": f"{', '.join(run.select().device.unique())} (cluster: {manifest['hardware'] or 'not recorded'})",
        "Method version": str(manifest["method_version"]),
        "Software": ", ".join(f"{library} {version}" for library, version in manifest["versions"].items()),
    }


def cohort(findings: Findings) -> Table:
    task = findings.record
    rows = pd.DataFrame([{"split": name, **split} for name, split in task["splits"].items()])
    rows = rows.drop(columns="class_subjects", errors="ignore")  # it names every class, however rare
    rows[["history_q1", "history_median", "history_q3"]] = rows.pop("history_quartiles").tolist()
    lengths = "{history_median:,.0f} [{history_q1:,.0f}, {history_q3:,.0f}]"
    columns = {"Split": "{split}", "Subjects": "{subjects:,d}", "Labels": "{labels:,d}", "Outcomes": "{distribution}"}
    columns |= {"Events described": "{described:.1%}", "Events in a history, median [quartiles]": lengths}
    caption = f"{task['events']:,} events of {task['codes']:,} codes. {_descriptions(task['description_coverage'])}"
    if findings.folds:
        caption += " The splits are those of fold 0."
    return Table("Cohort", caption, rows, columns)


def _descriptions(coverage: dict[str, float]) -> str:
    shares = [f"{share:.1%} from {source}" for source, share in coverage.items() if share and source != _UNDESCRIBED]
    if not shares:
        return "No code has a description, so the codes themselves are used."
    rest = " For the other events, the codes themselves are used." if coverage.get(_UNDESCRIBED) else ""
    return f"Events that have a description: {listed(shares)}.{rest}"


def audit(findings: Findings) -> Table:
    task = findings.record
    leaks = [leak["text"] for leak in task["audit"]["findings"]] or ["These checks found nothing."]
    rows = [("Possible leakage", text) for text in leaks]
    ties = ", ".join(f"{share:.0%} at N={n}" for n, share in task["audit"]["cut_inside_tie"].items())
    rows.append(("Tails that start among events of one time", f"{ties}. There the file's order decides what is read."))
    rows += [("Excluded", pattern) for pattern in task["exclude"]]
    rows += [(f"Delayed by {duration}", pattern) for pattern, duration in task["delay"].items()]
    frame, caption = pd.DataFrame(rows, columns=["check", "result"]), f"Checked: {task['audit']['checked']}"
    return Table("Leakage audit", caption, frame, {"Check": "{check}", "Result": "{result}"})


def encoding(findings: Findings) -> Table | None:
    encoded = {name: entry for name, entry in findings.run.manifest["summarizers"].items() if "bytes" in entry}
    rows = pd.DataFrame({"summarizer": name, **entry, "model": model_name(entry)} for name, entry in encoded.items())
    if rows.empty:
        return None
    rows["ms_per_text"] = 1e3 * rows.actor_seconds / rows.encoded.where(rows.encoded > 0)
    rows["kb_per_text"] = rows.bytes / 1e3 / rows.distinct_texts.where(rows.distinct_texts > 0)
    rows["megabytes"] = rows.bytes / 1e6
    columns = {"Summarizer": "{summarizer} ({kind})", "Windows": "{windows:,.0f}"}
    columns |= {"Distinct texts": "{distinct_texts:,.0f}", "Encoded in this run": "{encoded:,.0f}"}
    columns |= {"Device time (s)": "{actor_seconds:,.1f}", "ms per text": "{ms_per_text:,.1f}"}
    columns |= {"KB per text": "{kb_per_text:.2f}", "Cache (MB)": "{megabytes:,.2f}"}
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
