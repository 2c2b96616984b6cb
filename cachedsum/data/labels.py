"""A task's label rows, from a file or a folder of shards."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cachedsum.data import tables
from cachedsum.errors import InputError
from cachedsum.storage import Location

_OTHER_VALUE_COLUMNS = ("integer_value", "float_value", "categorical_value")


@dataclass(frozen=True)
class Labels:
    """Sorted by (subject_id, prediction_time), with no key twice."""

    subject_id: np.ndarray
    prediction_time: np.ndarray
    value: np.ndarray
    time_zone: str | None
    files: list[Location]
    origin: np.ndarray
    """[rows, 2]: the index into `files` and the row in that file, for messages."""

    def place(self, index: int) -> str:
        file, row = self.origin[index]
        return f"{self.files[file]}, row {row + 1:,}"


def read_labels(task: str, source: Location) -> Labels:
    if not source.exists():
        raise InputError(f"`tasks.{task}`: {source} does not exist. Point it at a label file, or a folder of them.")
    files = [source] if source.is_file() else list(source.files(".parquet"))
    parts, zones = [], {}
    for number, file in enumerate(files):
        table = tables.read_parquet(file, ["subject_id", "prediction_time"], ["boolean_value", *_OTHER_VALUE_COLUMNS])
        if not len(table):
            continue
        tables.refuse_nulls(file, table, "prediction_time", "In an ACES task, give one window an `index_timestamp`.")
        zones[tables.time_zone(table, "prediction_time")] = file
        origin = np.column_stack([np.full(len(table), number), np.arange(len(table))])
        times = tables.microseconds(file, table, "prediction_time")
        parts.append((tables.subject_ids(file, table), times, _boolean_values(file, table), origin))
    if not parts:
        raise InputError(f"`tasks.{task}`: {source} holds no label rows in Parquet files. Check the task's definition.")
    if len(zones) > 1:
        first, second, *_ = zones.values()
        raise InputError(f"{first} and {second} give `prediction_time` in different time zones. Use one for all.")

    subject, time, value, origin = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((time, subject))
    subject, time, value, origin = subject[order], time[order], value[order], origin[order]
    repeats = np.append(False, (subject[1:] == subject[:-1]) & (time[1:] == time[:-1]))
    conflicts = np.flatnonzero(repeats & (value != np.roll(value, 1)))
    if len(conflicts):
        labels = Labels(subject, time, value, None, files, origin)
        raise InputError(
            f"{labels.place(conflicts[0] - 1)} and {labels.place(conflicts[0])} give different labels to one subject "
            "at one prediction_time. Remove one, and check that the folder holds a single task."
        )
    keep = ~repeats
    return Labels(subject[keep], time[keep], value[keep], next(iter(zones)), files, origin[keep])


def _boolean_values(file: Location, table: pa.Table) -> np.ndarray:
    # ACES writes all four value columns and leaves the unused ones null.
    filled = [name for name in table.column_names[2:] if table[name].null_count < len(table)]
    if "boolean_value" not in filled:
        found = f"; its labels are in `{filled[0]}`" if filled else ""
        raise InputError(f"{file} has no values in a column `boolean_value`{found}. Give true or false for each row.")
    tables.refuse_nulls(file, table, "boolean_value")
    kind = table["boolean_value"].type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = table["boolean_value"].to_numpy()
        tables.refuse_rows(file, ~np.isin(numbers, (0, 1)), "`boolean_value` is neither 0 nor 1. Correct it.")
    return tables.cast_column(file, table, "boolean_value", pa.bool_()).to_numpy()
