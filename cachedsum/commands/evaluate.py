"""`cachedsum evaluate`: an exported model's performance on other data, what has shifted, and recalibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.apply import Applied
from cachedsum.bundle.format import Bundle, Recalibration
from cachedsum.bundle.recalibrated import write_recalibrated
from cachedsum.commands import bundle_steps
from cachedsum.commands.export import check_new_folder
from cachedsum.data.attributes import Attributes
from cachedsum.data.label_kinds import LabelKind
from cachedsum.data.meds import Dataset
from cachedsum.data.scaling import ValueCounts
from cachedsum.data.splits import hash_ids
from cachedsum.runs.analysis_package import analysis, analysis_errors_as_bad_input

if TYPE_CHECKING:
    from analysis.manifest import Label
    from analysis.performance.assessment import Assessment

_OWN_DATA = (
    "These are the subjects that the model was trained and tuned on, so every figure below is too good. "
    "Use other data, or --split held_out."
)


def evaluate(
    bundle: PathLike,
    data: PathLike,
    labels: PathLike,
    out: PathLike,
    *,
    recalibrated: PathLike | None = None,
    attributes: PathLike | None = None,
    scores: Sequence[str] = (),
    subgroups: Sequence[str] = (),
    split_by: str | None = None,
    split: str | None = None,
    splits: PathLike | None = None,
    descriptions: Sequence[PathLike] = (),
    codes: PathLike | None = None,
    summarizer_class: str | None = None,
    quiet: bool = False,
) -> str:
    """Write `index.html` and `performance.csv` to the folder `out`. Returns the place of the former.

    `recalibrated` is a new folder for a bundle that is fitted to half of the subjects, and scored on the others.
    """
    reporter, new_bundle = Reporter(quiet), Location.parse(recalibrated) if recalibrated else None
    if new_bundle:
        check_new_folder(new_bundle)
    with analysis_errors_as_bad_input():
        analysis.evaluation.check_folder(out)
    opened, dataset = Bundle.read(Location.parse(bundle), summarizer_class), Dataset.open(Location.parse(data))
    request = bundle_steps.read_request(
        opened, dataset, labels, split, splits, descriptions, codes, reporter, wants_outputs=True
    )
    given, kind, earlier = request.labels, request.labels.kind, opened.about.recalibration
    given.refuse(~given.has_outcome, "the row has no outcome to evaluate against. Fill it in, or remove the row.")
    halved_by = earlier.split_by if earlier else split_by
    split_by = halved_by or split_by
    file = Location.parse(attributes) if attributes else None
    known = Attributes.read(file, dataset, given, _listed(scores), _listed(subgroups), split_by)

    answered = bundle_steps.apply_bundle(replace(request, extra="profile"), dataset, reporter)
    rows, first = np.unique(answered.rows, return_index=True)
    subject_id, label, outputs = given.subject_id[rows], given.value[rows], answered.outputs(opened)[first]
    columns = {"subject_id": subject_id, "prediction_time": given.prediction_time[rows].view("datetime64[us]")}
    columns |= {name: cells.to_numpy(False) for name, cells in kind.label_column(label).items()}
    table = pd.DataFrame(columns | known.of_rows(rows, subject_id))
    # The hash's high bits, since its low ones draw the default splits.
    is_for_fitting = (known.groups.of(subject_id) if known.groups and halved_by else hash_ids(subject_id)) >> np.uint64(
        63
    ) == 0

    def assess(among: np.ndarray, outputs: np.ndarray, threshold: float, setting: str, name: str) -> "Assessment":
        if table.subject_id[among].nunique() < (needed := analysis.paired.MIN_SUBJECTS_PER_CLASS):
            raise InputError(
                f"{given.files[0]} leaves under {needed} subjects to score, too few to report on. Give more."
            )
        measure = analysis.measures.measure_of(cast("Label", opened.about.label))
        scored = table[among].reset_index(drop=True), _predictions(kind, outputs[among])
        return analysis.evaluation.assess(opened.about.task, measure, *scored, threshold, setting, name)

    cautions, after = [], None
    if earlier:
        cautions.append(
            "The model may have been recalibrated on half of these subjects, so only the other half is scored."
        )
    if opened.about.training and opened.about.training.subjects_key == digest(np.unique(given.subject_id)):
        cautions += [_OWN_DATA] if split != "held_out" else []
    is_scored = ~is_for_fitting | (not earlier)
    before = assess(is_scored, outputs, opened.about.threshold, "of this data", "chosen")
    if new_bundle:
        slope, intercept = _fit_recalibration(
            kind, label[is_for_fitting], subject_id[is_for_fitting], outputs[is_for_fitting]
        )
        changed, threshold = slope * outputs + intercept, opened.about.threshold
        if kind.name == "binary":
            risks = _predictions(kind, changed[is_for_fitting])
            threshold = analysis.thresholds.choose_threshold(label[is_for_fitting], risks)
        after = assess(~is_for_fitting, changed, threshold, "that the recalibration did not see", "recalibrated")
        change = Recalibration(slope=slope, intercept=intercept, split_by=halved_by)
        write_recalibrated(opened, new_bundle, change, threshold, len(np.unique(subject_id[is_for_fitting])))

    here = len(np.unique(subject_id)), kind.statistics(label, subject_id)["distribution"]
    name = dataset.about().get("dataset_name", dataset.root.name)
    evaluation = analysis.evaluation.Evaluation(before, name, *_shift(opened, answered.shards, *here), after, cautions)
    for line in [*cautions, *(f"{point.title}: {point.text}" for point in evaluation.headline())]:
        reporter.note(line)
    with analysis_errors_as_bad_input():
        return analysis.evaluation.write_evaluation(evaluation, out)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _predictions(kind: LabelKind, outputs: np.ndarray) -> np.ndarray:
    return kind.predict(outputs if kind.outputs > 1 else outputs[:, 0])


def _fit_recalibration(
    kind: LabelKind, label: np.ndarray, subject_id: np.ndarray, outputs: np.ndarray
) -> tuple[float, list[float]]:
    classes, needed = kind.classes_of(label), analysis.paired.MIN_SUBJECTS_PER_CLASS
    learned = range(2 if kind.name == "binary" else kind.outputs)
    if (fewest := min(len(np.unique(subject_id[classes == number])) for number in learned)) < needed:
        raise InputError(
            f"--recalibrated: the half to fit on has {fewest} subjects with the rarest outcome, and needs {needed}. "
            "Use more data, or leave the option out."
        )
    targets, is_learned = label if kind.name == "binary" else kind.targets(label), classes < len(learned)
    slope, intercept = analysis.evaluation.recalibration(outputs[is_learned], targets[is_learned])
    if slope <= 0:
        raise InputError(
            "--recalibrated: the model ranks these subjects no better than chance. Train one on this data."
        )
    return slope, intercept


def _shift(
    bundle: Bundle, shards: list[Applied], subjects: int, labels: str
) -> tuple[pd.DataFrame, "analysis.Table | None"]:
    training, then = bundle.about.training, bundle.about.known_share
    known = bundle_steps.known_share(shards)
    cohorts = [
        ("Subjects", training and f"{training.subjects:,}", f"{subjects:,}"),
        ("Labels", training and training.labels, labels),
        ("Events whose code the model knows", then and f"{then:.1%}", f"{known:.1%}"),
    ]
    overview = pd.DataFrame(cohorts, columns=["what", "then", "now"])
    if not training or not training.codes:
        return overview, None
    profiles, unknown = [shard.profile for shard in shards if shard.profile], [np.nan] * 3
    quartiles = ValueCounts.merge([profile.values for profile in profiles]).quartiles(len(training.codes) + 1)
    codes = {
        "code": [entry.code for entry in training.codes],
        "description": [bundle.vocabulary[entry.code].description for entry in training.codes],
        "subjects_then": [entry.subjects for entry in training.codes],
        "subjects_now": np.sum([profile.subjects for profile in profiles], axis=0)[:-1],
        "quartiles_then": [entry.quartiles or unknown for entry in training.codes],
        "quartiles_now": quartiles[:-1].tolist(),
    }
    return overview, analysis.shift.shift(pd.DataFrame(codes), training.subjects, subjects)
