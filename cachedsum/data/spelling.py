"""Times and numbers as people spell them in tables. What a file leaves ambiguous is asked for, never guessed."""

import calendar
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.choices import DateOrder, DecimalMark, TimeUnit
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.tables import STATIC

MISSING = pa.array(["na", "n/a", "#n/a", "<na>", "null", "nan", "nat", "\\n", "-", "."])
"""What programs write into an empty cell, in lower case."""

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3_600, "days": 86_400}
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MONTHS = {name.lower()[:size]: at for at, name in enumerate(calendar.month_name) if at for size in (3, 4, 9)}
_CLOCK = (
    r"(?:(?:[t:_]|,?\s+)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?)?"
)
_DATES = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?" + date + _CLOCK, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)[-/.](?P<then>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)[.,]?[-/ ]?(?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
        r"(?P<year>(?:19|2[0-2])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    )
]
_SPACES = "[ '\u00a0\u202f\u2019]"
_NUMBERS = {
    mark: rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_SPACES})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][+-]?\d+)?$"
    for mark, other in (".,", ",.")
}

Scan = Callable[[], Iterable[pa.Table]]
"""Reads the table again from its start."""


@dataclass(frozen=True)
class Spelling:
    """What the user has said about a table. The rest is worked out from its cells."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    time_unit: TimeUnit | None = None
    """For times that are numbers. They count from 1970-01-01."""
    has_options: bool = False
    """Whether the user can be asked for those."""


def is_missing(texts: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(texts), MISSING).to_numpy(False)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(False)


def _per_row(per_text: np.ndarray, index: np.ndarray) -> np.ndarray:
    """False for an empty cell, whose index is -1."""
    return np.append(per_text, False)[index]


@dataclass
class _Column:
    file: Location
    name: str
    spelling: Spelling
    scan: Scan

    def _refuse(self, table: pa.Table, bad: np.ndarray, problem: str, option: str, otherwise: str) -> None:
        fix = f"{option}, or {otherwise}" if option and self.spelling.has_options else otherwise.capitalize()
        tables.refuse_rows(self.file, table, bad, f"`{self.name}` {problem}. {fix}.")


@dataclass
class Numbers(_Column):
    """Reads one column, part by part."""

    _mark: DecimalMark | None = None

    def read(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """float64 with NaN where there is no number, and which of those cells hold other text."""
        if not tables.is_text(table[self.name]):
            numbers = tables.cast_column(self.file, table, self.name, pa.float64(), safe=False)
            return numbers.to_numpy(), np.zeros(len(table), bool)
        if (self.spelling.decimal or self._mark) == ".":
            with suppress(pa.ArrowInvalid):
                return table[self.name].cast(pa.float64()).to_numpy(), np.zeros(len(table), bool)
        texts, index, readable = self._readings(table)
        mark = self.spelling.decimal or self._settle(table, texts, index, readable)
        digits = pc.replace_substring_regex(texts.filter(readable[mark]), rf"[^\d{mark}eE+-]", "")
        numbers = np.full(len(texts) + 1, np.nan)
        numbers[:-1][readable[mark]] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        is_text = ~readable[mark] & (~is_missing(texts) | _matches(texts, "^-$"))  # beside +, a dash is a result
        return numbers[index], _per_row(is_text, index)

    def _readings(self, table: pa.Table) -> tuple[pa.Array, np.ndarray, dict[str, np.ndarray]]:
        texts, index = tables.distinct_texts(self.file, table, self.name)
        texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")
        return texts, index, {mark: _matches(texts, pattern) for mark, pattern in _NUMBERS.items()}

    def _settle(self, table: pa.Table, texts: pa.Array, index: np.ndarray, readable: dict[str, np.ndarray]) -> str:
        ask = "Pass --decimal point or --decimal comma", "write numbers as 1234.5"
        marked = (readable["."] | readable[","]) & _matches(texts, "[.,]")
        if not marked.any():
            return "."
        self._mark = self._mark or self._find_mark()
        if self._mark is None:
            delimiter = (table.schema.metadata or {}).get(b"delimiter", b",")
            unclear = marked & _matches(texts, "," if delimiter == b"," else "[.,]")
            problem = "is spelt like 1,234 or 1.234, and no other cell shows whether that marks thousands or decimals"
            self._refuse(table, _per_row(unclear, index), problem, *ask)
            self._mark = "."
        other = marked & ~readable[self._mark]
        self._refuse(table, _per_row(other, index), "has a decimal mark that other rows do not use", *ask)
        return self._mark

    def _find_mark(self) -> DecimalMark | None:
        for part in self.scan():
            _, index, readable = self._readings(part)
            point = _per_row(readable["."] & ~readable[","], index).sum()
            comma = _per_row(readable[","] & ~readable["."], index).sum()
            if point or comma:
                return "." if point >= comma else ","
        return None


@dataclass
class Times(_Column):
    """Reads one column, part by part, as microseconds with `STATIC` for an empty cell."""

    zones: set[str | None] = field(default_factory=set)
    dates_alone: int = 0
    """How many cells had no time of day, and so stand at midnight."""
    _order: DateOrder | Literal["either"] | None = None

    @property
    def zone(self) -> str | None:
        """None if the times have none. Otherwise they have been converted to UTC."""
        return min(self.zones - {"UTC"}, key=str, default="UTC" if self.zones else None)

    def read(self, table: pa.Table) -> np.ndarray:
        column = table[self.name]
        if column.null_count == len(column):
            return np.full(len(column), STATIC)
        if self.spelling.time_unit:
            if pa.types.is_temporal(column.type):
                raise InputError(
                    f"{self.file}: `{self.name}` holds dates, and cannot be set beside times in --time-unit."
                )
            return self._read_offsets(table, self.spelling.time_unit)
        if pa.types.is_temporal(column.type):
            self.zones.add(tables.time_zone(table, self.name))
            if pa.types.is_date(column.type):
                self.dates_alone += len(column) - column.null_count
            return tables.microseconds(self.file, table, self.name)
        texts, index = tables.distinct_texts(self.file, table, self.name)
        try:
            times = texts.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy()
            zones: list[str | None] = [None]
        except pa.ArrowInvalid:
            times, zones = self._read_slowly(table, texts, index)
        self.zones.update(zones)
        if None in self.zones and len(self.zones) > 1:
            raise InputError(f"{self.file}: only some of `{self.name}` have a time zone. Give one to all or to none.")
        self.dates_alone += _per_row((times != STATIC) & ~_matches(texts, r":|\s\d+\.\d\d"), index).sum()
        return np.append(times, STATIC)[index]

    def _read_offsets(self, table: pa.Table, unit: TimeUnit) -> np.ndarray:
        numbers, is_text = Numbers(self.file, self.name, self.spelling, self.scan).read(table)
        microseconds = numbers * _SECONDS[unit] * 1e6
        bad = is_text | (abs(microseconds) > 2.5e17)
        self._refuse(table, bad, f"is not a number of {unit}", "Drop --time-unit", "correct it")
        self.zones.add(None)
        return np.where(np.isnan(numbers), STATIC, np.nan_to_num(microseconds).round().astype(np.int64))

    def _read_slowly(self, table: pa.Table, texts: pa.Array, index: np.ndarray) -> tuple[np.ndarray, list[str | None]]:
        times, zones = np.full(len(texts), STATIC), []
        for at in np.flatnonzero(~is_missing(texts)).tolist():
            text = texts[at].as_py()
            parts = _parts(text)
            if "first" in parts:
                first, then = parts["first"], parts["then"]
                if int(first) != int(then):
                    self._order = self._order or self.spelling.date_order or self._find_order()
                    if self._order == "either":
                        problem = "could have the day or the month first, and no other row shows which"
                        options = "Pass --date-order dmy or --date-order mdy", "write dates as 2024-12-31"
                        self._refuse(table, index == at, problem, *options)
                parts |= {"month": first, "day": then} if self._order == "mdy" else {"day": first, "month": then}
            try:
                times[at] = _microseconds(parts)
            except (KeyError, ValueError):
                self._refuse_time(table, index == at, text, "first" in parts)
            zone = parts.get("zone")
            zones.append("UTC" if zone and re.fullmatch(r"z|utc|gmt|[+-][0:]+", zone) else zone)
        return times, zones

    def _refuse_time(self, table: pa.Table, rows: np.ndarray, text: str, depends_on_order: bool) -> None:
        fix = "write times as 2024-12-31 23:59"
        if re.fullmatch(r"[+-]?[\d]+([.,]\d+)?", text):
            self._refuse(table, rows, "is a number, not a date", "Pass --time-unit if it counts from a start", fix)
        if re.match(r"\d\d?[-/. ](\d\d?|[A-Za-z]+)[-/. ]\d\d\b", text):
            self._refuse(table, rows, "has a year of two digits, whose century is unknown", "", fix)
        order = f" in the order {self._order}" if depends_on_order and self._order else ""
        self._refuse(table, rows, f"is not a date{order}, or a date and time", "", fix)

    def _find_order(self) -> DateOrder | Literal["either"]:
        for part in self.scan():
            for text in tables.distinct_texts(self.file, part, self.name)[0].to_pylist():
                parts = _parts(text)
                if "first" in parts and max(int(parts["first"]), int(parts["then"])) > 12:
                    return "dmy" if int(parts["first"]) > 12 else "mdy"
        return "either"


def _parts(text: str) -> dict[str, str]:
    text = " ".join(text.lower().split())
    match = next(filter(None, (date.fullmatch(text) for date in _DATES)), None)
    return {name: part for name, part in match.groupdict().items() if part} if match else {}


def _microseconds(parts: dict[str, str]) -> int:
    def number(name: str) -> int:
        return int(parts.get(name, 0))

    month, hour = _MONTHS.get(parts["month"]) or int(parts["month"]), number("hour")
    if "half" in parts:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    fraction = int(parts.get("fraction", "").ljust(6, "0")[:6])
    local = datetime(number("year"), month, number("day"), hour, number("minute"), number("second"), fraction)
    east = timedelta(hours=number("east"), minutes=number("east_minutes")) * (-1 if parts.get("sign") == "-" else 1)
    return (local - _EPOCH - east) // _MICROSECOND
