"""The subject ids that an import meets, and those that are probably not what they seem."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.choices import LeadingZeros
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.subjects import SubjectMap, id_texts, without_leading_zeros


@dataclass
class ImportedIds:
    column: str
    leading_zeros: LeadingZeros | None
    _padded: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each number with leading zeros: its plain spelling, and the place of its first row."""
    _words: dict[str, str | None] = field(default_factory=dict)
    """Each id without a digit: the place of its first row, or None once one of its rows has a time."""

    def read(self, file: Location, table: pa.Table, time: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """The ids of a part of a table, and each row's index among them."""
        texts, index = id_texts(file, table, self.column)
        plain = without_leading_zeros(texts)
        is_padded = pc.not_equal(texts, plain).to_numpy(False)
        is_word = ~pc.match_substring_regex(texts, r"\d").to_numpy(False)
        unusual_rows = np.flatnonzero((is_padded | is_word)[index])
        unusual, first = np.unique(index[unusual_rows], return_index=True)
        has_time = np.bincount(index[unusual_rows], time[unusual_rows] != tables.STATIC)
        row_numbers = table[tables.ROW].to_numpy()[unusual_rows[first]]
        for at, text, row in zip(unusual.tolist(), texts.take(unusual).to_pylist(), row_numbers.tolist(), strict=True):
            if is_word[at]:
                self._words[text] = None if has_time[at] else self._words.get(text, f"{file}, row {row:,}")
            elif text not in self._padded:
                self._padded[text] = plain[at].as_py(), f"{file}, row {row:,}"
        return plain if self.leading_zeros == "ignore" else texts, index

    def subject_map(self, ids: list[str]) -> SubjectMap:
        """For all the ids that `read` gave."""
        self._refuse_totals(ids)
        if self.leading_zeros is None:
            self._refuse_two_spellings(set(ids))
        numbers = SubjectMap.of(ids).numbers
        if numbers and self.leading_zeros == "ignore":
            numbers = {**numbers, **{text: numbers[plain] for text, (plain, _) in self._padded.items()}}
        return SubjectMap(numbers)

    def _refuse_totals(self, ids: list[str]) -> None:
        """A spreadsheet's last row has a word where all others have a number, and no time."""
        places = [place for place in self._words.values() if place]
        if places and len(places) == len(self._words) and any(re.search(r"\d", text) for text in ids):
            raise InputError(
                f"{places[0]}: `{self.column}` has no digit, unlike the other ids, and the row has no time. "
                "If it is a total or a remark, remove the row."
            )

    def _refuse_two_spellings(self, ids: set[str]) -> None:
        seen = set()
        for plain, place in self._padded.values():
            if plain in ids or plain in seen:
                raise InputError(
                    f"{place}: `{self.column}` differs from another row's in its leading zeros alone. Pass "
                    "--leading-zeros ignore if they are one subject, or --leading-zeros keep if they are two."
                )
            seen.add(plain)
