"""Cutting one shard down to what a task needs: both ends of each label's history, and counts for fitting."""

import hashlib
from typing import NamedTuple

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import hash_texts
from cachedsum.data import windows
from cachedsum.data.code_counts import CodeCounts
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Shard, Timeline
from cachedsum.data.scaling import scale_gaps
from cachedsum.data.splits import UNUSED, Splits
from cachedsum.data.tables import STATIC, ZONE_NOTE
from cachedsum.data.windows import WHOLE, Depth

_UTC_NAMES = ("UTC", "+00:00", "Etc/UTC")


def pack_texts(texts: list[str]) -> np.ndarray:
    return np.frombuffer("".join(text.replace("\0", " ") + "\0" for text in texts).encode(), np.uint8)


def unpack_texts(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\0")[:-1]


class Excerpt(NamedTuple):
    arrays: dict[str, np.ndarray]
    """What is stored once, however the subjects are split."""
    counts: CodeCounts
    row_subject: np.ndarray
    split: np.ndarray
    """Per label row: its subject, and the split that the data gives it."""

    def divided(self, division: Splits, shard: Shard) -> dict[str, np.ndarray]:
        """What depends on the splits. A subject that the data's own splits leave out stays out."""
        split = np.where(self.split >= UNUSED, self.split, division.assign(self.row_subject, shard))
        return {"split": split} | self.counts.by_split(split[windows.run_starts(self.row_subject)])


def cut_excerpt(
    shard: Shard, timeline: Timeline, labels: Labels, splits: Splits, depth: Depth, refreshes: tuple[int, ...] = ()
) -> Excerpt:
    """Nothing in it depends on an event after its subject's last prediction time.

    An event that several of a subject's labels need is kept once. Each label's history then begins at `first` and
    ends at `end` among the kept events, with the middle of a long history missing. `refreshes` are periods, and need
    whole histories.
    """
    check_time_zones(shard, timeline, labels)
    label_start = np.searchsorted(labels.subject_id, timeline.subjects, "left")
    label_stop = np.searchsorted(labels.subject_id, timeline.subjects, "right")
    row = windows.positions(label_start, label_stop)
    owner = np.repeat(np.arange(len(timeline.subjects)), label_stop - label_start)
    split = splits.assign(timeline.subjects, shard)[owner]
    start, time = timeline.bounds[owner], labels.prediction_time[row]
    end = windows.history_ends(timeline.time, start, timeline.bounds[owner + 1], time)
    end = np.where(split >= UNUSED, start, end)

    last_labels = np.flatnonzero(np.diff(owner, append=-1))
    counts = CodeCounts.of(timeline, start[last_labels], end[last_labels], time[last_labels])
    used = np.unique(counts.code)
    renumber = np.searchsorted(used, np.arange(len(timeline.codes))).astype(np.int32)

    starts = np.concatenate([start, np.maximum(start, end - depth.last)])
    stops = np.concatenate([np.minimum(end, start + depth.first), end])
    kept = np.flatnonzero(windows.covered(starts, stops, len(timeline.code)))
    content = [hash_texts(timeline.codes)[timeline.code], timeline.time, finite_or_nan(timeline.value)]
    arrays = {
        "subjects": timeline.subjects,
        "row": row,
        "length": end - start,
        "refresh_length": refresh_lengths(timeline.time, start, end, time, refreshes),
        "first": np.searchsorted(kept, start),
        "end": np.searchsorted(kept, end),
        "content_hash": _hash_histories(content, start, end, last_labels),
        "codes": pack_texts([timeline.codes[index] for index in used]),
        "code": renumber[timeline.code[kept]],
        "gap": time_gaps(timeline, kept),
        "value": finite_or_nan(timeline.value[kept]),
        "time": timeline.time[kept],
        "is_repeat": repeats_in(timeline)[kept] if depth == WHOLE else np.empty(0, bool),
        **_texts(timeline, kept, start, end, last_labels),
    }
    return Excerpt(arrays, counts, labels.subject_id[row], split)


def refresh_lengths(
    time: np.ndarray, start: np.ndarray, end: np.ndarray, prediction_time: np.ndarray, periods: tuple[int, ...]
) -> np.ndarray:
    """[rows, periods]: how long each history was at its last refresh."""
    lengths = np.empty((len(start), len(periods)), np.int64)
    for column, period in enumerate(periods):
        lengths[:, column] = (
            windows.history_ends(time, start, end, windows.last_refresh(prediction_time, period)) - start
        )
    return lengths


def repeats_in(timeline: Timeline) -> np.ndarray:
    return windows.find_repeats(timeline.bounds, timeline.time, timeline.code, timeline.value)


def _texts(
    timeline: Timeline, kept: np.ndarray, start: np.ndarray, end: np.ndarray, last_labels: np.ndarray
) -> dict[str, np.ndarray]:
    if timeline.text is None:
        return {"text_hash": np.zeros((len(start), 0), np.uint8)}
    texts = timeline.texts.to_pylist()
    hashes = np.append(hash_texts(texts), np.uint64(0))[timeline.text]
    used, text = np.unique(np.append([-1], timeline.text[kept]), return_inverse=True)
    return {
        "text_hash": _hash_histories([hashes], start, end, last_labels),
        "texts": pack_texts([texts[index] for index in used[1:]]),
        "text": (text[1:] - 1).astype(np.int32),
    }


def check_time_zones(shard: Shard, timeline: Timeline, labels: Labels) -> None:
    zone = shard.time_zone(timeline.time_zone)
    if not len(timeline.time) or (zone is None) == (labels.time_zone is None):
        return
    # MEDS converters mark times as UTC or not by habit. Our own import notes what the user's tables really had.
    if (zone or labels.time_zone) in _UTC_NAMES and not (shard.imported_zone or ZONE_NOTE in shard.file.read_notes()):
        return
    if zone:
        fix = (
            "Give the prediction times their zone, as in 2024-12-31T10:00+02:00. Times from a file that cachedsum "
            "wrote are in UTC already: mark them so, with Z, and not with your own zone."
        )
    else:
        fix = (
            "Put the prediction times on the events' own clock. That is UTC if the events were converted to it, so "
            "do not just drop the zone. Or import the events again, with their zone."
        )
    raise InputError(
        f"`time` in {shard.file} has the zone {zone or 'none'}, and `prediction_time` in "
        f"{labels.files[0]} has {labels.time_zone or 'none'}, so a history could end hours late. {fix}"
    )


def finite_or_nan(value: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(value), value, np.float32(np.nan))


def time_gaps(timeline: Timeline, kept: np.ndarray) -> np.ndarray:
    has_earlier_event = np.ones(len(timeline.time) + 1, bool)
    has_earlier_event[timeline.bounds] = False
    previous = timeline.time[kept - 1]
    has_gap = has_earlier_event[kept] & (previous != STATIC)
    return scale_gaps(np.where(has_gap, timeline.time[kept] - previous, 0))


def _hash_histories(
    columns: list[np.ndarray], start: np.ndarray, end: np.ndarray, last_labels: np.ndarray
) -> np.ndarray:
    """[labels, 16] bytes. A subject's last label carries the hash of its history, which holds the earlier ones."""
    hashes = np.zeros((len(start), 16), np.uint8)
    for index in last_labels:
        state = hashlib.sha256()
        for column in columns:
            state.update(column[start[index] : end[index]].data)
        hashes[index] = np.frombuffer(state.digest(), np.uint8, 16)
    return hashes
