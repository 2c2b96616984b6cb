"""The steps that `predict`, `summarize` and `evaluate` share. Large inputs go to Ray Data, and small ones do not."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cachedsum.base.durations import HOUR
from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.apply import Answer, Applied, Request, apply_to_shard
from cachedsum.bundle.format import Bundle
from cachedsum.bundle.runtime import least_known_share
from cachedsum.config.sweep import Resources
from cachedsum.data import aces, tables
from cachedsum.data.code_table import CodeTable
from cachedsum.data.descriptions import Glossary
from cachedsum.data.label_kinds import kind_from_json
from cachedsum.data.labels import LabelFormat, read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.splits import HELD_OUT, SPLITS, find_splits
from cachedsum.data.windows import last_refresh

WRITTEN_BY = "cachedsum.written_by"

# Rough rates on one core, which only have to tell seconds from minutes.
_SECONDS_PER_BYTE, _SECONDS_PER_ROW, _SECONDS_PER_ENCODED_ROW = 5e-8, 3e-4, 2e-2
_SECONDS_PER_EXPLAINED_ROW = 1e-2
_SECONDS_WORTH_RAY = 30
_LEEWAY_FOR_TAILS = 0.2  # a stay can end with rare codes, such as its diagnoses


class Answered(NamedTuple):
    rows: np.ndarray
    """The wanted label rows, a repeated one as often as it was given."""
    answers: list[Answer]
    shards: list[Applied]

    def outputs(self, bundle: Bundle) -> np.ndarray:
        """[rows, outputs]"""
        without_events = bundle.predictor.runtime.outputs(None, [], tables.STATIC)
        return np.array([without_events if answer.outputs is None else answer.outputs for answer in self.answers])


def check_output(command: str, out: PathLike, data: PathLike, labels: PathLike) -> Location:
    target = Location.parse(out)
    inputs = Location.parse(labels), *(Location.parse(data) / part for part in ("data", "metadata", "labels"))
    if any(f"{target.path}/".startswith(f"{place.path}/") for place in inputs):
        raise InputError(
            f"--out: {target} is among the labels or the data, which it would spoil. Choose another place."
        )
    if not target.name.lower().endswith((".parquet", ".pq")) or (target.exists() and not target.is_file()):
        raise InputError(f"--out: {target} should be a file whose name ends in .parquet.")
    if target.exists() and target.read_notes().get(WRITTEN_BY) != command:
        raise InputError(f"--out: {target} is not an earlier result of `{command}`. Choose another name, or delete it.")
    return target


def read_request(
    bundle: Bundle,
    dataset: Dataset,
    labels: PathLike,
    split: str | None,
    splits: PathLike | None,
    descriptions: Sequence[PathLike],
    codes: PathLike | None,
    reporter: Reporter,
    wants_outputs: bool,
) -> Request:
    if split and split not in SPLITS:
        raise InputError(f"--split should be one of {', '.join(SPLITS)}.")
    training = bundle.about.training
    own_table = f"{training.splits_file} in the run folder" if training and training.splits_file else "the sweep's"
    if split and bundle.about.has_own_splits and not splits:
        raise InputError(
            "The model was trained with splits of its own, so the data's could hold its train subjects. Give the table "
            f"that --split refers to with --splits: {own_table}."
        )
    kind = kind_from_json(bundle.about.label)
    if aces.is_task_file(str(labels)) and kind.name == "binary":
        with tempfile.TemporaryDirectory() as cache:
            task = aces.AcesTask.open("--labels", str(labels), None, dataset, Location(cache))
            jobs = [partial(aces.AcesTask.extract, number=number) for number in range(len(dataset.shards))]
            seconds = sum(shard.size for shard in dataset.shards) * _SECONDS_PER_BYTE
            _for_each_shard("Running ACES on shards", jobs, task, dataset, seconds, reporter)
            rows = read_labels(f"--labels ({labels})", task.folder)
    else:
        form = LabelFormat(column=bundle.about.label_column, subjects=dataset.subject_map())
        rows = read_labels("--labels", Location.parse(labels), form, kind)
    glossary = Glossary.load(dataset, list(map(Location.parse, descriptions)), bundle.about.refine)
    found = find_splits(dataset, Location.parse(splits) if splits else None) if split else None
    expected = training and training.held_out_key
    if found and expected and digest(found.subjects[found.roles == HELD_OUT]) != expected:
        raise InputError(f"--splits: {splits} is of another fold or task than the model. Give {own_table}.")
    if codes and not Location.parse(codes).is_file():
        raise InputError(f"--codes: {codes} is not a file. Give the table that `cachedsum match` wrote.")
    table = CodeTable.read(Location.parse(codes), bundle.vocabulary, bundle.rules) if codes else None
    return Request(bundle, rows, glossary, found, SPLITS.index(split) if split else None, wants_outputs, table)


def apply_bundle(request: Request, dataset: Dataset, reporter: Reporter) -> Answered:
    labels, bundle = request.labels, request.bundle
    if bundle.refresh and request.wants_outputs:
        time, oldest = labels.prediction_time, bundle.about.oldest_summary_hours
        labels.refuse(
            time - last_refresh(time, bundle.refresh) > oldest * HOUR,
            f"the model was trained for times within {oldest:g} hours of a refresh. Train it on labels like these.",
        )
    encodes = bundle.encodes
    share_of_shards = min(len(labels.value) / len(dataset.shards), 1)
    seconds = share_of_shards * sum(shard.size for shard in dataset.shards) * _SECONDS_PER_BYTE
    seconds += len(labels.value) * (_SECONDS_PER_ENCODED_ROW if encodes else _SECONDS_PER_ROW)
    seconds += len(labels.value) * _SECONDS_PER_EXPLAINED_ROW * (request.extra == "reasons")
    jobs = [partial(apply_to_shard, shard) for shard in dataset.shards]
    parts = _for_each_shard("Applying the model to shards", jobs, request, dataset, seconds, reporter, encodes)

    answers = {row: answer for part in parts for row, answer in part.answers.items()}
    times_found = np.bincount(
        [row for part in parts for row in part.answers] or np.empty(0, int), minlength=len(labels.value)
    )
    labels.refuse(
        times_found > 1, f"the subject has events in several files of {dataset.root}. Shard the data by subject."
    )
    if request.splits and not answers:
        raise InputError("--split: none of the label rows is in that split. Choose another, or leave the option out.")
    if not any(part.in_histories.events for part in parts):
        raise InputError(
            f"No row of {labels.files[0]} has an event up to its time. Check that it was made from {dataset.root}."
        )
    _check_codes(request.bundle, parts)
    reporter.note(f"The model knows the codes of {known_share(parts):.1%} of the events.")

    rows = np.flatnonzero(times_found) if request.splits else np.arange(len(labels.value))
    rows = np.repeat(rows, labels.copies[rows])
    in_order = [answers.get(row, Answer()) for row in rows.tolist()]
    if empty := sum(answer.is_empty for answer in in_order):
        reporter.note(f"{empty:,} label rows have no event that the model reads and knows.")
    return Answered(rows, in_order, parts)


def known_share(parts: list[Applied]) -> float:
    events = sum(part.in_histories.events + part.left_out for part in parts)
    return sum(part.in_histories.known for part in parts) / events


def _check_codes(bundle: Bundle, parts: list[Applied]) -> None:
    in_histories = sum(part.in_histories.known for part in parts) / sum(part.in_histories.events for part in parts)
    in_tails = sum(part.in_tails.known for part in parts) / sum(part.in_tails.events for part in parts)
    least = least_known_share(bundle.about.known_share)
    overall = in_histories if bundle.summarizer else max(in_histories, in_tails)  # a baseline reads only the tail
    for share, needed, what in [(overall, least, "these"), (in_tails, least * _LEEWAY_FOR_TAILS, "the rows' last")]:
        if share < needed:
            raise InputError(
                f"The model knows the codes of only {share:.1%} of {what} events, and needs {needed:.0%}. Spell the "
                "codes as the bundle's vocabulary.json does, letter case included, and leave out events of other "
                "kinds. `cachedsum match` proposes a table that does both."
            )


def _for_each_shard[T](
    title: str,
    jobs: Sequence[Callable[[Any], T]],
    shared: Any,
    dataset: Dataset,
    seconds: float,
    reporter: Reporter,
    encodes: bool = False,
) -> list[T]:
    """`seconds` is about how long all the jobs would take on one core."""
    if seconds < _SECONDS_WORTH_RAY or len(jobs) == 1:
        return [job(shared) for job in jobs]
    from cachedsum.distributed.cluster import Cluster

    with Cluster(Resources(device="auto" if encodes else "cpu"), "local", reporter) as cluster:
        workers, sizes = cluster.start(), [shard.size for shard in dataset.shards]
        # A shard shows no progress until it ends, and a language model can take hours over one.
        return workers.run_jobs(title, jobs, sizes, shared, patience=100, num_gpus=int(workers.hardware.reserves_gpus))
