"""Numbers as people spell them in tables. What a file leaves ambiguous is asked for, never guessed."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.choices import DateOrder, DecimalMark, TimeUnit
from cachedsum.base.storage import Location
from cachedsum.data import tables

MISSING = pa.array(["na", "n/a", "#n/a", "<na>", "null", "nan", "nat", "\\n", "-", "."])
"""What programs write into an empty cell, in lower case."""

_SPACES = "[ '\u00a0\u202f\u2019]"
_NUMBERS = {
    mark: rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_SPACES})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][+-]?\d+)?$"
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Spelling:
    """What the user has said about a table. The rest is worked out from its cells."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    time_unit: TimeUnit | None = None
    century: int | None = None
    """The first of the hundred years that two digits stand for."""
    encoding: str | None = None
    has_options: bool = False
    """Whether the user can be asked for those."""


def is_missing(texts: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(texts), MISSING).to_numpy(False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(False)


def per_row(per_text: np.ndarray, index: np.ndarray) -> np.ndarray:
    """False for an empty cell, whose index is -1."""
    return np.append(per_text, False)[index]


@dataclass
class Cells:
    """Reads one file's cells of one kind, part by part."""

    file: Location
    spelling: Spelling
    scan: Callable[[], Iterable[pa.Table]]
    """Reads those columns again from the start, to find a cell that settles what another leaves open."""

    def refuse(self, table: pa.Table, bad: np.ndarray, problem: str, option: str, otherwise: str) -> None:
        fix = f"{option}, or {otherwise}" if option and self.spelling.has_options else otherwise.capitalize()
        tables.refuse_rows(self.file, table, bad, f"{problem}. {fix}.")

    def all_texts(self) -> Iterable[tuple[pa.Array, np.ndarray]]:
        for part in self.scan():
            names = [name for name in part.column_names if tables.is_text(part[name])]
            yield from (tables.distinct_texts(self.file, part, name) for name in names)


@dataclass
class Numbers(Cells):
    _mark: DecimalMark | None = None

    def read(self, table: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray]:
        """float64 with NaN where there is no number, and which of those cells hold other text."""
        column = table[name]
        if not (tables.is_text(column) or pa.types.is_temporal(column.type)):
            return tables.cast_column(self.file, table, name, pa.float64(), safe=False).to_numpy(), np.zeros(
                len(table), bool
            )
        texts, index = tables.distinct_texts(self.file, table, name)
        if (self.spelling.decimal or self._mark) == ".":
            with suppress(pa.ArrowInvalid):
                return np.append(texts.cast(pa.float64()), np.nan)[index], np.zeros(len(table), bool)
        texts, readable = _readings(texts)
        mark = self.spelling.decimal or self._settle(table, name, texts, index, readable)
        digits = pc.replace_substring_regex(texts.filter(readable[mark]), rf"[^\d{mark}eE+-]", "")
        numbers = np.full(len(texts) + 1, np.nan)
        numbers[:-1][readable[mark]] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        is_text = ~readable[mark] & (~is_missing(texts) | matches(texts, "^-$"))  # beside +, a dash is a result
        return numbers[index], per_row(is_text, index)

    def _settle(
        self, table: pa.Table, name: str, texts: pa.Array, index: np.ndarray, readable: dict[str, np.ndarray]
    ) -> str:
        ask = "Pass --decimal point or --decimal comma", "write numbers as 1234.5"
        marked = (readable["."] | readable[","]) & matches(texts, "[.,]")
        if not marked.any():
            return "."
        notes = table.schema.metadata or {}
        if notes.get(b"mark") == b".":
            self._mark = "."
        self._mark = self._mark or _mark_shown(index, readable) or self._find_mark()
        if self._mark is None:
            delimiter = notes.get(b"delimiter", b",")
            unclear = marked & matches(texts, "," if delimiter == b"," else "[.,]")
            problem = "is spelt like 1,234 or 1.234, and no other cell shows whether that marks thousands or decimals"
            self.refuse(table, per_row(unclear, index), f"`{name}` {problem}", *ask)
            self._mark = "."
        other = marked & ~readable[self._mark]
        self.refuse(table, per_row(other, index), f"`{name}` has a decimal mark that other rows do not use", *ask)
        return self._mark

    def _find_mark(self) -> DecimalMark | None:
        return next(filter(None, (_mark_shown(index, _readings(texts)[1]) for texts, index in self.all_texts())), None)


def _readings(texts: pa.Array) -> tuple[pa.Array, dict[str, np.ndarray]]:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")
    return texts, {mark: matches(texts, pattern) for mark, pattern in _NUMBERS.items()}


def _mark_shown(index: np.ndarray, readable: dict[str, np.ndarray]) -> DecimalMark | None:
    point, comma = (per_row(readable[mark] & ~readable[other], index).sum() for mark, other in (".,", ",."))
    return None if not point + comma else "." if point >= comma else ","
