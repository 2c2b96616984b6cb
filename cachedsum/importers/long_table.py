"""Reading a long table of events, part by part, and the tables of labels that go with it."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.data import tables
from cachedsum.data.labels import LabelFormat, Labels, read_labels
from cachedsum.data.spelling import Numbers, Spelling, Times
from cachedsum.data.subjects import unknown_id
from cachedsum.importers import piles
from cachedsum.importers.imported_ids import ImportedIds

_VALUE_NAMES = ("numeric_value", "value")
_NOTES = {
    "static": "{:,} rows have no time, and are static facts.",
    "text": "{:,} values are not numbers, and are kept as text_value.",
    "midnight": "{:,} rows have a date alone, and stand at its midnight. If they were known only later, `delay` them.",
}


@dataclass
class EventReader:
    ids: ImportedIds
    time: str
    code: str
    value: str | None
    text: str | None
    spelling: Spelling
    subjects: dict[str, int] = field(default_factory=dict)
    codes: dict[str, int] = field(default_factory=dict)
    """Both number their keys in the order of first sight."""
    zones: dict[bool, Location] = field(default_factory=dict)
    """A file whose times have a zone, and one whose times have none."""
    counts: Counter[str] = field(default_factory=Counter)
    without_values: list[Location] = field(default_factory=list)

    def read(self, file: Location) -> Iterator[pa.Table]:
        required = [self.ids.column, self.time, self.code] + [name for name in (self.value, self.text) if name]
        value_names = [self.value] if self.value else _VALUE_NAMES
        text_name = self.text or "text_value"
        fix = "Name your columns with --subject, --time, --code and --value."
        scan = partial(tables.stream_table, file, required, [*value_names, text_name], fix)
        times, numbers = Times(file, self.time, self.spelling, scan), None
        for table in piles.read_ahead(filter(len, scan())):
            value_name = next((name for name in value_names if name in table.column_names), None)
            value, text = np.full(len(table), np.nan), pa.nulls(len(table), pa.string())
            if text_name in table.column_names:
                text = tables.cast_column(file, table, text_name, pa.string()).combine_chunks()
            if value_name:
                numbers = numbers or Numbers(file, value_name, self.spelling, scan)
                value, is_text = numbers.read(table)
                if is_text.any():
                    words = table[value_name].cast(pa.string()).combine_chunks()
                    both = pc.if_else(pc.equal(words, text), words, pc.binary_join_element_wise(words, text, "; "))
                    text = pc.if_else(is_text, pc.coalesce(both, words), text)
                self.counts["text"] += int(is_text.sum())
            tables.refuse_nulls(file, table, self.code)
            time = times.read(table)
            subject = _numbered(self.subjects, *self.ids.read(file, table, time))
            code = _numbered(self.codes, *tables.distinct_texts(file, table, self.code))
            self.counts["static"] += int((time == tables.STATIC).sum())
            with np.errstate(over="ignore"):
                value = value.astype(np.float32)
            yield pa.table([subject, time, code.astype(np.int32), value, text], schema=piles.SCHEMA)
        if numbers is None:
            self.without_values.append(file)
        self.counts["midnight"] += int(times.dates_alone)
        if times.zones:
            self.zones[times.zone is not None] = file

    def notes(self) -> list[str]:
        notes = [note.format(self.counts[name]) for name, note in _NOTES.items() if self.counts[name]]
        for file in self.without_values:
            notes.append(f"No column of values was found in {file}. If it has one, name it with --value.")
        return notes


def _numbered(numbers: dict[str, int], texts: pa.Array, index: np.ndarray) -> np.ndarray:
    distinct = np.zeros(len(texts), np.int64)
    used = np.flatnonzero(np.bincount(index, minlength=len(texts)))  # a Parquet dictionary may hold more
    used_texts = texts.take(used).to_numpy(False)
    found = np.fromiter(map(numbers.get, used_texts, repeat(-1)), np.int64, len(used_texts))
    found[found < 0] = [numbers.setdefault(text, len(numbers)) for text in used_texts[found < 0]]
    distinct[used] = found
    return distinct[index]


def _locations(sources: PathLike | Sequence[PathLike]) -> list[Location]:
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    return list(dict.fromkeys(map(Location.parse, paths)))


def tables_in(source: Location) -> list[Location]:
    if not (files := tables.files_of(source)):
        raise InputError(f"{source} does not exist, or is a folder without CSV or Parquet files. Check the path.")
    return files


def event_files(paths: PathLike | Sequence[PathLike]) -> list[Location]:
    return [file for source in _locations(paths) for file in tables_in(source)]


def label_sources(paths: PathLike | Sequence[PathLike]) -> dict[str, Location]:
    """By the name of the task that each becomes."""
    sources = _locations(paths)
    names = {re.sub(r"[^\w-]+", "_", source.name.split(".")[0]).strip("_") or "task": source for source in sources}
    if len(names) < len(sources):
        raise InputError("Two label tables have the same name, which would be their tasks' too. Rename one.")
    return names


def check_label_columns(source: Location, form: LabelFormat) -> None:
    columns = [form.subject, form.time, form.column] if form.column else [form.subject, form.time]
    for file in tables_in(source):
        next(tables.stream_table(file, columns, fix=form.fix))


def read_task(source: Location, form: LabelFormat, ids: np.ndarray, zones: dict[bool, Location]) -> Labels:
    """Notes in `zones` whether the labels' times have one."""
    labels = read_labels("--labels", source, form)
    labels.refuse(~np.isin(labels.subject_id, ids), unknown_id(form.subject))
    zones.setdefault(labels.time_zone is not None, source)
    return labels


def check_zones(zones: dict[bool, Location]) -> None:
    if len(zones) > 1:
        raise InputError(
            f"The times in {zones[True]} have a zone and those in {zones[False]} have none, so a history could end "
            "hours late. Add the zone where it is missing, as in 2024-12-31T10:00+02:00."
        )
