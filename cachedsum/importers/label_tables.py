"""An import's label tables: their prediction times, and their other columns, which become attributes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.labels import VALUE_COLUMNS, LabelFormat, Labels
from cachedsum.data.spelling import Numbers, is_missing, matches
from cachedsum.data.subjects import unknown_id
from cachedsum.data.times import Times
from cachedsum.importers.event_tables import NO_EVENT, EventReader

_KEYS = ["subject_id", "prediction_time"]


def task_names(sources: list[Location]) -> dict[str, Location]:
    names = {re.sub(r"[^\w-]+", "_", source.name.split(".")[0]).strip("_") or "task": source for source in sources}
    if len(names) < len(sources):
        raise InputError("Two label tables have the same name, which would be their tasks' too. Rename one.")
    return names


def columns_of_labels(form: LabelFormat) -> list[str]:
    return [form.time, *([form.column] if form.column else VALUE_COLUMNS)]


@dataclass(frozen=True)
class PredictionTimes:
    form: LabelFormat
    events: EventReader
    ids: np.ndarray
    """Of the events' subjects."""
    after_start: int | None
    time_of_day: int | None

    def __call__(self, times: Times, table: pa.Table, subject_id: np.ndarray) -> np.ndarray:
        place, name = pd.Index(self.ids).get_indexer(subject_id), self.form.time
        tables.refuse_rows(
            times.file, table, (place < 0) | ~self.events.has_events[place], unknown_id(self.form.subject)
        )
        if name in table.column_names:
            return self._of_column(times, table, name)
        if self.after_start is None and self.events.clocks:
            raise InputError(
                f"{times.file} has no column `{name}`. Name it with --label-time, or pass --prediction-time."
            )
        if not self.events.clocks.keys() - {"relative"}:
            start = self.events.first_times[place]
            if (start != NO_EVENT).any() and start.min() > (self.after_start or 0):
                raise InputError(
                    f"{times.file}: --prediction-time counts from zero, and every event is later. Give the labels a "
                    f"column `{name}`, or let the events' times count from each subject's start."
                )
            return np.full(len(table), self.after_start or 0)
        times.zones.add("UTC" if "zoned" in self.events.clocks else None)
        start = self.events.first_times[place]
        problem = "the subject has no event with a time, from which --prediction-time could count. Remove the row."
        tables.refuse_rows(times.file, table, start == NO_EVENT, problem)
        return start + (self.after_start or 0)

    def _of_column(self, times: Times, table: pa.Table, name: str) -> np.ndarray:
        if self.after_start is not None:
            raise InputError(f"{times.file} has a column `{name}`. Remove it, or drop --prediction-time.")
        time = times.read(table, name)
        self.events.note_clock(times)
        if times.dates_alone < len(table):
            if self.time_of_day is not None:
                raise InputError(f"{times.file}: `{name}` has times of day already. Drop --time-of-day.")
            return time
        if self.time_of_day is None and self.events.has_times_of_day:
            raise InputError(
                f"{times.file}: `{name}` has dates alone, so it is ambiguous which of that day's events may be "
                "read. Pass --time-of-day 00:00 for none, 23:59 for all, or another time."
            )
        return time + (self.time_of_day or 0)


def attributes_of(tasks: dict[str, tuple[Labels, list[tables.TableFile]]], form: LabelFormat) -> pa.Table | None:
    """It has `prediction_time` only if a subject's rows differ. A column on which two tasks differ is kept twice."""
    frames = {name: _other_columns(labels, files, form) for name, (labels, files) in tasks.items()}

    def merged(so_far: pd.DataFrame, task: str) -> pd.DataFrame:
        both = so_far.merge(frames[task], "outer", _KEYS, suffixes=("", f" ({task})"))
        for name in so_far.columns.intersection(frames[task].columns).difference(_KEYS):
            first, second = both[name], both[f"{name} ({task})"]
            if ((first == second) | first.isna() | second.isna()).all():
                both[name] = first.where(first.notna(), both.pop(f"{name} ({task})"))
        return both

    if not (names := [name for name, frame in frames.items() if len(frame.columns) > len(_KEYS)]):
        return None
    rows = reduce(merged, names[1:], frames[names[0]])
    by_subject = rows.drop(columns="prediction_time").drop_duplicates()
    rows = by_subject if by_subject.subject_id.is_unique else rows
    return pa.table({name: _of_one_type(column) for name, column in rows.items()})


def _of_one_type(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers in one file, and text in another
        return pa.array(column.map(lambda cell: str(cell).removesuffix(".0"), na_action="ignore"), from_pandas=True)


def remarks(files: list[tables.TableFile]) -> Iterator[str]:
    for file in files:
        if twice := sorted({name for name in file.names if name and file.names.count(name) > 1}):
            yield f"{file.file}: Columns not kept, as several have the name: {', '.join(twice)}."


def _other_columns(labels: Labels, files: list[tables.TableFile], form: LabelFormat) -> pd.DataFrame:
    frames = []
    for number, file in enumerate(files):
        taken = tables.find_columns(file.file, file.names, (), [form.subject, *columns_of_labels(form)]).values()
        names = [name for name in file.names if name and name not in taken and file.names.count(name) == 1]
        rows = np.flatnonzero(labels.origin[:, 0] == number)
        keys = {
            "subject_id": labels.subject_id[rows],
            "prediction_time": labels.prediction_time[rows].view("datetime64[us]"),
        }
        if names:
            table = file.read(names)
            table = table.take(np.searchsorted(table[tables.ROW], labels.origin[rows, 1]))
            # Such as the patient's id, where subjects are stays.
            keys |= {
                f"labels_{name}" if name in _KEYS else name: _typed(file.file, table, name, form) for name in names
            }
        frames.append(pd.DataFrame(keys))
    return pd.concat(frames)


def _typed(file: Location, table: pa.Table, name: str, form: LabelFormat) -> np.ndarray | pd.Series:
    """Numbers if all cells are, unless they look like ids, whose zeros or last digits that would lose."""
    if pa.types.is_nested(table[name].type):
        return pd.Series(table[name].to_pylist()).map(str, na_action="ignore")
    if not tables.is_text(table[name]):
        return table[name].to_pandas(integer_object_nulls=True)
    texts = table[name].cast(pa.string()).combine_chunks()
    with suppress(InputError):  # a column that only might be numbers
        numbers, is_text = Numbers(file, form.spelling, scan=[table.select([name])].copy).read(table, name)
        distinct = texts.filter(~np.isnan(numbers)).unique()
        is_lossless = len(distinct) == len(np.unique(numbers[~np.isnan(numbers)]))  # unlike the codes 250.1 and 250.10
        if is_lossless and not is_text.any() and not matches(distinct, r"^0\d|^\d{16}").any():
            return numbers.astype(np.int64) if (numbers == numbers.round()).all() else numbers
    return texts.to_pandas().mask(is_missing(texts))
