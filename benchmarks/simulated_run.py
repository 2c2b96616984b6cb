"""A run folder with simulated predictions, for timing and testing `analysis` at any size."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

from cachedsum import load_sweep
from cachedsum.base.durations import HOUR
from cachedsum.base.storage import Location
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.folds import TaskFold
from cachedsum.data.predictions import predictions_table
from cachedsum.data.splits import HELD_OUT, SPLITS
from cachedsum.runs.folder import FORMAT_VERSION, RunFolder, results_table
from cachedsum.runs.outcome import Outcome
from cachedsum.runs.trials import Identities, plan_trials

FIRST_SUBJECT = 7_654_300


def separation(trial):
    """Summaries help at small N; FiLM is better than the token, and recent history better than distant.

    A high learning rate ruins the baseline alone.
    """
    if trial.arm == "baseline" and trial.training.learning_rate > 1e-3:
        return 0.0
    gain = 0.0 if trial.arm == "baseline" else 4 / trial.N
    if trial.arm == "cached":
        gain *= (0.9 if trial.integration == "film" else 0.6) * (1 if trial.source == "recent" else 0.3)
    return 1.3 - 4 / trial.N + gain


def write_simulated_run(path, rows=600, overrides=(), status=lambda trial: "done", prevalence=0.2):
    """The paper's grid unless overridden, with `rows` held-out labels, two per subject."""
    sweep, folder, random = load_sweep("paper", overrides), RunFolder(Location.parse(path)), np.random.default_rng(0)
    folds = [TaskFold(task, fold) for task in sweep.tasks for fold in (range(sweep.folds) if sweep.folds else [None])]
    fingerprints = {task: f"{number:032x}" for number, task in enumerate(folds)}
    trials = plan_trials(
        sweep, Identities(fingerprints, {(task, name): name for task in fingerprints for name in sweep.summarizers})
    )
    outcomes, tasks = {}, {}
    for task, fingerprint in fingerprints.items():
        cohort = _cohort(fingerprint, rows, prevalence, random, FIRST_SUBJECT + (task.fold or 0) * 2 * rows)
        folder.write_attributes(cohort, _attributes(cohort))
        folder.write_task(cohort, Described(["A"], ["own words"]))
        tasks[task] = {"fingerprint": fingerprint, "splits": cohort.statistics(), "codes": 1, "events": 1}
        tasks[task] |= {"description_coverage": {"own words": 1.0}, "label": cohort.kind.to_json()}
        audit = {"findings": [], "cut_inside_tie": {"8": 0.0}, "checked": "Nothing."}
        tasks[task] |= {"audit": audit, "exclude": [], "delay": {}}
        held_out, shared = cohort.rows(HELD_OUT), random.normal(size=rows)
        for trial in (trial for trial in trials if trial.task_fold == task):
            label = cohort.label[held_out]
            probability = expit(separation(trial) * label + shared + 0.15 * random.normal(size=rows) - 2)
            if status(trial) == "done":
                table = predictions_table(cohort, held_out, probability, 0.5)
                folder.predictions_file(trial.trial_id).write_table(table)
                folder.trial_file(trial.trial_id, "tuning.parquet").write_table(table[: len(table) // 2])
                outcome = cohort.kind.score(label, probability) | {
                    "tuning_auroc": 0.5 + separation(trial) / 4,
                    "tuning_loss": 0.4,
                }
                outcome |= {"epochs": 5, "train_seconds": 1.0, "peak_memory_mb": 1.0 * trial.events_read}
                outcome |= {"inference_ms": 0.1 + trial.events_read / 100, "inference_kb": 900.0 + trial.events_read}
                outcomes[trial.trial_id] = Outcome("done", stopped_on="auroc", device="cpu", **outcome)
            elif status(trial) == "failed":
                outcomes[trial.trial_id] = Outcome("failed", error="Simulated")
    folder.write_results(results_table([trial.row() for trial in trials], outcomes))
    cost = {"windows": 9, "distinct_texts": 3, "encoded": 3, "actor_seconds": 1.0, "bytes": 9_999}
    folder.write_manifest(
        {
            "format_version": FORMAT_VERSION,
            "method_version": 0,
            "sweep": sweep.model_dump(),
            "dataset": {"dataset_name": "Simulated predictions"},
            "synthetic": True,
            "splits": "simulated",
            "tasks": {name: _record(tasks, name, sweep.folds) for name in sweep.tasks},
            "searches": [],
            "summarizers": {
                name: settings.model_dump() | {"precision": "float32", **cost}
                for name, settings in sweep.summarizers.items()
            },
            "hardware": None,
            "versions": {"cachedsum": "0"},
        }
    )
    return path


def _record(tasks, name, folds):
    records = [record for task, record in tasks.items() if task.task == name]
    return records[0] | {"folds": records} if folds else records[0]


def _attributes(cohort):
    """A score that is `weak` and one that is `strong`, and the subgroups `sex` and `age`."""
    noise, subject = (
        np.random.default_rng(int(cohort.fingerprint, 16)).normal(size=len(cohort.label)),
        cohort.subject_id,
    )
    columns = {"score:weak": 0.2 * cohort.label + noise, "score:strong": expit(3 * cohort.label + noise - 3)}
    columns |= {"subgroup:sex": pa.array(["female", "male"]).take(subject % 2)}
    columns |= {"subgroup:age": pa.array(20 + subject % 71).cast(pa.string())}
    return pa.table({"subject_id": subject, "split": pa.array(SPLITS).take(cohort.split)} | columns)


def _cohort(fingerprint, rows, prevalence, random, first_subject):
    index, one = np.arange(3 * rows), np.ones(1)
    length = random.integers(1, 2_000, 3 * rows)
    label = random.random(3 * rows) < prevalence
    per_row = first_subject + index // 2, index * HOUR, label, index // rows, length, index, index
    return Cohort(fingerprint, ["A"], *per_row, np.ones((3, 1)), one, one, one)
