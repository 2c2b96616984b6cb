"""Per-code statistics of a window at several time scales, with static facts and age.

Values are the scaled ones, so 0 is a code's median. Times count back from the window's last event. Rows whose windows
overlap share the work, so the time grows with the events plus the rows, and not with their product.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cachedsum.base.durations import HOUR
from cachedsum.data import windows
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import USUAL_DEPTH, Window
from cachedsum.tabular.ranges import Ranges
from cachedsum.tabular.table import Features, State

_SCALES = {"": None, " in 30 days": 720, " in 24 hours": 24, " in 6 hours": 6}
_ONCE = {"count": 1.0, "last": 1.0, "hours since": 0.3}
_REPEATED = {"mean": 0.7, "min": 0.6, "max": 0.6, "first": 0.4, "spread": 0.35, "change": 0.35}
_RECENT = {"mean": 0.55, "count": 0.4, "min": 0.3, "max": 0.3}
_WORTH = _ONCE | _REPEATED | {name + scale: worth for scale in list(_SCALES)[1:] for name, worth in _RECENT.items()}
"""Each statistic, and its priority for a column."""
_STATISTICS = list(_WORTH)
_OVERALL = ["age in years", "hours spanned", *(f"events{scale}" for scale in _SCALES)]
_MOST_CODES = 30_000
_PAIRS_AT_ONCE = 500_000


@dataclass(frozen=True)
class WindowFeatures(Features):
    """After the `_OVERALL` columns, column i is `statistics[i]` of `codes[i]`. They are those that most rows have."""

    most_columns: ClassVar[int] = 2_048
    codes: list[str]
    statistics: list[str]

    @classmethod
    def fit(cls, sample: Iterable[TaskData], cohort: Cohort, window: Window) -> Self:
        candidates = np.argsort(-cohort.train_subjects, kind="stable")[: min(cohort.is_known.sum(), _MOST_CODES)]
        informative, is_static = np.zeros((len(candidates), len(_STATISTICS))), np.zeros(len(candidates), bool)
        rows = 0
        for data in sample:
            rows, events = rows + len(data.cohort.label), _Windows(data, window, candidates)
            is_static[events.static_codes] = True
            for statistic, code, _, _, is_new in events.statistics():
                informative[:, _STATISTICS.index(statistic)] += np.bincount(code[is_new], minlength=len(candidates))
        priority = np.sqrt(informative / rows) * list(_WORTH.values()) * np.where(is_static, 4, 1)[:, None]
        count = min(cls.most_columns - len(_OVERALL), np.count_nonzero(priority))
        chosen = np.argsort(-priority, axis=None, kind="stable")[:count]
        of_code, of_statistic = np.unravel_index(np.sort(chosen), priority.shape)
        return cls([cohort.codes[at] for at in candidates[of_code]], [_STATISTICS[at] for at in of_statistic])

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(unpack_texts(state["codes"]), unpack_texts(state["statistics"]))

    def state(self) -> State:
        return {"codes": pack_texts(self.codes), "statistics": pack_texts(self.statistics)}

    @property
    def statistics_and_codes(self) -> list[tuple[str, str | None]]:
        return [*((name, None) for name in _OVERALL), *zip(self.statistics, self.codes, strict=True)]

    def empty_rows(self, rows: int) -> np.ndarray:
        table = np.full((rows, len(self.names)), np.nan, np.float32)
        table[:, [len(_OVERALL) + at for at, name in enumerate(self.statistics) if name.startswith("count")]] = 0
        return table

    def table(self, data: TaskData, window: Window) -> np.ndarray:
        number_of = {code: number for number, code in enumerate(data.cohort.codes)}
        present = [code for code in dict.fromkeys(self.codes) if code in number_of]
        codes = {code: at for at, code in enumerate(present)}
        column_of = {statistic: np.full(len(codes), -1) for statistic in _STATISTICS}
        table = self.empty_rows(len(data.cohort.length))
        for column, (code, statistic) in enumerate(zip(self.codes, self.statistics, strict=True), len(_OVERALL)):
            if code in codes:
                column_of[statistic][codes[code]] = column
        events = _Windows(data, window, np.array([number_of[code] for code in codes], np.int64))
        table[events.rows, : len(_OVERALL)] = events.overall()
        for statistic, place, row, value, _ in events.statistics():
            columns = column_of[statistic][place]
            table[events.rows[row[columns >= 0]], columns[columns >= 0]] = value[columns >= 0]
        return table


class NarrowFeatures(WindowFeatures):
    """As wide as a language model's summary."""

    most_columns = 768


