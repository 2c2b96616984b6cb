"""An Excel workbook's table as CSV text, so that it is read as any other."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data.delimited import HEAD_BYTES, Header, standard_name

ENDINGS = (".xlsx", ".xlsm", ".xls")


def find_sheet(
    file: Location, find_header: Callable[[bytes], Header], preferred: Sequence[str], mark: str
) -> tuple[bytes, Header, str]:
    """The one sheet that has the required columns, its header, and a remark on any others.

    Of several, it is the one that has a `preferred` column too. Numbers are written with this decimal `mark`.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        opened = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        cells = {name: sheet.to_python(skip_empty_area=False) for name, sheet in opened.items()}
    except CalamineError:
        raise InputError(f"{file} cannot be read as a workbook. Save it again, without a password.") from None
    sheets, headers, errors = {name: _as_csv(rows, mark) for name, rows in cells.items()}, {}, []
    for name, content in sheets.items():
        try:
            headers[name] = replace(find_header(content[:HEAD_BYTES]), decimal_mark=mark)
        except InputError as error:
            errors.append(str(error))
    wanted = set(map(standard_name, preferred))
    headers = {
        name: header for name, header in headers.items() if wanted & set(map(standard_name, header.names))
    } or headers
    if len(headers) != 1:
        several = f"{file} has {len(headers)} sheets with these columns. Save each as a file of its own."
        raise InputError(several if headers else max(errors, key=len))
    [(name, header)] = headers.items()
    others = sum(map(bool, sheets.values())) - 1
    return sheets[name], header, f"{others} other sheets lack its columns, and were not read." if others else ""


def _as_csv(rows: list[list], mark: str) -> bytes:
    def spelt(cell: object) -> object:
        if isinstance(cell, float):  # Excel keeps whole numbers, such as ids and item codes, as floats
            return int(cell) if cell.is_integer() and abs(cell) < 1e15 else repr(cell).replace(".", mark)
        return f"{cell.total_seconds():f}s" if isinstance(cell, timedelta) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(spelt, row) for row in rows)
    return text.getvalue().encode()
