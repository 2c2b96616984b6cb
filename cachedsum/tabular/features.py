"""Per-code statistics of a window at several time scales, with static facts and age.

Which codes and statistics fill the columns is chosen on `train`, by how many rows have them and without the labels.
Values are the scaled ones, so 0 is a code's median. Times count back from the window's last event.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from cachedsum.base.durations import HOUR
from cachedsum.data import windows
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.splits import TRAIN
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import USUAL_DEPTH, Window

MOST_COLUMNS = 2_048
"""For models that learn from the table directly."""

_SCALES = {"": np.inf, " in 30 days": 720, " in 24 hours": 24, " in 6 hours": 6}
_ONCE = {"count": 1.0, "last": 1.0, "hours since": 0.3}
_REPEATED = {"mean": 0.7, "min": 0.6, "max": 0.6, "first": 0.4, "spread": 0.35, "change": 0.35}
_RECENT = {"mean": 0.55, "count": 0.4, "min": 0.3, "max": 0.3}
_WORTH = _ONCE | _REPEATED | {name + scale: worth for scale in list(_SCALES)[1:] for name, worth in _RECENT.items()}
"""Each statistic, and its priority for a column."""
_STATISTICS = list(_WORTH)
_OVERALL = ["age in years", "hours spanned", *(f"events{scale}" for scale in _SCALES)]
_MOST_CODES = 30_000
_SAMPLED_ROWS = 4_000
_EVENTS_AT_ONCE = 2_000_000
_LONG_AGO = float(np.log1p(24 * 365))


@dataclass(frozen=True)
class Features:
    """After the `_OVERALL` columns, column i is `statistics[i]` of `codes[i]`."""

    codes: list[str]
    statistics: list[str]

    @classmethod
    def fit(cls, data: TaskData, window: Window, width: int) -> Self:
        cohort = data.cohort
        rows = np.sort(np.random.default_rng(0).permutation(cohort.rows(TRAIN))[:_SAMPLED_ROWS])
        candidates = np.argsort(-cohort.train_subjects, kind="stable")[: min(cohort.is_known.sum(), _MOST_CODES)]
        informative, is_static = np.zeros((len(candidates), len(_STATISTICS))), np.zeros(len(candidates), bool)
        for events in _chunks(data, window, rows, candidates):
            is_static[events.code[np.isinf(events.hours)]] = True
            for statistic, code, _, _, is_new in events.statistics():
                informative[:, _STATISTICS.index(statistic)] += np.bincount(code[is_new], minlength=len(candidates))
        priority = np.sqrt(informative / len(rows)) * list(_WORTH.values()) * np.where(is_static, 4, 1)[:, None]
        count = min(width - len(_OVERALL), np.count_nonzero(priority))
        chosen = np.argsort(-priority, axis=None, kind="stable")[:count]
        of_code, of_statistic = np.unravel_index(np.sort(chosen), priority.shape)
        return cls([cohort.codes[at] for at in candidates[of_code]], [_STATISTICS[at] for at in of_statistic])

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        return cls(unpack_texts(state["codes"]), unpack_texts(state["statistics"]))

    def state(self) -> dict[str, np.ndarray]:
        return {"codes": pack_texts(self.codes), "statistics": pack_texts(self.statistics)}

    @property
    def names(self) -> list[str]:
        return _OVERALL + [f"{code}: {name}" for code, name in zip(self.codes, self.statistics, strict=True)]

    def table(self, data: TaskData, window: Window) -> np.ndarray:
        """[rows, columns] float32, with NaN for what a window lacks. Counts and hours are logarithms."""
        number_of = {code: number for number, code in enumerate(data.cohort.codes)}
        present = [code for code in dict.fromkeys(self.codes) if code in number_of]
        codes = {code: at for at, code in enumerate(present)}
        column_of = {statistic: np.full(len(codes), -1) for statistic in _STATISTICS}
        table = np.full((len(data.cohort.length), len(self.names)), np.nan, np.float32)
        for column, (code, statistic) in enumerate(zip(self.codes, self.statistics, strict=True), len(_OVERALL)):
            if code in codes:
                column_of[statistic][codes[code]] = column
        table[:, [len(_OVERALL) + at for at, name in enumerate(self.statistics) if name.startswith("count")]] = 0
        wanted = np.array([number_of[code] for code in codes], np.int64)
        for events in _chunks(data, window, np.arange(len(table)), wanted):
            table[events.rows, : len(_OVERALL)] = events.overall
            for statistic, place, row, value, _ in events.statistics():
                columns = column_of[statistic][place]
                table[events.rows[row[columns >= 0]], columns[columns >= 0]] = value[columns >= 0]
        return table

    def filled(self, table: np.ndarray) -> np.ndarray:
        """For models that cannot take NaN: a missing value is the code's median, and a missing event is long ago."""
        blank = [_LONG_AGO if name == "hours since" else 0 for name in [*_OVERALL, *self.statistics]]
        return np.where(np.isnan(table), np.array(blank, np.float32), table)


