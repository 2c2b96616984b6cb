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
_ROWS_PER_CATEGORY = 10
# For a fact that occurs on one side alone: the group, or the others.
_MOST_EXCEPTIONS, _SUSPICIOUS_SHARE = 0.01, 0.1
_CERTAIN_SHARE_OF_SMALLER, _CERTAIN_SHARE_OF_LARGER = 1 / 3, 0.8  # one sex is half of those without prostate cancer
_HONEST_DISTANCE, _HONEST_CHANCE = 2, 0.02  # in standard deviations between the sides, which is an AUROC of 0.92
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
    is_category = rows >= _ROWS_PER_CATEGORY * np.bincount(number)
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
                is_certain |= bool(errors[at] == 0 and is_category[at])
                yield Evidence(at, group, *counts, errors[at] / by_chance[at], is_certain)


def by_presence(
    number: np.ndarray,
    row: np.ndarray,
    groups: Mapping[str, np.ndarray],
    one_way: bool = False,
    has_next: np.ndarray | None = None,
) -> Iterator[Evidence]:
    """Row `row[i]` has the fact `number[i]`, and no pair comes twice.

    With `one_way` it is enough that a fact occurs on one side alone, though many rows there lack it. `has_next` says
    per fact whether the next one is the same measurement's next higher value.
    """
    carriers = np.bincount(number)
    for group, member in groups.items():
        rows, members, inside = len(member), member.sum(), np.bincount(number, member[row], len(carriers))
        errors = _errors(inside, carriers) + _errors(members - inside, rows - carriers)
        by_chance = _errors(members, rows)
        is_suspicious = errors < _SUSPICIOUS_ERRORS * by_chance
        is_certain = (errors == 0) | (errors + _EXTRA_ERRORS <= _CERTAIN_ERRORS * by_chance)
        if one_way:
            for here, rows_here in [(inside, members), (carriers - inside, rows - members)]:
                is_one_sided, is_leak = _on_one_side(here, rows_here, carriers - here, rows - rows_here, has_next)
                is_suspicious, is_certain = is_suspicious | is_one_sided, is_certain | is_leak
        for at in np.flatnonzero(is_suspicious).tolist():
            counts = int(inside[at]), int(carriers[at] - inside[at])
            # The chance of this very table, which for such lopsided ones is nearly all of Fisher's exact p.
            log_p = _log_choose(members, counts[0]) + _log_choose(rows - members, counts[1])
            log_p += np.log(2) - _log_choose(rows, sum(counts))
            if log_p < np.log(_FALSE_ALARMS / (np.count_nonzero(carriers) * len(groups))):
                yield Evidence(at, group, *counts, errors[at] / by_chance, bool(is_certain[at]))


def _on_one_side(
    carriers: np.ndarray, rows: int, exceptions: np.ndarray, other_rows: int, has_next: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Per fact, whether it is common on this side and all but absent on the other; and whether that must be a leak."""
    share, other_share = carriers / rows, exceptions / other_rows
    is_one_sided = (exceptions <= _MOST_EXCEPTIONS * carriers) & (other_share <= _MOST_EXCEPTIONS * share)
    is_one_sided &= share >= _SUSPICIOUS_SHARE
    if has_next is not None:  # the extremes of an honest score are on one side too, but their neighbours lean that way
        leans = share > other_share
        is_one_sided &= ~(has_next & np.roll(leans, -1)) & ~np.roll(has_next & leans, 1)
    # A treatment for the sickest patients also has few exceptions, and in a small sample may have none.
    honest_share = special.ndtr(special.ndtri(share[is_one_sided]) - _HONEST_DISTANCE)
    certain_share = _CERTAIN_SHARE_OF_SMALLER if rows <= other_rows else _CERTAIN_SHARE_OF_LARGER
    is_certain = is_one_sided & (share >= certain_share)
    is_certain[is_one_sided] &= special.bdtr(exceptions[is_one_sided], other_rows, honest_share) < _HONEST_CHANCE
    return is_one_sided, is_certain


def _errors(members: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    """Expected, if each of these rows takes the label of another of them."""
    return 2 * members * (rows - members) / np.maximum(rows - 1, 1)


def _log_choose(total: float, chosen: float) -> float:
    return special.gammaln(total + 1) - special.gammaln(chosen + 1) - special.gammaln(total - chosen + 1)
