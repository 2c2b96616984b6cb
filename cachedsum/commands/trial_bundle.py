"""A finished trial as a bundle in memory, which `export` writes and `run` explains."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from cachedsum.base.choices import ALL, MIN_SUBJECTS
from cachedsum.base.durations import duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.bundle.format import About, Bundle, BundledSummarizer, BundledTrial, Code, TrainingCode, TrainingData
from cachedsum.bundle.runtime import FORMAT_VERSION
from cachedsum.data.label_kinds import METRICS
from cachedsum.runs.analysis_package import analysis
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.outcome import Outcome
from cachedsum.runs.trials import Row, Trial

if TYPE_CHECKING:
    from analysis.manifest import Manifest, Task

_CODES_DESCRIBED = 200


def record_of(trial: Trial, manifest: "Manifest") -> "Task":
    task = manifest["tasks"][trial.task]
    return task if trial.fold is None else task["folds"][trial.fold]


def trial_bundle(
    results: "analysis.Run",
    folder: RunFolder,
    trial: Trial,
    outcome: Outcome,
    target: Location,
    reason: str = "",
    min_subjects: int = MIN_SUBJECTS,
) -> Bundle:
    manifest, sweep, task = results.manifest, results.manifest["sweep"], record_of(trial, results.manifest)
    vocabulary, row = folder.vocabulary(task["fingerprint"]).to_pylist(), trial.row()
    described, summarizer, state, class_folder = None, None, {}, None
    if not trial.has_network:
        if not outcome.summarizer_file:
            raise InputError(
                f"An earlier release trained this control, and kept no model. Delete {folder.root}/trials/"
                f"{trial.trial_id}, and run the sweep again."
            )
        described = BundledSummarizer(kind="learned", values=False)
        described.key = described.restore().key
    elif trial.summarizer and outcome.reads_summary:
        settings = sweep["summarizers"][trial.summarizer]
        of_class = {key: settings[key] for key in ("class", "options") if settings["class"]}
        folders = (sweep["summarizers"][name]["folder"] for name in (trial.summarizer, *settings.get("with", ())))
        class_folder = next(filter(None, folders), None)
        described = BundledSummarizer.model_validate({**manifest["summarizers"][trial.summarizer], **of_class})
    if described:
        summarizer = described.restore(class_folder)
        state = summarizer.load(folder.root / outcome.summarizer_file) if outcome.summarizer_file else {}

    if trial.has_network:
        weights = folder.trial_file(trial.trial_id, "weights.safetensors").read_bytes()
    else:
        from cachedsum.bundle import pass_through  # which needs torch

        weights = pass_through.pass_through_weights(state, len(vocabulary) + 2)
        row |= {"S": ALL, "source": "recent", "integration": "direct", **pass_through.ARCHITECTURE.model_dump()}
    reads_tail, of_label = trial.has_network and trial.variation.reads_tail, dict[str, Any]()
    if task["label"]["kind"] == "binary":
        of_label["threshold"] = analysis.chosen_performance.thresholds_of(results, trial.trial_id)[
            analysis.thresholds.CHOSEN
        ]
    about = About(
        format_version=FORMAT_VERSION,
        task=trial.task,
        label=dict(task["label"]),
        label_column=sweep["tasks"].get(trial.task, {}).get("column"),
        has_own_splits=any(sweep.get(key) for key in ("splits", "folds", "split_by")),
        trial=BundledTrial(**row),
        reason=reason,
        known_share=task["splits"]["tuning"].get("known"),
        events=trial.events_read if reads_tail else trial.N or 1,
        reads_tail=reads_tail,
        summary_holds_tail=not trial.has_network
        or bool(summarizer and summarizer.is_live and not summarizer.can_follow),
        summarizer=described,
        summary_width=len(safetensors.numpy.load(weights)["summary_mean"]) - bool(trial.refresh) if summarizer else 0,
        is_live=bool(summarizer and summarizer.can_follow and not trial.refresh),
        refresh_hours=(summarizer and trial.refresh_hours) or 0,
        oldest_summary_hours=outcome.oldest_summary_hours or 0,
        refine=sweep.get("refine", []),
        exclude=task["exclude"],
        delay_seconds={pattern: duration_microseconds(delay) / 1e6 for pattern, delay in task["delay"].items()},
        min_subjects=min_subjects,
        held_out={name: getattr(outcome, name) for name in METRICS if getattr(outcome, name) is not None},
        versions=manifest["versions"],
        training=_training_data(results, trial, vocabulary),
        **of_label,
    )
    return Bundle(target, about, {row["code"]: _code(row) for row in vocabulary}, summarizer, state, weights)


def _training_data(results: "analysis.Run", trial: Trial, vocabulary: list[Row]) -> TrainingData:
    manifest, task, splits_file, held_out_key = results.manifest, record_of(trial, results.manifest), None, None
    if manifest["sweep"].get("folds") or manifest["sweep"].get("split_by"):
        of_fold = results if trial.fold is None else results.folds[trial.fold]
        splits_file = of_fold.task_file(trial.task, "splits.parquet")
        held_out_key = digest(np.unique(of_fold.held_out(trial.task).subject_id))
    common = [row for row in vocabulary if row["train_subjects"] >= analysis.paired.MIN_SUBJECTS_PER_CLASS]
    codes = []
    for row in sorted(common, key=lambda row: -row["train_subjects"])[:_CODES_DESCRIBED]:
        quartiles = row.get("train_quartiles", [math.nan])  # which earlier releases did not keep
        known = None if math.isnan(quartiles[0]) else quartiles
        codes.append(TrainingCode(code=row["code"], subjects=row["train_subjects"], quartiles=known))
    train = task["splits"]["train"]
    return TrainingData(
        name=manifest["dataset"].get("dataset_name", ""),
        subjects=train["subjects"],
        labels=train["distribution"],
        subjects_key=task.get("subjects_key"),
        codes=codes,
        splits_file=splits_file,
        held_out_key=held_out_key,
    )


def _code(row: Row) -> Code:
    centre = None if math.isnan(row["value_centre"]) else row["value_centre"]
    return Code(
        code=row["code"], token=row["token"], description=row["description"], centre=centre, spread=row["value_spread"]
    )
