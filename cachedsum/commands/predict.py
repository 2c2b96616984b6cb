"""Applying a bundle to a MEDS data set: the offline step that makes summaries, and the online step after it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from cachedsum.base.errors import DamagedFileError, InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.predictor import FORMAT_VERSION, Predictor, least_known_share
from cachedsum.commands.steps import Driver
from cachedsum.config.sweep import Sweep, Task
from cachedsum.config.sweep_file import load_sweep
from cachedsum.data import aces, writer
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.descriptions import Glossary
from cachedsum.data.label_kinds import kind_from_json
from cachedsum.data.labels import LabelFormat, Labels, read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.splits import NO_SPLITS, SPLITS, find_splits
from cachedsum.data.tables import STATIC, zone_note
from cachedsum.data.windows import Window
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.runs.folder import predictions_table, source_id_column
from cachedsum.runs.study import Study, computed_summarizer
from cachedsum.runs.workload import Encoding
from cachedsum.summaries import named_classes, summarizers
from cachedsum.summaries.cache import SummaryCache
from cachedsum.summaries.computed import Computed
from cachedsum.summaries.custom import split_class_path
from cachedsum.summaries.values import with_values

_FILES = ("bundle.json", "vocabulary.json", "model.onnx")
_NAME = "bundle"
_WRITTEN_BY = "cachedsum.written_by"


@dataclass(frozen=True)
class _Request:
    data: PathLike
    labels: PathLike
    split: str | None
    splits: PathLike | None
    descriptions: Sequence[PathLike]
    summarizer_class: str | None


@dataclass(frozen=True)
class _Rows:
    """The label rows that were asked for, a repeated one as often as it was given."""

    data: TaskData
    lacks_outcome: np.ndarray
    summaries: list[np.ndarray | None]
    previous_time: np.ndarray
    """Of the event before the tail, from which the tail's first gap is measured."""
    is_empty: np.ndarray
    """Whether the history has no event that the model knows."""
    has_zone: bool
    trial_id: str


def predict(
    bundle: PathLike,
    data: PathLike,
    labels: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    splits: PathLike | None = None,
    descriptions: Sequence[PathLike] = (),
    summarizer_class: str | None = None,
    quiet: bool = False,
) -> int:
    """Write a prediction for every label row, or for those of one `split`. Returns how many there are."""
    target = _checked_output(out, data, labels, "predict")
    with _local_copy(Location.parse(bundle)) as folder:
        predictor = Predictor(folder)
    rows = _offline(
        Location.parse(bundle), _Request(data, labels, split, splits, descriptions, summarizer_class), Reporter(quiet)
    )
    if rows.lacks_outcome.any():
        Reporter(quiet).note(f"{rows.lacks_outcome.sum():,} label rows have no outcome, and get a null for it.")
    cohort, raw, outputs = rows.data.cohort, rows.data.raw, []
    codes, starts = np.array(cohort.codes, object), cohort.end - np.minimum(cohort.length, predictor.about["events"])
    previous_times = rows.previous_time.view("datetime64[us]").tolist()
    for tail, summary, previous in zip(map(slice, starts, cohort.end), rows.summaries, previous_times, strict=True):
        columns = (
            raw.time[tail].view("datetime64[us]").tolist(),
            codes[rows.data.events.code[tail]],
            raw.value[tail].tolist(),
        )
        outputs.append(
            predictor.outputs({"summary": summary, "previous_time": previous}, list(zip(*columns, strict=True)))
        )
    prediction = cohort.kind.predict(np.array(outputs) if cohort.kind.outputs > 1 else np.concatenate(outputs))
    table = predictions_table(cohort, np.arange(len(outputs)), prediction, rows.lacks_outcome)
    if rows.is_empty.any():  # only then, since meds-evaluation refuses any further column
        table = table.append_column("empty_history", [rows.is_empty])
    target.write_table(table, {_WRITTEN_BY: "predict"} | zone_note(rows.has_zone))
    return len(outputs)


def summarize(
    bundle: PathLike,
    data: PathLike,
    labels: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    splits: PathLike | None = None,
    descriptions: Sequence[PathLike] = (),
    summarizer_class: str | None = None,
    quiet: bool = False,
) -> int:
    """The offline step alone: write each label row's `summary` and `previous_time`. Returns how many there are."""
    target = _checked_output(out, data, labels, "summarize")
    rows = _offline(
        Location.parse(bundle), _Request(data, labels, split, splits, descriptions, summarizer_class), Reporter(quiet)
    )
    cohort, zone = rows.data.cohort, "UTC" if rows.has_zone else None
    columns = {
        "subject_id": cohort.subject_id,
        "prediction_time": writer.timestamps(cohort.prediction_time, zone),
        "summary": pa.array(rows.summaries, pa.list_(pa.float32())),
        "previous_time": writer.timestamps(rows.previous_time, zone),
        "trial_id": pa.repeat(rows.trial_id, len(rows.summaries)),
    }
    target.write_table(
        pa.table(columns | source_id_column(cohort, np.arange(len(rows.summaries)))), {_WRITTEN_BY: "summarize"}
    )
    return len(rows.summaries)


