"""Times as people spell them in tables: dates, durations and offsets."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.durations import DAY, HOUR, MINUTE
from cachedsum.base.errors import InputError
from cachedsum.data import tables
from cachedsum.data.spelling import Cells, Numbers, is_missing, matches, per_row
from cachedsum.data.tables import STATIC

_SECOND = 1_000_000
_UNITS = {"seconds": _SECOND, "minutes": MINUTE, "hours": HOUR, "days": DAY, "excel": DAY}
_EXCEL_1970, _EXCEL_2000, _EXCEL_2030 = 25_569, 36_526, 47_484
_MONTHS = {name.lower()[:size]: at for at, name in enumerate(calendar.month_name) if at for size in (3, 4, 9)}
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATES = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?" + pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)[-/.](?P<then>\d\d?)[-/.]{_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)[.,]?[-/ ]?{_YEAR}",
        rf"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
        r"(?P<year>(?:19|2[0-2])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    )
]
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?",
    re.ASCII,
)
_DATE_AND_CLOCK = (
    r"(?s)^(?:(?P<compact>\d{8})t?(?P<hl7>\d{4}.*)"  # HL7 writes the clock straight after the date
    r"|(?P<date>.*?\d)(?:[t:_]|,? )(?P<clock>\d\d?[:.]\d\d.*)|(?P<alone>.*))$"
)
_LENGTHS = {
    "weeks?|w": 7 * DAY,
    "days?|d": DAY,
    "hours?|hrs?|h": HOUR,
    "minutes?|mins?": MINUTE,
    "seconds?|secs?|s": _SECOND,
}
_DURATION = re.compile("".join(rf"(?:(\d+(?:\.\d+|,\d\d?)?) ?(?:{words}),? ?)?" for words in _LENGTHS), re.ASCII)


@dataclass
class Times(Cells):
    """As microseconds, with `STATIC` for an empty cell. A duration or an offset counts from 1970-01-01."""

    zones: set[str | None] = field(default_factory=set)
    is_relative: bool = False
    dates_alone: int = 0
    """How many cells had no time of day, and so stand at midnight."""
    _order: str | None = None
    _offsets: Numbers | None = None

    @property
    def zone(self) -> str | None:
        """None if the times have none. Otherwise they have been converted to UTC."""
        return min(self.zones - {"UTC"}, key=str, default="UTC" if self.zones else None)

    def read(self, table: pa.Table, name: str) -> np.ndarray:
        column = table[name]
        if column.null_count == len(column):
            return np.full(len(column), STATIC)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            if self.spelling.time_unit not in (None, "excel"):
                raise InputError(f"{self.file}: `{name}` holds dates, and cannot be set beside times in --time-unit.")
            self.zones.add(tables.time_zone(table, name))
            self.dates_alone += (len(column) - column.null_count) * pa.types.is_date(column.type)
            return tables.microseconds(self.file, table, name)
        if not self.spelling.time_unit and not self.is_relative and column.type in (pa.string(), pa.large_string()):
            with suppress(pa.ArrowInvalid):  # ISO times without a zone need nothing of ours
                times = column.cast(pa.timestamp("us")).cast(pa.int64()).fill_null(STATIC).to_numpy()
                self.dates_alone += pc.sum(pc.equal(pc.binary_length(column), 10)).as_py()
                return self._with_zones(times, {None}, name)
        return self._read_relative(table, name) if self._is_relative(table, name) else self._read_dates(table, name)

    def _with_zones(self, times: np.ndarray, zones: set[str | None], name: str) -> np.ndarray:
        self.zones |= zones
        if None in self.zones and len(self.zones) > 1:
            raise InputError(f"{self.file}: only some of `{name}` have a time zone. Give one to all or to none.")
        return times

    def _is_relative(self, table: pa.Table, name: str) -> bool:
        """The first cell decides, and any other that differs is then refused."""
        first = table[name].drop_null()[:100].cast(pa.string()).combine_chunks()
        first = first.filter(~is_missing(first))[:1]
        if self.spelling.time_unit == "excel":
            return bool(matches(first, r"^[\d]+([.,]\d+)?$").any())
        is_spelt_out = not self.zones and any(np.isfinite(_duration(text, None)) for text in first.to_pylist())
        if pa.types.is_duration(table[name].type) or is_spelt_out:
            problem = f"`{name}` is a duration. Give a date and time; an import counts durations from 1970-01-01."
            tables.refuse_rows(
                self.file, table, table[name].is_valid().to_numpy() & (not self.spelling.has_options), problem
            )
            return True
        return self.is_relative or bool(self.spelling.time_unit)

    def _read_relative(self, table: pa.Table, name: str) -> np.ndarray:
        unit, self.is_relative = self.spelling.time_unit, self.spelling.time_unit != "excel"
        self.zones.add(None)
        if pa.types.is_duration(table[name].type):
            return table[name].cast(pa.duration("us"), safe=False).cast(pa.int64()).fill_null(STATIC).to_numpy()
        self._offsets = self._offsets or Numbers(self.file, self.spelling, self.scan)
        numbers, is_text = self._offsets.read(table, name)
        if unit == "excel":  # which stores a time of day as a rounded fraction
            self.dates_alone += int((numbers == numbers.round()).sum())
            numbers = ((numbers - _EXCEL_1970) * 86_400).round() / 86_400
        elif unit == "days" and not ((numbers < _EXCEL_2000) | (numbers > _EXCEL_2030)).any():
            problem = f"`{name}` looks like Excel's count of days"
            self.refuse(table, numbers > 0, problem, "Pass --time-unit excel", "write times as 2024-12-31 23:59")
        times = numbers * _UNITS.get(unit or "", np.nan)
        if is_text.any():
            texts, index = tables.distinct_texts(self.file, table.filter(is_text), name)
            times[is_text] = np.array([_duration(text, unit) for text in texts.to_pylist()])[index]
        is_bad = (is_text | ~np.isnan(numbers)) & ~(abs(times) < 2.5e17)
        problem = f"`{name}` is not a number of {unit}" if unit else f"`{name}` is not a duration, as other rows' are"
        self.refuse(table, is_bad, problem, "Drop --time-unit" if unit else "", "correct it")
        return np.where(np.isnan(times), STATIC, np.nan_to_num(times).round().astype(np.int64))

    def _read_dates(self, table: pa.Table, name: str) -> np.ndarray:
        """A file has few distinct dates and few distinct times of day, so Python reads each of those once."""
        texts, index = tables.distinct_texts(self.file, table, name)
        is_given = ~is_missing(texts)
        dates, clocks = _dates_and_clocks(texts.filter(is_given))
        days = np.array([self._day(text) for text in dates.dictionary.to_pylist()], float)[dates.indices]
        readings = list(map(_time_of_day, clocks.dictionary.to_pylist()))
        of_day = np.array([microseconds for microseconds, _ in readings], float)[clocks.indices]
        if (is_bad := np.isnan(days + of_day)).any():
            at = np.flatnonzero(is_given)[is_bad.argmax()]
            self._refuse_time(table, name, index == at, texts[at].as_py(), dates[is_bad.argmax()].as_py())
        times, is_alone = np.full(len(texts) + 1, STATIC), np.zeros(len(texts), bool)
        times[:-1][is_given] = days.astype(np.int64) * DAY + of_day.astype(np.int64)
        is_alone[is_given] = matches(clocks.dictionary, "^$")[clocks.indices]
        self.dates_alone += int(per_row(is_alone, index).sum())
        return self._with_zones(times[index], {zone for _, zone in readings}, name)

    def _day(self, text: str) -> float:
        """Since 1970-01-01; NaN if it is no date, or is in doubt."""
        parts = _date_parts(text)
        with suppress(KeyError, ValueError):
            if "first" in parts:
                first, then = parts["first"], parts["then"]
                order = "dmy" if int(first) == int(then) else self._date_order()
                day_and_month = {"dmy": (first, then), "mdy": (then, first)}[order]
            else:
                day_and_month = parts["day"], parts["month"]
            year, (day, month) = int(parts["year"]), day_and_month
            if len(parts["year"]) == 2:
                if (century := self.spelling.century) is None:
                    return np.nan
                year = century + (year - century) % 100
            return (date(year, _MONTHS.get(month) or int(month), int(day)) - date(1970, 1, 1)).days
        return np.nan

    def _date_order(self) -> str:
        if not self._order:
            dates = (
                text for texts, _ in self.all_texts() for text in _dates_and_clocks(texts)[0].dictionary.to_pylist()
            )
            pairs = ((int(parts["first"]), int(parts["then"])) for parts in map(_date_parts, dates) if "first" in parts)
            orders = ("dmy" if first > 12 else "mdy" for first, then in pairs if max(first, then) > 12)
            self._order = self.spelling.date_order or next(orders, "either")
        return self._order

    def _refuse_time(self, table: pa.Table, name: str, rows: np.ndarray, text: str, date_text: str) -> None:
        parts, problem, option = _date_parts(date_text), "is not a date, or a date and time", ""
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", text):
            problem = "is a number, not a date"
            option = (
                "Pass --time-unit excel if it is a spreadsheet's date, another --time-unit if it counts from a start"
            )
        elif re.fullmatch(r"-?\d+(:\d\d){1,2}", text):
            problem, option = (
                "has no date",
                "Pass --time-unit hours if it counts from a start, put the date into its cell",
            )
        elif len(parts.get("year", "")) == 2 and self.spelling.century is None:
            problem, option = "has a year of two digits", "Pass --century 2000 if they stand for 2000 to 2099"
        elif "first" in parts and self._order == "either":
            problem = "could have the day or the month first, and no other row shows which"
            option = "Pass --date-order dmy or --date-order mdy"
        elif "first" in parts and self._order:
            problem = f"is not a date in the order {self._order}, or a date and time"
        self.refuse(table, rows, f"`{name}` {problem}", option, "write times as 2024-12-31 23:59")


def _dates_and_clocks(texts: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\x{a0}\x{202f}]{2,}|[\t\x{a0}\x{202f}]", " ")
    compact, hl7, date_text, clock, alone = pc.extract_regex(pc.utf8_trim_whitespace(texts), _DATE_AND_CLOCK).flatten()
    dates, clocks = (
        pc.binary_join_element_wise(compact, date_text, alone, ""),
        pc.binary_join_element_wise(hl7, clock, ""),
    )
    return dates.dictionary_encode(), clocks.dictionary_encode()


def _date_parts(text: str) -> dict[str, str]:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    return match.groupdict() if match else {}


@lru_cache(200_000)
def _time_of_day(text: str) -> tuple[float, str | None]:
    """In microseconds, and in UTC if it has a zone; and that zone. NaN if it is no time."""
    if not (match := _CLOCK.fullmatch(text or "00:00")):
        return np.nan, None
    hour, minute, second, east, east_minutes = (
        int(match[name] or 0) for name in ("hour", "minute", "second", "east", "east_minutes")
    )
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p") if 1 <= hour <= 12 else 24
    if hour > 23 or max(minute, second) > 59:
        return np.nan, None
    shift = (east * HOUR + east_minutes * MINUTE) * (-1 if match["sign"] == "-" else 1)
    fraction = int((match["fraction"] or "").ljust(6, "0")[:6])
    return hour * HOUR + minute * MINUTE + second * _SECOND + fraction - shift, match["zone"] and (
        match["zone"] if shift else "UTC"
    )


def _duration(text: str, unit: str | None) -> float:
    """In microseconds, or NaN. `48:30` needs its unit, as it could also be a time of day, or minutes and seconds."""
    sign, text = -1 if text.startswith("-") else 1, text.lower().removeprefix("-")
    if match := re.fullmatch(r"(?:(\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", text, re.ASCII):
        whole = int(match[2]) + int(match[3]) / 60 + float(match[4] or 0) / 3_600
        if match[1]:  # as Python writes it, with the sign on the days alone
            return sign * int(match[1]) * DAY + whole * HOUR
        return sign * whole * _UNITS[unit or ""] if unit == "hours" or (unit == "minutes" and not match[4]) else np.nan
    if match := re.fullmatch(r"p([^t]*)(?:t(.+))?", text):  # ISO 8601, where M means months before the T
        text = match[1] + (match[2] or "").replace("m", "min")
    if not (text and (match := _DURATION.fullmatch(re.sub(r"(h ?\d+)m\b", r"\1min", text)))):
        return np.nan
    counts = (float((count or "0").replace(",", ".")) for count in match.groups())
    return sign * sum(count * length for count, length in zip(counts, _LENGTHS.values(), strict=True))
