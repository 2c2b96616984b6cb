"""What is known of subjects beside their events: scores to compare with, subgroups, and groups. No model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import hash_texts
from cachedsum.base.storage import Location
from cachedsum.data import tables, writer
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Dataset
from cachedsum.data.spelling import Numbers, Spelling, is_missing
from cachedsum.data.splits import Groups
from cachedsum.data.subjects import id_texts
from cachedsum.data.times import Times

_ANSWERS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_FIX = "Name columns that it has, or give another table as `attributes`."


@dataclass(frozen=True)
class Attributes:
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """Per label row, as `analysis` names them: `score:NAME` with numbers, and `subgroup:NAME` with text."""
    groups: Groups | None = None

    @classmethod
    def read(
        cls,
        source: Location | None,
        dataset: Dataset,
        labels: Labels,
        scores: Sequence[str],
        subgroups: Sequence[str],
        split_by: str | None,
    ) -> Self:
        if not (names := list(dict.fromkeys([*scores, *subgroups, *filter(None, [split_by])]))):
            return cls()
        file = source or dataset.root / writer.ATTRIBUTES_FILE
        if not file.is_file():
            raise InputError(
                f"`attributes`: {file} is not a file. Give a table with subject_id and the columns {', '.join(names)}."
            )
        opened = tables.TableFile.open(file, ["subject_id", *names], _FIX)
        table = opened.read(["subject_id", "prediction_time", *names])
        subject_map = dataset.subject_map()
        if subject_map.numbers and tables.is_text(table["subject_id"]):  # it may list a whole hospital
            ids, index = id_texts(file, table, "subject_id")
            table = table.filter(np.array([text in subject_map.numbers for text in ids.to_pylist()], bool)[index])
        subject_id = subject_map.read(file, table)
        keys = {"subject_id": subject_id}
        if "prediction_time" in table.column_names:
            keys["prediction_time"] = Times(file, Spelling(), scan=[table].copy).read(table, "prediction_time")
            is_empty = keys["prediction_time"] == tables.STATIC
            tables.refuse_rows(file, table, is_empty, "`prediction_time` is empty. Fill it in, or remove the column.")

        cells = {f"score:{name}": _score(file, table, name) for name in scores}
        cells |= {f"subgroup:{name}": _categories(file, table, name) for name in subgroups}
        columns = {name: _per_label(file, table, keys, name, column, labels) for name, column in cells.items()}
        if not split_by:
            return cls(columns)
        by_subject = {"subject_id": subject_id}
        group = _per_label(file, table, by_subject, split_by, _categories(file, table, split_by), labels)
        labels.refuse(pd.isna(group), f"the subject has no `{split_by}` in {file}. Add it there, or remove the row.")
        subjects, first = np.unique(labels.subject_id, return_index=True)
        return cls(columns, Groups(split_by, subjects, hash_texts(text.casefold() for text in group[first])))

    def of_rows(self, rows: np.ndarray, subject_id: np.ndarray) -> dict[str, np.ndarray]:
        """`rows` are places in the labels, and `subject_id` their subjects."""
        group = {"group": self.groups.of(subject_id)} if self.groups else {}
        return {name: column[rows] for name, column in self.columns.items()} | group


def _score(file: Location, table: pa.Table, name: str) -> np.ndarray:
    numbers, is_text = Numbers(file, Spelling(), scan=[table.select([name])].copy).read(table, name)
    if is_text.any():
        answers = pd.Series(_categories(file, table, name)).str.lower().map(_ANSWERS).to_numpy(float)
        numbers, is_text = np.where(is_text, answers, numbers), is_text & np.isnan(answers)
    tables.refuse_rows(file, table, is_text | np.isinf(numbers), f"the score `{name}` is no number. Empty the cell.")
    if (numbers[numbers < 0] == -1).all():
        problem = f"the score `{name}` is -1, which often means unknown. Empty such cells, or else add 1 to the score."
        tables.refuse_rows(file, table, numbers == -1, problem)
    return numbers


def _categories(file: Location, table: pa.Table, name: str) -> np.ndarray:
    """Text, or None. Spellings that differ in letter case alone become the commonest of them."""
    texts, index = tables.distinct_texts(file, table, name)
    texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFC")), r"^(-?\d+)\.0$", r"\1")
    texts = pc.replace_substring_regex(texts, r"^(-?\d+),(\d{1,2})$", r"\1.\2")  # a decimal comma
    spelt, counts = texts.to_pylist(), np.bincount(index[index >= 0], minlength=len(texts))
    commonest = {spelt[at].casefold(): spelt[at] for at in np.argsort(counts, kind="stable")}
    names = np.array([*(commonest[text.casefold()] for text in spelt), None], object)
    names[:-1][is_missing(texts)] = None
    return names[index]


def _per_label(
    file: Location, table: pa.Table, keys: dict[str, np.ndarray], name: str, cells: np.ndarray, labels: Labels
) -> np.ndarray:
    """A row with a time stands for the label at exactly that time, so that no later score is read."""
    name, on = name.removeprefix("score:").removeprefix("subgroup:"), list(keys)
    given = pd.DataFrame(keys | {"cell": cells}).dropna(subset="cell").drop_duplicates()
    conflicts = np.isin(np.arange(len(table)), given.index[given.duplicated(on)])
    problem = f"an earlier row gives another `{name}` for the same {' and '.join(on)}. Keep one of them."
    tables.refuse_rows(file, table, conflicts, problem)
    found = pd.DataFrame({key: getattr(labels, key) for key in on}).merge(given, "left", on).cell
    if found.isna().all():
        raise InputError(
            f"{file} has `{name}` for no row of {labels.files[0]}. Check that its {' and '.join(on)} are the labels'."
        )
    return found.to_numpy() if cells.dtype == float else found.to_numpy(object, na_value=None)
