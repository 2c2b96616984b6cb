"""Streaming a table that is saved as delimited text, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location

ROW = "#row"
"""The column that holds each row's number in its file, as a spreadsheet shows it."""

_MEDS_0_3_NAMES = {"patient_id": "subject_id"}
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_FEWEST_CELLS_OF_DATA = 3
_HEAD_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 23
_OPEN_QUOTE = "Look for a quote that is not closed."


def standard_name(column: str) -> str:
    name = "_".join(re.split(r"[\s_-]+", column.strip().lower()))
    return _MEDS_0_3_NAMES.get(name, name)


def find_columns(file: Location, names: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """The place of each wanted column that is there, under its exact name or else in any letter case and spacing."""
    found = {}
    for column in wanted:
        places = [at for at, name in enumerate(names) if name.strip() == column]
        places = places or [at for at, name in enumerate(names) if standard_name(name) == standard_name(column)]
        if len(places) > 1:
            raise InputError(f"{file} has {len(places)} columns named `{column}`. Rename or remove all but one.")
        if places:
            found[column] = places[0]
    return found


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    row: int
    end: int
    """The byte at which the data begins."""


def _find_header(file: Location, required: Sequence[str], fix: str) -> _Header:
    """The first line that names the required columns settles the delimiter, and skips any title above it."""
    with file.stream() as stream:
        lines = stream.read(_HEAD_BYTES).splitlines(keepends=True)[:_TITLE_ROWS]
    wanted, nearest = set(map(standard_name, required)), list[str]()
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line.decode("utf-8-sig")], delimiter=delimiter, skipinitialspace=True), [])
            if wanted <= set(map(standard_name, names)):
                _check_titles(file, lines[: number - 1], delimiter, len(names))
                return _Header(delimiter, names, number, sum(map(len, lines[:number])))
            # Shown only if it is surely a header, as any other line is patient data, with an id or a date in it.
            has_number = any(re.search(r"\d\d|^\d", name) for name in names)
            is_header = wanted & set(map(standard_name, names)) and not has_number
            if is_header and len(names) > len(nearest):
                nearest = names
    found = f"; it has {', '.join(nearest)}" if nearest else ""
    raise InputError(f"{file} has no header row with the columns {', '.join(required)}{found}. {fix}")


def _check_titles(file: Location, lines: list[bytes], delimiter: str, width: int) -> None:
    for number, cells in enumerate(csv.reader((line.decode("utf-8-sig") for line in lines), delimiter=delimiter), 1):
        if len(cells) == width and sum(bool(cell.strip()) for cell in cells) >= _FEWEST_CELLS_OF_DATA:
            raise InputError(
                f"{file}, row {number}: this looks like data, above the header. Move it down or remove it."
            )


def stream(file: Location, required: Sequence[str], optional: Sequence[str], fix: str) -> Iterator[pa.Table]:
    """At least one table. Cells are trimmed strings, null where empty. `fix` is the advice for a missing column."""
    try:
        header = _find_header(file, required, fix)
        wanted = find_columns(file, header.names, [*required, *optional])
        is_checked = False
        for cells, numbers in _records(file, header):
            if not is_checked and _may_have_swallowed_rows(cells):
                _check_quotes(file, header)
                is_checked = True
            cells = list(map(_trimmed, cells))
            table = pa.table({name: cells[at] for name, at in wanted.items()} | {ROW: numbers})
            if all(column.null_count for column in cells):
                table = table.filter(np.any([column.is_valid().to_numpy(False) for column in cells], axis=0))
            yield table.replace_schema_metadata({"delimiter": header.delimiter})
    except (UnicodeDecodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise InputError(f"{file} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
        raise InputError(f"{file} is not valid CSV. {_OPEN_QUOTE}") from None
    except OSError as error:
        if not re.search("zlib|Truncated", str(error)):
            raise
        raise InputError(f"{file} cannot be decompressed ({error}). Copy it again, or correct its name.") from None


def _records(file: Location, header: _Header) -> Iterator[tuple[list[pa.Array], np.ndarray]]:
    names = list(map(str, range(len(header.names))))
    blank: list[int] = []
    malformed: list[arrow_csv.InvalidRow] = []

    def on_malformed(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f' \t"\x1a{header.delimiter}'):
            malformed.append(row)
            return "error"
        blank.append(row.number - len(blank))
        return "skip"

    yield [pa.array([], pa.string())] * len(names), np.empty(0, np.int64)
    options = (
        arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_malformed,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    count = 0
    try:
        with file.stream() as source:
            source.read(header.end)
            for batch in arrow_csv.open_csv(source, *options):
                numbers = count + 1 + np.arange(len(batch))
                count += len(batch)
                yield batch.columns, header.row + numbers + np.searchsorted(blank, numbers, "right")
    except pa.ArrowInvalid as error:
        if malformed:
            row = malformed[0]
            fix = f"Put quotes around text that holds a {header.delimiter!r}, directly after the separator."
            if row.actual_columns < row.expected_columns:
                fix = f"Complete or remove the row. {_OPEN_QUOTE}"
            raise InputError(
                f"{file}, row {header.row + row.number:,}: the header has {row.expected_columns} cells, and this row "
                f"{row.actual_columns}. {fix}"
            ) from None
        if "Empty CSV" not in str(error):
            raise


def _may_have_swallowed_rows(cells: list[pa.Array]) -> bool:
    contents = (column.buffers()[2].to_pybytes() for column in cells if len(column) and column.buffers()[2])
    return any(b"\n" in content or b"\r" in content for content in contents)


def _check_quotes(file: Location, header: _Header) -> None:
    """Arrow lets a quote that is not closed run on over the rows below it. Python's reader can be strict."""
    with file.stream() as source:
        source.read(header.end)
        text = io.TextIOWrapper(source, "utf-8", newline="")
        row = header.row
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
        try:
            for _ in csv.reader(text, delimiter=header.delimiter, strict=True):
                row += 1
        except csv.Error:
            raise InputError(f"{file}, row {row + 1:,}: not valid CSV. {_OPEN_QUOTE}") from None


def _trimmed(cells: pa.Array) -> pa.Array:
    if pc.any(pc.starts_with(cells, ' "')).as_py():  # Arrow sees a quote only directly after the separator
        cells = pc.replace_substring_regex(cells, r'^ "(.*)"$', r"\1")
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)
