"""Importing a long table of events and a table of labels as a MEDS root, in memory that does not grow with them.

Events are dealt by subject into temporary piles on disk. Each pile is then sorted, and becomes one shard.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.choices import DateOrder, DecimalMark, KindName, LeadingZeros, TimeUnit
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.data import tables, writer
from cachedsum.data.descriptions import read_description_table
from cachedsum.data.labels import LabelFormat, Labels, read_labels
from cachedsum.data.spelling import Numbers, Spelling, Times
from cachedsum.data.subjects import MAP_FILE
from cachedsum.importers.imported_ids import ImportedIds

MAX_EVENTS_PER_PILE = 4_000_000
_PILES = 16
_MOST_WRITERS = 4
_BUFFERED_ROWS = 500_000
_VALUE_NAMES = ("numeric_value", "value")
_NOTES = {
    "static": "{:,} rows have no time, and are static facts.",
    "text": "{:,} values are not numbers, and are kept as text_value.",
    "midnight": "{:,} rows have a date alone, and stand at its midnight. If they were known only later, `delay` them.",
}
_PILE = pa.schema(
    {"subject": pa.int64(), "time": pa.int64(), "code": pa.int32(), "value": pa.float32(), "text": pa.large_string()}
)


@dataclass
class CsvSummary:
    subjects: int = 0
    events: int = 0
    codes: int = 0
    tasks: dict[str, str] = field(default_factory=dict)
    """Each task's labels, in words."""
    notes: list[str] = field(default_factory=list)
    """How cells that are not plain numbers and times were read."""


@dataclass
class _EventReader:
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
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_NOTES, 0))
    without_values: list[Location] = field(default_factory=list)

    def read(self, file: Location) -> Iterator[pa.Table]:
        required = [self.ids.column, self.time, self.code, *filter(None, (self.value, self.text))]
        optional = [*(() if self.value else _VALUE_NAMES), *(() if self.text else ["text_value"])]
        fix = "Name your columns with --subject, --time, --code and --value."
        scan = partial(tables.stream_table, file, required, optional, fix)
        times, numbers = Times(file, self.time, self.spelling, scan), None
        for table in _read_ahead(filter(len, scan())):
            value_name = self.value or next((name for name in _VALUE_NAMES if name in table.column_names), None)
            value, text = np.full(len(table), np.nan), pa.nulls(len(table), pa.string())
            if (self.text or "text_value") in table.column_names:
                text = tables.cast_column(file, table, self.text or "text_value", pa.string()).combine_chunks()
            if value_name:
                numbers = numbers or Numbers(file, value_name, self.spelling, scan)
                value, is_text = numbers.read(table)
                if is_text.any():
                    own = table[value_name].cast(pa.string()).combine_chunks()
                    both = pc.if_else(pc.equal(own, text), own, pc.binary_join_element_wise(own, text, "; "))
                    text = pc.if_else(is_text, pc.coalesce(both, own), text)
                self.counts["text"] += int(is_text.sum())
            tables.refuse_nulls(file, table, self.code)
            time = times.read(table)
            subject = _numbered(self.subjects, *self.ids.read(file, table, time))
            code = _numbered(self.codes, *tables.distinct_texts(file, table, self.code))
            self.counts["static"] += int((time == tables.STATIC).sum())
            with np.errstate(over="ignore"):
                yield pa.table([subject, time, code.astype(np.int32), value.astype(np.float32), text], schema=_PILE)
        self.without_values += [file] * (numbers is None)
        self.counts["midnight"] += int(times.dates_alone)
        self.zones |= {times.zone is not None: file} if times.zones else {}


