"""A task's excerpts in the cache, one per shard, and merging them into a cohort."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cachedsum.data.cohort import Cohort, Events
from cachedsum.data.excerpt import Depth, cut_excerpt, pack_texts, unpack_texts
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Dataset, read_timeline
from cachedsum.data.scaling import ValueCounts, scale_values
from cachedsum.data.splits import SPLITS, TRAIN, UNLISTED, UNUSED, Splits
from cachedsum.errors import InputError
from cachedsum.hashing import digest
from cachedsum.storage import Location

FORMAT_VERSION = 1
_ROW_ARRAYS = ("split", "length", "first", "end", "content_hash")
_CODE_ARRAYS = ("event_counts", "train_counts")
_UNMERGED_VALUE_COUNTS = 8_000_000


@dataclass(frozen=True)
class PreparedTask:
    name: str
    dataset: Dataset
    labels: Labels
    splits: Splits
    depth: Depth
    cache: Location

    @cached_property
    def folder(self) -> Location:
        shards = [(str(shard.file), shard.stamp) for shard in self.dataset.shards]
        labels = self.labels
        key = digest(
            shards,
            labels.subject_id,
            labels.prediction_time,
            labels.value,
            labels.time_zone,
            self.splits.key,
            self.depth,
        )
        return self.cache / f"prepared-v{FORMAT_VERSION}" / key

    def excerpt_file(self, shard: int) -> Location:
        return self.folder / f"{shard}.npz"

    def missing_shards(self) -> set[int]:
        present = self.folder.files(".npz")
        return {shard for shard in range(len(self.dataset.shards)) if self.excerpt_file(shard) not in present}

    def load_cohort(self) -> Cohort:
        """Needs every shard's excerpt. Raises `DamagedFileError` if one is not sound."""
        file = self.folder / "cohort.npz"
        if not file.is_file():
            cohort = self._merge()
            about = {"task": self.name, "data": str(self.dataset.root), "labels": len(cohort.label)}
            (self.folder / "about.json").write_json(about)
            file.write_arrays(asdict(cohort) | {"codes": pack_texts(cohort.codes)})
            return cohort
        arrays: dict[str, Any] = file.read_arrays()
        return Cohort(str(arrays.pop("fingerprint")), unpack_texts(arrays.pop("codes")), **arrays)

    def load_events(self, cohort: Cohort) -> Events:
        total = int(cohort.end.max())
        events = Events(np.empty(total, np.int32), np.empty(total, np.float32), np.empty(total, np.float32))
        number_of = {code: number for number, code in enumerate(cohort.codes)}
        filled = 0
        for shard in range(len(self.dataset.shards)):
            part = self.excerpt_file(shard).read_arrays("codes", "code", "gap", "value")
            code = np.array([number_of[code] for code in unpack_texts(part["codes"])], np.int32)[part["code"]]
            own = slice(filled, filled := filled + len(code))
            events.code[own], events.gap[own] = code, part["gap"]
            events.value[own] = scale_values(part["value"], cohort.centre[code], cohort.spread[code])
        return events

    def _merge(self) -> Cohort:
        parts: list[dict[str, np.ndarray]] = []
        value_counts: list[ValueCounts] = []
        number_of: dict[str, int] = {}
        events_before = 0
        for shard in range(len(self.dataset.shards)):
            part = self.excerpt_file(shard).read_arrays(
                "subjects", "row", "codes", "value_keys", "value_counts", *_ROW_ARRAYS, *_CODE_ARRAYS
            )
            numbers = [number_of.setdefault(code, len(number_of)) for code in unpack_texts(part["codes"])]
            part["codes"] = np.array(numbers, np.int64)
            value_counts.append(ValueCounts(part.pop("value_keys"), part.pop("value_counts")).renumbered(part["codes"]))
            if sum(len(counts.key) for counts in value_counts[1:]) > _UNMERGED_VALUE_COUNTS:
                value_counts = [ValueCounts.merge(value_counts)]
            part["first"] += events_before
            part["end"] += events_before
            events_before = int(part["end"].max(initial=events_before))
            parts.append(part)
        self._check_subjects([part["subjects"] for part in parts])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([part[name] for part in parts])

        order = np.argsort(joined("row"))
        split = joined("split")[order]
        self._check_splits(split)
        used = split != UNUSED
        rows = {name: joined(name)[order[used]] for name in _ROW_ARRAYS}
        rows["subject_id"], rows["label"] = self.labels.subject_id[used], self.labels.value[used]
        rows["prediction_time"] = self.labels.prediction_time[used]
        content = ("subject_id", "prediction_time", "label", "split", "content_hash")
        fingerprint = digest(*(rows[name] for name in content))
        del rows["content_hash"]

        codes = sorted(number_of)
        by_name = np.array([number_of[code] for code in codes], np.int64)
        counts = {name: np.bincount(joined("codes"), joined(name))[by_name].astype(np.int64) for name in _CODE_ARRAYS}
        centre, spread = ValueCounts.merge(value_counts).fit(len(codes))
        if not codes:
            raise InputError(
                f"`tasks.{self.name}`: every prediction_time is before its subject's first event. "
                f"Check that {self.labels.files[0]} was made from {self.dataset.root}."
            )
        return Cohort(fingerprint, codes, centre=centre[by_name], spread=spread[by_name], **rows, **counts)

    def _check_subjects(self, subjects_by_shard: list[np.ndarray]) -> None:
        subjects = np.concatenate(subjects_by_shard)
        shard_of = np.repeat(np.arange(len(subjects_by_shard)), [len(own) for own in subjects_by_shard])
        distinct, counts = np.unique(subjects, return_counts=True)
        if (counts > 1).any():
            first, second, *_ = (self.dataset.shards[at].file for at in shard_of[subjects == distinct[counts.argmax()]])
            raise InputError(
                f"{first} and {second} both hold events of one subject ({(counts > 1).sum():,} subjects are in several "
                "files). MEDS needs each subject in one file, and in one split: shard the data by subject."
            )
        unknown = ~np.isin(self.labels.subject_id, distinct)
        if unknown.any():
            raise InputError(
                f"{self.labels.place(int(unknown.argmax()))}: the subject has no events in {self.dataset.root} "
                f"({unknown.sum():,} of {len(unknown):,} label rows are like this). "
                "Use labels made from this data, or remove those rows."
            )

    def _check_splits(self, split: np.ndarray) -> None:
        unlisted = split == UNLISTED
        if unlisted.any():
            raise InputError(
                f"{self.labels.place(int(unlisted.argmax()))}: the subject is not in {self.splits.origin} "
                f"({unlisted.sum():,} label rows are like this). "
                "Add those subjects there; a split name of your own, such as `unused`, leaves them out."
            )
        for role, name in enumerate(SPLITS):
            if not (split == role).any():
                raise InputError(
                    f"`tasks.{self.name}` has no label rows in the {name} split ({self.splits.describe()}). "
                    "Use a larger cohort, or set `splits` to a table that puts labelled subjects in all three."
                )
        if len(np.unique(self.labels.value[split == TRAIN])) < 2:
            raise InputError(
                f"`tasks.{self.name}`: all labels in the train split are the same, so there is nothing to learn. "
                "Check the task's definition."
            )


def prepare_shard(tasks: list[PreparedTask], shard_number: int) -> None:
    """Read one shard of the tasks' common dataset, and store each task's excerpt of it."""
    shard = tasks[0].dataset.shards[shard_number]
    tasks = [task for task in tasks if not task.excerpt_file(shard_number).is_file()]
    try:
        timeline = read_timeline(shard.file)
    finally:
        shard.check_unchanged()
    for task in tasks:
        task.excerpt_file(shard_number).write_arrays(cut_excerpt(shard, timeline, task.labels, task.splits, task.depth))
