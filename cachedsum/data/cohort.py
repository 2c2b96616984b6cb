"""A prepared task: its label rows, what was fitted on `train`, and the events that trials can reach."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.base.durations import HOUR
from cachedsum.data import windows
from cachedsum.data.label_kinds import Binary, LabelKind
from cachedsum.data.meds import is_birth
from cachedsum.data.splits import SPLITS, TRAIN
from cachedsum.data.windows import USUAL_DEPTH, Depth, Window

PADDING, UNKNOWN = 0, 1

_PER_ROW = (
    "subject_id",
    "prediction_time",
    "label",
    "split",
    "length",
    "first",
    "end",
    "shard",
    "refresh_length",
    "refresh_end",
)


class CodeProfile(NamedTuple):
    """For describing a cohort. No model reads it."""

    subjects: np.ndarray
    """[splits, codes]: how many have the code."""
    quartiles: np.ndarray
    """[splits, codes, 3]: of each subject's last value."""
    is_static: np.ndarray


@dataclass(frozen=True)
class Cohort:
    fingerprint: str
    """Stands for the labels, splits and histories, whichever files hold them."""
    codes: list[str]
    """Every code in any history, sorted."""

    # One entry per label row, sorted by (subject_id, prediction_time).
    subject_id: np.ndarray
    prediction_time: np.ndarray
    label: np.ndarray
    split: np.ndarray
    length: np.ndarray
    first: np.ndarray
    end: np.ndarray
    """`first` and `end` are where the history begins and ends in `Events`, which may lack its middle. Until
    the events are loaded, they are places in the excerpt of the row's `shard`.
    """

    # One entry per code.
    split_counts: np.ndarray
    """[splits, codes] events."""
    train_subjects: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    kind: LabelKind = field(default_factory=Binary)
    min_subjects: int = 1
    """Models know only the codes and texts that this many train subjects have."""
    history_fingerprint: str = ""
    """As `fingerprint`, without the labels' values."""
    text_fingerprint: str = ""
    """Stands for the histories' `text_value`s, if they were read."""

    scaling_subjects: np.ndarray | int = 0
    """Per code, how many train subjects stand behind `centre` and `spread`; 1 if one subject may decide them."""
    profile: CodeProfile | None = None
    delays: dict[str, str] = field(default_factory=dict)
    """Each pattern that delayed some code, with its duration."""
    source_ids: dict[int, str] = field(default_factory=dict)
    """Each subject's id as the user gave it, if the import numbered the ids."""
    is_utc: bool = False
    """Whether the times had a zone."""
    shard: np.ndarray | None = None
    refresh_periods: tuple[int, ...] = ()
    refresh_length: np.ndarray | None = None
    refresh_end: np.ndarray | None = None
    """Both [rows, periods]: as `length` and `end`, for the history as it was at the row's last refresh."""
    sampling_offset: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """If `train` is a sample that favours rare classes: [outputs], what that adds to their logits."""

    @property
    def event_counts(self) -> np.ndarray:
        return self.split_counts.sum(axis=0)

    @property
    def is_known(self) -> np.ndarray:
        return self.train_subjects >= self.min_subjects

    @property
    def can_be_named(self) -> np.ndarray:
        """In a message or a report. A rare code can be one patient's free text."""
        return self.train_subjects >= max(self.min_subjects, MIN_SUBJECTS)

    @property
    def is_birth(self) -> np.ndarray:
        return is_birth(self.codes)

    @cached_property
    def token_of_code(self) -> np.ndarray:
        return np.where(self.is_known, UNKNOWN + np.cumsum(self.is_known), UNKNOWN).astype(np.int32)

    @property
    def vocabulary_size(self) -> int:
        return UNKNOWN + 1 + int(np.count_nonzero(self.is_known))

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.split == split)

    def rows_by_shard(self) -> dict[int, np.ndarray]:
        assert self.shard is not None
        order = np.argsort(self.shard, kind="stable")
        shards, starts = np.unique(self.shard[order], return_index=True)
        return dict(zip(shards.tolist(), np.split(order, starts[1:]), strict=False))

    def take(self, rows: np.ndarray) -> "Cohort":
        per_row = [name for name in _PER_ROW if getattr(self, name) is not None]
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})

    def at_refreshes(self, period: int) -> tuple["Cohort", np.ndarray]:
        """One row per summary, which is a subject at a refresh, and for each label row the number of its summary.

        With a period of 0, each label row has a summary of its own.
        """
        if not period:
            return self, np.arange(len(self.label))
        assert self.refresh_length is not None and self.refresh_end is not None
        column, time = self.refresh_periods.index(period), windows.last_refresh(self.prediction_time, period)
        is_first = np.ones(len(time), bool)
        is_first[1:] = (time[1:] != time[:-1]) | (self.subject_id[1:] != self.subject_id[:-1])
        earlier = replace(
            self, prediction_time=time, length=self.refresh_length[:, column], end=self.refresh_end[:, column]
        )
        return earlier.take(np.flatnonzero(is_first)), np.cumsum(is_first) - 1

    def summary_age(self, period: int) -> np.ndarray:
        """In hours."""
        return ((self.prediction_time - windows.last_refresh(self.prediction_time, period)) / HOUR).astype(np.float32)

    def locate(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Start and stop of each row's summary window in `Events`."""
        start, stop = window.bounds(self.length)
        origin = self.first if window.source == "distant" else self.end - self.length
        return origin + start, origin + stop

    def has_window(self, window: Window) -> np.ndarray:
        return self.length > window.tail

    def usual_events(self, rows: np.ndarray, depth: Depth = USUAL_DEPTH) -> tuple[np.ndarray, np.ndarray]:
        """The events that these rows have under any grid: their places in `Events`, and their indexes into `rows`."""
        start, end = self.first[rows], self.end[rows]
        last = np.minimum(self.length[rows], depth.last)
        first = np.minimum(self.length[rows] - last, depth.first)
        return windows.two_ranges((start, start + first), (end - last, end))

    def statistics(self) -> dict[str, dict[str, Any]]:
        result = {}
        for split, name in enumerate(SPLITS):
            rows = self.rows(split)
            result[name] = {
                "subjects": len(np.unique(self.subject_id[rows])),
                "labels": len(rows),
                **self.kind.statistics(self.label[rows], self.subject_id[rows]),
                "labels_vary": len(np.unique(self.label[rows])) > 1,
                "history_quartiles": np.quantile(self.length[rows], [0.25, 0.5, 0.75]).round().tolist(),
            }
        return result

    def share_longer_than(self, events: int) -> float:
        """Of the train rows' histories."""
        return float(np.mean(self.length[self.rows(TRAIN)] > events))


@dataclass(frozen=True)
class Events:
    """The kept events of all of a cohort's histories, oldest first within each."""

    code: np.ndarray
    """An index into `Cohort.codes`."""
    gap: np.ndarray
    """Scaled time since the subject's previous event."""
    value: np.ndarray
    """Scaled value; NaN where there is none."""
    is_repeat: np.ndarray | None = None
    """Whether an earlier event has the same time, code and value. Known if whole histories were prepared."""


@dataclass(frozen=True)
class RawEvents:
    """More about the same events, which the network and most summarizers do without."""

    time: np.ndarray
    value: np.ndarray
    text: np.ndarray
    """An index into `texts`, or -1. Empty unless the task was prepared with its texts."""
    texts: list[str]


@dataclass(frozen=True)
class TaskData:
    """All that summarizers and trials read of a task."""

    cohort: Cohort
    events: Events
    descriptions: list[str]
    """One per code."""
    raw_events: RawEvents | None = None

    @property
    def raw(self) -> RawEvents:
        assert self.raw_events is not None
        return self.raw_events

    def at_refreshes(self, period: int) -> "TaskData":
        """What a summarizer is given: one row per summary."""
        return replace(self, cohort=self.cohort.at_refreshes(period)[0])

    def without_repeats(self) -> "TaskData":
        """As a live model reads its tail. A history's `length` is then that of its loaded events."""
        assert self.events.is_repeat is not None
        kept = np.flatnonzero(~self.events.is_repeat)
        first, end = np.searchsorted(kept, self.cohort.first), np.searchsorted(kept, self.cohort.end)
        cohort = replace(self.cohort, first=first, end=end, length=end - first, refresh_periods=())
        events = Events(*(column[kept] for column in vars(self.events).values()))
        raw = self.raw_events and RawEvents(self.raw.time[kept], self.raw.value[kept], np.empty(0, np.int32), [])
        return TaskData(cohort, events, self.descriptions, raw)
