"""Loading a prepared task's events from the cache, one shard at a time and no more of them than is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cachedsum.base.storage import Location
from cachedsum.data import windows
from cachedsum.data.cohort import Cohort, Events, RawEvents, TaskData
from cachedsum.data.excerpt import unpack_texts
from cachedsum.data.scaling import scale_values
from cachedsum.data.windows import Depth


@dataclass(frozen=True)
class Histories:
    """A cohort whose events are in the excerpts in `folder`."""

    folder: Location
    cohort: Cohort
    descriptions: list[str]
    has_text: bool

    def take(self, rows: np.ndarray) -> "Histories":
        return replace(self, cohort=self.cohort.take(rows))

    def each_shard(self, depth: Depth) -> Iterator[TaskData]:
        return (self.take(rows).load(depth) for rows in self.cohort.rows_by_shard().values())

    def load(self, depth: Depth, raw: bool = True) -> TaskData:
        """Both ends of each history, as it is at the prediction time and as it was at each refresh.

        `raw` adds times, unscaled values and texts, which double the memory.
        """
        cohort = self.cohort
        assert cohort.refresh_end is not None
        first, ends = cohort.first.copy(), np.column_stack([cohort.end, cohort.refresh_end])
        code_numbers = {code: number for number, code in enumerate(cohort.codes)}
        text_numbers: dict[str, int] = {}
        names = ["code", "gap", "value", "is_repeat", *(["time"] * raw), *(["text"] * (raw and self.has_text))]
        parts: dict[str, list[np.ndarray]] = {name: [] for name in (*names, "scaled")}
        events_before = 0
        for shard, rows in self.cohort.rows_by_shard().items():
            excerpt = excerpt_file(self.folder, shard).read_arrays("codes", *names, *(["texts"] * ("text" in names)))
            kept = _kept_events(first[rows], ends[rows], depth, excerpt["is_repeat"], len(excerpt["code"]))
            first[rows], ends[rows] = (events_before + np.searchsorted(kept, at[rows]) for at in (first, ends))
            events_before += len(kept)

            part = {name: excerpt[name][kept] if len(excerpt[name]) else excerpt[name] for name in names}
            numbers = np.array([code_numbers[code] for code in unpack_texts(excerpt["codes"])], np.int32)
            part["code"] = code = numbers[part["code"]]
            part["scaled"] = scale_values(part["value"], cohort.centre[code], cohort.spread[code])
            if not raw:
                del part["value"]
            if "text" in part:
                known = [text_numbers.setdefault(words, len(text_numbers)) for words in unpack_texts(excerpt["texts"])]
                part["text"] = np.array([*known, -1], np.int32)[part["text"]]
            for name, column in part.items():
                parts[name].append(column)

        joined = {name: np.concatenate(parts.pop(name)) for name in list(parts) if parts[name]}
        is_repeat = joined["is_repeat"] if len(joined["is_repeat"]) == events_before else None
        events = Events(joined["code"], joined["gap"], joined["scaled"], is_repeat)
        texts = sorted(text_numbers)  # so that their numbers do not depend on the sharding
        sorted_number = np.append(np.argsort([text_numbers[words] for words in texts]), -1).astype(np.int32)
        text = sorted_number[joined.get("text", np.empty(0, np.int32))]
        cohort = replace(cohort, first=first, end=ends[:, 0].copy(), refresh_end=ends[:, 1:])
        raw_events = RawEvents(joined["time"], joined["value"], text, texts) if raw else None
        return TaskData(cohort, events, self.descriptions, raw_events)


def excerpt_file(folder: Location, shard: int) -> Location:
    return folder / f"{shard}.npz"


def _kept_events(first: np.ndarray, ends: np.ndarray, depth: Depth, is_repeat: np.ndarray, total: int) -> np.ndarray:
    first, end = np.repeat(first, ends.shape[1]), ends.ravel()
    tail_start = end - depth.last
    if is_repeat.any():  # a live model passes over them, and still reads a full tail
        distinct = np.flatnonzero(~is_repeat)
        tail_start = np.minimum(np.append(distinct, total)[(np.searchsorted(distinct, end) - depth.last).clip(0)], end)
    starts = np.concatenate([first, np.maximum(first, tail_start)])
    return np.flatnonzero(windows.covered(starts, np.concatenate([np.minimum(end, first + depth.first), end]), total))
