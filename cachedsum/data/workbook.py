"""An Excel workbook's table as CSV text, so that it is read as any other."""

import csv
import io
from collections.abc import Callable

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data.delimited import HEAD_BYTES, Header


def find_sheet(file: Location, find_header: Callable[[bytes], Header]) -> tuple[bytes, Header, str]:
    """The one sheet that has the wanted columns, its header, and a remark on any others."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        sheets = {
            name: _as_csv(book.get_sheet_by_name(name).to_python(skip_empty_area=False)) for name in book.sheet_names
        }
    except CalamineError:
        raise InputError(f"{file} cannot be read as a workbook. Save it again, without a password.") from None
    headers, errors = {}, []
    for name, content in sheets.items():
        try:
            headers[name] = find_header(content[:HEAD_BYTES])
        except InputError as error:
            errors.append(str(error))
    if len(headers) != 1:
        several = f"{file} has {len(headers)} sheets with these columns. Save each as a file of its own."
        raise InputError(several if headers else max(errors, key=len))
    [(name, header)] = headers.items()
    others = sum(map(bool, sheets.values())) - 1
    return sheets[name], header, f"{others} other sheets lack its columns, and were not read." if others else ""


def _as_csv(rows: list[list]) -> bytes:
    """Excel keeps whole numbers, such as ids and item codes, as floats."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode()
