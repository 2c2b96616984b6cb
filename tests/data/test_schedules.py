"""Refreshes, repeated events, loading part of a history, and sampling many labels."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from cachedsum.base.durations import DAY, HOUR, MINUTE
from cachedsum.data import sampling
from cachedsum.data.label_kinds import Multiclass, Regression
from cachedsum.data.windows import WHOLE, Depth, Window, last_refresh, next_refresh
from tests.data.test_windows import slow_history
from tests.helpers import at, prepared_histories, random_records, write_meds


@pytest.mark.parametrize(
    ("period", "time", "last", "following"),
    [
        (DAY, "2100-01-05T00:00", "2100-01-05T00:00", "2100-01-06T00:00"),
        (DAY, "1960-01-05T23:59", "1960-01-05T00:00", "1960-01-06T00:00"),
        (7 * HOUR, "2100-01-05T22:00", "2100-01-05T21:00", "2100-01-06T00:00"),
        (7 * DAY, "1970-01-09T12:00", "1970-01-08T00:00", "1970-01-15T00:00"),
    ],
)
def test_refreshes_count_from_midnight(period, time, last, following):
    time, *expected = np.array([time, last, following], "datetime64[us]").astype(np.int64)
    assert [last_refresh(time, period), next_refresh(time, period)] == expected


def loaded(data, start, stop):
    times = data.raw.time[start:stop].view("datetime64[us]").tolist()
    return list(zip(times, [data.cohort.codes[code] for code in data.events.code[start:stop]], strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_a_scheduled_window_ends_at_its_refresh_however_little_is_loaded(tmp_path, seed):
    events, labels = random_records(seed)
    root, period = write_meds(tmp_path, events, labels, shards=3), 10 * MINUTE
    data = prepared_histories(root, tmp_path / "cache", depth=WHOLE, refresh_periods=(period,)).load(Depth(2, 3))
    summarised, summary_of_row = data.cohort.at_refreshes(period)
    refreshes = [(subject, at(time.minute // 10 * 10)) for subject, time, _ in sorted(labels)]
    assert len(summarised.label) == len(set(refreshes)) < len(labels) and len(data.events.code) < len(events)
    assert (60 * data.cohort.summary_age(period)).round().tolist() == [row[1].minute % 10 for row in sorted(labels)]
    for window, part in [(Window(0, 3, "recent"), slice(-3, None)), (Window(0, 2, "distant"), slice(2))]:
        start, stop = summarised.locate(window)
        for (subject, refresh), summary in zip(refreshes, summary_of_row, strict=True):
            expected = [row[1:3] for row in slow_history(events, subject, refresh)][part]
            assert loaded(data, start[summary], stop[summary]) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_tail_without_repeats_is_still_full(tmp_path, seed):
    events, labels = random_records(seed)
    events = [(*row[:3], None if row[3] == np.inf else row[3]) for row in events]
    events += events[::2] * 3
    histories = prepared_histories(write_meds(tmp_path, events, labels, shards=2), tmp_path / "cache", depth=WHOLE)
    data = histories.load(Depth(0, 5)).without_repeats()
    for (subject, time, _), length, end in zip(sorted(labels), data.cohort.length, data.cohort.end, strict=True):
        distinct = [row[1:3] for row in dict.fromkeys(slow_history(events, subject, time))]
        assert loaded(data, end - min(length, 5), end) == distinct[-5:]


def test_a_sample_keeps_rare_classes_and_the_other_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "FEWEST_ROWS", 300)
    events = [(subject, datetime(2000, 1, 1), "A", None) for subject in range(30)]
    labels = [(subject, at(minute), minute < 5) for subject in range(30) for minute in range(100)]
    cohort = prepared_histories(write_meds(tmp_path, events, labels), tmp_path / "cache").cohort
    sample = sampling.sample_train(cohort)
    assert np.bincount(sample.split).tolist() == [300, 1_000, 1_000] and sample.label[sample.split == 0].sum() == 50
    assert sample.sampling_offset == pytest.approx(np.log(950 / 250)) and sample.fingerprint != cohort.fingerprint
    assert sampling.sample_train(sample) is sample

    minute = np.arange(3_000) % 100
    classes = replace(cohort, kind=Multiclass(("a", "b", "c")), label=np.digitize(minute, [4, 30]))
    assert np.exp(sampling.sample_train(classes).sampling_offset) == pytest.approx([1, 130 / 260, 130 / 700])
    numbers = sampling.sample_train(replace(cohort, kind=Regression(), label=1.0 * minute))
    assert (numbers.split == 0).sum() == 300 and not numbers.sampling_offset.any()
