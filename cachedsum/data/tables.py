"""Reading users' tables, with errors that name the file, the column and the row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cachedsum.base.errors import InputError, explain, is_s3_failure
from cachedsum.base.storage import Location
from cachedsum.data import delimited
from cachedsum.data.delimited import ROW

STATIC = np.iinfo(np.int64).min
"""The time of a row that has none. It sorts before every real time."""

ENDINGS = (".parquet", ".pq", ".csv", ".csv.gz", ".tsv", ".tsv.gz")

ZONE_NOTE = "cachedsum.time_zone"
"""MEDS allows no zone in a column of times. So the files that we write note theirs: `UTC`, or `none`."""

_RENAME = "Add or rename the column."
_BATCH_ROWS = 250_000


@contextmanager
def _parquet(file: Location) -> Iterator[pa.NativeFile]:
    try:
        with file.open() as source:
            yield source
    except (pa.ArrowInvalid, OSError) as error:
        if explain(error) or is_s3_failure(error):
            raise
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write or copy it again.") from None


def _stored_names(
    file: Location, names: list[str], required: Sequence[str], optional: Sequence[str], fix: str = _RENAME
) -> dict[str, str]:
    found = delimited.find_columns(file, names, [*required, *optional])
    for column in required:
        if column not in found:
            raise InputError(f"{file} has no column `{column}`; it has {', '.join(names)}. {fix}")
    return {column: names[at] for column, at in found.items()}


def zone_note(is_utc: bool) -> dict[str, str]:
    return {ZONE_NOTE: "UTC" if is_utc else "none"}


def _with_noted_zone(table: pa.Table, metadata: pq.FileMetaData) -> pa.Table:
    if (metadata.metadata or {}).get(ZONE_NOTE.encode()) != b"UTC":
        return table
    for at, column in enumerate(table.schema):
        if pa.types.is_timestamp(column.type):
            table = table.set_column(at, column.name, table[at].cast(pa.timestamp(column.type.unit, "UTC")))
    return table


def read_parquet(file: Location, required: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """The columns under the names that were asked for. A file without rows needs no columns."""
    with _parquet(file) as source:
        metadata = pq.read_metadata(source)
        if not metadata.num_rows:
            return pa.table({name: pa.nulls(0) for name in required})
        wanted = _stored_names(file, metadata.schema.to_arrow_schema().names, required, optional)
        repetitive = [wanted[name] for name in ("code", "text_value") if name in wanted]
        reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=repetitive)
        table = reader.read(list(wanted.values()), use_threads=False).rename_columns(list(wanted))
        return _with_noted_zone(table, metadata)


def files_of(source: Location) -> list[Location]:
    """The file itself, or the tables in a folder."""
    return [source] if source.is_file() else list(source.files(ENDINGS))


def read_table(file: Location, required: Sequence[str], optional: Sequence[str] = (), fix: str = _RENAME) -> pa.Table:
    """A whole table with the column `ROW`: Parquet, or delimited text, whose cells are strings."""
    return pa.concat_tables(stream_table(file, required, optional, fix))


def stream_table(
    file: Location, required: Sequence[str], optional: Sequence[str] = (), fix: str = _RENAME
) -> Iterator[pa.Table]:
    """`read_table` in parts, of which there is at least one."""
    if not file.name.lower().endswith((".parquet", ".pq")):
        yield from delimited.stream(file, required, optional, fix)
        return
    with _parquet(file) as source:
        reader, count = pq.ParquetFile(source, pre_buffer=False), 0
        if not reader.metadata.num_rows:
            yield pa.table({name: pa.nulls(0) for name in required} | {ROW: np.empty(0, np.int64)})
            return
        wanted = _stored_names(file, reader.schema_arrow.names, required, optional, fix)
        for batch in reader.iter_batches(_BATCH_ROWS, columns=list(set(wanted.values()))):
            numbers = count + 1 + np.arange(len(batch))
            count += len(batch)
            part = pa.table({name: batch[stored] for name, stored in wanted.items()} | {ROW: numbers})
            yield _with_noted_zone(part, reader.metadata)


def row_number(table: pa.Table, index: int) -> int:
    return table[ROW][index].as_py() if ROW in table.column_names else index + 1


def refuse_rows(file: Location, table: pa.Table, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        others = f" (and at least {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
        raise InputError(f"{file}, row {row_number(table, int(bad.argmax())):,}{others}: {problem}")


def cast_column(file: Location, table: pa.Table, name: str, to: pa.DataType, safe: bool = True) -> pa.ChunkedArray:
    try:
        return table[name].cast(to, safe=safe)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Arrow's own message quotes the value, which may identify a patient.
        raise InputError(f"{file}: column `{name}` is {table[name].type}, and should be {to}. Convert it.") from None


def distinct_texts(file: Location, table: pa.Table, name: str) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct values as text, and each row's index among them, which is -1 for null."""
    column = table[name]
    if not pa.types.is_dictionary(column.type):
        column = cast_column(file, table, name, pa.string()).dictionary_encode()
    column = column.cast(pa.dictionary(pa.int32(), pa.string())).combine_chunks()
    return column.dictionary, column.indices.fill_null(-1).to_numpy()


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def refuse_nulls(file: Location, table: pa.Table, name: str) -> None:
    if table[name].null_count:
        is_null = pc.is_null(table[name]).to_numpy()
        refuse_rows(file, table, is_null, f"`{name}` is empty. Fill it in or remove the row.")


def integers(file: Location, table: pa.Table, name: str) -> np.ndarray:
    refuse_nulls(file, table, name)
    return cast_column(file, table, name, pa.int64()).to_numpy()


def numeric_values(file: Location, table: pa.Table) -> np.ndarray:
    """float32, with NaN where there is none. The column may be absent."""
    if "numeric_value" not in table.column_names:
        return np.full(len(table), np.nan, np.float32)
    return cast_column(file, table, "numeric_value", pa.float32(), safe=False).to_numpy()


def microseconds(file: Location, table: pa.Table, name: str) -> np.ndarray:
    """A time column as int64, in UTC if it has a zone, with `STATIC` for null."""
    kind = table[name].type
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_null(kind)):
        raise InputError(f"{file}: column `{name}` is {kind}, and should be a timestamp. Convert it.")
    return table[name].cast(pa.timestamp("us"), safe=False).cast(pa.int64()).fill_null(STATIC).to_numpy()


def time_zone(table: pa.Table, name: str) -> str | None:
    return getattr(table[name].type, "tz", None)
