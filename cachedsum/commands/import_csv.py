"""`cachedsum import csv`: tables of events and tables of labels become a MEDS root."""

import datetime
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cachedsum.base.choices import DateOrder, DecimalMark, LabelKindName, LeadingZeros, TimeUnit
from cachedsum.base.durations import HOUR, MINUTE, duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.data import tables, writer
from cachedsum.data.descriptions import read_description_table
from cachedsum.data.labels import LabelFormat, read_labels
from cachedsum.data.spelling import Spelling
from cachedsum.data.subjects import MAP_FILE
from cachedsum.importers import label_tables, shards
from cachedsum.importers.event_tables import NO_EVENT, EventReader
from cachedsum.importers.imported_ids import ImportedIds
from cachedsum.importers.sources import Columns, Paths, Sources, locations


@dataclass
class CsvSummary:
    subjects: int
    events: int
    codes: int
    tasks: dict[str, str]
    """Each task's labels, in words."""
    notes: list[str]
    """How cells that are not plain numbers and times were read, and what became of each file."""


def import_csv(
    events: Paths,
    destination: PathLike,
    labels: Paths = (),
    *,
    descriptions: PathLike | None = None,
    subject: str = "subject_id",
    time: str = "time",
    code: str = "code",
    value: str | None = None,
    text: str | None = None,
    wide: bool = False,
    skip_without_code: bool = False,
    label_subject: str | None = None,
    label_time: str = "prediction_time",
    label: str | None = None,
    kind: LabelKindName | None = None,
    prediction_time: str | None = None,
    time_of_day: str | None = None,
    date_order: DateOrder | None = None,
    century: int | None = None,
    decimal: DecimalMark | None = None,
    time_unit: TimeUnit | None = None,
    leading_zeros: LeadingZeros | None = None,
    encoding: str | None = None,
) -> CsvSummary:
    """Write a MEDS root from tables, folders of them, or a YAML file that describes some. docs/import.md has the rest.

    Each label table becomes a task of its name. Nothing is written unless every row can be read.
    """
    # Check what can be checked before the events are read, which may take long.
    root, after_start, clock = Location.parse(destination), *_checked_options(prediction_time, time_of_day, encoding)
    if root.is_file() or root.files():
        raise InputError(f"{root} is not empty. Choose a new folder, or delete this one first.")
    sources, label_sources = Sources(encoding, decimal, time_unit), label_tables.task_names(list(locations(labels)))
    sources.label_files = {file for source in label_sources.values() for file in tables.files_of(source)}
    named: dict[str, Any] = {"subject": subject, "code": code, "value": value, "text": text, "wide": wide}
    named |= {"skip_without_code": skip_without_code} | ({"time": time} if time != "time" else {})
    for source in locations(events):
        sources.add_events(source, Columns.model_construct(**named))
    if not sources.events:
        raise InputError("No table of events is named. Give at least one.")
    spelling = Spelling(date_order, decimal, sources.time_unit, century, encoding, has_options=True)
    label_subject = label_subject or sources.events[0][1].subject
    form = LabelFormat(kind, label, label_subject, label_time, spelling, ids_as_source=True)
    required, label_columns = [label_subject, *filter(None, [label])], label_tables.columns_of_labels(form)
    label_files = {
        name: sources.tables_in(source, required, form.fix, label_columns[1:]) for name, source in label_sources.items()
    }
    described: dict[str, str] = {}
    for table in sources.tables_in(Location.parse(descriptions), ["code"], "Add it.") if descriptions else ():
        described |= read_description_table(table.file, encoding)

    # The events wait beside the result if that is local: the system's temporary folder is often small, or in memory.
    root.parent.make_private_folder()
    with tempfile.TemporaryDirectory(prefix=".import-", dir=root.parent.path if root.is_local else None) as scratch:
        # Read the events, and number their subjects.
        reader, spilled = EventReader(ImportedIds(leading_zeros), spelling), Path(scratch, "events")
        no_events = label_columns if label_sources else []
        starts = shards.spill(
            (part for table, columns in sources.events for part in reader.read(table, columns, no_events)), spilled
        )
        if not len(starts):
            raise InputError(
                f"{sources.events[0][0].file} has no rows below its header that give an event. Check the export."
            )
        subject_map = reader.ids.subject_map(has_times=reader.first_times != NO_EVENT)
        ids = np.array([subject_map.numbers.get(name) or int(name) for name in reader.ids.subjects], np.int64)

        # Read the labels.
        times = label_tables.PredictionTimes(form, reader, ids, after_start, clock)
        form = replace(form, subjects=subject_map, read_times=times)
        tasks = {
            name: read_labels("--labels", label_sources[name], form, files=[table.file for table in files])
            for name, files in label_files.items()
        }
        attributes = label_tables.attributes_of({name: (tasks[name], label_files[name]) for name in tasks}, form)

        # Write.
        zone_note = tables.zone_note("zoned" in reader.clocks)
        with writer.all_or_nothing(root):
            shards.write_shards(root, spilled, starts, ids, pa.array(reader.codes, pa.string()), zone_note)
            for name, task in tasks.items():
                writer.write_labels(root, name, task.subject_id, task.prediction_time, task.value, task.kind, zone_note)
            if attributes:
                (root / writer.ATTRIBUTES_FILE).write_table(attributes, zone_note)
            if subject_map.numbers:
                subject_map.write(root / "metadata" / MAP_FILE)
            codes = {name: described.get(name) for name in sorted(reader.codes)}
            writer.write_metadata(root, codes, {"dataset_name": root.name} | zone_note)

    notes = reader.notes()
    if "zoned" in reader.clocks:
        notes += ["Times were converted to UTC.", "Give a time zone to the times of later labels too."]
    if prediction_time and reader.clocks.keys() - {"relative"}:
        notes.append(f"Each prediction is {prediction_time} after its subject's first event.")
    if subject_map.numbers:
        notes.append(f"Ids that are not plain integers were numbered; metadata/{MAP_FILE} has the map.")
    if descriptions:
        notes.append(f"{len(described.keys() & codes):,} of the codes have a description.")
    if attributes:
        notes.append(f"The labels' other columns are in {writer.ATTRIBUTES_FILE}, which no model reads.")
    notes += reader.accounts + [remark for files in label_files.values() for remark in label_tables.remarks(files)]
    notes += [
        f"{label_sources[name]}: {task.copies.sum():,} rows gave {len(task.value):,} labels."
        for name, task in tasks.items()
    ]
    notes += [f"{file} was not read, as it is hidden, or no table in a known encoding." for file in sources.unread]
    in_words = {name: task.describe() for name, task in tasks.items()}
    return CsvSummary(int(reader.has_events.sum()), int(starts[:, -1].sum()), len(codes), in_words, notes)


def _checked_options(
    prediction_time: str | None, time_of_day: str | None, encoding: str | None
) -> tuple[int | None, int | None]:
    """The first two in microseconds."""
    try:
        problem = "--encoding should be a name such as utf-8, utf-16 or cp1252."
        "a".encode(encoding or "utf-8")
        problem = "--time-of-day should be a time such as 23:59."
        clock = None if time_of_day is None else datetime.datetime.strptime(time_of_day, "%H:%M")
        problem = "--prediction-time should be a duration such as 30min, 24h or 7d."
        after_start = None if prediction_time is None else duration_microseconds(prediction_time)
    except (LookupError, ValueError):
        raise InputError(problem) from None
    return after_start, None if clock is None else clock.hour * HOUR + clock.minute * MINUTE
