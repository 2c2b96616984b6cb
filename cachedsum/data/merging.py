"""Adding up a task's excerpts: one list of label rows, one of codes, and the scaling of each code's values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.labels import Labels
from cachedsum.data.meds import Dataset
from cachedsum.data.scaling import ValueCounts
from cachedsum.data.splits import SPLITS, TRAIN, UNLISTED, UNUSED, Splits

_ROW_ARRAYS = ("row", "length", "refresh_length", "first", "end", "content_hash", "text_hash")
_WITHOUT_EVENTS = UNLISTED + 1
_UNMERGED_VALUE_COUNTS = 8_000_000
_LARGEST_SHARE_OF_VALUES = 0.1
"""If one subject has more of a code's values, their median says too much about that subject."""
_NEAR_IN_SPREADS = 0.2
"""So it does if few other values are this near to it."""


class Scaling(NamedTuple):
    centre: np.ndarray
    spread: np.ndarray
    subjects: np.ndarray
    is_plain: bool
    """Whether every code that models know is scaled by its median."""


@dataclass(frozen=True)
class Merged:
    """What `cohort.npz` holds. A field without a remark is explained in `Cohort`."""

    fingerprint: np.ndarray
    text_fingerprint: np.ndarray
    used: np.ndarray
    """Per label row, whether it is in the cohort. The others are in none of the three splits."""
    patterns_found: np.ndarray
    """Per pattern of the `CodeRules`, whether it matches a code."""
    codes: np.ndarray
    split_counts: np.ndarray
    train_subjects: np.ndarray
    split_subjects: np.ndarray
    quartiles: np.ndarray
    is_static: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    mean_spread: np.ndarray
    is_dominated: np.ndarray
    """Per code, whether its median would show a subject's value. `mean` and `mean_spread` count each subject once."""
    value_subjects: np.ndarray
    """Per code, the train subjects that have a value."""
    split: np.ndarray
    length: np.ndarray
    refresh_length: np.ndarray
    shard: np.ndarray
    first: np.ndarray
    end: np.ndarray

    def scaling(self, min_subjects: int) -> Scaling:
        """The scaling is exported with a model, so it must not be one patient's value."""
        is_known = self.train_subjects >= min_subjects
        is_averaged = is_known & self.is_dominated & (min_subjects > 1)
        has_enough = is_known & (self.value_subjects >= min_subjects)
        is_dropped = is_known & ~has_enough & (self.value_subjects > 0)
        centre = np.where(has_enough, np.where(is_averaged, self.mean, self.centre), np.float32(np.nan))
        spread = np.where(is_dropped, np.float32(1), np.where(is_averaged, self.mean_spread, self.spread))
        subjects = np.where(self.is_dominated & ~is_averaged, 1, self.value_subjects)
        return Scaling(centre, spread, subjects, is_plain=not (is_averaged | is_dropped).any())


