"""How well one feature of a history, all alone, tells whether a row is in a group. Many features are judged at once.

Each row's label is guessed from the rows that have the same value, or else the nearest one. That assumes no shape, so
it finds a threshold, a band or a set of categories alike. Its errors are set against those of guessing from any row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from cachedsum.data.windows import run_starts

ROW_BITS = 13
"""A sample has fewer than 2**13 rows, so a feature, a value and a row can be sorted as one number."""

# As shares of the errors of guessing. A normally spread measurement needs an AUROC of about 0.998, or of 0.97.
_CERTAIN_ERRORS, _SUSPICIOUS_ERRORS = 0.08, 0.3
_EXTRA_ERRORS = 2  # added, since a few rows can be told apart by luck
_ONLY_IN_GROUP, _LEAST_SHARE_OF_GROUP, _FEWEST_CARRIERS = 0.99, 0.1, 20
_FALSE_ALARMS = 1e-4


@dataclass(frozen=True)
class Feature:
    """Entry i says that row `row[i]` has the `value[i]` for feature `number[i]`. A row can lack a feature."""

    number: np.ndarray
    row: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Evidence:
    number: int
    group: str
    members: int
    others: int
    """The rows that have the feature, inside and outside the group."""
    error_share: float
    is_certain: bool


@dataclass(frozen=True)
class Ties:
    """A tie is the rows that have one value of one feature. Ties are in the order of feature and value."""

    number: np.ndarray
    value: np.ndarray
    """An integer that rises with the value."""
    size: np.ndarray
    rows: np.ndarray
    """Those of all ties, one tie after another, with none twice in a tie."""


def find_ties(feature: Feature) -> Ties:
    # A key has room for 2**19 features and a cohort can have more codes, so only those that occur are numbered.
    occurs = np.bincount(feature.number) > 0
    number = (np.cumsum(occurs) - 1).astype(np.uint64)[feature.number]
    bits = feature.value.astype(np.float32).view(np.uint32)
    rising = np.where(bits >> 31, ~bits, bits | 0x8000_0000).astype(np.uint64)
    keys = np.sort((number << 32 | rising) << ROW_BITS | feature.row.astype(np.uint64))
    keys = keys[run_starts(keys)]
    starts, rows = run_starts(keys >> ROW_BITS), (keys & (2**ROW_BITS - 1)).astype(np.int64)
    tie = (keys[starts] >> ROW_BITS).astype(np.int64)
    return Ties(np.flatnonzero(occurs)[tie >> 32], tie & 0xFFFF_FFFF, np.diff(starts, append=len(keys)), rows)


def by_value(feature: Feature, groups: Mapping[str, np.ndarray]) -> Iterator[Evidence]:
    """Among the rows that have the feature."""
    if not len(feature.row):
        return
    ties = find_ties(feature)
    number, size = ties.number, ties.size
    has_next = np.append(number[1:] == number[:-1], False)
    step_up = np.where(has_next, np.diff(ties.value, append=0), np.inf)
    step_down = np.append(np.inf, step_up[:-1])
    nearest = (np.arange(len(size)) + np.where(step_up < step_down, 1, -1)).clip(0)
    rows = np.bincount(number, size)
    for group, member in groups.items():
        inside = np.add.reduceat(member[ties.rows], np.cumsum(size) - size, dtype=np.int64)
        share, following = inside / size, np.roll(inside / size, -1)
        errors = np.where(size > 1, _errors(inside, size), abs(share - share[nearest]))
        changes = 2 * inside * (1 - share) + np.where(has_next, share + following - 2 * share * following, 0)
        members, errors, changes = (np.bincount(number, per_tie) for per_tie in (inside, errors, changes))
        by_chance = _errors(members, rows)
        for at in np.flatnonzero(errors < _SUSPICIOUS_ERRORS * by_chance).tolist():
            counts = int(members[at]), int(rows[at] - members[at])
            # Wald and Wolfowitz: the chance that the labels, in the values' order, change no more often than this.
            log_p = sum(_log_choose(count, min(changes[at], count) / 2) for count in counts)
            log_p += np.log(2 + changes[at]) - _log_choose(rows[at], members[at])
            if log_p < np.log(_FALSE_ALARMS / (np.count_nonzero(rows) * len(groups))):
                is_certain = bool(errors[at] + _EXTRA_ERRORS <= _CERTAIN_ERRORS * by_chance[at])
                yield Evidence(at, group, *counts, errors[at] / by_chance[at], is_certain)


def by_presence(
    number: np.ndarray, row: np.ndarray, groups: Mapping[str, np.ndarray], one_way: bool = False
) -> Iterator[Evidence]:
    """Row `row[i]` has the fact `number[i]`, and no pair comes twice.

    With `one_way` it is enough that a fact occurs in the group alone, though many members lack it.
    """
    carriers = np.bincount(number)
    for group, member in groups.items():
        rows, members, inside = len(member), member.sum(), np.bincount(number, member[row], len(carriers))
        errors = _errors(inside, carriers) + _errors(members - inside, rows - carriers)
        by_chance = _errors(members, rows)
        is_only_inside = (inside >= _ONLY_IN_GROUP * carriers) & (inside >= _LEAST_SHARE_OF_GROUP * members) & one_way
        is_only_outside = (inside == 0) & (carriers >= _LEAST_SHARE_OF_GROUP * (rows - members)) & one_way
        for at in np.flatnonzero((errors < _SUSPICIOUS_ERRORS * by_chance) | is_only_inside | is_only_outside).tolist():
            counts = int(inside[at]), int(carriers[at] - inside[at])
            # The chance of this very table, which for such lopsided ones is nearly all of Fisher's exact p.
            log_p = _log_choose(members, counts[0]) + _log_choose(rows - members, counts[1])
            log_p += np.log(2) - _log_choose(rows, carriers[at])
            if log_p < np.log(_FALSE_ALARMS / (np.count_nonzero(carriers) * len(groups))):
                is_certain = errors[at] == 0 or errors[at] + _EXTRA_ERRORS <= _CERTAIN_ERRORS * by_chance
                is_certain |= is_only_inside[at] and carriers[at] >= _FEWEST_CARRIERS and 2 * members <= rows
                yield Evidence(at, group, *counts, errors[at] / by_chance, bool(is_certain))


def _errors(members: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    """Expected, if each of these rows takes the label of another of them."""
    return 2 * members * (rows - members) / np.maximum(rows - 1, 1)


def _log_choose(total: float, chosen: float) -> float:
    return special.gammaln(total + 1) - special.gammaln(chosen + 1) - special.gammaln(total - chosen + 1)
