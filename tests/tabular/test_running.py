import math

import numpy as np
import pytest

from cachedsum.data.windows import WHOLE, Window
from cachedsum.tabular import live_features
from cachedsum.tabular.running import HALF_LIVES, Totals
from cachedsum.tabular.table import Table
from tests.data.test_windows import slow_history
from tests.helpers import at, prepare, random_records, write_meds

UP_TO_NOW = Window(0, -1, "recent")


def slow_statistics(events, now, centre, spread):
    """Of one channel's (time, value)."""
    hours = np.array([math.inf if time is None else (now - time).total_seconds() / 3_600 for time, _ in events])
    found = {"count": math.log1p(len(events))}
    found |= {f"count, halving in {half}h": math.log1p(sum(0.5 ** (hours / half))) for half in HALF_LIVES}
    if len(events) and hours[-1] < math.inf:
        found["hours since"] = math.log1p(hours[-1])
    if len(events) and not math.isnan(centre):
        values = np.arcsinh((np.float32([value for _, value in events]) - centre) / spread).clip(-5, 5)
        found |= {"first": values[0], "last": values[-1], "min": values.min(), "max": values.max()}
        found |= {"mean": values.mean(), "spread": values.std()}
        for half in HALF_LIVES:
            weights = 0.5 ** (hours / half) if hours[-1] < math.inf else None
            found[f"mean, halving in {half}h"] = np.average(values, weights=weights)
        found["last, from its recent mean"] = values[-1] - found["mean, halving in 12h"]
        found["recent mean, from the mean"] = found["mean, halving in 3h"] - values.mean()
    return found


def hourly(rows):
    return [(row[0], row[1] and at((row[1] - at(0)).total_seconds()), *row[2:]) for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_statistics_equal_a_slow_reference(tmp_path, monkeypatch, seed):
    for name, limit in {"_MOST_SERIES": 9, "_SUBJECTS_AT_ONCE": 7, "_EVENTS_AT_ONCE": 11}.items():
        monkeypatch.setattr(live_features, name, limit)
    events, labels = map(hourly, random_records(seed, 30))
    events = [(*row[:3], row[3] if row[3] is not None and math.isfinite(row[3]) else None) for row in events]
    data = prepare(write_meds(tmp_path, events + events[::5], labels), tmp_path / "cache", depth=WHOLE)
    features = Table.in_memory(live_features.LiveFeatures, data, UP_TO_NOW).features
    channels = features.channels
    assert channels.series == 9 < len(channels.codes)
    for (subject, now, _), row in zip(sorted(labels), features.table(data, UP_TO_NOW), strict=True):
        history, expected = list(dict.fromkeys(slow_history(events, subject, now))), {}
        for (code, has_values), channel in channels.numbers().items():
            of_channel = [(row[1], row[3]) for row in history if (row[2], row[3] is not None) == (code, has_values)]
            expected[channel] = slow_statistics(of_channel, now, channels.centre[channel], channels.spread[channel])
        for (name, channel), value in zip(map(channels.all_names().__getitem__, channels.columns), row, strict=True):
            if channel is not None:
                assert value == pytest.approx(expected[channel].get(name, np.nan), abs=3e-3, nan_ok=True), name


@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_grouping_of_events_gives_the_same_bits(seed):
    random = np.random.default_rng(seed)
    channels = live_features.Channels(list("abcd"), np.array([0, 5, np.nan, 1]), np.ones(4), 3, np.arange(56))
    channel, time = random.integers(4, size=300), random.permutation(300) * 1_800_000_000
    value, now = random.integers(9, size=300).astype(np.float32), np.array([time.max()])

    def table(pieces):
        totals = Totals(channels)
        for piece in pieces:
            totals.add(np.zeros(len(piece), int), channel[piece], time[piece], value[piece])
        return totals.table(slice(1), now)

    at_once = table([np.argsort(time)])
    assert np.isfinite(at_once).sum() > 40
    assert np.array_equal(at_once, table(np.split(np.arange(300), 100)), equal_nan=True)


def test_no_code_has_to_recur(tmp_path):
    events = [(subject, None, "AGE", float(subject)) for subject in range(30)]
    data = prepare(
        write_meds(tmp_path, events, [(subject, at(0), subject < 9) for subject in range(30)]),
        tmp_path / "cache",
        depth=WHOLE,
    )
    features = Table.in_memory(live_features.LiveFeatures, data, UP_TO_NOW).features
    assert (np.diff(features.table(data, UP_TO_NOW)[:, features.names.index("AGE: last")]) > 0).all()