def _read_ahead(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Makes the next part on another core while this one is used."""
    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = ahead.submit(next, parts, None)
            yield part


def _numbered(numbers: dict[str, int], texts: pa.Array, index: np.ndarray) -> np.ndarray:
    distinct = np.zeros(len(texts), np.int64)
    used = np.flatnonzero(np.bincount(index, minlength=len(texts)))  # a Parquet dictionary may hold more
    own = texts.take(used).to_numpy(False)
    found = np.fromiter(map(numbers.get, own, repeat(-1)), np.int64, len(own))
    found[found < 0] = [numbers.setdefault(text, len(numbers)) for text in own[found < 0]]
    distinct[used] = found
    return distinct[index]


def import_csv(
    events: PathLike | Sequence[PathLike],
    destination: PathLike,
    labels: PathLike | Sequence[PathLike] = (),
    *,
    descriptions: PathLike | None = None,
    subject: str = "subject_id",
    time: str = "time",
    code: str = "code",
    value: str | None = None,
    text: str | None = None,
    label_subject: str | None = None,
    label_time: str = "prediction_time",
    label: str | None = None,
    kind: KindName | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    time_unit: TimeUnit | None = None,
    leading_zeros: LeadingZeros | None = None,
) -> CsvSummary:
    """Write a MEDS root from tables in CSV, gzipped CSV or Parquet. Each label table becomes a task of its name.

    `subject` to `label` name columns. Nothing is written unless every row can be read.
    """
    root, spelling = Location.parse(destination), Spelling(date_order, decimal, time_unit, has_options=True)
    event_files = [file for source in _locations(events) for file in _tables_in(source)]
    label_sources = _task_names(_locations(labels))
    if root.is_file() or root.files():
        raise InputError(f"{root} is not empty. Choose a new folder, or delete this one first.")
    described = read_description_table(_tables_in(Location.parse(descriptions))[0]) if descriptions else {}
    form = LabelFormat(kind, label, label_subject or subject, label_time, spelling, ids_as_source=True)
    for source in label_sources.values():  # a wrong column is found now, and not after the events
        for file in _tables_in(source):
            next(tables.stream_table(file, [form.subject, form.time, *filter(None, [label])], fix=form.fix))

    reader = _EventReader(ImportedIds(subject, leading_zeros), time, code, value, text, spelling)
    # Beside the result if that is local: the system's temporary folder is often small, or in memory.
    root.parent.make_private_folder()
    with tempfile.TemporaryDirectory(prefix=".import-", dir=root.parent.path if root.is_local else None) as scratch:
        piles = _deal((table for file in event_files for table in reader.read(file)), Path(scratch) / "pile", 1)
        if not reader.subjects:
            raise InputError(f"{event_files[0]} has no rows below its header. Export the events again.")
        subject_map = reader.ids.subject_map(list(reader.subjects))
        ids = np.array([subject_map.numbers.get(own) or int(own) for own in reader.subjects], np.int64)
        tasks = {
            name: _read_task(source, replace(form, subjects=subject_map), ids, reader.zones)
            for name, source in label_sources.items()
        }
        _check_zones(reader.zones)
        notes_in_files = tables.zone_note(True in reader.zones)
        root.keep_from_uploads()
        try:
            events_written = _write_shards(root, piles, ids, pa.array(reader.codes, pa.string()), notes_in_files)
            for name, own in tasks.items():
                writer.write_labels(
                    root, name, own.subject_id, own.prediction_time, own.value, own.kind, notes_in_files
                )
            if subject_map.numbers:
                subject_map.write(root / "metadata" / MAP_FILE)
            writer.write_metadata(
                root, {own: described.get(own) for own in sorted(reader.codes)}, {"dataset_name": root.name}
            )
        except BaseException:
            for file in root.files():  # half a data set would look like a whole one
                file.delete()
            raise

    notes = [_NOTES[name].format(count) for name, count in reader.counts.items() if count]
    notes += [
        f"No column of values was found in {own}. If it has one, name it with --value." for own in reader.without_values
    ]
    notes += ["Times were converted to UTC.", "Give a time zone to the times of later labels too."] * (
        True in reader.zones
    )
    notes += [f"Ids that are not plain integers were numbered; metadata/{MAP_FILE} has the map."] * bool(
        subject_map.numbers
    )
    notes += [f"{len(described.keys() & reader.codes):,} of the codes have a description."] * bool(descriptions)
    about = {name: _describe(own) for name, own in tasks.items()}
    return CsvSummary(len(ids), events_written, len(reader.codes), about, notes)


def _describe(labels: Labels) -> str:
    distribution = labels.kind.statistics(labels.value, labels.subject_id)["distribution"]
    return f"{len(labels.value):,} {labels.kind.name} labels, {distribution}"


def _locations(sources: PathLike | Sequence[PathLike]) -> list[Location]:
    return list(dict.fromkeys(map(Location.parse, [sources] if isinstance(sources, str | os.PathLike) else sources)))


def _tables_in(source: Location) -> list[Location]:
    if not (files := [source] if source.is_file() else list(source.files(tables.ENDINGS))):
        raise InputError(f"{source} does not exist, or is a folder without CSV or Parquet files. Check the path.")
    return files


def _task_names(sources: list[Location]) -> dict[str, Location]:
    names = {re.sub(r"[^\w-]+", "_", source.name.split(".")[0]).strip("_") or "task": source for source in sources}
    if len(names) < len(sources):
        raise InputError("Two label tables have the same name, which would be their tasks' too. Rename one.")
    return names


def _read_task(source: Location, form: LabelFormat, ids: np.ndarray, zones: dict[bool, Location]) -> Labels:
    labels = read_labels("--labels", source, form)
    problem = f"`{form.subject}` is none of the event table's ids. Spell it as there, or remove the row."
    labels.refuse(~np.isin(labels.subject_id, ids), problem)
    zones.setdefault(labels.time_zone is not None, source)
    return labels


def _check_zones(zones: dict[bool, Location]) -> None:
    if len(zones) > 1:
        raise InputError(
            f"The times in {zones[True]} have a zone and those in {zones[False]} have none, so a history could end "
            "hours late. Add the zone where it is missing, as in 2024-12-31T10:00+02:00."
        )


def _deal(parts: Iterator[pa.Table], stem: Path, stride: int) -> list[Path]:
    """Deal the rows by subject, in order, into files that each hold few enough events or a single subject."""
    files = [stem.with_name(f"{stem.name}-{number}") for number in range(_PILES)]
    counts, lowest, highest = np.zeros(_PILES, np.int64), np.full(_PILES, np.inf), np.zeros(_PILES)
    with ExitStack() as stack:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        outputs = [stack.enter_context(pa.ipc.new_stream(str(file), _PILE, options=options)) for file in files]
        for part in _read_ahead(parts):
            subject = part["subject"].to_numpy()
            pile = (subject // stride % _PILES).astype(np.uint8)
            order = np.argsort(pile, kind="stable")
            for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(pile, minlength=_PILES))[:-1])):
                if len(rows):
                    outputs[number].write_table(part.take(rows))
                    counts[number] += len(rows)
                    lowest[number] = min(lowest[number], subject[rows].min())
                    highest[number] = max(highest[number], subject[rows].max())
    piles = []
    for file, count, has_several in zip(files, counts, lowest < highest, strict=True):
        if count > MAX_EVENTS_PER_PILE and has_several:
            piles += _deal(_parts_of(file), file, stride * _PILES)
            file.unlink()
        elif count:
            piles.append(file)
    return piles


def _parts_of(file: Path) -> Iterator[pa.Table]:
    batches: list[pa.RecordBatch] = []
    with pa.OSFile(str(file)) as source:
        for batch in pa.ipc.open_stream(source):
            batches.append(batch)
            if sum(map(len, batches)) > _BUFFERED_ROWS:
                yield pa.Table.from_batches(batches).combine_chunks()
                batches = []
    yield pa.Table.from_batches(batches, _PILE).combine_chunks()


def _write_shards(root: Location, piles: list[Path], ids: np.ndarray, codes: pa.Array, notes: dict[str, str]) -> int:
    def write(number: int, file: Path) -> int:
        pile = pa.concat_tables(_parts_of(file))
        file.unlink()
        pile = pile.set_column(0, "subject", [ids[pile["subject"].to_numpy()]]).combine_chunks()
        pile = pile.sort_by([("subject", "ascending"), ("time", "ascending")])  # stable, so ties keep the table's order
        subject, time, value = (pile[name].to_numpy() for name in ("subject", "time", "value"))
        code = pile["code"].combine_chunks().dictionary_encode()
        code = pa.DictionaryArray.from_arrays(code.indices, codes.take(code.dictionary))
        writer.write_events(root / f"data/{number}.parquet", subject, time, code, value, pile["text"], notes)
        return len(pile)

    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_WRITERS)) as pool:
        return sum(pool.map(write, range(len(piles)), piles))
