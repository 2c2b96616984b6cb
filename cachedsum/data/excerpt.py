"""Cutting one shard down to what a task needs: both ends of each label's history, and counts for fitting."""

import hashlib

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import hash_texts
from cachedsum.data import windows
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Shard, Timeline
from cachedsum.data.scaling import ValueCounts, scale_gaps
from cachedsum.data.splits import SPLITS, TRAIN, UNUSED, Splits
from cachedsum.data.tables import STATIC, ZONE_NOTE
from cachedsum.data.windows import WHOLE, Depth

_UTC_NAMES = ("UTC", "+00:00", "Etc/UTC")


def pack_texts(texts: list[str]) -> np.ndarray:
    return np.frombuffer("".join(text.replace("\0", " ") + "\0" for text in texts).encode(), np.uint8)


def unpack_texts(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\0")[:-1]


def cut_excerpt(
    shard: Shard, timeline: Timeline, labels: Labels, splits: Splits, depth: Depth, refreshes: tuple[int, ...] = ()
) -> dict[str, np.ndarray]:
    """The arrays that `merging` adds up. None depends on an event after its subject's last prediction time.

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
    start = timeline.bounds[owner]
    end = windows.history_ends(timeline.time, start, timeline.bounds[owner + 1], labels.prediction_time[row])
    end = np.where(split >= UNUSED, start, end)

    refresh_length = refresh_lengths(timeline.time, start, end, labels.prediction_time[row], refreshes)

    total, codes = len(timeline.code), len(timeline.codes)
    last_labels = np.flatnonzero(np.diff(owner, append=-1))
    split_counts, train_subjects = np.zeros((codes, len(SPLITS)), np.int64), np.zeros(codes, np.int64)
    for role in range(len(SPLITS)):
        in_split = last_labels[split[last_labels] == role]
        is_in_history = windows.covered(start[in_split], end[in_split], total)
        split_counts[:, role] = np.bincount(timeline.code[is_in_history], minlength=codes)
    in_train = last_labels[split[last_labels] == TRAIN]
    for index in in_train:
        train_subjects[timeline.code[start[index] : end[index]]] += 1  # once per distinct code
    measured = windows.covered(start[in_train], end[in_train], total) & np.isfinite(timeline.value)
    event_counts = split_counts.sum(axis=1)
    used = np.flatnonzero(event_counts)
    renumber = (np.cumsum(event_counts > 0) - 1).astype(np.int32)
    value_counts = ValueCounts.of(timeline.code[measured], timeline.value[measured]).renumbered(renumber)

    last_values, most_values = _by_subject(timeline, start[in_train], end[in_train])

    starts = np.concatenate([start, np.maximum(start, end - depth.last)])
    stops = np.concatenate([np.minimum(end, start + depth.first), end])
    kept = np.flatnonzero(windows.covered(starts, stops, total))
    content = [hash_texts(timeline.codes)[timeline.code], timeline.time, finite_or_nan(timeline.value)]
    return {
        "subjects": timeline.subjects,
        "row": row,
        "split": split,
        "length": end - start,
        "refresh_length": refresh_length,
        "first": np.searchsorted(kept, start),
        "end": np.searchsorted(kept, end),
        "content_hash": _hash_histories(content, start, end, last_labels),
        "codes": pack_texts([timeline.codes[index] for index in used]),
        "split_counts": split_counts[used],
        "train_subjects": train_subjects[used],
        "value_keys": value_counts.key,
        "value_counts": value_counts.count,
        "last_value_keys": last_values.renumbered(renumber).key,
        "last_value_counts": last_values.count,
        "most_values": most_values[used],
        "code": renumber[timeline.code[kept]],
        "gap": time_gaps(timeline, kept),
        "value": finite_or_nan(timeline.value[kept]),
        "time": timeline.time[kept],
        "is_repeat": repeats_in(timeline)[kept] if depth == WHOLE else np.empty(0, bool),
        **_texts(timeline, kept, start, end, last_labels),
    }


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


def _by_subject(timeline: Timeline, start: np.ndarray, end: np.ndarray) -> tuple[ValueCounts, np.ndarray]:
    """Per code: one value from each of these histories, and the most values that any one of them has."""
    most_values, latest = np.zeros(len(timeline.codes), np.int64), np.zeros(len(timeline.codes), np.float32)
    codes, values = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    for history in map(slice, start.tolist(), end.tolist()):
        is_measured = np.isfinite(timeline.value[history])
        code = timeline.code[history][is_measured]
        latest[code] = timeline.value[history][is_measured]
        present, counts = np.unique(code, return_counts=True)
        most_values[present] = np.maximum(most_values[present], counts)
        codes.append(present)
        values.append(latest[present])
    return ValueCounts.of(np.concatenate(codes), np.concatenate(values)), most_values


def _texts(
    timeline: Timeline, kept: np.ndarray, start: np.ndarray, end: np.ndarray, last_labels: np.ndarray
) -> dict[str, np.ndarray]:
    if timeline.text is None:
        return {"text_hash": np.zeros((len(start), 0), np.uint8)}
    texts = timeline.texts.to_pylist()
    hashes = np.append(hash_texts(texts), np.uint64(0))[timeline.text]
    used, text = np.unique(np.append(-1, timeline.text[kept]), return_inverse=True)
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
