"""Checking the events and times that a served model is given. The messages quote nothing of a patient."""

import math
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from cachedsum.tabular.running import NO_TIME

Event = tuple[datetime | None, str, float | None] | tuple[datetime | None, str, float | None, str | None]
CheckedEvent = tuple[int, str, float]
"""The time is in microseconds, or `NO_TIME`. The value is a float32, as in a MEDS file, or NaN."""

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_FLOAT32, _LARGEST_FLOAT32 = struct.Struct("f"), float(np.finfo(np.float32).max)


def microseconds(time: Any) -> int:
    """In UTC if it has a zone. NaT, which differs from itself, is no time."""
    if time is None or time != time:
        return NO_TIME
    if isinstance(time, np.datetime64):
        return int(time.astype("datetime64[us]").astype(np.int64))
    return ((time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time) - _EPOCH) // _MICROSECOND


def as_stored(value: float) -> float:
    return _FLOAT32.unpack(_FLOAT32.pack(value))[0] + 0.0 if abs(value) <= _LARGEST_FLOAT32 else math.nan


class Clock:
    """Reads times that belong together. If only some had a zone, the others could be hours off."""

    def __init__(self, has_zone: bool | None = None) -> None:
        self.has_zone, self._first = has_zone, "the saved state's times"

    def read(self, time: Any, what: str) -> int:
        if time is not None and time == time and not isinstance(time, datetime | np.datetime64):
            raise ValueError(f"{what} is of type {type(time).__name__}. Give a datetime.")
        if (counted := microseconds(time)) != NO_TIME:
            has_zone = getattr(time, "tzinfo", None) is not None
            if self.has_zone is None:
                self.has_zone, self._first = has_zone, what
            if has_zone != self.has_zone:
                raise ValueError(f"Only one of these has a time zone: {self._first}; {what}. Give it to all or none.")
        return counted

    def read_event(self, event: Any, what: str) -> CheckedEvent:
        try:
            time, code, value = event
        except (TypeError, ValueError):
            raise ValueError(f"{what} should be (time, code, value).") from None
        if not isinstance(code, str):
            raise ValueError(f"The code of {what} is of type {type(code).__name__}. Give it as text.")
        if value is not None and not isinstance(value, float | Real | Decimal):
            raise ValueError(f"The value of {what} is of type {type(value).__name__}. Give a number, or None.")
        return self.read(time, f"The time of {what}"), code, math.nan if value is None else as_stored(float(value))
