"""The subject ids that an import meets, and those that are probably not what they seem."""

import re
from array import array
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cachedsum.base.choices import LeadingZeros
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.subjects import SubjectMap, id_texts
from cachedsum.importers.numbering import Numbering

_PADDED = re.compile(r"^0+(?=\d+$)")
_DIGIT = re.compile(r"\d")


@dataclass
class ImportedIds:
    leading_zeros: LeadingZeros | None
    subjects: Numbering = field(default_factory=Numbering)
    _spellings: Numbering = field(default_factory=Numbering)
    _subject_of_spelling: array = field(default_factory=lambda: array("i"))
    _places: dict[str, str] = field(default_factory=dict)
    """The first cell of each id that has leading zeros or no digit."""

    def read(self, file: Location, table: pa.Table, column: str) -> np.ndarray:
        """Each row's subject. A spelling is examined only when it is first met."""
        tables.refuse_nulls(file, table, column)
        spellings = tables.cast_column(file, table, column, pa.string()).combine_chunks()
        found = self._spellings.look_up(spellings)
        if len(new := np.flatnonzero(found < 0)):
            encoded = spellings.take(new).dictionary_encode()
            index, first_rows = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int64)
            first_rows[index[::-1]], found[new] = new[::-1], len(self._spellings) + index
            self._meet(file, table.take(first_rows), column, encoded.dictionary.to_pylist())
        return np.frombuffer(self._subject_of_spelling, np.int32)[found]

    def _meet(self, file: Location, rows: pa.Table, column: str, spellings: list[str]) -> None:
        texts, index = id_texts(file, rows, column)
        for spelling, text, row in zip(
            spellings, texts.take(index).to_pylist(), rows[tables.ROW].to_pylist(), strict=True
        ):
            plain = _PADDED.sub("", text)
            if plain != text or not _DIGIT.search(text):
                self._places.setdefault(text, f"{file}, row {row:,}: `{column}`")
            self._spellings.number(spelling)
            self._subject_of_spelling.append(self.subjects.number(plain if self.leading_zeros == "ignore" else text))

    def subject_map(self, has_times: np.ndarray) -> SubjectMap:
        """`has_times` says of each subject whether any of its rows has one."""
        padded = {text: plain for text in self._places if (plain := _PADDED.sub("", text)) != text}
        words = [text for text in self._places if text not in padded]
        if words == ["NA"] and len(self.subjects) > 1 and all(text.isdigit() or text == "NA" for text in self.subjects):
            raise InputError(f"{self._places['NA']} is empty. Fill it in or remove the row.")
        # A spreadsheet's last row has a word where all others have a number, and no time.
        if 0 < len(words) < len(self.subjects) and not any(has_times[self.subjects[text]] for text in words):
            raise InputError(
                f"{self._places[words[0]]} has no digit, unlike the other ids, and the row has no time. "
                "If it is a total or a remark, remove the row."
            )
        seen = set(self.subjects)
        for text, plain in padded.items() if self.leading_zeros is None else ():
            if plain in seen:
                raise InputError(
                    f"{self._places[text]} differs from another row's in its leading zeros alone. Pass "
                    "--leading-zeros ignore if they are one subject, or --leading-zeros keep if they are two."
                )
            seen.add(plain)
        numbers = SubjectMap.of(self.subjects).numbers
        if numbers and self.leading_zeros == "ignore":
            numbers = {**numbers, **{text: numbers[plain] for text, plain in padded.items() if plain in numbers}}
        return SubjectMap(numbers)
