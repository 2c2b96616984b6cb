"""Subject ids as users' tables have them, and the map from text ids to the integers that MEDS asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import hash_texts
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.spelling import is_missing, matches

MAP_FILE = "subject_id_map.parquet"

_INTEGER = r"^(0|-?[1-9]\d*)$"
_FIRST_HASHED_NUMBER = np.uint64(2**62)  # far above any id that a hospital counts up to


def id_texts(file: Location, table: pa.Table, name: str) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, and each row's index among them. `12.0` is `12`, while `012` is an id of its own."""
    tables.refuse_nulls(file, table, name)
    rounded = f"`{name}` has been rounded, as a spreadsheet does to long numbers. Export the ids again, as text."
    if pa.types.is_floating(table[name].type):
        table = pa.table({name: tables.integers(file, table, name)})
    texts, index = tables.distinct_texts(file, table, name)
    is_rounded = pc.match_substring_regex(texts, r"^\d([.,]\d+)?[eE]\+\d+$").to_numpy(False)
    tables.refuse_rows(file, table, is_rounded[index], rounded)
    is_empty = (is_missing(texts) & ~matches(texts, "^NA$")) | matches(texts, r"^\s*$")  # NA can be someone's initials
    tables.refuse_rows(file, table, is_empty[index], f"`{name}` is empty. Fill it in or remove the row.")
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1"), index


def without_leading_zeros(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"^0+(\d+)$", r"\1")


def _are_integers(texts: pa.Array, pattern: str) -> np.ndarray:
    fits = pc.match_substring_regex(texts, pattern).to_numpy(False, writable=True)
    for at in np.flatnonzero(fits & (pc.utf8_length(texts).to_numpy() > 18)):
        text = texts[at].as_py()
        fits[at] = len(text) <= 20 and abs(int(text)) < 2**63
    return fits


def unknown_id(column: str) -> str:
    return f"`{column}` is none of the event table's ids. Spell it as there, or remove the row."


@dataclass(frozen=True)
class SubjectMap:
    """Empty where the ids are integers, and stand for themselves."""

    numbers: Mapping[str, int]
    root: Location | None = None
    """The data set, inside which integer ids are the numbers that MEDS stores."""

    @classmethod
    def of(cls, ids: Iterable[str]) -> "SubjectMap":
        """A plain integer keeps its value, and any other id gets a hash of its text.

        So a subject's number, and the default split that follows from it, never depend on who else was imported.
        """
        ordered = sorted(ids)
        is_integer = _are_integers(pa.array(ordered, pa.string()), _INTEGER)
        if is_integer.all():
            return cls({})
        hashed = (hash_texts(ordered) % _FIRST_HASHED_NUMBER + _FIRST_HASHED_NUMBER).tolist()
        numbers = {text: int(text) if is_integer[at] else hashed[at] for at, text in enumerate(ordered)}
        if len(set(numbers.values())) < len(numbers):
            raise InputError("Two different ids would get the same number. Put one letter in front of every id.")
        return cls(numbers)

    @classmethod
    def load(cls, file: Location | None) -> "SubjectMap":
        if file is None:
            return cls({})
        table = tables.read_parquet(file, ["source_id", "subject_id"])
        numbers = dict(zip(table["source_id"].to_pylist(), table["subject_id"].to_pylist(), strict=True))
        return cls(numbers, root=file.parent.parent)

    def write(self, file: Location) -> None:
        file.write_table(pa.table({"source_id": list(self.numbers), "subject_id": list(self.numbers.values())}))

    def source_ids(self, subject_id: np.ndarray) -> dict[int, str]:
        """The id that the user gave to each of these subjects; empty if the ids stand for themselves."""
        wanted = set(subject_id.tolist())
        return {number: text for text, number in reversed(list(self.numbers.items())) if number in wanted}

    def _check_numbers(self, file: Location, table: pa.Table, name: str, integers: np.ndarray) -> None:
        """Outside the data set, an integer may be a user's id whose leading zeros or type were lost."""
        if self.root and not file.path.startswith(f"{self.root.path}/"):
            renumbered = {
                int(text) for text, number in self.numbers.items() if text.isdecimal() and int(text) != number
            }
            if not renumbered.isdisjoint(integers.tolist()):
                raise InputError(
                    f"{file}: `{name}` holds integers, which could be the imported table's ids or the numbers they "
                    f"were given. Store the former as text, or keep a table of the latter inside {self.root}."
                )
        tables.refuse_rows(file, table, ~np.isin(integers, list(self.numbers.values())), unknown_id(name))

    def read(self, file: Location, table: pa.Table, name: str = "subject_id", as_source: bool = False) -> np.ndarray:
        """A column as MEDS's ids. Text is taken for the source's ids, and integers too if `as_source`."""
        if pa.types.is_integer(table[name].type) and not (as_source and self.numbers):
            integers = tables.integers(file, table, name)
            if self.numbers:
                self._check_numbers(file, table, name, integers)
            return integers
        texts, index = id_texts(file, table, name)
        if self.numbers:
            numbers = np.array([self.numbers.get(text, 0) for text in texts.to_pylist()], np.int64)
            is_unknown = np.array([text not in self.numbers for text in texts.to_pylist()], bool)
            tables.refuse_rows(file, table, is_unknown[index], unknown_id(name))
            return numbers[index]
        is_integer = _are_integers(texts, r"^-?\d+$")
        problem = f"`{name}` is not a whole number, as the events' ids are. Correct it, or remove the row."
        tables.refuse_rows(file, table, ~is_integer[index], problem)
        return texts.cast(pa.int64()).to_numpy()[index]
