"""Cross-validation's folds: stratified by the label, and never dividing a group."""

from typing import NamedTuple

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.data.labels import Labels
from cachedsum.data.splits import HELD_OUT, TRAIN, TUNING, UNUSED, Groups, Splits, hash_ids

_TUNING_ONE_IN = 6


class TaskFold(NamedTuple):
    """What has its own `train`, `tuning` and `held_out`: a task or, under cross-validation, one of its folds."""

    task: str
    fold: int | None = None

    def __str__(self) -> str:
        return self.task if self.fold is None else f"{self.task}, fold {self.fold}"


def draw_folds(labels: Labels, given: Splits, groups: Groups | None, count: int) -> list[Splits]:
    """Each subject is held out in one fold. Of a fold's other subjects, a sixth are its `tuning` split."""
    subjects, subject = np.unique(labels.subject_id, return_inverse=True)
    hashes = groups.of(subjects) if groups else hash_ids(subjects)
    group = np.unique(hashes, return_inverse=True)[1]
    is_used = ~np.isin(labels.subject_id, given.subjects[given.roles == UNUSED])
    order = _similar_together(group[subject][is_used], labels.kind.strata(labels.value[is_used]))
    if len(order) < max(count, 4 if count == 2 else 3):
        what = f"values of `{groups.column}`" if groups else "subjects"
        raise InputError(f"`folds`: {labels.files[0]} has {len(order)} {what}, too few for {count} folds. Use fewer.")

    origin = f"{count} folds, stratified by the label" + (f" and grouped by {groups.column}" if groups else "")
    fold_of, folds = _deal(len(order), count), []
    for fold in range(count):
        roles, others = np.full(group.max() + 1, TRAIN, np.int8), order[fold_of != fold]
        roles[order[fold_of == fold]] = HELD_OUT
        hand = _deal(len(others), _TUNING_ONE_IN)
        roles[others[hand == (hand.max() + 1) // 2]] = TUNING
        folds.append(Splits(origin, unused_names=given.unused_names, subjects=subjects, roles=roles[group]))
    return folds


def _similar_together(group: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """The groups by their rarest stratum, their rows in it and their size. Ties stay in the order of their hashes."""
    rarity = np.argsort(np.argsort(np.bincount(stratum), kind="stable"))[stratum]
    distinct, group = np.unique(group, return_inverse=True)
    rarest = np.full(len(distinct), rarity.max(initial=0))
    np.minimum.at(rarest, group, rarity)
    return distinct[np.lexsort((-np.bincount(group), -np.bincount(group, rarity == rarest[group]), rarest))]


def _deal(items: int, hands: int) -> np.ndarray:
    """Back and forth, so that no hand gets the largest of every round.

    scikit-learn's StratifiedGroupKFold takes seconds per 10,000 groups, and its folds may change with its version.
    """
    rounds, place = np.divmod(np.arange(items), hands)
    return np.where(rounds % 2, hands - 1 - place, place)
