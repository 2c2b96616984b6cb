"""Reading users' tables, with errors that name the file, the column and the row."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cachedsum.errors import InputError, explain, is_s3_failure
from cachedsum.storage import Location

STATIC = np.iinfo(np.int64).min
"""The time of a row that has none. It sorts before every real time."""

_MEDS_0_3_NAMES = {"patient_id": "subject_id"}
_TITLE_ROWS = 20


def _standard_name(column: str) -> str:
    name = "_".join(column.lower().split())
    return _MEDS_0_3_NAMES.get(name, name)


@contextmanager
def _parquet(file: Location) -> Iterator[pa.NativeFile]:
    try:
        with file.open() as source:
            yield source
    except (pa.ArrowInvalid, OSError) as error:
        if explain(error) or is_s3_failure(error):
            raise
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write or copy it again.") from None


def _find_columns(file: Location, names: Sequence[str], required: Sequence[str]) -> dict[str, str]:
    found = {_standard_name(name): name for name in names} | {name: name for name in names}
    for column in required:
        if column not in found:
            raise InputError(f"{file} has no column `{column}`; it has {', '.join(names)}. Rename or add the column.")
    return found


def read_parquet(file: Location, required: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """The columns under their standard names. A file without rows needs no columns."""
    with _parquet(file) as source:
        metadata = pq.read_metadata(source)
        if not metadata.num_rows:
            return pa.table({name: pa.nulls(0) for name in required})
        found = _find_columns(file, metadata.schema.to_arrow_schema().names, required)
        wanted = {name: found[name] for name in (*required, *optional) if name in found}
        repetitive = [wanted[name] for name in ("code", "text_value") if name in wanted]
        reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=repetitive)
        return reader.read(list(wanted.values()), use_threads=False).rename_columns(list(wanted))


def read_table(file: Location, required: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """A small table: Parquet, or delimited text whose cells come back as strings, null where empty."""
    if file.name.lower().endswith(".parquet"):
        return read_parquet(file, required, optional)
    try:
        text = file.read_bytes().decode("utf-8-sig")
        delimiter, lines_above, header = _find_header(file, text, required)
        lines = io.StringIO(text, newline=None).readlines()[lines_above + 1 :]
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = []
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file}, line {lines_above + 1 + reader.line_num}: more cells than the header has. "
                    f"Put quotes around text that holds a {delimiter!r}."
                )
            if any(cells):
                rows.append(cells + [""] * (len(header) - len(cells)))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
    except csv.Error as error:
        raise InputError(f"{file} is not valid CSV ({error}). Look for a quote that is not closed.") from None
    wanted = {name: header.index(name) for name in (*required, *optional) if name in header}
    return pa.table({name: pa.array([row[at] or None for row in rows], pa.string()) for name, at in wanted.items()})


def _find_header(file: Location, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The first line that names the required columns settles the delimiter, and skips any title above it."""
    for number, line in zip(range(_TITLE_ROWS), io.StringIO(text, newline=None), strict=False):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [_standard_name(cell) for cell in cells]
            if set(required) <= set(header):
                return delimiter, number, header
    raise InputError(f"{file} has no header row with the columns {', '.join(required)}. Add or rename them.")


def refuse_rows(file: Location, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
        raise InputError(f"{file}, row {bad.argmax() + 1:,}{others}: {problem}")


def cast_column(file: Location, table: pa.Table, name: str, to: pa.DataType, safe: bool = True) -> pa.ChunkedArray:
    try:
        return table[name].cast(to, safe=safe)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Arrow's own message quotes the value, which may identify a patient.
        raise InputError(f"{file}: column `{name}` is {table[name].type}, and should be {to}. Convert it.") from None


def refuse_nulls(file: Location, table: pa.Table, name: str, fix: str = "Fill it in or remove the row.") -> None:
    if table[name].null_count:
        refuse_rows(file, pc.is_null(table[name]).to_numpy(), f"`{name}` is empty. {fix}")


def subject_ids(file: Location, table: pa.Table) -> np.ndarray:
    refuse_nulls(file, table, "subject_id")
    return cast_column(file, table, "subject_id", pa.int64()).to_numpy()


def microseconds(file: Location, table: pa.Table, name: str) -> np.ndarray:
    """A time column as int64, in UTC if it has a zone, with `STATIC` for null."""
    kind = table[name].type
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_null(kind)):
        raise InputError(f"{file}: column `{name}` is {kind}, and should be a timestamp. Convert it.")
    return table[name].cast(pa.timestamp("us"), safe=False).cast(pa.int64()).fill_null(STATIC).to_numpy()


def time_zone(table: pa.Table, name: str) -> str | None:
    return getattr(table[name].type, "tz", None)
