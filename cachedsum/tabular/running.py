"""Statistics that take each event in once, in constant memory. Training and serving both run this code.

It needs only numpy, as it is copied into each bundle's `predictor.py`. The order in which events are added does not
matter, except among those of one code and time.

A *channel* is a code's events that have a value, or those that have none. Each has its count, and its last time and
value. The first few channels are *series*, which also have averages and counts that fade with time.
"""

from dataclasses import dataclass

import numpy as np

NO_TIME = -(2**63)
"""That of a static fact. Times are in microseconds."""
HALF_LIVES = (3, 12, 72)
"""In hours."""

OVERALL = ("hours since the first event", "events", *(f"events, halving in {hours}h" for hours in HALF_LIVES))
OF_ANY_CHANNEL = ("count", "hours since", "last")
OF_A_SERIES = (
    *(f"count, halving in {hours}h" for hours in HALF_LIVES),
    *(f"mean, halving in {hours}h" for hours in HALF_LIVES),
    *("mean", "spread", "min", "max", "first"),
    *("last, from its recent mean", "recent mean, from the mean"),
)

_HOUR = 3.6e9
_NEVER = 2.0 * NO_TIME
_FADING = len(HALF_LIVES)
_HALVINGS_PER_MICROSECOND = 1 / (_HOUR * np.array(HALF_LIVES))[:, None]
VALUE_LIMIT = 5.0
# Sums differ in their last digits with the order of addition. Unrounded, that noise could tip a tree's split.
_STEPS_PER_UNIT = 1_024


@dataclass(frozen=True)
class Channels:
    """What is fitted on `train`. One entry per channel, but for `series` and `columns`."""

    codes: list[str]
    centre: np.ndarray
    """NaN for a channel without values."""
    spread: np.ndarray
    series: int
    columns: np.ndarray
    """The statistics that a model reads, by their place in `all_names`."""

    def numbers(self) -> dict[tuple[str, bool], int]:
        """Each channel's, by its code and whether it has values."""
        keys = zip(self.codes, np.isfinite(self.centre).tolist(), strict=True)
        return {key: number for number, key in enumerate(keys)}

    def all_names(self) -> list[tuple[str, int | None]]:
        """Each statistic, and its channel."""
        names: list[tuple[str, int | None]] = [(name, None) for name in OVERALL]
        names += [(name, channel) for name in OF_ANY_CHANNEL for channel in range(len(self.codes))]
        return names + [(name, channel) for name in OF_A_SERIES for channel in range(self.series)]


class Totals:
    """All that is remembered of some subjects' events. Both arrays are [what, subjects, channels]."""

    def __init__(self, channels: Channels, subjects: int = 1) -> None:
        self.channels = channels
        self.of_any_channel = np.empty((3, subjects, len(channels.codes)))
        self.of_any_channel.T[:] = 0, _NEVER, np.nan  # count, last time, last value
        self.of_series = np.zeros((6 + 2 * _FADING, subjects, channels.series))
        self.of_series[:4].T[:] = np.inf, np.nan, np.nan, np.nan  # first time and value, min, max; then the sums

    def count_and_last_time(self, subject: int, channel: int) -> list[float]:
        return self.of_any_channel[:2, subject, channel].tolist()

    def add(self, subject: np.ndarray, channel: np.ndarray, time: np.ndarray, value: np.ndarray) -> None:
        """One entry per event. Values are float32, as in the data."""
        channels, time = self.channels, time.astype(float)
        value = np.arcsinh((value - channels.centre[channel]) / channels.spread[channel])
        value = np.minimum(np.maximum(value, -VALUE_LIMIT), VALUE_LIMIT)
        count, last_time, last = self.of_any_channel.reshape(3, -1)
        cell = subject * len(channels.codes) + channel
        earlier_last_time = last_time[cell]
        np.add.at(count, cell, 1.0)
        np.maximum.at(last_time, cell, time)
        new_last_time = last_time[cell]
        is_last = time == new_last_time
        last[cell[is_last]] = value[is_last]  # of several, numpy keeps the last

        if not len(in_series := (channel < channels.series).nonzero()[0]):
            return
        time, value, new_last_time = time[in_series], value[in_series], new_last_time[in_series]
        age, elapsed = new_last_time - time, new_last_time - earlier_last_time[in_series]
        cell = subject[in_series] * channels.series + channel[in_series]
        of_series = self.of_series.reshape(len(self.of_series), -1)
        first_time, first, lowest, highest = of_series[:4]
        was_first_time = first_time[cell]
        np.minimum.at(first_time, cell, time)
        is_first = (time == first_time[cell]) & (time < was_first_time)
        first[cell[is_first][::-1]] = value[is_first][::-1]
        np.fmin.at(lowest, cell, value)
        np.fmax.at(highest, cell, value)

        # The fading sums are as of their channel's last event.
        sums, weight = of_series[4:].reshape(-1), np.exp2(-age * _HALVINGS_PER_MICROSECOND)
        places = np.arange(0, len(sums), len(first))[:, None] + cell
        faded = np.exp2(-elapsed * _HALVINGS_PER_MICROSECOND)
        sums[places[2:]] *= np.concatenate([faded, faded])
        np.add.at(sums, places.ravel(), np.concatenate([value, value * value, *weight, *(weight * value)]))

    def table(self, subjects: np.ndarray | slice, now: np.ndarray) -> np.ndarray:
        """[subjects, columns] float16, with NaN for what a subject lacks. Counts and hours are logarithms."""
        series, of_series = self.channels.series, self.of_series[:, subjects]
        count, last_time, last = self.of_any_channel[:, subjects]
        first_time, first, lowest, highest, total, squares = of_series[:6]
        weight, weighted_total = of_series[6 : 6 + _FADING], of_series[6 + _FADING :]
        now = now.astype(float)[:, None]
        age = now - last_time
        fading_count = weight * np.exp2(-age[:, :series] * _HALVINGS_PER_MICROSECOND[:, None])
        began = np.where(first_time > NO_TIME, first_time, now).min(axis=1, keepdims=True, initial=np.inf)
        overall = [np.maximum(now - began, 0) / _HOUR, count.sum(axis=1, keepdims=True)]
        overall += list(fading_count.sum(axis=2, keepdims=True))
        hours_since = np.where(last_time > NO_TIME, age / _HOUR, np.nan)
        with np.errstate(invalid="ignore"):
            mean, fading_mean = total / count[:, :series], weighted_total / weight
            spread = np.sqrt(abs(squares / count[:, :series] - mean * mean))
        parts = [np.log1p(np.concatenate([*overall, count, hours_since], axis=1)), last]
        parts += [*np.log1p(fading_count), *fading_mean, mean, spread, lowest, highest, first]
        parts += [last[:, :series] - fading_mean[1], fading_mean[0] - mean]
        table = np.concatenate(parts, axis=1).take(self.channels.columns, axis=1)
        return (np.rint(table * _STEPS_PER_UNIT) / _STEPS_PER_UNIT).astype(np.float16)
