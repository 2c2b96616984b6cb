"""Reading long and wide tables of events, part by part, and accounting for their rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables, workbook
from cachedsum.data.delimited import standard_name
from cachedsum.data.spelling import Numbers, Spelling
from cachedsum.data.tables import STATIC, TableFile
from cachedsum.data.times import Times
from cachedsum.importers.imported_ids import ImportedIds
from cachedsum.importers.numbering import Numbering
from cachedsum.importers.shards import SCHEMA, read_ahead
from cachedsum.importers.sources import Columns

NO_EVENT = np.iinfo(np.int64).max

_NOTES = {
    "static": "{:,} rows have no time, and are static facts.",
    "text": "{:,} values are not numbers, and are kept as text_value.",
    "midnight": "{:,} rows have a date alone, and stand at its midnight. If they were known only later, `delay` them.",
}
_COLUMNS_SHOWN = 12
_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__|#row")  # as for the index that pandas writes

_Cells = tuple[np.ndarray, np.ndarray, np.ndarray, pa.Array]
"""Per event: its row, code, value and text."""


@dataclass
class EventReader:
    ids: ImportedIds
    spelling: Spelling
    codes: Numbering = field(default_factory=Numbering)
    first_times: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Per subject, of any event but its birth; or `NO_EVENT`."""
    has_events: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    clocks: dict[str, Location] = field(default_factory=dict)
    """For each kind of time that was met, a file that has it."""
    has_times_of_day: bool = False
    accounts: list[str] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def read(self, table: TableFile, columns: Columns, label_columns: Sequence[str]) -> Iterator[pa.Table]:
        """In a wide table, the `label_columns` are no events."""
        file, keys = table.file, [columns.subject, *filter(None, [columns.time])]
        if columns.wide:
            taken = tables.find_columns(file, table.names, (), [*keys, *label_columns]).values()
            values = (
                [name for name in table.names if not _NO_NAME.fullmatch(name)] if columns.wide is True else columns.wide
            )
            values = [name for name in values if standard_name(name) not in map(standard_name, taken)]
        else:
            values = [columns.value] if columns.value else ["numeric_value", "value"]
        others = [] if columns.wide else [columns.code, columns.text or "text_value"]
        found = tables.find_columns(file, table.names, (), [*keys, *values, *others])
        values, time_column = (
            [name for name in values if name in found],
            columns.time if columns.time in found else None,
        )
        times = Times(file, self.spelling, partial(table.parts, keys[1:]))
        numbers, counts, seen = Numbers(file, self.spelling, partial(table.parts, values)), Counter[str](), set[int]()

        lost_times = _LostTimes()
        for part in read_ahead(filter(len, table.parts(list(found)))):
            time = times.read(part, time_column) if time_column else np.full(len(part), STATIC)
            subject = self.ids.read(file, part, columns.subject)
            if columns.wide:
                if columns.time and not time_column:
                    _refuse_series(file, part, values, subject, seen)
                row, code, value, text = self._wide_cells(part, values, numbers, columns)
                counts["are empty"] += len(part) - len(np.unique(row))
            else:
                row, code, value, text = self._long_cells(file, part, values, numbers, columns)
                counts["have no code, and were skipped"] += len(part) - len(row)
            counts.update(rows=len(part), events=len(row), timed=int((time != STATIC).sum()))
            with np.errstate(over="ignore"):
                events = [subject[row], time[row], code, value.astype(np.float32), text]
            self._note_times(*events[:3])
            if columns.wide or file.name.lower().endswith(workbook.ENDINGS):
                lost_times.check(file, part[tables.ROW].to_numpy()[row], code, events[1] == STATIC)
            yield pa.table(events, schema=SCHEMA)

        timed = counts.pop("timed", 0)
        self._counts.update(static=counts["rows"] - timed, midnight=times.dates_alone)
        self.has_times_of_day |= timed > times.dates_alone
        self.note_clock(times)
        unread = [name or "(unnamed)" for name in table.names if name not in found.values()]
        self.accounts.append(_account(table, counts, unread, has_values=bool(values)))

    def _long_cells(
        self, file: Location, part: pa.Table, values: list[str], numbers: Numbers, columns: Columns
    ) -> _Cells:
        if not columns.skip_without_code:
            fix = "Fill it in, remove the row, or pass --skip-without-code."
            tables.refuse_rows(file, part, part[columns.code].is_null().to_numpy(), f"`{columns.code}` is empty. {fix}")
        row = np.flatnonzero(part[columns.code].is_valid().to_numpy())
        part = part if len(row) == len(part) else part.take(row)
        readings = [self._values(part, name, numbers) for name in values]
        value = reduce(
            lambda a, b: np.where(np.isnan(a), b, a), [value for value, _ in readings] or [np.full(len(row), np.nan)]
        )
        texts = [text for _, text in readings]
        if (text_name := columns.text or "text_value") in part.column_names:
            texts.append(tables.cast_column(file, part, text_name, pa.string()).combine_chunks())
        names, index = tables.distinct_texts(file, part, columns.code)
        code = self._numbered(pc.binary_join_element_wise(columns.prefix, names, ""), index)
        return row, code, value, reduce(_joined, texts or [pa.nulls(len(row), pa.string())])

    def _wide_cells(self, part: pa.Table, values: list[str], numbers: Numbers, columns: Columns) -> _Cells:
        """In the order of the rows, and within a row in that of the columns."""
        rows, numeric, texts = [np.empty(0, np.int64)], [np.empty(0)], [pa.nulls(0, pa.string())]
        for name in values:
            value, text = self._values(part, name, numbers)
            rows.append(np.flatnonzero(~np.isnan(value) | text.is_valid().to_numpy(False)))
            numeric.append(value[rows[-1]])
            texts.append(text.take(rows[-1]))
        column = np.repeat(np.arange(len(values)), list(map(len, rows[1:])))
        code = self._numbered(pa.array([columns.prefix + name for name in values], pa.string()), column)
        order = np.argsort(row := np.concatenate(rows), kind="stable")
        return row[order], code[order], np.concatenate(numeric)[order], pa.concat_arrays(texts).take(order)

    def _values(self, part: pa.Table, name: str, numbers: Numbers) -> tuple[np.ndarray, pa.Array]:
        value, is_text = numbers.read(part, name)
        self._counts["text"] += int(is_text.sum())
        if not is_text.any():
            return value, pa.nulls(len(part), pa.string())
        return value, pc.if_else(is_text, part[name].cast(pa.string()).combine_chunks(), None)

    def _numbered(self, names: pa.Array, index: np.ndarray) -> np.ndarray:
        found = self.codes.look_up(names)
        new = np.flatnonzero((found < 0) & (np.bincount(index, minlength=len(names)) > 0))
        found[new] = list(map(self.codes.number, names.take(new).to_pylist()))
        return found[index]

    def _note_times(self, subject: np.ndarray, time: np.ndarray, code: np.ndarray) -> None:
        more = len(self.ids.subjects) - len(self.first_times)
        self.first_times = np.append(self.first_times, np.full(more, NO_EVENT))
        self.has_events = np.append(self.has_events, np.zeros(more, bool))
        self.has_events[subject] = True
        is_counted = (time != STATIC) & (code != self.codes.get("MEDS_BIRTH", -1))
        np.minimum.at(self.first_times, subject, np.where(is_counted, time, NO_EVENT))

    def note_clock(self, times: Times) -> None:
        if times.zones:
            self.clocks.setdefault("relative" if times.is_relative else "zoned" if times.zone else "plain", times.file)
        if len(self.clocks) < 2:
            return
        kind = "relative" if "relative" in self.clocks else "zoned"
        these, others = self.clocks[kind], next(file for other, file in self.clocks.items() if other != kind)
        if kind == "relative":
            raise InputError(f"The times in {these} count from a start, and those in {others} are dates. Use one kind.")
        raise InputError(
            f"The times in {these} have a zone and those in {others} have none, so a history could end "
            "hours late. Add the zone where it is missing, as in 2024-12-31T10:00+02:00."
        )

    def notes(self) -> list[str]:
        return [note.format(self._counts[name]) for name, note in _NOTES.items() if self._counts[name]]


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    both = pc.if_else(pc.equal(first, second), first, pc.binary_join_element_wise(first, second, "; "))
    return pc.coalesce(both, first, second)