def _checked_output(out: PathLike, data: PathLike, labels: PathLike, command: str) -> Location:
    target = Location.parse(out)
    inputs = Location.parse(labels), *(Location.parse(data) / part for part in ("data", "metadata", "labels"))
    if any(f"{target.path}/".startswith(f"{own.path}/") for own in inputs):
        raise InputError(
            f"--out: {target} is among the labels or the data, which it would spoil. Choose another place."
        )
    if target.name.lower().rpartition(".")[2] not in ("parquet", "pq") or (target.exists() and not target.is_file()):
        raise InputError(f"--out: {target} should be a file whose name ends in .parquet.")
    if target.exists() and target.read_notes().get(_WRITTEN_BY) != command:
        raise InputError(f"--out: {target} is not an earlier result of `{command}`. Choose another name, or delete it.")
    return target


def _about(bundle: Location) -> dict[str, Any]:
    if missing := [name for name in _FILES if not (bundle / name).is_file()]:
        raise InputError(
            f"{bundle} is not a whole bundle: it has no {missing[0]}. Give the DEST of `cachedsum export`."
        )
    about = (bundle / "bundle.json").read_json()
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{bundle} has format {about['format_version']}; this release reads {FORMAT_VERSION}. Upgrade cachedsum."
        )
    return about


@contextmanager
def _local_copy(bundle: Location) -> Iterator[str]:
    _about(bundle)
    with tempfile.TemporaryDirectory() as folder:
        for name in _FILES:
            (Location(folder) / name).write_bytes((bundle / name).read_bytes())
        yield folder


def _study(about: dict[str, Any], request: _Request, cache: str) -> Study:
    """A sweep of the bundle's one cell, so that histories are cut exactly as they were for training."""
    data, labels, split = request.data, request.labels, request.split
    if split and split not in SPLITS:
        raise InputError(f"--split should be one of {', '.join(SPLITS)}.")
    if split and about["has_own_splits"] and not request.splits:
        raise InputError(
            "The model was trained with a `splits` table, so the data's own splits could hold its train subjects. "
            "Give the table that --split refers to with --splits."
        )
    summarizer, trial = about["summarizer"] or {}, about["trial"]
    settings = {key: summarizer[key] for key in ("kind", "values", "model", "class", "options") if key in summarizer}
    content = {"name": _NAME, "data": data, "tasks": {_NAME: labels}, "exclude": about["exclude"]}
    content["delay_billing"] = False
    delays = tuple((pattern, f"{seconds:f}s") for pattern, seconds in about["delay_seconds"].items())
    content["summarizers"] = {_NAME: settings} if summarizer else {}
    content["grid"] = {"N": about["events"]} | ({"S": trial["S"], "source": trial["source"]} if summarizer else {})
    sweep, dataset = load_sweep(content), Dataset.open(Location.parse(data))
    form = LabelFormat(column=about["label_column"], subjects=dataset.subject_map())
    rows: Labels | aces.AcesTask
    if aces.is_task_file(str(labels)) and about["label"]["kind"] == "binary":
        rows = aces.AcesTask.open("--labels", str(labels), None, dataset, Location(cache))
    else:
        rows = read_labels("--labels", Location.parse(labels), form, kind_from_json(about["label"]))
    computed = {_NAME: _as_trained(summarizer, sweep, request)} if summarizer and "model" not in summarizer else {}
    splits = find_splits(dataset, Location.parse(request.splits) if request.splits else None) if split else NO_SPLITS
    described = Glossary.load(dataset, list(map(Location.parse, request.descriptions)))
    return Study(
        sweep,
        dataset,
        Location(cache),
        splits,
        {_NAME: Task(labels=str(labels))},
        {_NAME: rows},
        described,
        {},
        computed,
        delays,
    )


def _as_trained(summarizer: dict[str, Any], sweep: Sweep, request: _Request) -> Computed:
    """No code of a user's class runs before it has passed both checks."""
    class_path, named = summarizer.get("class"), request.summarizer_class
    if (
        class_path
        and not named_classes.was_named(summarizer["key"])
        and not (named and split_class_path(named) == split_class_path(class_path))
    ):
        raise InputError(
            f"This model's summaries are made by the class {class_path}, and cachedsum runs only code that you have "
            f"named. If you trust it, pass --class {class_path}."
        )
    computed = computed_summarizer(_NAME, sweep.summarizers[_NAME])
    if class_path and computed.key != summarizer["key"]:
        raise InputError(f"The code of {class_path} is not what the model was trained with. Restore that version.")
    _check_version(summarizer, computed.key)
    return computed


def _check_version(summarizer: dict[str, Any], key: str) -> None:
    if summarizer.get("key", key) != key:
        raise InputError(
            f"The model was trained with another version of the `{summarizer['kind']}` summarizer, whose summaries "
            "differ. Use the release of cachedsum that bundle.json names, or train the model again."
        )


