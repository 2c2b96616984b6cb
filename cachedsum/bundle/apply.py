"""Applying a bundle to the label rows of one shard. It is a plain function, which needs neither Ray nor a sweep."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cachedsum.bundle.events import as_stored
from cachedsum.bundle.format import Bundle
from cachedsum.bundle.predictor import tail_check
from cachedsum.bundle.runtime import FEWEST_CHECKED, UNKNOWN_TOKEN
from cachedsum.bundle.summaries import summaries_of
from cachedsum.data import tables, windows
from cachedsum.data.code_counts import CodeCounts
from cachedsum.data.code_table import CodeTable
from cachedsum.data.cohort import Cohort, Events, RawEvents, TaskData
from cachedsum.data.descriptions import Glossary
from cachedsum.data.excerpt import check_time_zones, finite_or_nan, refresh_lengths, repeats_in, time_gaps
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Shard, Timeline, read_timeline
from cachedsum.data.scaling import ValueCounts, scale_values
from cachedsum.data.splits import UNLISTED, Splits

if TYPE_CHECKING:
    from cachedsum.bundle.reasons import Explanation

Extra = Literal["reasons", "profile"]


@dataclass(frozen=True)
class Request:
    bundle: Bundle
    labels: Labels
    glossary: Glossary
    """For codes that the bundle lacks."""
    splits: Splits | None
    split: int | None
    """If given, only the rows of this split are wanted."""
    wants_outputs: bool
    codes: CodeTable | None = None
    extra: Extra | None = None


@dataclass(frozen=True)
class Answer:
    """For one label row. The defaults are those of a subject without events."""

    summary: np.ndarray | None = None
    previous_time: int = tables.STATIC
    """Of the event before the tail, from which the tail's first gap is measured."""
    is_empty: bool = True
    """Whether the model knows none of the events that it reads."""
    tail_check: int = tail_check([])
    state: bytes | None = None
    outputs: np.ndarray | None = None
    explanation: "Explanation | None" = None


class KnownCodes(NamedTuple):
    events: int = 0
    known: int = 0


class Profile(NamedTuple):
    """For each code of the bundle's `training`, and then all others: the subjects that have it, and their values."""

    subjects: np.ndarray
    values: ValueCounts


@dataclass(frozen=True)
class Applied:
    answers: dict[int, Answer] = field(default_factory=dict)
    """By the row's place in the labels."""
    in_histories: KnownCodes = field(default_factory=KnownCodes)
    in_tails: KnownCodes = field(default_factory=KnownCodes)
    profile: Profile | None = None
    left_out: int = 0
    """Events that the table of codes has no match for."""


def apply_to_shard(shard: Shard, request: Request) -> Applied:
    bundle, labels = request.bundle, request.labels
    if not len(rows := _wanted_rows(shard, request)):
        return Applied()
    refine = (*bundle.about.refine, *(request.codes.to_refine if request.codes else ()))
    timeline = read_timeline(shard.file, bundle.reads_text or bool(refine))
    shard.check_unchanged()
    check_time_zones(shard, timeline, labels)
    timeline, left_out = replace(bundle.rules, refine=refine).refined(timeline), 0
    if request.codes:
        left_out = _events_read(timeline, rows, labels)
        timeline = request.codes.apply(timeline)
        left_out -= _events_read(timeline, rows, labels)
    data = _histories(ruled := bundle.rules.apply(timeline), rows, request)
    summaries = summaries_of(bundle, data)
    profile = _profile(ruled, data, bundle) if request.extra == "profile" else None
    explanations: list[Any] = [None] * len(rows)
    if request.extra == "reasons":
        from cachedsum.bundle.reasons import explain  # which needs torch

        explanations = explain(bundle, data, summaries)
    if bundle.about.is_live:
        data = data.without_repeats()
    cohort, size, runtime = data.cohort, bundle.about.events, bundle.predictor.runtime

    token = np.array([runtime.tokens.get(code, UNKNOWN_TOKEN) for code in cohort.codes], np.int32)[data.events.code]
    is_known = token != UNKNOWN_TOKEN
    known_so_far, tail_start = np.append(0, np.cumsum(is_known)), cohort.end - np.minimum(cohort.length, size)
    is_empty = known_so_far[cohort.end] == known_so_far[cohort.first if bundle.summarizer else tail_start]
    ages = cohort.summary_age(bundle.refresh) if bundle.refresh else None
    wants_states = bundle.about.is_live and not request.wants_outputs
    states = _saved_states(timeline, rows, request) if wants_states else [None] * len(rows)
    answers = {}
    for at, (tail, state) in enumerate(zip(map(slice, tail_start.tolist(), cohort.end.tolist()), states, strict=True)):
        summary = summaries[at]
        events = list(zip(*(column[tail].tolist() for column in (data.raw.time, token, data.raw.value)), strict=True))
        previous = int(data.raw.time[tail.start - 1]) if cohort.length[at] > size else tables.STATIC
        if request.wants_outputs:
            with_age = summary if ages is None or summary is None else np.append(summary, ages[at])
            outputs = runtime.outputs(with_age, events, previous)
            answer = Answer(is_empty=bool(is_empty[at]), outputs=outputs, explanation=explanations[at])
        else:
            answer = Answer(summary, previous, bool(is_empty[at]), tail_check(events), state)
        answers[int(rows[at])] = answer

    def count_last(events: int) -> KnownCodes:
        is_counted = windows.covered(cohort.end - np.minimum(cohort.length, events), cohort.end, len(is_known))
        return KnownCodes(int(is_counted.sum()), int(is_known[is_counted].sum()))

    return Applied(answers, count_last(len(is_known)), count_last(max(size, FEWEST_CHECKED)), profile, left_out)