@dataclass
class _LostTimes:
    """A merged cell or a formula's error leaves a measurement without its time, and every prediction would see it."""

    timed: set[int] = field(default_factory=set)
    static_rows: dict[int, int] = field(default_factory=dict)

    def check(self, file: Location, row_number: np.ndarray, code: np.ndarray, is_static: np.ndarray) -> None:
        self.timed.update(np.unique(code[~is_static]).tolist())
        codes, first = np.unique(code[is_static], return_index=True)
        self.static_rows = (
            dict(zip(codes.tolist(), row_number[is_static][first].tolist(), strict=True)) | self.static_rows
        )
        if both := self.timed & self.static_rows.keys():
            row = min(map(self.static_rows.__getitem__, both))
            raise InputError(
                f"{file}, row {row:,}: it has no time, unlike other rows of its code. Fill it in or remove the row."
            )


def _refuse_series(file: Location, part: pa.Table, values: list[str], subject: np.ndarray, seen: set[int]) -> None:
    """Measurements over time that were taken for static facts would show every prediction its future."""
    is_repeat = np.ones(len(subject), bool)
    is_repeat[np.unique(subject, return_index=True)[1]] = False
    is_repeat |= np.isin(subject, list(seen))
    seen.update(subject.tolist())
    problem = "the subject has an earlier row, and no column is named `time`. Name the time's column with --time."
    tables.refuse_rows(file, part, is_repeat, problem)
    for name in (name for name in values if tables.is_text(part[name]) or pa.types.is_timestamp(part[name].type)):
        has_time = pc.match_substring_regex(part[name].cast(pa.string()), r"^\d+[-/.]\w+[-/.]\d+[ T]\d\d?:\d\d")
        problem = (
            f"`{name}` holds a time. Name it with --time; or, if all are static facts, describe it with `time: null`."
        )
        tables.refuse_rows(file, part, has_time.fill_null(False).to_numpy(), problem)


def _account(table: TableFile, counts: Counter[str], unread: list[str], has_values: bool) -> str:
    sentences = [f"{table.file}: {counts.pop('rows', 0):,} rows gave {counts.pop('events', 0):,} events."]
    sentences += [f"{count:,} rows {what}." for what, count in counts.items() if count]
    if unread:
        more = f" and {len(unread) - _COLUMNS_SHOWN:,} more" if len(unread) > _COLUMNS_SHOWN else ""
        advice = "" if has_values else " If one holds values, name it with --value."
        sentences.append(f"Columns not read: {', '.join(unread[:_COLUMNS_SHOWN])}{more}.{advice}")
    return " ".join([*sentences, table.remark]).strip()
