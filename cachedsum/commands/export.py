"""Writing one trial of a run as a bundle. docs/deploy.md describes its format."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.base.durations import duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.bundle import predictor
from cachedsum.bundle.card import model_card
from cachedsum.commands.cache import analysis_package, status
from cachedsum.data.label_kinds import METRICS
from cachedsum.runs.folder import FORMAT_VERSION, RunFolder
from cachedsum.runs.trials import Trial
from cachedsum.summaries.computed import State
from cachedsum.summaries.custom import Custom

if TYPE_CHECKING:
    from torch import Tensor

Row = dict[str, Any]


def export(
    run: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    trial: str | None = None,
    *,
    task: str | None = None,
    min_subjects: int = MIN_SUBJECTS,
    quiet: bool = False,
) -> str:
    """Write a trial as a bundle, and return the bundle's path.

    By default that is the model that the report names as chosen. A model that holds a code, text or value of fewer
    than `min_subjects` train subjects is refused.
    """
    folder, target = RunFolder(Location.parse(run)), Location.parse(destination)
    rows, analysis = status(run).trials, analysis_package()
    if target.is_file() or target.files():
        raise InputError(f"{target} is not empty. Choose a new folder, or delete this one first.")
    try:
        results = analysis.load(run)
    except analysis.AnalysisError as error:
        raise InputError(str(error)) from None
    trial, reason = (trial, f"Trial {trial} was named for export.") if trial else _chosen(analysis, results, task)
    row, manifest = _named(rows, trial), results.manifest
    oracle, about = manifest["sweep"]["oracle"], manifest["tasks"][row["task"]]
    chosen = Trial.of(row | {"max_events": oracle["max_events"] if row["arm"] == "oracle" and row["S"] < 0 else None})
    outcome = folder.finished(chosen.trial_id) or {}
    state = (folder.root / outcome["summarizer_file"]).read_arrays() if "summarizer_file" in outcome else {}
    file = folder.root / "tasks" / about["fingerprint"] / "vocabulary.parquet"
    vocabulary = pq.read_table(pa.BufferReader(file.read_bytes())).to_pylist()
    summarizer = _summarizer(manifest, chosen) if outcome.get("reads_summary") else None
    _check_rarity(manifest, chosen, vocabulary, summarizer, state, min_subjects)

    import safetensors.torch

    from cachedsum.bundle.graph import to_onnx

    weights = safetensors.torch.load(folder.trial_file(chosen.trial_id, "weights.safetensors").read_bytes())
    about_weights = {"format_version": str(FORMAT_VERSION), "model": json.dumps(chosen.model.model_dump())}
    bundle = {
        "format_version": predictor.FORMAT_VERSION,
        "task": chosen.task,
        "label": _with_round_centre(about["label"], weights),
        "label_column": manifest["sweep"]["tasks"].get(chosen.task, {}).get("column"),
        "has_own_splits": bool(manifest["sweep"]["splits"]),
        "trial": chosen.values(),
        "reason": reason,
        "known_share": about["splits"]["tuning"].get("known"),
        "events": chosen.events_read,
        "summarizer": summarizer,
        "summary_width": len(weights["summary_mean"]) if summarizer else 0,
        "exclude": about["exclude"],
        "delay_seconds": {pattern: duration_microseconds(own) / 1e6 for pattern, own in about["delay"].items()},
        "min_subjects": min_subjects,
        "held_out": {name: row[name] for name in METRICS if row[name] is not None},
        "versions": manifest["versions"],
    }
    files = {
        "model.onnx": to_onnx(weights, chosen.model, chosen.integration, chosen.events_read),
        "weights.safetensors": safetensors.torch.save(weights, about_weights),
        "predictor.py": Path(predictor.__file__).read_bytes(),
        "MODEL_CARD.md": model_card(bundle, manifest, len(vocabulary)).encode(),
    }
    for name, content in files.items():
        (target / name).write_bytes(content)
    (target / "vocabulary.json").write_json(list(map(_entry, vocabulary)))
    if summarizer and state:
        (target / "summarizer.npz").write_arrays(state)
    (target / "bundle.json").write_json(bundle)  # last, as it marks the bundle as whole
    Reporter(quiet).note(reason)
    return str(target)


def _named(rows: list[Row], trial: str) -> Row:
    row = next((row for row in rows if row["trial_id"] == trial), None)
    if row is None or row["status"] != "done":
        raise InputError(f"--trial: the run has no finished trial {trial}. Take a trial_id from its results.parquet.")
    if row["stage"] == "search" or row["arm"] not in ("cached", "baseline", "oracle"):
        raise InputError(f"--trial: {trial} is a control or a search's own trial. Choose one that can be served.")
    return row


def _chosen(analysis: Any, results: Any, task: str | None) -> tuple[str, str]:
    if task not in results.tasks and (task or len(results.tasks) > 1):
        raise InputError(f"--task: give one of the run's tasks: {', '.join(results.tasks)}.")
    if not (choice := analysis.chosen(results, task)):
        raise InputError("The run has no finished cached or baseline trial of this task. Run the sweep to its end.")
    return choice.trial_id, choice.explanation


def _with_round_centre(label: Row, weights: dict[str, "Tensor"]) -> Row:
    """A numeric label's centre is its median, and so one patient's value. The network takes up the difference."""
    if "centre" not in label:
        return label
    centre = round(label["centre"], -math.floor(math.log10(label["spread"])))
    intercept = weights["direct"][0] if "direct" in weights else weights["head.bias"]
    intercept += (label["centre"] - centre) / label["spread"]
    return label | {"centre": centre}


def _summarizer(manifest: dict[str, Any], trial: Trial) -> dict[str, Any]:
    entry, settings = manifest["summarizers"][trial.summarizer], manifest["sweep"]["summarizers"][trial.summarizer]
    described = {key: entry[key] for key in ("kind", "values", "model", "revision", "precision", "key") if key in entry}
    return described | ({key: settings[key] for key in ("class", "options")} if settings["class"] else {})


def _entry(row: Row) -> Row:
    centre = None if math.isnan(row["value_centre"]) else row["value_centre"]
    return {key: row[key] for key in ("code", "token", "description")} | {
        "centre": centre,
        "spread": row["value_spread"],
    }


def _scaling_subjects(row: Row) -> int:
    """0 if the code has no scaling, or if the run is from a release that did not count them."""
    return 0 if math.isnan(row["value_centre"]) else row.get("scaling_subjects", 0)


def _check_rarity(
    manifest: dict[str, Any], trial: Trial, vocabulary: list[Row], summarizer: Row | None, state: State, fewest: int
) -> None:
    trained_with = manifest["sweep"]["min_subjects"]
    rare_codes = any(row["train_subjects"] < fewest or 0 < _scaling_subjects(row) < fewest for row in vocabulary)
    if rare_codes or (trained_with < fewest and summarizer and summarizer["values"] and len(state["texts"])):
        raise InputError(
            f"The model knows codes, texts or values of fewer than {fewest} train subjects, which could identify them. "
            f"Train it with `min_subjects: {fewest}`, or pass --min-subjects {trained_with} if the bundle stays here."
        )
    if any(
        count < fewest for count in manifest["tasks"][trial.task]["splits"]["train"].get("class_subjects", {}).values()
    ):
        raise InputError(
            f"A class of the label has fewer than {fewest} train subjects. Merge it, or lower --min-subjects."
        )
    if summarizer and "class" in summarizer:
        settings = manifest["sweep"]["summarizers"][trial.summarizer]
        custom = Custom.find("The run's summarizer", settings["class"], settings["folder"], settings["options"])
        if custom.key != summarizer["key"]:
            raise InputError(
                f"The code of {custom.about} is not what the model was trained with. Restore that version."
            )
        if "attributes" not in state:
            raise InputError(
                f"{custom.about} cannot be exported without a pickle. Let it keep only numbers, text, lists, "
                "dictionaries with text keys and NumPy arrays on `self`, and change none of them in `summarize`."
            )
        common = {row[key] for row in vocabulary for key in ("code", "description")}
        if fewest > 1 and custom.fitted_texts(state) - common:
            raise InputError(
                f"{custom.about} keeps text from the data other than codes of at least {fewest} train subjects. "
                "Let its `fit` drop that, or pass --min-subjects 1 if the bundle stays with the data."
            )