def _wanted_rows(shard: Shard, request: Request) -> np.ndarray:
    """Only the ids are read, so a shard without a wanted subject costs little."""
    labels = request.labels
    is_here = np.isin(
        labels.subject_id, tables.integers(shard.file, tables.read_parquet(shard.file, ["subject_id"]), "subject_id")
    )
    if request.splits:
        split = np.full(len(is_here), -1)
        split[is_here] = request.splits.assign(labels.subject_id[is_here], shard)
        labels.refuse(
            split == UNLISTED, f"the subject is not in {request.splits.origin}. Add it there, or remove the row."
        )
        is_here = split == request.split
    return np.flatnonzero(is_here)


def _locate(timeline: Timeline, rows: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's history begins and ends."""
    by_id = np.argsort(timeline.subjects)
    subject = by_id[np.searchsorted(timeline.subjects, labels.subject_id[rows], sorter=by_id)]
    first = timeline.bounds[subject]
    return first, windows.history_ends(timeline.time, first, timeline.bounds[subject + 1], labels.prediction_time[rows])


def _events_read(timeline: Timeline, rows: np.ndarray, labels: Labels) -> int:
    return int(windows.covered(*_locate(timeline, rows, labels), len(timeline.code)).sum())


def _histories(timeline: Timeline, rows: np.ndarray, request: Request) -> TaskData:
    """The rows as a summarizer expects them, with the bundle's scaling and descriptions."""
    subject_id, time = request.labels.subject_id[rows], request.labels.prediction_time[rows]
    (first, end), summarizer = _locate(timeline, rows, request.labels), request.bundle.summarizer
    periods = tuple({request.bundle.refresh, *(summarizer.refresh_periods if summarizer else ())} - {0})
    refresh_length = refresh_lengths(timeline.time, first, end, time, periods)

    entries = list(map(request.bundle.vocabulary.get, timeline.codes))
    centre = np.array([entry and entry.centre for entry in entries], np.float32)
    spread = np.array([entry.spread if entry else 1 for entry in entries], np.float32)
    unlisted = iter(
        request.glossary.describe([code for code in timeline.codes if code not in request.bundle.vocabulary]).texts
    )
    descriptions = [entry.description if entry else next(unlisted) for entry in entries]

    # No summarizer reads labels, splits or counts except to fit.
    per_row, per_code = np.zeros(len(rows)), np.zeros(len(entries))
    unread = {"label": per_row, "split": per_row, "split_counts": per_code, "train_subjects": per_code}
    histories: dict[str, Any] = {"length": end - first, "first": first, "end": end, **unread}
    histories |= {"refresh_periods": periods, "refresh_length": refresh_length}
    histories |= {"refresh_end": first[:, None] + refresh_length}
    cohort = Cohort("", timeline.codes, subject_id, time, centre=centre, spread=spread, **histories)
    value, code = finite_or_nan(timeline.value), timeline.code
    gap, is_repeat = time_gaps(timeline, np.arange(len(code))), None
    if summarizer and summarizer.is_live:
        is_repeat = repeats_in(timeline)
    events = Events(code, gap, scale_values(value, centre[code], spread[code]), is_repeat)
    text = np.empty(0, np.int32) if timeline.text is None else timeline.text
    return TaskData(cohort, events, descriptions, RawEvents(timeline.time, value, text, timeline.texts.to_pylist()))


def _profile(timeline: Timeline, data: TaskData, bundle: Bundle) -> Profile:
    cohort, listed = data.cohort, bundle.about.training.codes if bundle.about.training else []
    last = np.append(windows.run_starts(cohort.subject_id)[1:], len(cohort.subject_id)) - 1
    counts = CodeCounts.of(timeline, cohort.first[last], cohort.end[last], cohort.prediction_time[last])
    places = {entry.code: place for place, entry in enumerate(listed)}
    place = np.array([places.get(code, len(listed)) for code in timeline.codes], np.int64)[counts.code]
    return Profile(np.bincount(place, minlength=len(listed) + 1), ValueCounts.of(place, counts.described_value))


def _saved_states(timeline: Timeline, rows: np.ndarray, request: Request) -> Iterator[bytes | None]:
    """A live model follows each subject, as it would in service, and is saved at each of these rows."""
    first, end = _locate(timeline, rows, request.labels)
    is_first_row = np.isin(np.arange(len(rows)), windows.run_starts(request.labels.subject_id[rows]))
    for start, stop, begins in zip(np.where(is_first_row, first, np.roll(end, 1)), end, is_first_row, strict=True):
        if begins:
            patient = request.bundle.predictor.follow()
            patient.clock.has_zone = request.labels.time_zone is not None
        columns = (column[start:stop].tolist() for column in (timeline.time, timeline.code, timeline.value))
        for time, code, value in zip(*columns, strict=True):
            patient.add_checked(time, timeline.codes[code], as_stored(value))
        yield patient.save()
