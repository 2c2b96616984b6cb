"""The running statistics of many label rows at once, and the choice of their codes on `train`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cachedsum.data import windows
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import Window
from cachedsum.tabular.running import Channels, Totals
from cachedsum.tabular.table import Features, State

# Together they keep a patient's state under 32 KB.
MOST_CHANNELS, _MOST_SERIES = 512, 96
_RAREST_SHARE = 0.002
_SUBJECTS_AT_ONCE, _EVENTS_AT_ONCE = 1_024, 32_768


@dataclass(frozen=True)
class LiveFeatures(Features):
    """Times count back from the prediction time. An event that repeats another counts once."""

    channels: Channels

    @classmethod
    def fit(cls, sample: Iterable[TaskData], cohort: Cohort, window: Window) -> Self:
        # Entry 2 * code is for the events without a value, and the next for those with one.
        rows, size = 0, 2 * len(cohort.codes)
        has_one, has_several, has_timed = np.zeros((3, size), np.int64)
        for data in sample:
            rows, key = rows + len(data.cohort.label), _channel_keys(data)
            for history in map(slice, *data.cohort.locate(window)):
                counts = np.bincount(key[history], minlength=size + 1)[:size]
                has_one += counts > 0
                has_several += counts > 1
                has_timed += np.bincount(key[history][data.raw.time[history] != STATIC], minlength=size + 1)[:size] > 0
        is_usable = np.repeat(cohort.is_known, 2) & (has_one > _RAREST_SHARE * rows)

        def commonest(counts: np.ndarray, most: int) -> np.ndarray:
            return np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), most)]

        series = commonest(has_several * (is_usable & (has_several > _RAREST_SHARE * rows)), _MOST_SERIES)
        is_usable[series] = False
        keys = np.concatenate([series, commonest(has_one * is_usable, MOST_CHANNELS - len(series))])
        code, has_values = keys // 2, keys % 2 == 1
        centre = np.where(has_values, cohort.centre[code], np.nan).astype(float)
        codes = [cohort.codes[number] for number in code]
        channels = Channels(codes, centre, cohort.spread[code].astype(float), len(series), np.empty(0, int))

        def can_vary(name: str, channel: int | None) -> bool:
            if channel is None or name.startswith("count"):
                return True
            return has_timed[keys[channel]] > 0 if name == "hours since" else has_values[channel]

        return cls(replace(channels, columns=np.flatnonzero([can_vary(*name) for name in channels.all_names()])))

    @classmethod
    def from_state(cls, state: State) -> Self:
        codes, series = unpack_texts(state["codes"]), int(state["series"])
        return cls(Channels(codes, state["centre"], state["spread"], series, state["columns"]))

    def state(self) -> State:
        return vars(self.channels) | {
            "codes": pack_texts(self.channels.codes),
            "series": np.array(self.channels.series),
        }

    @property
    def statistics_and_codes(self) -> list[tuple[str, str | None]]:
        names, codes = self.channels.all_names(), self.channels.codes
        return [(name, None if at is None else codes[at]) for name, at in map(names.__getitem__, self.channels.columns)]

    def table(self, data: TaskData, window: Window) -> np.ndarray:
        table = np.empty((len(data.cohort.label), len(self.channels.columns)), np.float16)
        for rows, subjects, totals in self.follow(data, window):
            table[rows] = totals.table(subjects, data.cohort.prediction_time[rows])
        return table

    def follow(self, data: TaskData, window: Window) -> Iterator[tuple[np.ndarray, slice, Totals]]:
        """Many subjects' first rows, then their second rows and so on, with their totals as they stand then."""
        numbers, cohort = self.channels.numbers(), data.cohort
        of_key = [numbers.get((code, has_values), -1) for code in cohort.codes for has_values in (False, True)]
        channel = np.array([*of_key, -1], np.int16)[_channel_keys(data)]
        stop, first_rows = cohort.locate(window)[1], windows.run_starts(cohort.subject_id)
        row_counts = np.diff(first_rows, append=len(stop))
        most_rows_first = np.argsort(-row_counts, kind="stable")
        for block in range(0, len(first_rows), _SUBJECTS_AT_ONCE):
            subjects = most_rows_first[block : block + _SUBJECTS_AT_ONCE]
            totals, done = Totals(self.channels, len(subjects)), cohort.first[first_rows[subjects]]
            for step in range(row_counts[subjects[0]]):
                rows = first_rows[subjects[row_counts[subjects] > step]] + step
                done = done[: len(rows)]
                at, subject = windows.positions(done, stop[rows]), np.repeat(np.arange(len(rows)), stop[rows] - done)
                is_read = channel[at] >= 0
                at, subject, done = at[is_read], subject[is_read], stop[rows]
                for piece in (slice(first, first + _EVENTS_AT_ONCE) for first in range(0, len(at), _EVENTS_AT_ONCE)):
                    totals.add(subject[piece], channel[at[piece]], data.raw.time[at[piece]], data.raw.value[at[piece]])
                yield rows, slice(len(rows)), totals


def _channel_keys(data: TaskData) -> np.ndarray:
    """Per event: twice its code, and 1 more if its value is read. Repeats get the key after all others."""
    assert data.events.is_repeat is not None
    keys = 2 * data.events.code + ~np.isnan(data.events.value)
    return np.where(data.events.is_repeat, 2 * len(data.cohort.codes), keys)
