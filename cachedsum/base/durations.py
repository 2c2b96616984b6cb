"""Durations as a sweep file spells them."""

import re

_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(s|min|h|d|w)")
_SECONDS = {"s": 1, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_LONGEST_SECONDS = 36_525 * _SECONDS["d"]


def duration_microseconds(text: str) -> int:
    if not (match := _DURATION.fullmatch(text.strip().lower())):
        raise ValueError("should be a duration such as 30min, 12h or 7d")
    if (seconds := float(match[1]) * _SECONDS[match[2]]) > _LONGEST_SECONDS:
        raise ValueError("should be at most 100 years")
    return round(seconds * 1e6)
