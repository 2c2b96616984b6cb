"""A task's excerpts in the cache, one per shard, and merging them into a cohort.

Neither depends on the labels' values, so tasks with the same label rows share them.
"""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.base.storage import Location
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.cohort import Cohort, Events, RawEvents, TaskData
from cachedsum.data.excerpt import cut_excerpt, pack_texts, unpack_texts
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Dataset, read_timeline
from cachedsum.data.scaling import ValueCounts, scale_values
from cachedsum.data.splits import SPLITS, TRAIN, UNLISTED, UNUSED, Splits
from cachedsum.data.windows import Depth

FORMAT_VERSION = 3
_ROW_ARRAYS = ("split", "length", "first", "end", "content_hash", "text_hash")
_CODE_ARRAYS = ("split_counts", "train_subjects", "most_values")
_WITHOUT_EVENTS = UNLISTED + 1
_VALUE_COUNTS = ("value", "last_value")
_UNMERGED_VALUE_COUNTS = 8_000_000
_LARGEST_SHARE_OF_VALUES = 0.1
"""If one subject has more of a code's values, their median says too much about that subject."""


@dataclass(frozen=True)
class PreparedTask:
    name: str
    dataset: Dataset
    labels: Labels
    splits: Splits
    depth: Depth
    cache: Location
    rules: CodeRules = field(default_factory=CodeRules)
    with_text: bool = False
    min_subjects: int = 1

    @cached_property
    def folder(self) -> Location:
        rows = self.labels.subject_id, self.labels.prediction_time, self.labels.time_zone
        key = digest(
            METHOD_VERSION,
            self.dataset.stamps,
            *rows,
            self.splits.key,
            self.depth,
            astuple(self.rules),
            self.with_text,
        )
        return self.cache / f"prepared-v{FORMAT_VERSION}" / key

    def excerpt_file(self, shard: int) -> Location:
        return self.folder / f"{shard}.npz"

    def missing_shards(self) -> set[int]:
        present = self.folder.files(".npz")
        return {shard for shard in range(len(self.dataset.shards)) if self.excerpt_file(shard) not in present}

    def load_cohort(self, for_training: bool = True) -> Cohort:
        """Needs every shard's excerpt. Raises `DamagedFileError` if one is not sound."""
        file = self.folder / "cohort.npz"
        if not file.is_file():
            merged = self._merge()
            about = {"task": self.name, "data": str(self.dataset.root), "labels": len(merged["split"])}
            (self.folder / "about.json").write_json(about)
            file.write_arrays(merged)
        arrays: dict[str, Any] = file.read_arrays()
        used, found, without_events = (arrays.pop(name) for name in ("used", "patterns_found", "without_events"))
        label, kind = self.labels.value[used], self.labels.kind
        if for_training:
            self._refuse_subjects(without_events)
            self._check_for_training(label, arrays["split"], found)
            kind = kind.fitted(label[arrays["split"] == TRAIN])
            label = kind.renumbered(label, self.labels.kind)
        scaling, is_plain = self._scaling(arrays)
        # What every history of method 1 had in common is left out, so that stored trials keep their ids.
        particulars = [] if is_plain else [scaling["centre"], scaling["spread"]]
        particulars += [] if METHOD_VERSION == 1 else [np.array(METHOD_VERSION)]
        histories = digest(str(arrays.pop("fingerprint")), self.min_subjects, *particulars)
        return Cohort(
            digest(histories, label, kind.to_json(), *kind.unlearned_classes),
            unpack_texts(arrays.pop("codes")),
            self.labels.subject_id[used],
            self.labels.prediction_time[used],
            label,
            kind=kind,
            min_subjects=self.min_subjects,
            history_fingerprint=histories,
            text_fingerprint=str(arrays.pop("text_fingerprint")),
            delays=self.rules.delays_in_effect(found),
            source_ids=self.dataset.subject_map().source_ids(self.labels.subject_id),
            **scaling,
            **arrays,
        )

    def _scaling(self, arrays: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """Takes each code's scaling out of `arrays`. Also tells whether it is the plain median for every known code.

        The scaling is exported with a model, so it must not be one patient's value.
        """
        median, spread, mean, mean_spread, is_dominated, subjects = (
            arrays.pop(name) for name in ("centre", "spread", "mean", "mean_spread", "is_dominated", "value_subjects")
        )
        is_known = arrays["train_subjects"] >= self.min_subjects
        is_averaged = is_known & is_dominated & (self.min_subjects > 1)
        has_enough = is_known & (subjects >= self.min_subjects)
        is_dropped = is_known & ~has_enough & (subjects > 0)
        scaling = {
            "centre": np.where(has_enough, np.where(is_averaged, mean, median), np.float32(np.nan)),
            "spread": np.where(is_dropped, np.float32(1), np.where(is_averaged, mean_spread, spread)),
            "scaling_subjects": np.where(is_dominated & ~is_averaged, 1, subjects),
        }
        return scaling, not (is_averaged | is_dropped).any()

    def load_data(self, cohort: Cohort, descriptions: list[str], raw: bool = False) -> TaskData:
        total = int(cohort.end.max())
        events = Events(np.empty(total, np.int32), np.empty(total, np.float32), np.empty(total, np.float32))
        time, value = np.empty(total * raw, np.int64), np.empty(total * raw, np.float32)
        text = np.empty(total * (raw and self.with_text), np.int32)
        number_of, text_number = {code: number for number, code in enumerate(cohort.codes)}, dict[str, int]()
        names = ["codes", "code", "gap", "value", *["time"] * raw, *["texts", "text"] * (raw and self.with_text)]
        filled = 0
        for shard in range(len(self.dataset.shards)):
            part = self.excerpt_file(shard).read_arrays(*names)
            code = np.array([number_of[code] for code in unpack_texts(part["codes"])], np.int32)[part["code"]]
            own = slice(filled, filled := filled + len(code))
            events.code[own], events.gap[own] = code, part["gap"]
            events.value[own] = scale_values(part["value"], cohort.centre[code], cohort.spread[code])
            if raw:
                time[own], value[own] = part["time"], part["value"]
            if "text" in part:
                numbers = [text_number.setdefault(own, len(text_number)) for own in unpack_texts(part["texts"])]
                text[own] = np.array([*numbers, -1])[part["text"]]
        texts = sorted(text_number)  # so that their numbers do not depend on the sharding
        text = np.append(np.argsort([text_number[own] for own in texts]), -1).astype(np.int32)[text]
        return TaskData(cohort, events, descriptions, RawEvents(time, value, text, texts) if raw else None)

    def _merge(self) -> dict[str, Any]:
        parts: list[dict[str, np.ndarray]] = []
        value_counts: dict[str, list[ValueCounts]] = {name: [] for name in _VALUE_COUNTS}
        count_arrays = [f"{name}_{column}" for name in _VALUE_COUNTS for column in ("keys", "counts")]
        number_of: dict[str, int] = {}
        events_before = 0
        for shard in range(len(self.dataset.shards)):
            part = self.excerpt_file(shard).read_arrays(
                "subjects", "row", "codes", "patterns_found", *count_arrays, *_ROW_ARRAYS, *_CODE_ARRAYS
            )
            numbers = [number_of.setdefault(code, len(number_of)) for code in unpack_texts(part["codes"])]
            part["codes"] = np.array(numbers, np.int64)
            for name, so_far in value_counts.items():
                so_far.append(
                    ValueCounts(part.pop(f"{name}_keys"), part.pop(f"{name}_counts")).renumbered(part["codes"])
                )
                if sum(len(counts.key) for counts in so_far[1:]) > _UNMERGED_VALUE_COUNTS:
                    so_far[:] = [ValueCounts.merge(so_far)]
            part["first"] += events_before
            part["end"] += events_before
            events_before = int(part["end"].max(initial=events_before))
            parts.append(part)
        self._check_subjects([part["subjects"] for part in parts])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([part[name] for part in parts])

        order = np.argsort(joined("row"))
        split = np.full(len(self.labels.value), _WITHOUT_EVENTS, np.int8)
        split[joined("row")] = joined("split")
        self.labels.refuse(
            split == UNLISTED,
            f"the subject is not in {self.splits.origin}. "
            "Add those subjects there; a split name of your own, such as `unused`, leaves them out.",
        )
        used, without_events = split < UNUSED, split == _WITHOUT_EVENTS
        if without_events.all():
            self._refuse_subjects(without_events)
        rows = {name: joined(name)[order[used[~without_events]]] for name in _ROW_ARRAYS}
        keys = self.labels.subject_id[used], self.labels.prediction_time[used]
        if not (codes := sorted(number_of)):
            raise InputError(
                f"`tasks.{self.name}`: every prediction_time is before its subject's first event. "
                f"Check that {self.labels.files[0]} was made from {self.dataset.root}, and what `exclude` leaves."
            )
        by_name = np.array([number_of[code] for code in codes], np.int64)

        def totals(counts: np.ndarray) -> np.ndarray:
            return np.bincount(joined("codes"), counts)[by_name].astype(np.int64)

        values, last_values = map(ValueCounts.merge, value_counts.values())
        most_values = np.zeros(len(codes), np.int64)
        np.maximum.at(most_values, joined("codes"), joined("most_values"))
        is_dominated = most_values > _LARGEST_SHARE_OF_VALUES * values.totals(len(codes))
        (centre, spread), (mean, mean_spread) = values.fit(len(codes)), last_values.fit_means(is_dominated)
        return {
            "fingerprint": digest(*keys, rows["split"], rows.pop("content_hash")),
            "text_fingerprint": digest(rows.pop("text_hash")),
            "used": used,
            "without_events": without_events,
            "patterns_found": np.any([part["patterns_found"] for part in parts], axis=0),
            "codes": pack_texts(codes),
            "split_counts": np.array([totals(counts) for counts in joined("split_counts").T]),
            "train_subjects": totals(joined("train_subjects")),
            "centre": centre[by_name],
            "spread": spread[by_name],
            "mean": mean[by_name],
            "mean_spread": mean_spread[by_name],
            "is_dominated": is_dominated[by_name],
            "value_subjects": last_values.totals(len(codes))[by_name],
            **rows,
        }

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

    def _refuse_subjects(self, without_events: np.ndarray) -> None:
        self.labels.refuse(
            without_events,
            f"the subject has no events in {self.dataset.root}. Use labels made from this data, or remove those rows.",
        )

    def _check_for_training(self, label: np.ndarray, split: np.ndarray, patterns_found: np.ndarray) -> None:
        for pattern, is_found in zip(self.rules.required_patterns, patterns_found, strict=False):
            if not is_found:
                raise InputError(
                    f"`{'exclude' if pattern in self.rules.exclude else 'delay'}`: {pattern} matches no code in "
                    f"{self.dataset.root}. A pattern is a whole code, in which only * is special. Correct or remove it."
                )
        for role, name in enumerate(SPLITS):
            if not (split == role).any():
                raise InputError(
                    f"`tasks.{self.name}` has no label rows in the {name} split ({self.splits.describe()}). "
                    "Use a larger cohort, or set `splits` to a table that puts labelled subjects in all three."
                )
        if len(np.unique(label[split == TRAIN])) < 2:
            raise InputError(
                f"`tasks.{self.name}`: all labels in the train split are the same, so there is nothing to learn. "
                "Check the task's definition."
            )


def prepare_shard(tasks: list[PreparedTask], shard_number: int) -> None:
    """Read one shard of the tasks' common dataset, and store each task's excerpt of it."""
    shard = tasks[0].dataset.shards[shard_number]
    try:
        timeline = read_timeline(shard.file, any(task.with_text for task in tasks))
    finally:
        shard.check_unchanged()
    for task in tasks:
        if not task.excerpt_file(shard_number).is_file():
            own = task.rules.apply(timeline if task.with_text else replace(timeline, text=None))
            excerpt = cut_excerpt(shard, own, task.labels, task.splits, task.depth)
            task.excerpt_file(shard_number).write_arrays(excerpt | {"patterns_found": task.rules.found_in(timeline)})
