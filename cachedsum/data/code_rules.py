"""Refining codes by their texts, leaving codes out, and delaying those that the data stamps before they were known."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import translate

import numpy as np

from cachedsum.base.durations import duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.refining import refinement, unrefined
from cachedsum.data.meds import Timeline
from cachedsum.data.tables import STATIC

BILLING_DELAYS = {"DIAGNOSIS//ICD//*": "7d", "DRG//*": "7d", "PROCEDURE//ICD//*": "30d", "HCPCS//*": "30d"}
"""Coders assign these after discharge. MIMIC stamps the first two at discharge, and the others inside the stay."""


def matching(pattern: str, codes: list[str]) -> np.ndarray:
    """Only `*` is special, since codes are full of brackets and dots."""
    escaped = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    is_match = re.compile(translate(escaped)).match
    return np.array([is_match(code) is not None for code in codes], bool)


def billing_delays(users_patterns: Collection[str]) -> tuple[tuple[str, str], ...]:
    """Those that the user has not set. `DIAGNOSIS//*`, as `init` spells it, sets the ICD diagnoses too."""
    chosen = {pattern.replace("DIAGNOSIS//*", "DIAGNOSIS//ICD//*") for pattern in users_patterns}
    return tuple((pattern, duration) for pattern, duration in BILLING_DELAYS.items() if pattern not in chosen)


@dataclass(frozen=True)
class CodeRules:
    exclude: tuple[str, ...] = ()
    delay: tuple[tuple[str, str], ...] = ()
    """Pattern and duration. A code that several match takes the longest."""
    delay_if_found: tuple[tuple[str, str], ...] = ()
    """As `delay`, but not asked for by this sweep: it is no mistake if one matches no code, or a static fact."""
    refine: tuple[str, ...] = ()
    """The other rules apply to a refined code under either of its names."""

    @property
    def required_patterns(self) -> list[str]:
        return [*self.refine, *self.exclude, *(pattern for pattern, _ in self.delay)]

    @property
    def patterns(self) -> list[str]:
        return [*self.required_patterns, *(pattern for pattern, _ in self.delay_if_found)]

    def found_in(self, timeline: Timeline) -> np.ndarray:
        """Per pattern, whether it matches any code."""
        return np.array([self._matching(pattern, timeline.codes).any() for pattern in self.patterns], bool)

    def key_of(self, pattern: str) -> str:
        return "refine" if pattern in self.refine else "exclude" if pattern in self.exclude else "delay"

    def _matching(self, pattern: str, codes: list[str]) -> np.ndarray:
        if not self.refine:
            return matching(pattern, codes)
        return matching(pattern, codes) | matching(pattern, [unrefined(code, self.refine)[0] for code in codes])

    def waits(self, codes: list[str]) -> np.ndarray:
        """Each code's delay in microseconds, which for an excluded one never ends."""
        waits = np.zeros(len(codes))
        for pattern, duration in (*self.delay, *self.delay_if_found):
            waits = np.maximum(waits, self._matching(pattern, codes) * duration_microseconds(duration))
        for pattern in self.exclude:
            waits[self._matching(pattern, codes)] = np.inf
        return waits

    def refined(self, timeline: Timeline) -> Timeline:
        """It comes before `apply`. A text that has gone into the code is no longer its event's."""
        if not self.refine or timeline.text is None:
            return timeline
        is_refined = np.any([matching(pattern, timeline.codes) for pattern in self.refine], axis=0)
        at = np.flatnonzero(is_refined[timeline.code] & (timeline.text >= 0))
        texts, text = np.unique(timeline.text[at], return_inverse=True)
        endings = list(map(refinement, timeline.texts.take(texts).to_pylist()))
        is_short = np.array(list(map(bool, endings)), bool)[text]
        at, text = at[is_short], text[is_short]
        pairs, pair = np.unique(timeline.code[at].astype(np.int64) * len(texts) + text, return_inverse=True)
        numbers = {code: number for number, code in enumerate(timeline.codes)}
        names = (timeline.codes[key // len(texts)] + endings[key % len(texts)] for key in pairs.tolist())
        code, text = timeline.code.copy(), timeline.text.copy()
        code[at], text[at] = np.array([numbers.setdefault(name, len(numbers)) for name in names], int)[pair], -1
        return replace(timeline, codes=list(numbers), code=code, text=text)

    def delays_in_effect(self, found: np.ndarray) -> dict[str, str]:
        is_found = dict(zip(self.patterns, found.tolist(), strict=True))
        return {pattern: duration for pattern, duration in (*self.delay, *self.delay_if_found) if is_found[pattern]}

    def apply(self, timeline: Timeline) -> Timeline:
        """A delayed event comes before those that were stamped at its new time."""
        if not self.found_in(timeline).any():
            return timeline
        is_kept, wait = np.ones(len(timeline.codes), bool), np.zeros(len(timeline.codes), np.int64)
        for pattern in self.exclude:
            is_kept &= ~self._matching(pattern, timeline.codes)
        is_static = timeline.time == STATIC
        static_codes = np.unique(timeline.code[is_static])
        for pattern, duration in (*self.delay, *self.delay_if_found):
            delayed = self._matching(pattern, timeline.codes) & is_kept
            if delayed[static_codes].any() and (pattern, duration) in self.delay:
                raise InputError(f"`delay`: {pattern} matches rows that have no time to delay. Use `exclude` for them.")
            wait[delayed] = np.maximum(wait[delayed], duration_microseconds(duration))
        order = np.flatnonzero(is_kept[timeline.code])
        bounds = np.searchsorted(order, timeline.bounds)
        time = np.where(is_static, STATIC, timeline.time + wait[timeline.code])
        goes_back = np.flatnonzero(time[order[1:]] < time[order[:-1]]) + 1
        unsorted_subjects = np.unique(np.searchsorted(bounds, np.setdiff1d(goes_back, bounds), "right") - 1)
        for subject in unsorted_subjects:
            events = order[bounds[subject] : bounds[subject + 1]]
            events[:] = events[np.argsort(time[events], kind="stable")]
        code, value = timeline.code[order], timeline.value[order]
        text = None if timeline.text is None else timeline.text[order]
        return replace(timeline, bounds=bounds, code=code, time=time[order], value=value, text=text)
