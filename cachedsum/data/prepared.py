"""A task's excerpts in the cache, one per shard, and the cohort that they add up to.

An excerpt depends neither on the labels' values nor on the fold, so folds and tasks with the same label rows share it.
"""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import METHOD_VERSION, digest
from cachedsum.base.storage import Location
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.cohort import CodeProfile, Cohort
from cachedsum.data.excerpt import cut_excerpt, unpack_texts
from cachedsum.data.histories import Histories, excerpt_file
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Dataset, read_timeline
from cachedsum.data.merging import Merged, merge_excerpts
from cachedsum.data.splits import SPLITS, TRAIN, Splits
from cachedsum.data.windows import Depth

FORMAT_VERSION = 4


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
    refresh_periods: tuple[int, ...] = ()
    own_splits: Splits | None = None
    """A fold's, or those that keep groups together. They divide the subjects that `splits` does not leave out."""

    @property
    def division(self) -> Splits:
        return self.own_splits or self.splits

    @cached_property
    def folder(self) -> Location:
        rows = self.labels.subject_id, self.labels.prediction_time, self.labels.time_zone
        settings = self.splits.key, self.depth, astuple(self.rules), self.with_text, self.refresh_periods
        key = digest(METHOD_VERSION, self.dataset.stamps, *rows, *settings)
        return self.cache / f"prepared-v{FORMAT_VERSION}" / key

    @cached_property
    def counts_folder(self) -> Location:
        return self.folder / f"counts-{self.division.key}"

    def files(self, shard: int) -> tuple[Location, Location]:
        """The shard's excerpt, and its counts."""
        return excerpt_file(self.folder, shard), excerpt_file(self.counts_folder, shard)

    def missing_shards(self) -> set[int]:
        present = self.folder.files(".npz")
        return {shard for shard in range(len(self.dataset.shards)) if not set(self.files(shard)) <= present.keys()}

    def load_cohort(self) -> Cohort:
        """Needs every shard's excerpt. Raises `DamagedFileError` if one is not sound."""
        merged = self._merged()
        label = self.labels.value[merged.used]
        self._check_for_training(label, merged.split, merged.patterns_found)
        self._check_groups(self.labels.subject_id[merged.used], merged.split)
        kind = self.labels.kind.fitted(label[merged.split == TRAIN])
        label = kind.renumbered(label, self.labels.kind)
        scaling = merged.scaling(self.min_subjects)
        # What every history of method 1 had in common is left out, so that stored trials keep their ids.
        particulars = [] if scaling.is_plain else [scaling.centre, scaling.spread]
        if METHOD_VERSION != 1:
            particulars.append(np.array(METHOD_VERSION))
        histories = digest(str(merged.fingerprint), self.min_subjects, *particulars)
        return Cohort(
            fingerprint=digest(histories, label, kind.to_json(), *kind.unlearned_classes),
            codes=unpack_texts(merged.codes),
            subject_id=self.labels.subject_id[merged.used],
            prediction_time=self.labels.prediction_time[merged.used],
            label=label,
            split=merged.split,
            length=merged.length,
            first=merged.first,
            end=merged.end,
            split_counts=merged.split_counts,
            train_subjects=merged.train_subjects,
            centre=scaling.centre,
            spread=scaling.spread,
            kind=kind,
            min_subjects=self.min_subjects,
            history_fingerprint=histories,
            text_fingerprint=str(merged.text_fingerprint),
            scaling_subjects=scaling.subjects,
            profile=CodeProfile(merged.split_subjects, merged.quartiles, merged.is_static),
            delays=self.rules.delays_in_effect(merged.patterns_found),
            source_ids=self.dataset.subject_map().source_ids(self.labels.subject_id),
            is_utc=self.labels.time_zone is not None,
            shard=merged.shard,
            refresh_periods=self.refresh_periods,
            refresh_length=merged.refresh_length,
            refresh_end=merged.first[:, None] + merged.refresh_length,
        )

    def histories(self, cohort: Cohort, descriptions: list[str]) -> Histories:
        return Histories(self.folder, cohort, descriptions, self.with_text)

    def _merged(self) -> Merged:
        file = self.counts_folder / "cohort.npz"
        if not file.is_file():
            excerpts = [self.files(shard) for shard in range(len(self.dataset.shards))]
            merged = merge_excerpts(self.name, excerpts, self.dataset, self.labels, self.splits)
            about = {"task": self.name, "data": str(self.dataset.root), "labels": len(merged.split)}
            (self.folder / "about.json").write_json(about)
            file.write_arrays(vars(merged))
        return Merged(**file.read_arrays())

    def _check_groups(self, subject_id: np.ndarray, split: np.ndarray) -> None:
        if not (groups := self.division.groups):
            return
        group = groups.of(subject_id)
        if divided := sum(len(np.unique(group[split == role])) for role in range(len(SPLITS))) - len(np.unique(group)):
            raise InputError(
                f"`split_by`: the splits ({self.splits.origin}) divide a `{groups.column}` in {divided:,} cases. Set "
                "`folds`, or set `splits` to a table that keeps each together."
            )

    def _check_for_training(self, label: np.ndarray, split: np.ndarray, patterns_found: np.ndarray) -> None:
        for pattern, is_found in zip(self.rules.required_patterns, patterns_found, strict=False):
            if not is_found:
                raise InputError(
                    f"`{self.rules.key_of(pattern)}`: {pattern} matches no code in "
                    f"{self.dataset.root}. A pattern is a whole code, in which only * is special. Correct or remove it."
                )
        for role, name in enumerate(SPLITS):
            if not (split == role).any():
                raise InputError(
                    f"`tasks.{self.name}` has no label rows in the {name} split ({self.division.describe()}). "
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
        timeline = read_timeline(shard.file, any(task.with_text or task.rules.refine for task in tasks))
    finally:
        shard.check_unchanged()
    unfinished = (task for task in tasks if not all(file.is_file() for file in task.files(shard_number)))
    for _, folds in groupby(unfinished, lambda task: task.folder):
        excerpt = None
        for task in folds:
            file, counts_file = task.files(shard_number)
            if excerpt is None:
                refined = task.rules.refined(timeline)
                ruled = task.rules.apply(refined if task.with_text else replace(refined, text=None))
                excerpt = cut_excerpt(shard, ruled, task.labels, task.splits, task.depth, task.refresh_periods)
                file.write_arrays(excerpt.arrays | {"patterns_found": task.rules.found_in(refined)})
            counts_file.write_arrays(excerpt.divided(task.division, shard))