def _offline(bundle: Location, request: _Request, reporter: Reporter) -> _Rows:
    about = _about(bundle)
    with tempfile.TemporaryDirectory() as cache:
        study = _study(about, request, cache)
        with Driver(study, reporter, "local") as driver:
            driver.prepare()
            task = study.tasks[_NAME]
            cohort = task.load_cohort(for_training=False)
            vocabulary = {entry["code"]: entry for entry in (bundle / "vocabulary.json").read_json()}
            cohort = _with_scaling(cohort, vocabulary, least_known_share(about), reporter)
            texts = study.glossary.describe(cohort.codes).texts
            texts = [
                vocabulary[code]["description"] if code in vocabulary else own
                for code, own in zip(cohort.codes, texts, strict=True)
            ]
            data = task.load_data(cohort, texts, raw=True)
            cohort, lacks_outcome = _asked_for(cohort, task.labels, request.split)
            data = replace(data, cohort=cohort)
            summaries = _summaries(bundle, about, data, driver)
    has_earlier = cohort.length > about["events"]
    previous = np.where(has_earlier, data.raw.time[np.where(has_earlier, cohort.end - about["events"] - 1, 0)], STATIC)
    vectors = [
        own if is_there and about["summarizer"] else None for own, is_there in zip(summaries, has_earlier, strict=True)
    ]
    known_so_far = np.append(0, np.cumsum(np.isin(cohort.codes, list(vocabulary))[data.events.code]))
    is_empty = known_so_far[cohort.end] == known_so_far[cohort.end - np.minimum(cohort.length, task.depth.last)]
    if is_empty.any():
        reporter.note(f"{is_empty.sum():,} label rows have no event up to their time that the model knows.")
    has_zone = task.labels.time_zone is not None
    return _Rows(data, lacks_outcome, vectors, previous, is_empty, has_zone, about["trial"]["trial_id"])


def _with_scaling(cohort: Cohort, vocabulary: dict[str, dict[str, Any]], least: float, reporter: Reporter) -> Cohort:
    entries = [vocabulary.get(code, {}) for code in cohort.codes]
    known = cohort.event_counts[[bool(entry) for entry in entries]].sum() / cohort.event_counts.sum()
    if not known or known < least:
        raise InputError(
            f"The model knows the codes of only {known:.1%} of these events, and needs {least:.0%}. Spell the codes "
            "as the bundle's vocabulary.json does, letter case included, and leave out events of other kinds."
        )
    reporter.note(f"The model knows the codes of {known:.1%} of the events.")
    centre = np.array([entry.get("centre") for entry in entries], np.float32)
    return replace(cohort, centre=centre, spread=np.array([entry.get("spread", 1) for entry in entries], np.float32))


def _asked_for(cohort: Cohort, labels: Labels, split: str | None) -> tuple[Cohort, np.ndarray]:
    """A row for each label row, or each of the split's, and which of them have no outcome yet."""
    at = np.full(len(labels.value), -1)
    is_prepared = np.isin(labels.subject_id, cohort.subject_id)
    at[is_prepared] = np.arange(len(cohort.label))
    wanted = np.flatnonzero(is_prepared & (cohort.split[at] == SPLITS.index(split))) if split else np.arange(len(at))
    if not len(wanted):
        raise InputError(f"--split: none of the label rows is in {split}. Choose another, or leave the option out.")
    wanted = np.repeat(wanted, labels.copies[wanted])
    cohort = cohort.take(at[wanted])
    length = np.where(is_prepared[wanted], cohort.length, 0)
    cohort = replace(cohort, subject_id=labels.subject_id[wanted], prediction_time=labels.prediction_time[wanted])
    return replace(cohort, label=labels.value[wanted], length=length), ~labels.has_outcome[wanted]


def _summaries(bundle: Location, about: dict[str, Any], data: TaskData, driver: Driver) -> np.ndarray:
    if not (summarizer := about["summarizer"]):
        return np.zeros(len(data.cohort.label))
    window = Window(about["events"], about["trial"]["S"], about["trial"]["source"])
    try:
        state = {} if "model" in summarizer and not summarizer["values"] else (bundle / "summarizer.npz").read_arrays()
    except DamagedFileError:
        raise InputError(f"{bundle / 'summarizer.npz'} is missing or damaged. Copy or export it again.") from None
    if _NAME in driver.study.computed:
        return driver.study.computed[_NAME].apply(state, data, window)
    model = LanguageModel(summarizer["model"], summarizer["revision"], summarizer["precision"])
    _check_version(summarizer, model.key)
    data, kind = with_values(data, state), summarizer["kind"]
    encoding = Encoding(
        SummaryCache(driver.study.cache, model), {_NAME: summarizers.needed_passages(kind, data, [window])}
    )
    return summarizers.summarize(kind, data, window, driver.encode("summaries", encoding, lambda cost: None))[0]
