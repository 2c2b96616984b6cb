"""Reading users' tables, with errors that name the file, the column and the row."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cachedsum.base.errors import InputError, explain, is_s3_failure
from cachedsum.base.storage import Location
from cachedsum.data import delimited, workbook
from cachedsum.data.delimited import ROW

STATIC = np.iinfo(np.int64).min
"""The time of a row that has none. It sorts before every real time."""

ENDINGS = (".parquet", ".pq", ".csv", ".csv.gz", ".tsv", ".tsv.gz")

ZONE_NOTE = "cachedsum.time_zone"
"""MEDS allows no zone in a column of times. So the files that we write note theirs: `UTC`, or `none`."""

_RENAME = "Add or rename the column."
_BATCH_ROWS = 250_000
_SAMPLED_BYTES = 1 << 20


@contextmanager
def _parquet(file: Location) -> Iterator[pa.NativeFile]:
    try:
        with file.open() as source:
            yield source
    except (pa.ArrowInvalid, OSError) as error:
        if explain(error) or is_s3_failure(error):
            raise
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write or copy it again.") from None


def find_columns(
    file: Location, names: Sequence[str], required: Sequence[str], optional: Sequence[str] = (), fix: str = _RENAME
) -> dict[str, str]:
    """The stored name of each wanted column that is there: its exact name, or else in any letter case and spacing."""
    found, spellings = {}, defaultdict[str, list[str]](list)
    for name in names:
        spellings[delimited.standard_name(name)].append(name)
    for column in (*required, *optional):
        alike = spellings[delimited.standard_name(column)]
        matches = [name for name in alike if name.strip() == column] or alike
        if len(matches) > 1:
            raise InputError(f"{file} has {len(matches)} columns named `{column}`. Rename or remove all but one.")
        if matches:
            found[column] = matches[0]
        elif column in required:
            raise InputError(f"{file} has no column `{column}`; it has {', '.join(names)}. {fix}")
    return found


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
        wanted = find_columns(file, metadata.schema.to_arrow_schema().names, required, optional)
        repetitive = [wanted[name] for name in ("code", "text_value") if name in wanted]
        reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=repetitive)
        table = reader.read(list(wanted.values()), use_threads=False).rename_columns(list(wanted))
        return _with_noted_zone(table, metadata)


def files_of(source: Location) -> list[Location]:
    """The file itself, or the tables in a folder."""
    return [source] if source.is_file() else list(source.files(ENDINGS))


def read_table(file: Location, required: Sequence[str], optional: Sequence[str] = (), fix: str = _RENAME) -> pa.Table:
    return TableFile.open(file, required, fix).read([*required, *optional])


@dataclass(frozen=True)
class TableFile:
    """A user's table in Parquet, Excel's format or delimited text. In the last two, all cells are strings."""

    file: Location
    names: list[str]
    _stream: Callable[[list[str]], Iterator[pa.Table]]
    remark: str = ""
    """What the user may want to know of how it is read."""

    @classmethod
    def open(
        cls,
        file: Location,
        required: Sequence[str],
        fix: str = _RENAME,
        encoding: str | None = None,
        tabs_have_quotes: bool = True,
        decimal: str | None = None,
        preferred: Sequence[str] = (),
    ) -> Self:
        """`fix` is the advice for a missing column. `decimal` and `preferred` are for `workbook.find_sheet`."""
        if file.name.lower().endswith((".parquet", ".pq")):
            with _parquet(file) as source:
                metadata = pq.read_metadata(source)
            names = metadata.schema.to_arrow_schema().names if metadata.num_rows else list(required)
            find_columns(file, names, required, fix=fix)
            return cls(file, names, partial(_stream_parquet, file))
        find_header = partial(delimited.find_header, str(file), required=required, fix=fix)
        with _text(file):
            if file.name.lower().endswith(workbook.ENDINGS):
                content, header, remark = workbook.find_sheet(file, find_header, preferred, decimal or ".")
                return cls(
                    file,
                    header.names,
                    lambda _: delimited.stream(str(file), lambda: pa.BufferReader(content), header),
                    remark,
                )
            encoding = codecs.lookup(encoding or _encoding_of(file)).name

            def open_text() -> pa.NativeFile:
                return pa.transcoding_input_stream(file.stream(), encoding, "utf-8")

            with open_text() as text:
                header = find_header(text.read(delimited.HEAD_BYTES))
        header = replace(header, has_quotes=tabs_have_quotes or header.delimiter != "\t")
        remark = "" if encoding.startswith("utf") else f"It was read as {encoding}."
        return cls(file, header.names, lambda _: delimited.stream(str(file), open_text, header), remark)

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """At least one. Each has those of the columns that the file has, under these names, and `ROW`."""
        stored = find_columns(self.file, self.names, (), columns) | {ROW: ROW}
        with _text(self.file):
            for part in self._stream(list(set(stored.values()) - {ROW})):
                yield (
                    part.select(list(stored.values()))
                    .rename_columns(list(stored))
                    .replace_schema_metadata(part.schema.metadata)
                )

    def read(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self.parts(columns))


def _encoding_of(file: Location) -> str:
    from charset_normalizer import from_bytes

    with file.stream() as stream:
        head = stream.read(_SAMPLED_BYTES)
    whole_lines = head if len(head) < _SAMPLED_BYTES else head.rpartition(b"\n")[0]
    # Other code pages cannot be told from these by a few letters, and have to be named.
    if not (guess := from_bytes(whole_lines, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()):
        raise UnicodeError
    return guess.encoding


@contextmanager
def _text(file: Location) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise delimited.NoTableError(
            f"{file} is not text in one encoding that is known. Save it as CSV in UTF-8, or give `import csv` its "
            "encoding, as in --encoding cp1252."
        ) from None
    except OSError as error:
        if not re.search("zlib|bz2|Truncated", str(error)):
            raise
        raise InputError(f"{file} cannot be decompressed ({error}). Copy it again, or correct its name.") from None


def _stream_parquet(file: Location, columns: list[str]) -> Iterator[pa.Table]:
    with _parquet(file) as source:
        reader, count = pq.ParquetFile(source, pre_buffer=False), 0
        if not reader.metadata.num_rows:
            yield pa.table({name: pa.nulls(0) for name in columns} | {ROW: np.empty(0, np.int64)})
        for batch in reader.iter_batches(_BATCH_ROWS, columns=columns) if reader.metadata.num_rows else ():
            part = pa.table(batch).append_column(ROW, [count + 1 + np.arange(len(batch))])
            count += len(batch)
            yield _with_noted_zone(part.replace_schema_metadata(), reader.metadata)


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
    if pa.types.is_floating(table[name].type):
        numbers = table[name].to_numpy()
        refuse_rows(file, table, np.isnan(numbers), f"`{name}` is NaN. Fill it in or remove the row.")
        is_exact = (numbers == numbers.round()) & (abs(numbers) <= 2 ** (np.finfo(numbers.dtype).nmant + 1))
        refuse_rows(file, table, ~is_exact, f"`{name}` has a fraction, or has been rounded. Store the ids as integers.")
    elif is_text(table[name]):
        texts, index = distinct_texts(file, table, name)
        is_whole = pc.match_substring_regex(texts, r"^-?\d{1,19}$").to_numpy(False)[index]
        refuse_rows(file, table, ~is_whole, f"`{name}` is not a whole number. `cachedsum import csv` numbers such ids.")
    return cast_column(file, table, name, pa.int64()).to_numpy()


def numeric_values(file: Location, table: pa.Table) -> np.ndarray:
    """float32, with NaN where there is none. The column may be absent."""
    if "numeric_value" not in table.column_names:
        return np.full(len(table), np.nan, np.float32)
    return cast_column(file, table, "numeric_value", pa.float32(), safe=False).to_numpy()


def microseconds(file: Location, table: pa.Table, name: str) -> np.ndarray:
    """A time column as int64, in UTC if it has a zone, with `STATIC` for null."""
    kind = table[name].type
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        what = "a duration" if pa.types.is_duration(kind) else "text" if is_text(table[name]) else f"of the type {kind}"
        fix = "Convert the column, or let `cachedsum import csv` do that."
        refuse_rows(file, table, table[name].is_valid().to_numpy(), f"`{name}` is {what}, and not a timestamp. {fix}")
        return np.full(len(table), STATIC)
    if getattr(kind, "unit", "") in ("s", "ms"):
        seconds = table[name].cast(pa.timestamp("s"), safe=False).cast(pa.int64()).fill_null(0).to_numpy()
        refuse_rows(file, table, abs(seconds) > 4e11, f"`{name}` is over 10,000 years from today. Check its unit.")
    return table[name].cast(pa.timestamp("us"), safe=False).cast(pa.int64()).fill_null(STATIC).to_numpy()


def time_zone(table: pa.Table, name: str) -> str | None:
    return getattr(table[name].type, "tz", None)
