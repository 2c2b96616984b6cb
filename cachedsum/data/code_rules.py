"""Leaving out codes, and delaying those that the data stamps before they were known."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from cachedsum.data.meds import Timeline
from cachedsum.data.tables import STATIC
from cachedsum.durations import duration_microseconds
from cachedsum.errors import InputError


def matching(pattern: str, codes: list[str]) -> np.ndarray:
    """Only `*` is special, since codes are full of brackets and dots."""
    escaped = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return np.array([fnmatchcase(code, escaped) for code in codes], bool)


@dataclass(frozen=True)
class CodeRules:
    exclude: tuple[str, ...] = ()
    delay: tuple[tuple[str, str], ...] = ()
    """Pattern and duration. A code that several match takes the longest."""

    @property
    def patterns(self) -> list[str]:
        return [*self.exclude, *(pattern for pattern, _ in self.delay)]

    def found_in(self, timeline: Timeline) -> np.ndarray:
        """Per pattern, whether it matches any code."""
        return np.array([matching(pattern, timeline.codes).any() for pattern in self.patterns], bool)

    def apply(self, timeline: Timeline) -> Timeline:
        """A delayed event comes before those that were stamped at its new time."""
        if not self.patterns:
            return timeline
        is_kept, wait = np.ones(len(timeline.codes), bool), np.zeros(len(timeline.codes), np.int64)
        for pattern in self.exclude:
            is_kept &= ~matching(pattern, timeline.codes)
        static_codes = np.unique(timeline.code[timeline.time == STATIC])
        for pattern, duration in self.delay:
            own = matching(pattern, timeline.codes) & is_kept
            if own[static_codes].any():
                raise InputError(f"`delay`: {pattern} matches rows that have no time to delay. Use `exclude` for them.")
            wait[own] = np.maximum(wait[own], duration_microseconds(duration))
        order = np.flatnonzero(is_kept[timeline.code])
        bounds, time = np.searchsorted(order, timeline.bounds), timeline.time + wait[timeline.code]
        goes_back = np.flatnonzero(time[order[1:]] < time[order[:-1]]) + 1
        for subject in np.unique(np.searchsorted(bounds, np.setdiff1d(goes_back, bounds), "right") - 1):
            own = order[bounds[subject] : bounds[subject + 1]]
            own[:] = own[np.argsort(time[own], kind="stable")]
        columns = {"code": timeline.code[order], "time": time[order], "value": timeline.value[order]}
        return replace(timeline, bounds=bounds, text=None if timeline.text is None else timeline.text[order], **columns)
