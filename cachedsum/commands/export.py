"""`cachedsum export`: choose a trial, check that it holds nothing of one patient, and write it as a bundle."""

import math
from typing import TYPE_CHECKING

from cachedsum.base.choices import ALL, MIN_SUBJECTS
from cachedsum.base.errors import InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.card import model_card
from cachedsum.commands.status import status
from cachedsum.commands.trial_bundle import record_of, trial_bundle
from cachedsum.runs.analysis_package import analysis, analysis_errors_as_bad_input
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.trials import Row, Trial

if TYPE_CHECKING:
    from analysis.manifest import Manifest, Task


def export(
    run: PathLike,
    destination: PathLike,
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
    check_new_folder(target)
    with analysis_errors_as_bad_input():
        results = analysis.load(run)
    trial_id, reason = (trial, f"Trial {trial} was named for export.") if trial else _choose(results, task)
    manifest, sweep = results.manifest, results.manifest["sweep"]
    progress = status(run)
    chosen = _find_trial(trial_id, progress.trials, manifest)
    if task and task != chosen.task:
        raise InputError(f"--trial {trial_id} is of the task {chosen.task}. Leave out --task, or name another trial.")
    if not trial and not progress.complete:
        reason += " The run is incomplete, so the choice was among its finished trials."
    outcome, of_task = folder.outcomes([trial_id])[trial_id], record_of(chosen, manifest)

    vocabulary = folder.vocabulary(of_task["fingerprint"]).to_pylist()
    _check_rarity(vocabulary, of_task, min_subjects, sweep["min_subjects"])
    with analysis_errors_as_bad_input():
        bundle = trial_bundle(results, folder, chosen, outcome, target, reason, min_subjects)
    if bundle.summarizer:
        public_texts = {row[column] for row in vocabulary for column in ("code", "description")}
        bundle.summarizer.check_exportable(bundle.state, public_texts, min_subjects, sweep["min_subjects"])
    from cachedsum.bundle.write import write_bundle  # only now, since torch is slow to import

    is_untrained = outcome.best_epoch == 0
    write_bundle(bundle, model_card(bundle.about, manifest, of_task, len(vocabulary), bundle.state, is_untrained))
    Reporter(quiet).note(reason)
    return str(target)


def check_new_folder(target: Location) -> None:
    if target.is_file() or target.files():
        raise InputError(f"{target} is not empty. Choose a new folder, or delete this one first.")


def _choose(results: "analysis.Run", task: str | None) -> tuple[str, str]:
    if task not in results.tasks and (task or len(results.tasks) > 1):
        raise InputError(f"--task: give one of the run's tasks: {', '.join(results.tasks)}.")
    if not (choice := analysis.chosen(results, task)):
        raise InputError("The run has no finished cached or baseline trial of this task. Run the sweep to its end.")
    return choice.trial_id, choice.explanation


def _find_trial(trial_id: str, rows: list[Row], manifest: "Manifest") -> Trial:
    row = next((row for row in rows if row["trial_id"] == trial_id), None)
    if row is None or row["status"] != "done":
        raise InputError(
            f"--trial: the run has no finished trial {trial_id}. Take a trial_id from its results.parquet."
        )
    if row["stage"] == "search" or not analysis.chosen_performance.can_be_served(row["arm"]):
        raise InputError(
            f"--trial: {trial_id} is a search's own trial, or a control with a wrong summary. "
            "Choose one that can be served."
        )
    reads_all = row["arm"] == "oracle" and row["S"] == ALL
    return Trial.from_row(row | {"max_events": manifest["sweep"]["oracle"]["max_events"] if reads_all else None})


def _check_rarity(vocabulary: list[Row], task: "Task", fewest: int, trained_with: int) -> None:
    counts = [row["train_subjects"] for row in vocabulary]
    # The first release did not count the subjects behind a scaling.
    counts += [row.get("scaling_subjects", fewest) for row in vocabulary if not math.isnan(row["value_centre"])]
    if min(counts, default=fewest) < fewest:
        raise InputError(
            f"The model knows codes or values of fewer than {fewest} train subjects, which could identify them. Train "
            f"it with `min_subjects: {fewest}`, or pass --min-subjects {trained_with} if the bundle stays here."
        )
    if min(task["splits"]["train"].get("class_subjects", {}).values(), default=fewest) < fewest:
        raise InputError(
            f"A class of the label has fewer than {fewest} train subjects. Merge it, or lower --min-subjects."
        )