class _Windows:
    """The windows that are not empty, and their events of the `wanted` codes, which are numbered as in that list."""

    def __init__(self, data: TaskData, window: Window, wanted: np.ndarray) -> None:
        cohort, time, total = data.cohort, data.raw.time, len(data.raw.time)
        start, stop = cohort.locate(window)
        self.rows = rows = np.flatnonzero(stop > start)
        self._data, self._start, self._stop = data, start[rows], stop[rows]
        self._now = time[self._stop - 1]
        # Static facts and the birth open a history, and count however far before the window that is.
        self._first = first = cohort.first[rows]
        head = first + np.minimum(window.bounds(cohort.length[rows])[0], USUAL_DEPTH.first)
        self._facts_stop = windows.history_ends(time, first, head, np.full(len(rows), STATIC))
        self._head_stop = windows.history_ends(
            time, self._facts_stop, head, time[np.minimum(self._facts_stop, total - 1)]
        )
        self._scale_starts = [
            self._start if hours is None else windows.history_ends(time, self._start, self._stop, self._before(hours))
            for hours in _SCALES.values()
        ]

        self._is_timed = time != STATIC
        self._is_birth = cohort.is_birth[data.events.code] & self._is_timed
        place = np.full(len(cohort.codes), -1, np.int16)
        place[wanted] = np.arange(len(wanted))
        code = place[data.events.code]
        is_read = windows.covered(np.append(first, self._start), np.append(self._facts_stop, self._stop), total)
        at = np.flatnonzero(is_read & (code >= 0) & ~self._is_birth)
        self.static_codes = code[at[~self._is_timed[at]]]
        self._at = at[np.argsort(code[at], kind="stable")]
        self._keys = code[self._at].astype(np.int64) * (total + 1) + self._at
        """The events in order of code and place, so that a code's events in a window are one range."""

    def _before(self, hours: int) -> np.ndarray:
        """The last time that is more than so many hours before each window's end."""
        return np.maximum(self._now, STATIC + hours * HOUR + 1) - (hours * HOUR + 1)

    def _hours_ago(self, at: np.ndarray, row: np.ndarray) -> np.ndarray:
        return (self._now[row] - self._data.raw.time[at]) / HOUR

    def overall(self) -> np.ndarray:
        overall = np.full((len(self.rows), len(_OVERALL)), np.nan)
        births = np.append(-1, np.flatnonzero(self._is_birth))
        for start, stop in [(self._first, self._head_stop), (self._start, self._stop)]:
            birth = births[np.searchsorted(births, stop) - 1]
            row = np.flatnonzero(birth >= start)
            overall[row, 0] = self._hours_ago(birth[row], row) / (24 * 365.25)
        counted = np.flatnonzero(self._is_timed & ~self._is_birth)
        stop, starts = np.searchsorted(counted, self._stop), np.searchsorted(counted, self._scale_starts)
        longest, row = np.zeros(len(self.rows)), np.flatnonzero(stop > starts[0])
        longest[row] = self._hours_ago(counted[starts[0][row]], row)
        overall[:, 1:] = np.log1p(np.column_stack([longest, *(stop - starts)]))
        return overall

    def _pairs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In pieces, each code with each row whose subject has it."""
        histories, first_rows, row_counts = np.unique(self._first, return_index=True, return_counts=True)
        code, history = self._keys // (len(self._is_timed) + 1), np.searchsorted(histories, self._at, "right") - 1
        distinct = windows.run_starts(code * len(histories) + history)
        code, history = code[distinct], history[distinct]
        piece = np.cumsum(row_counts[history]) // _PAIRS_AT_ONCE
        for part in np.split(np.arange(len(code)), np.flatnonzero(np.diff(piece)) + 1):
            first, count = first_rows[history[part]], row_counts[history[part]]
            yield np.repeat(code[part], count), windows.positions(first, first + count)

    def statistics(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Name; then per code and row that has it: code, row, value, and whether it adds to the plainer statistics."""
        value = self._data.events.value[self._at]
        is_measured = ~np.isnan(value)
        values, measured_before = value[is_measured].astype(np.float64), np.append(0, np.cumsum(is_measured))
        for code, row in self._pairs():
            edges = self._first, self._facts_stop, self._stop, *self._scale_starts
            first, facts_stop, stop, *starts = (
                np.searchsorted(self._keys, code * (len(self._is_timed) + 1) + edge[row]) for edge in edges
            )
            is_timed = stop > starts[0]
            is_timed[is_timed] = self._is_timed[self._at[stop[is_timed] - 1]]
            hours = self._hours_ago(self._at[stop[is_timed] - 1], row[is_timed])
            yield "hours since", code[is_timed], row[is_timed], np.log1p(hours), is_timed[is_timed]
            wider = np.full(len(row), np.inf)
            for scale, start in zip(_SCALES, starts, strict=True):
                bounds = np.array([first, first if scale else facts_stop, start, stop])
                count = bounds[1] - bounds[0] + bounds[3] - bounds[2]
                is_new, wider = (count > 0) & (count < wider), count
                yield f"count{scale}", code, row, np.log1p(count), is_new
                bounds = measured_before[bounds]
                has_value = (bounds[1] > bounds[0]) | (bounds[3] > bounds[2])
                results = _of_values(values, bounds[:, has_value], is_recent=bool(scale))
                varies = results["max"] > results["min"]
                for name, result in results.items():
                    is_informative = is_new[has_value] & (varies | (name == ("mean" if scale else "last")))
                    yield name + scale, code[has_value], row[has_value], result, is_informative


def _of_values(values: np.ndarray, bounds: np.ndarray, is_recent: bool) -> dict[str, np.ndarray]:
    """`bounds` is [4, pairs]: the start and stop of the static facts, then of the window. Only one may be empty."""
    facts, window = Ranges(*bounds[:2]), Ranges(*bounds[2:])

    def reduced(operation: np.ufunc, numbers: np.ndarray, nothing: float) -> np.ndarray:
        return operation(facts.reduce(operation, numbers, nothing), window.reduce(operation, numbers, nothing))

    sizes = bounds[1] - bounds[0] + bounds[3] - bounds[2]
    mean = reduced(np.add, values, 0) / sizes
    lowest, highest = reduced(np.minimum, values, np.inf), reduced(np.maximum, values, -np.inf)
    results = {"mean": mean, "min": lowest, "max": highest}
    if is_recent:
        return results
    spread = np.sqrt(abs(reduced(np.add, values * values, 0) / sizes - mean * mean)) * (highest > lowest)
    first = values[np.where(bounds[1] > bounds[0], bounds[0], bounds[2])]
    last = values[np.where(bounds[3] > bounds[2], bounds[3], bounds[1]) - 1]
    return results | {"last": last, "first": first, "change": last - first, "spread": spread}
