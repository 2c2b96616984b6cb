"""Durations as a sweep file spells them."""

import re

MINUTE, HOUR, DAY = 60_000_000, 3_600_000_000, 86_400_000_000
"""In microseconds, as all times are."""
LONGEST_DAYS = 36_525

_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(s|min|h|d|w)")
_SECONDS = {"s": 1, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def duration_microseconds(text: str) -> int:
    if not (match := _DURATION.fullmatch(text.strip().lower())):
        raise ValueError("should be a duration such as 30min, 12h or 7d")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > LONGEST_DAYS * _SECONDS["d"]:
        raise ValueError("should be at most 100 years")
    return round(seconds * 1e6)
