"""The table that `match` proposes and a user reviews, and applying it to events."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from cachedsum.base.refining import JOINT
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.meds import Timeline
from cachedsum.data.spelling import Numbers, Spelling

_FORMULA_STARTS = tuple(f"'{mark}" for mark in "=+-@")


@dataclass(frozen=True)
class CodeTable:
    known_code: dict[str, tuple[str, float, float]]
    """By the data's code: the model's, and what its values are multiplied by and then have added."""

    @classmethod
    def read(cls, file: Location, vocabulary: Collection[str], rules: CodeRules) -> Self:
        fix = "Give the table that `cachedsum match` wrote."
        table = tables.read_table(file, ["code", "known_code"], ["multiply", "add"], fix)
        codes, known = (_texts(file, table, name) for name in ("code", "known_code"))
        is_unknown = np.array([bool(code) and code not in vocabulary for code in known], bool)
        tables.refuse_rows(
            file, table, is_unknown, "`known_code` is not in the bundle's vocabulary.json. Correct or empty it."
        )
        rows = list(zip(known, _numbers(file, table, "multiply", 1), _numbers(file, table, "add", 0), strict=True))
        listed = dict(zip(codes, rows, strict=True))
        is_twice = np.array([listed[code] != row for code, row in zip(codes, rows, strict=True)], bool)
        tables.refuse_rows(file, table, is_twice, "a later row gives this `code` another match. Keep one of them.")
        is_early = (rules.waits(codes) > rules.waits(known)) & np.array(list(map(bool, known)), bool)
        problem = "the model excludes or delays this `code`, and would read it too early as `known_code`. Empty that."
        tables.refuse_rows(file, table, is_early, problem)
        return cls(listed)

    @property
    def to_refine(self) -> tuple[str, ...]:
        """The data's codes that it lists together with a text."""
        return tuple({code.rpartition(JOINT)[0] for code in self.known_code if JOINT in code})

    def apply(self, timeline: Timeline) -> Timeline:
        """Events with no match are left out. A code that is not listed stays as it is, as rare ones did in training."""
        rows = [self.known_code.get(code.strip(), (code, 1.0, 0.0)) for code in timeline.codes]
        names, multiply, add = map(np.array, zip(*rows, strict=True))
        codes, number = np.unique(names, return_inverse=True)
        kept = np.flatnonzero((names != "")[timeline.code])
        code = timeline.code[kept]
        return replace(
            timeline,
            bounds=np.searchsorted(kept, timeline.bounds),
            codes=codes.tolist(),
            code=number[code].astype(np.int32),
            time=timeline.time[kept],
            value=(timeline.value[kept] * multiply[code] + add[code]).astype(np.float32),
            text=None if timeline.text is None else timeline.text[kept],
        )


def _texts(file: Location, table: pa.Table, name: str) -> list[str]:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    cells = (cell or "" for cell in tables.cast_column(file, table, name, pa.string()).to_pylist())
    return [cell[1:].strip() if cell.startswith(_FORMULA_STARTS) else cell.strip() for cell in cells]


def _numbers(file: Location, table: pa.Table, name: str, default: float) -> list[float]:
    if name not in table.column_names:
        return [default] * len(table)
    numbers, is_text = Numbers(file, Spelling(), scan=[table.select([name])].copy).read(table, name)
    tables.refuse_rows(file, table, is_text | np.isinf(numbers), f"`{name}` is no number. Correct or empty it.")
    return np.nan_to_num(numbers, nan=default).tolist()
