"""Subject ids as users' tables have them, and the map from text ids to the integers that MEDS asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.data import tables
from cachedsum.data.spelling import is_missing
from cachedsum.storage import Location

MAP_FILE = "subject_id_map.parquet"

_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_LARGEST_EXACT_FLOAT = 2**53


def id_texts(file: Location, table: pa.Table, name: str) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, and each row's index among them. `12.0` is `12`, while `012` is an id of its own."""
    tables.refuse_nulls(file, table, name)
    rounded = f"`{name}` has been rounded, as a spreadsheet does to long numbers. Export the ids again, as text."
    if pa.types.is_floating(table[name].type):
        tables.refuse_rows(file, table, ~(abs(table[name].to_numpy()) < _LARGEST_EXACT_FLOAT), rounded)
        table = pa.table({name: tables.cast_column(file, table, name, pa.int64())})
    texts, index = tables.distinct_texts(file, table, name)
    is_rounded = pc.match_substring_regex(texts, r"^\d([.,]\d+)?[eE]\+\d+$").to_numpy(False)
    tables.refuse_rows(file, table, is_rounded[index], rounded)
    tables.refuse_rows(file, table, is_missing(texts)[index], f"`{name}` is empty. Fill it in or remove the row.")
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1"), index


@dataclass(frozen=True)
class SubjectMap:
    """Empty where the ids are integers, and stand for themselves."""

    numbers: Mapping[str, int]

    @classmethod
    def of(cls, ids: Iterable[str]) -> "SubjectMap":
        ordered = sorted(ids)
        if pc.all(pc.match_substring_regex(pa.array(ordered, pa.string()), _INTEGER)).as_py():
            return cls({})
        return cls({text: number for number, text in enumerate(ordered, 1)})

    @classmethod
    def load(cls, file: Location | None) -> "SubjectMap":
        if file is None:
            return cls({})
        table = tables.read_parquet(file, ["source_id", "subject_id"])
        return cls(dict(zip(table["source_id"].to_pylist(), table["subject_id"].to_pylist(), strict=True)))

    def write(self, file: Location) -> None:
        file.write_table(pa.table({"source_id": list(self.numbers), "subject_id": list(self.numbers.values())}))

    def read(self, file: Location, table: pa.Table, name: str = "subject_id", as_source: bool = False) -> np.ndarray:
        """A column as MEDS's ids. Text is taken for the source's ids, and integers too if `as_source`."""
        if pa.types.is_integer(table[name].type) and not (as_source and self.numbers):
            tables.refuse_nulls(file, table, name)
            return tables.cast_column(file, table, name, pa.int64()).to_numpy()
        texts, index = id_texts(file, table, name)
        if self.numbers:
            numbers = np.array([self.numbers.get(text, -1) for text in texts.to_pylist()], np.int64)
            problem = f"`{name}` is none of the event table's ids. Spell it as there, or remove the row."
            tables.refuse_rows(file, table, numbers[index] < 0, problem)
            return numbers[index]
        is_integer = pc.match_substring_regex(texts, r"^-?\d{1,18}$").to_numpy(False)
        problem = f"`{name}` is not a whole number, as the events' ids are. Correct it, or remove the row."
        tables.refuse_rows(file, table, ~is_integer[index], problem)
        return texts.cast(pa.int64()).to_numpy()[index]
