"""Subject ids as users' tables have them, and the map from text ids to the integers that MEDS asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.data import tables
from cachedsum.data.spelling import is_missing
from cachedsum.errors import InputError
from cachedsum.storage import Location

MAP_FILE = "subject_id_map.parquet"

_INTEGER = r"^(0|-?[1-9]\d*)$"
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


def _are_integers(texts: pa.Array, pattern: str) -> np.ndarray:
    fits = pc.match_substring_regex(texts, pattern).to_numpy(False, writable=True)
    for at in np.flatnonzero(fits & (pc.utf8_length(texts).to_numpy() > 18)):
        fits[at] = len(text := texts[at].as_py()) <= 20 and abs(int(text)) < 2**63
    return fits


@dataclass(frozen=True)
class SubjectMap:
    """Empty where the ids are integers, and stand for themselves."""

    numbers: Mapping[str, int]
    root: Location | None = None
    """The data set, inside which integer ids are MEDS's own."""

    @classmethod
    def of(cls, ids: Iterable[str]) -> "SubjectMap":
        ordered = sorted(ids)
        if _are_integers(pa.array(ordered, pa.string()), _INTEGER).all():
            return cls({})
        return cls({text: number for number, text in enumerate(ordered, 1)})

    @classmethod
    def load(cls, file: Location | None) -> "SubjectMap":
        if file is None:
            return cls({})
        table = tables.read_parquet(file, ["source_id", "subject_id"])
        return cls(
            dict(zip(table["source_id"].to_pylist(), table["subject_id"].to_pylist(), strict=True)), file.parent.parent
        )

    def write(self, file: Location) -> None:
        file.write_table(pa.table({"source_id": list(self.numbers), "subject_id": list(self.numbers.values())}))

    def read(self, file: Location, table: pa.Table, name: str = "subject_id", as_source: bool = False) -> np.ndarray:
        """A column as MEDS's ids. Text is taken for the source's ids, and integers too if `as_source`."""
        if pa.types.is_integer(table[name].type) and not (as_source and self.numbers):
            if self.root and not file.path.startswith(f"{self.root.path}/") and any(map(str.isdigit, self.numbers)):
                raise InputError(
                    f"{file}: `{name}` holds integers, which could be the imported table's ids or the numbers they "
                    f"were given. Store the former as text, or keep a table of the latter inside {self.root}."
                )
            tables.refuse_nulls(file, table, name)
            return tables.cast_column(file, table, name, pa.int64()).to_numpy()
        texts, index = id_texts(file, table, name)
        if self.numbers:
            numbers = np.array([self.numbers.get(text, -1) for text in texts.to_pylist()], np.int64)
            problem = f"`{name}` is none of the event table's ids. Spell it as there, or remove the row."
            tables.refuse_rows(file, table, numbers[index] < 0, problem)
            return numbers[index]
        is_integer = _are_integers(texts, r"^-?\d+$")
        problem = f"`{name}` is not a whole number, as the events' ids are. Correct it, or remove the row."
        tables.refuse_rows(file, table, ~is_integer[index], problem)
        return texts.cast(pa.int64()).to_numpy()[index]