@dataclass(frozen=True)
class _Events:
    """Some rows' events, sorted by code, row and time."""

    rows: np.ndarray
    overall: np.ndarray
    code: np.ndarray
    row: np.ndarray
    hours: np.ndarray
    """Before the window's end; infinite for a static fact."""
    value: np.ndarray

    def statistics(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Name; then per code and row that has it: code, row, value, and whether it adds to the plainer statistics."""
        starts = windows.run_starts(self.code.astype(np.int64) * len(self.rows) + self.row)
        if not len(starts):
            return
        code, row, ends = self.code[starts], self.row[starts], np.append(starts[1:], len(self.code))
        is_timed, wider = np.isfinite(self.hours[ends - 1]), np.full(len(starts), np.inf)
        yield "hours since", code[is_timed], row[is_timed], np.log1p(self.hours[ends - 1][is_timed]), is_timed[is_timed]
        for scale, hours in _SCALES.items():
            within = self.hours <= hours
            count = np.add.reduceat(within, starts, dtype=np.int64)
            is_new, wider = (count > 0) & (count < wider), count
            yield f"count{scale}", code, row, np.log1p(count), is_new
            measured = within & ~np.isnan(self.value)
            sizes = np.add.reduceat(measured, starts, dtype=np.int64)
            has_value = sizes > 0
            if not has_value.any():
                continue
            value, sizes = self.value[measured].astype(np.float64), sizes[has_value]
            firsts = np.cumsum(sizes) - sizes
            mean = np.add.reduceat(value, firsts) / sizes
            results = {
                "mean": mean,
                "min": np.minimum.reduceat(value, firsts),
                "max": np.maximum.reduceat(value, firsts),
            }
            if not scale:
                spread = np.sqrt(np.add.reduceat(np.square(value - np.repeat(mean, sizes)), firsts) / sizes)
                first, last = value[firsts], value[firsts + sizes - 1]
                results |= {"last": last, "first": first, "change": last - first, "spread": spread}
            varies = results["max"] > results["min"]
            for name, result in results.items():
                is_informative = is_new[has_value] & (varies | (name == ("mean" if scale else "last")))
                yield name + scale, code[has_value], row[has_value], result, is_informative


def _chunks(data: TaskData, window: Window, rows: np.ndarray, wanted: np.ndarray) -> Iterator[_Events]:
    """The events of the `wanted` codes, which they number by their place in that list."""
    cohort, time, is_birth = data.cohort, data.raw.time, data.cohort.is_birth
    start, stop = cohort.locate(window)
    rows = rows[stop[rows] > start[rows]]
    place = np.full(len(cohort.codes), -1, np.int16)
    place[wanted] = np.arange(len(wanted))
    part = np.cumsum(stop[rows] - start[rows]) // _EVENTS_AT_ONCE
    for chunk in np.split(rows, np.flatnonzero(np.diff(part)) + 1) if len(rows) else ():
        # Static facts and the birth open a history, and count however far before the window that is.
        first = cohort.first[chunk]
        head = first + np.minimum(window.bounds(cohort.length[chunk])[0], USUAL_DEPTH.first)
        timed = windows.history_ends(time, first, head, np.full(len(chunk), STATIC))
        head = windows.history_ends(time, timed, head, time[np.minimum(timed, len(time) - 1)])
        at, row = windows.two_ranges((first, head), (start[chunk], stop[chunk]))
        born, static = is_birth[data.events.code[at]], time[at] == STATIC
        hours = np.where(static, np.inf, (time[stop[chunk] - 1][row] - np.where(static, 0, time[at])) / HOUR)

        overall = np.full((len(chunk), len(_OVERALL)), np.nan)
        overall[row[born & ~static], 0] = hours[born & ~static] / (24 * 365.25)
        counted = (at >= start[chunk][row]) & ~born & ~static
        longest = np.zeros(len(chunk))
        np.maximum.at(longest, row[counted], hours[counted])
        counts = [np.bincount(row[counted & (hours <= scale)], None, len(chunk)) for scale in _SCALES.values()]
        overall[:, 1:] = np.log1p(np.column_stack([longest, *counts]))

        code = place[data.events.code[at]]
        kept = np.flatnonzero((counted | static) & (code >= 0))
        kept = kept[np.argsort(code[kept], kind="stable")]
        yield _Events(chunk, overall, code[kept], row[kept], hours[kept], data.events.value[at[kept]])
