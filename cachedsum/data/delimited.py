"""Streaming a table that is saved as delimited text, whatever its separator and whatever stands above its header."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cachedsum.base.errors import InputError

ROW = "#row"
"""The column that holds each row's number in its file, as a spreadsheet shows it."""
HEAD_BYTES = 1 << 20
MAX_ROW_BYTES = 1 << 22

_MEDS_0_3_NAMES = {"patient_id": "subject_id"}
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_FEWEST_CELLS_OF_DATA = 3
_OPEN_QUOTE = "Look for a quote that is not closed."


class NoTableError(InputError):
    """The file is prose, or no text at all."""


def standard_name(column: str) -> str:
    name = "_".join(re.split(r"[\s_-]+", column.strip().lower()))
    return _MEDS_0_3_NAMES.get(name, name)


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    row: int
    end: int
    """The byte at which the data begins."""
    has_quotes: bool = True
    decimal_mark: str = ""
    """If it is known."""


def find_header(place: str, head: bytes, required: Sequence[str], fix: str) -> Header:
    """The first line that names the required columns settles the delimiter, and skips any title above it."""
    lines = head.splitlines(keepends=True)[:_TITLE_ROWS]
    texts = [line[: csv.field_size_limit()].decode("utf-8-sig", "replace") for line in lines]
    rows = {
        mark: [next(csv.reader([text], delimiter=mark, skipinitialspace=True), []) for text in texts]
        for mark in _DELIMITERS
    }
    wanted, nearest = set(map(standard_name, required)), list[str]()
    for number in range(1, len(lines) + 1):
        for delimiter in _DELIMITERS:
            *titles, names = rows[delimiter][:number]
            if wanted <= set(map(standard_name, names)):
                for row, cells in enumerate(titles, 1):
                    if len(cells) == len(names) and sum(map(bool, map(str.strip, cells))) >= _FEWEST_CELLS_OF_DATA:
                        raise InputError(
                            f"{place}, row {row}: this looks like data, above the header. Move it down or remove it."
                        )
                return Header(delimiter, [name.strip() for name in names], number, sum(map(len, lines[:number])))
            # Shown only if it is surely a header, as any other line is patient data, with an id or a date in it.
            has_number = any(re.search(r"\d\d|^\d", name) for name in names)
            if wanted & set(map(standard_name, names)) and not has_number and len(names) > len(nearest):
                nearest = names
    widths = [{len(cells) for cells in of_mark[-5:] if cells} for of_mark in rows.values()]
    is_table = any(len(of_mark) == 1 and max(of_mark) >= _FEWEST_CELLS_OF_DATA for of_mark in widths)
    found = f"; it has {', '.join(nearest)}" if nearest else ""
    problem = f"{place} has no header row with the columns {', '.join(required)}{found}. {fix}"
    raise InputError(problem) if is_table else NoTableError(problem)


def stream(place: str, open_text: Callable[[], pa.NativeFile], header: Header) -> Iterator[pa.Table]:
    """At least one table, from UTF-8 text. Cells are trimmed strings, null where empty."""
    places = list(map(str, range(len(header.names))))
    blank: list[int] = []
    malformed: list[arrow_csv.InvalidRow] = []

    def on_malformed(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f' \t"\x1a{header.delimiter}'):
            malformed.append(row)
            return "error"
        blank.append(row.number - len(blank))
        return "skip"

    def table_of(columns: list[pa.Array], numbers: np.ndarray) -> pa.Table:
        _refuse_swallowed_rows(place, columns, numbers, header.delimiter)
        columns = list(map(_trimmed, columns))
        notes = {"delimiter": header.delimiter, "mark": header.decimal_mark}
        table = pa.table([*columns, numbers], [*header.names, ROW], metadata=notes)
        if all(column.null_count for column in columns):
            return table.filter(np.any([column.is_valid().to_numpy(False) for column in columns], axis=0))
        return table

    yield table_of([pa.array([], pa.string())] * len(places), np.empty(0, np.int64))
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=places)
    parsing = arrow_csv.ParseOptions(
        delimiter=header.delimiter,
        quote_char=header.has_quotes and '"',
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=on_malformed,
    )
    types = dict.fromkeys(places, pa.string())
    converting, count = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True), 0
    try:
        with open_text() as source:
            source.read(header.end)
            for batch in arrow_csv.open_csv(source, reading, parsing, converting):
                numbers = count + 1 + np.arange(len(batch))
                count += len(batch)
                yield table_of(batch.columns, header.row + numbers + np.searchsorted(blank, numbers, "right"))
    except pa.ArrowInvalid as error:
        if malformed:
            row = malformed[0]
            fix = f"Put quotes around text that holds a {header.delimiter!r}, directly after the separator."
            if row.actual_columns < row.expected_columns:
                fix = f"Complete or remove the row. {_OPEN_QUOTE}"
            raise InputError(
                f"{place}, row {header.row + row.number:,}: the header has {row.expected_columns} cells, and this row "
                f"{row.actual_columns}. {fix}"
            ) from None
        if "straddl" in str(error):
            row_number, limit = header.row + count + len(blank) + 1, MAX_ROW_BYTES >> 20
            raise InputError(
                f"{place}, row {row_number:,} is longer than {limit} MB, the limit. {_OPEN_QUOTE}"
            ) from None
        if "UTF8" in str(error):
            raise UnicodeError from None
        if "Empty CSV" not in str(error):
            raise InputError(f"{place} is not valid CSV. {_OPEN_QUOTE}") from None


def _refuse_swallowed_rows(place: str, columns: list[pa.Array], numbers: np.ndarray, delimiter: str) -> None:
    """A stray quote runs on over the rows below it. Unlike the lines of a note, those are shaped as their own row."""
    for number, column in enumerate(columns):
        if np.frombuffer(column.buffers()[2] or b"", np.uint8).min(initial=255) > ord("\r"):
            continue
        for at in np.flatnonzero(pc.match_substring_regex(column, r"[\r\n]").fill_null(False)).tolist():
            lines = [line.split(delimiter) for line in column[at].as_py().splitlines()]
            row = [earlier[at].as_py() or "" for earlier in columns[:number]] or lines[0]
            for cells in lines[bool(number) :]:
                if len(cells) in (max(number + 1, 2), len(columns)):
                    alike = sum(_shape(one) == _shape(other) for one, other in zip(row, cells, strict=False))
                    if alike > cells[min(1, len(cells) - 1)].startswith(" "):  # as after a comma in prose
                        raise InputError(
                            f"{place}, row {numbers[at]:,}: a quote runs on over the rows below. {_OPEN_QUOTE}"
                        )


def _shape(cell: str) -> str:
    return re.sub(r"[^\W_]+", lambda word: "word" if word[0].isalpha() else "number", cell.strip(' "'))


def _trimmed(cells: pa.Array) -> pa.Array:
    _, offsets, content = cells.buffers()
    if not content:
        return cells
    # Nearly always, each cell begins and ends with a visible character, which is quick to see.
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1)
    edges = np.frombuffer(content, np.uint8).take(np.concatenate([bounds[:-1], bounds[1:] - 1]), mode="clip")
    if edges.min() > ord(" ") and edges.max() < 128:
        return cells
    # Arrow sees a quote only directly after the separator.
    trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r'^ "(.*)"$', r"\1"))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
