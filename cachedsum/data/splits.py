"""Which subjects are in `train`, `tuning` and `held_out`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest, hash_texts
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.meds import Dataset, Shard

SPLITS = ("train", "tuning", "held_out")
TRAIN, TUNING, HELD_OUT = range(3)
UNUSED, UNLISTED = 3, 4

_SPELLINGS = (
    dict.fromkeys(("train", "training"), TRAIN)
    | dict.fromkeys(("tuning", "tune", "val", "valid", "validation", "dev"), TUNING)
    | dict.fromkeys(("heldout", "holdout", "test", "testing"), HELD_OUT)
)


def _role(name: str) -> int:
    return _SPELLINGS.get("".join(filter(str.isalnum, name.lower())), UNUSED)


def hash_ids(subjects: np.ndarray) -> np.ndarray:
    distinct, index = np.unique(subjects, return_inverse=True)
    return hash_texts(map(str, distinct.tolist()))[index]


class Groups(NamedTuple):
    """Subjects that belong together, such as one patient's stays."""

    column: str
    subjects: np.ndarray
    """Sorted."""
    hashes: np.ndarray
    """Of each subject's group."""

    def of(self, subjects: np.ndarray) -> np.ndarray:
        return self.hashes[np.searchsorted(self.subjects, subjects).clip(max=len(self.subjects) - 1)]


@dataclass(frozen=True)
class Splits:
    origin: str
    """Where the splits come from, in words."""
    drawn: tuple[int, ...] = ()
    """The splits that the data lacks, which are taken out of `train` by a hash of the subject id."""
    unused_names: tuple[str, ...] = ()
    by_folder: bool = False
    subjects: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    roles: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    groups: Groups | None = None
    """If given, splits are drawn by a hash of the subject's group."""

    @property
    def key(self) -> str:
        return digest(self.drawn, self.by_folder, self.subjects, self.roles, *self.groups or ())

    def describe(self) -> str:
        text = self.origin
        if self.drawn:
            share = f"1/{8 + len(self.drawn)}"
            names = " and ".join(SPLITS[role] for role in self.drawn)
            text += f"; {names} drawn by a hash of {self.groups.column if self.groups else 'the id'} ({share} each)"
        return text + (f"; left out: {', '.join(self.unused_names)}" if self.unused_names else "")

    def assign(self, subjects: np.ndarray, shard: Shard) -> np.ndarray:
        if len(self.subjects):
            at = np.searchsorted(self.subjects, subjects).clip(max=len(self.subjects) - 1)
            roles = np.where(self.subjects[at] == subjects, self.roles[at], UNLISTED).astype(np.int8)
        else:
            roles = np.full(len(subjects), _role(shard.folder) if self.by_folder else TRAIN, np.int8)
        if self.drawn:
            hashes = self.groups.of(subjects) if self.groups else hash_ids(subjects)
            lot = hashes % np.uint64(8 + len(self.drawn))
            for number, role in enumerate(self.drawn):
                roles[(roles == TRAIN) & (lot == number)] = role
        return roles


def find_splits(dataset: Dataset, override: Location | None) -> Splits:
    """From the splits file, else from the names of the shards' folders, else 80/10/10 by subject."""
    if override and not override.is_file():
        raise InputError(f"`splits`: {override} is not a file. Give a table with the columns subject_id and split.")
    file = override or dataset.metadata_file("subject_splits.parquet", "patient_splits.parquet")
    if file:
        return _read_splits(file, dataset)
    folders = {shard.folder or "." for shard in dataset.shards}
    if any(_role(folder) != UNUSED for folder in folders):
        drawn, unused = _check_names(dataset.root / "data", folders)
        return Splits("folder names", drawn, unused, by_folder=True)
    return Splits("no splits given", (TUNING, HELD_OUT))


def _read_splits(file: Location, dataset: Dataset) -> Splits:
    table = tables.read_table(file, ["subject_id", "split"])
    tables.refuse_nulls(file, table, "split")
    subjects = dataset.subject_map().read(file, table)
    column = tables.cast_column(file, table, "split", pa.string()).combine_chunks().dictionary_encode()
    names = column.dictionary.to_pylist()
    drawn, unused = _check_names(file, names)
    roles = np.array([_role(name) for name in names], np.int8)[column.indices.to_numpy()]
    distinct, first, inverse = np.unique(subjects, return_index=True, return_inverse=True)
    conflicts = np.flatnonzero(roles != roles[first][inverse])
    if len(conflicts):
        rows = first[inverse[conflicts[0]]], conflicts[0]
        places = " and ".join(f"row {tables.row_number(table, int(row)):,} ({column[row]})" for row in rows)
        raise InputError(f"{file}: {places} put one subject in two splits. Keep one row for each subject.")
    return Splits(file.name, drawn, unused, subjects=distinct, roles=roles[first])


def _check_names(source: Location, names: Iterable[str]) -> tuple[tuple[int, ...], tuple[str, ...]]:
    roles = {name: _role(name) for name in sorted(names)}
    missing = tuple(role for role in (TRAIN, TUNING, HELD_OUT) if role not in roles.values())
    unused = tuple(name for name, role in roles.items() if role == UNUSED)
    if TRAIN in missing or (missing and unused):
        found = ", ".join(roles) if len(roles) <= 10 else f"{len(roles):,} different names"
        raise InputError(
            f"{source} has no split named {SPLITS[missing[0]]} (found: {found or 'none'}). "
            "Set `splits` to a table of subject_id and split that uses train, tuning and held_out."
        )
    return missing, unused
