"""`cachedsum import csv`: a long table of events and tables of labels become a MEDS root."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from cachedsum.base.choices import DateOrder, DecimalMark, LabelKindName, LeadingZeros, TimeUnit
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.data import tables, writer
from cachedsum.data.descriptions import read_description_table
from cachedsum.data.labels import LabelFormat
from cachedsum.data.spelling import Spelling
from cachedsum.data.subjects import MAP_FILE
from cachedsum.importers import long_table, piles
from cachedsum.importers.imported_ids import ImportedIds


@dataclass
class CsvSummary:
    subjects: int
    events: int
    codes: int
    tasks: dict[str, str]
    """Each task's labels, in words."""
    notes: list[str]
    """How cells that are not plain numbers and times were read."""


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
    kind: LabelKindName | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    time_unit: TimeUnit | None = None,
    leading_zeros: LeadingZeros | None = None,
) -> CsvSummary:
    """Write a MEDS root from tables in CSV, gzipped CSV or Parquet. Each label table becomes a task of its name.

    `subject` to `label` name columns. Nothing is written unless every row can be read.
    """
    # Check what can be checked before the events are read, which may take long.
    root, spelling = Location.parse(destination), Spelling(date_order, decimal, time_unit, has_options=True)
    event_files, label_sources = long_table.event_files(events), long_table.label_sources(labels)
    if root.is_file() or root.files():
        raise InputError(f"{root} is not empty. Choose a new folder, or delete this one first.")
    described = read_description_table(long_table.tables_in(Location.parse(descriptions))[0]) if descriptions else {}
    form = LabelFormat(kind, label, label_subject or subject, label_time, spelling, ids_as_source=True)
    for source in label_sources.values():
        long_table.check_label_columns(source, form)

    # The piles lie beside the result if that is local: the system's temporary folder is often small, or in memory.
    root.parent.make_private_folder()
    with tempfile.TemporaryDirectory(prefix=".import-", dir=root.parent.path if root.is_local else None) as scratch:
        # Read the events, and number their subjects.
        reader = long_table.EventReader(ImportedIds(subject, leading_zeros), time, code, value, text, spelling)
        pile_files = piles.deal((part for file in event_files for part in reader.read(file)), Path(scratch) / "pile")
        if not reader.subjects:
            raise InputError(f"{event_files[0]} has no rows below its header. Export the events again.")
        subject_map = reader.ids.subject_map(list(reader.subjects))
        ids = np.array([subject_map.numbers.get(name) or int(name) for name in reader.subjects], np.int64)

        # Read the labels.
        form = replace(form, subjects=subject_map)
        tasks = {name: long_table.read_task(source, form, ids, reader.zones) for name, source in label_sources.items()}
        long_table.check_zones(reader.zones)
        is_utc = True in reader.zones

        # Write.
        zone_note = tables.zone_note(is_utc)
        with writer.all_or_nothing(root):
            event_count = piles.write_shards(root, pile_files, ids, pa.array(reader.codes, pa.string()), zone_note)
            for name, task in tasks.items():
                writer.write_labels(root, name, task.subject_id, task.prediction_time, task.value, task.kind, zone_note)
            if subject_map.numbers:
                subject_map.write(root / "metadata" / MAP_FILE)
            codes = {name: described.get(name) for name in sorted(reader.codes)}
            writer.write_metadata(root, codes, {"dataset_name": root.name} | zone_note)

    notes = reader.notes()
    if is_utc:
        notes += ["Times were converted to UTC.", "Give a time zone to the times of later labels too."]
    if subject_map.numbers:
        notes.append(f"Ids that are not plain integers were numbered; metadata/{MAP_FILE} has the map.")
    if descriptions:
        notes.append(f"{len(described.keys() & codes):,} of the codes have a description.")
    return CsvSummary(len(ids), event_count, len(codes), {name: task.describe() for name, task in tasks.items()}, notes)