def merge_excerpts(
    task: str, files: list[tuple[Location, Location]], dataset: Dataset, labels: Labels, splits: Splits
) -> Merged:
    """`files` has each shard's excerpt, and its counts."""
    parts, code_numbers, (values, last_values, described_values) = _read_excerpts(files)
    _check_subjects([part["subjects"] for part in parts], dataset)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([part[name] for part in parts])

    # The label rows, from the order of the shards back to that of the labels.
    split = np.full(len(labels.value), _WITHOUT_EVENTS, np.int8)
    split[joined("row")] = joined("split")
    fix = "Add those subjects there; a split name of your own, such as `unused`, leaves them out."
    labels.refuse(split == UNLISTED, f"the subject is not in {splits.origin}. {fix}")
    fix = "Use labels made from this data, or remove those rows."
    labels.refuse(split == _WITHOUT_EVENTS, f"the subject has no events in {dataset.root}. {fix}")
    used = split < UNUSED
    order = np.argsort(joined("row"))[used]
    keys = labels.subject_id[used], labels.prediction_time[used]

    # The codes, from the order in which they were met to that of their names.
    codes = sorted(code_numbers)
    if not codes:
        raise InputError(
            f"`tasks.{task}`: every prediction_time is before its subject's first event. "
            f"Check that {labels.files[0]} was made from {dataset.root}, and what `exclude` leaves."
        )
    by_name = np.array([code_numbers[code] for code in codes], np.int64)

    def totals(counts: np.ndarray) -> np.ndarray:
        return np.bincount(joined("codes"), counts)[by_name].astype(np.int64)

    most_values = np.zeros(len(codes), np.int64)
    np.maximum.at(most_values, joined("codes"), joined("most_values"))
    centre, spread = values.fit(len(codes))
    is_dominated = most_values > _LARGEST_SHARE_OF_VALUES * values.totals(len(codes))
    is_dominated |= np.isfinite(centre) & (values.near(centre, _NEAR_IN_SPREADS * spread) < MIN_SUBJECTS)
    mean, mean_spread = last_values.fit_means(is_dominated)
    split_subjects = np.array([totals(counts) for counts in joined("split_subjects").T])
    quartiles = described_values.quartiles(len(codes) * len(SPLITS)).reshape(len(codes), len(SPLITS), -1)
    return Merged(
        fingerprint=np.array(digest(*keys, split[used], joined("content_hash")[order])),
        text_fingerprint=np.array(digest(joined("text_hash")[order])),
        used=used,
        patterns_found=np.any([part["patterns_found"] for part in parts], axis=0),
        codes=pack_texts(codes),
        split_counts=np.array([totals(counts) for counts in joined("split_counts").T]),
        train_subjects=split_subjects[TRAIN],
        split_subjects=split_subjects,
        quartiles=quartiles[by_name].swapaxes(0, 1),
        is_static=totals(joined("static_subjects")) > 0,
        centre=centre[by_name],
        spread=spread[by_name],
        mean=mean[by_name],
        mean_spread=mean_spread[by_name],
        is_dominated=is_dominated[by_name],
        value_subjects=last_values.totals(len(codes))[by_name],
        **{name: joined(name)[order] for name in ("split", "length", "refresh_length", "shard", "first", "end")},
    )


def _read_excerpts(files: list[tuple[Location, Location]]) -> tuple[list[dict], dict[str, int], list[ValueCounts]]:
    """Their arrays, with codes numbered across shards; the codes' numbers; the three kinds of value counts."""
    parts = []
    code_numbers: dict[str, int] = {}
    value_counts: dict[str, list[ValueCounts]] = {"value": [], "last_value": [], "described_value": []}
    for shard, (excerpt, counts_file) in enumerate(files):
        part = excerpt.read_arrays("subjects", "codes", "patterns_found", *_ROW_ARRAYS) | counts_file.read_arrays()
        numbers = [code_numbers.setdefault(code, len(code_numbers)) for code in unpack_texts(part["codes"])]
        part["codes"] = np.array(numbers, np.int64)
        per_split = (part["codes"][:, None] * len(SPLITS) + np.arange(len(SPLITS))).ravel()
        for name, so_far in value_counts.items():
            of_shard = ValueCounts(part.pop(f"{name}_keys"), part.pop(f"{name}_counts"))
            so_far.append(of_shard.renumbered(per_split if name == "described_value" else part["codes"]))
            if sum(len(counts.key) for counts in so_far[1:]) > _UNMERGED_VALUE_COUNTS:
                so_far[:] = [ValueCounts.merge(so_far)]
        part["shard"] = np.full(len(part["row"]), shard, np.int32)
        parts.append(part)
    return parts, code_numbers, list(map(ValueCounts.merge, value_counts.values()))


def _check_subjects(subjects_by_shard: list[np.ndarray], dataset: Dataset) -> None:
    subjects = np.concatenate(subjects_by_shard)
    shard_of = np.repeat(np.arange(len(subjects_by_shard)), [len(ids) for ids in subjects_by_shard])
    distinct, counts = np.unique(subjects, return_counts=True)
    if (counts > 1).any():
        first, second, *_ = (dataset.shards[at].file for at in shard_of[subjects == distinct[counts.argmax()]])
        raise InputError(
            f"{first} and {second} both hold events of one subject ({(counts > 1).sum():,} subjects are in several "
            "files). MEDS needs each subject in one file, and in one split: shard the data by subject."
        )
