"""Scoring pairs of codes by their names and their values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cachedsum.matching.names import plain_name, qualifiers
from cachedsum.matching.units import Conversion, conversions_for

CONFIDENT = 0.5
_CANDIDATES, _RUNNERS_UP = 20, 3
_ENOUGH_ALIKE, _SOFTNESS = 0.7, 0.03
"""The score at which a match is as likely as none, and the difference in scores that changes the odds by e."""
_CONTRADICTION, _UNSAID, _VALUES_ON_ONE_SIDE, _CONVERTING = 0.3, 0.02, 0.3, 0.1
_PER_SPREAD, _USUAL_DISTANCE = 0.12, 0.8


@dataclass(frozen=True)
class Codes:
    codes: list[str]
    descriptions: list[str]
    centre: np.ndarray
    """The median, or NaN for a code without values."""
    spread: np.ndarray


class Candidate(NamedTuple):
    known: int
    confidence: float
    conversion: Conversion
    values_differ: bool


def propose(new: Codes, known: Codes, encode: Callable[[list[str]], np.ndarray]) -> Iterator[list[Candidate]]:
    """For each new code its best candidates, the likeliest first. `encode` gives vectors of length 1."""
    names, known_names = (list(map(plain_name, side.descriptions)) for side in (new, known))
    vectors, of_known = encode(names), encode(known_names)
    numbers = {code: number for number, code in enumerate(known.codes)}
    abbreviations = np.array([code.lower() for code in known.codes], object)
    chosen, narrowed = map(np.array, zip(*map(qualifiers, known_names), strict=True))
    for at, name in enumerate(names):
        alike = np.where(abbreviations == name, 1, of_known @ vectors[at])
        own_choice, own_narrowing = map(np.array, qualifiers(name))
        differs, is_unsaid = chosen != own_choice, (chosen == 0) | (own_choice == 0)
        conflicts = (differs & ~is_unsaid).sum(axis=1) + (narrowed != own_narrowing).sum(axis=1)
        alike -= _CONTRADICTION * conflicts + _UNSAID * (differs & is_unsaid).sum(axis=1)
        candidates = np.argsort(-alike, kind="stable")[:_CANDIDATES]
        if (same := numbers.get(new.codes[at])) is not None:
            candidates = np.array([same])
        fits = [_values_fit(new, at, known, other, conversions_for(name, known_names[other])) for other in candidates]
        scores = alike[candidates] - [penalty for penalty, _ in fits]
        order = np.argsort(-scores, kind="stable")[: 1 + _RUNNERS_UP]
        odds = np.exp((scores[order] - scores.max()) / _SOFTNESS)
        confidence = expit((scores[order] - _ENOUGH_ALIKE) / _SOFTNESS) * odds / odds.sum()
        yield [
            Candidate(
                int(candidates[place]),
                1.0 if same is not None else float(sure),
                fits[place][1],
                fits[place][0] > _CONVERTING,
            )
            for place, sure in zip(order, confidence, strict=True)
        ]


def _values_fit(
    new: Codes, at: int, known: Codes, other: int, conversions: list[Conversion]
) -> tuple[float, Conversion]:
    """What their values take from a pair's score, with the conversion that suits them best."""
    centre, spread, known_centre, known_spread = (
        new.centre[at],
        new.spread[at],
        known.centre[other],
        known.spread[other],
    )
    if np.isnan(centre) or np.isnan(known_centre):
        return _VALUES_ON_ONE_SIDE * (np.isnan(centre) != np.isnan(known_centre)), Conversion()

    def penalty(change: Conversion) -> float:
        changed = change.multiply * spread
        distance = abs(change.multiply * centre + change.add - known_centre) / (changed * known_spread) ** 0.5
        distance += abs(np.log(changed / known_spread)) / 3
        return float(_PER_SPREAD * max(distance - _USUAL_DISTANCE, 0))

    best = min([Conversion(), *conversions], key=lambda change: penalty(change) + _CONVERTING * bool(change.name))
    return penalty(best), best
