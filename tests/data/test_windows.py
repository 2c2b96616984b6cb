"""What a model can see, held to a slow reference."""

import itertools
import math

import numpy as np
import pytest

from cachedsum.data.cohort import UNKNOWN
from cachedsum.data.scaling import ValueCounts, scale_gaps, scale_values
from cachedsum.data.windows import Window
from cachedsum.model.inputs import gather_tails
from tests.helpers import at, prepare, random_records, split_of, write_meds

WINDOWS = [Window(*values) for values in itertools.product((1, 4), (1, 3, 6), ("recent", "distant"))]


def slow_history(events, subject, cutoff):
    rows = [row for row in events if row[0] == subject]
    timed = [row for row in rows if row[1] is not None and row[1] <= cutoff]
    return [row for row in rows if row[1] is None] + sorted(timed, key=lambda row: row[1])


def everything_a_model_sees(data):
    cohort = data.cohort
    seen = [array.tolist() for array in gather_tails(data, 10)]
    for window in WINDOWS:
        ranges = zip(*cohort.locate(window), strict=True)
        seen.append([[data.descriptions[code] for code in data.events.code[start:stop]] for start, stop in ranges])
    return cohort.fingerprint, cohort.vocabulary_size, seen


@pytest.mark.parametrize("seed", range(12))
def test_tails_and_windows_equal_a_slow_reference(tmp_path, seed):
    events, labels = random_records(seed)
    if seed % 2:
        events = [events[index] for index in np.random.default_rng(seed).permutation(len(events))]
    data = prepare(write_meds(tmp_path, events, labels, shards=1 + seed % 3), tmp_path / "cache", depth=(6, 10))
    cohort = data.cohort
    histories = [slow_history(events, subject, cutoff) for subject, cutoff, _ in sorted(labels)]
    assert cohort.label.tolist() == [label for *_, label in sorted(labels)]
    assert cohort.length.tolist() == list(map(len, histories))

    for window in WINDOWS:
        for history, start, stop in zip(histories, *cohort.locate(window), strict=True):
            before = history[: max(len(history) - window.tail, 0)]
            expected = before[-window.size :] if window.source == "recent" else before[: window.size]
            assert [cohort.codes[code] for code in data.events.code[start:stop]] == [row[2] for row in expected]

    vocabulary = sorted({row[2] for history in histories for row in history if split_of(row[0]) == "train"})
    tokens, features, lengths = gather_tails(data, 10)
    for row, history in enumerate(histories):
        assert lengths[row] == min(len(history), 10)
        assert not tokens[row, lengths[row] :].any() and not features[row, lengths[row] :].any()
        for back in range(lengths[row]):
            _, time, code, value = history[-1 - back]
            previous = history[-2 - back][1] if back + 1 < len(history) else None
            minutes = (time - previous).total_seconds() / 60 if previous else 0
            number = cohort.codes.index(code)
            known = value is not None and math.isfinite(value) and not np.isnan(cohort.centre[number])
            scaled = math.asinh((value - cohort.centre[number]) / cohort.spread[number]) if known else 0
            assert tokens[row, back] == (2 + vocabulary.index(code) if code in vocabulary else UNKNOWN)
            assert features[row, back] == pytest.approx(
                [math.log1p(minutes) / 4, np.clip(scaled, -5, 5), float(known)], abs=1e-5
            )


@pytest.mark.parametrize("seed", range(4))
def test_nothing_after_a_prediction_time_changes_any_input(tmp_path, seed):
    events, labels = random_records(seed)
    last = {subject: cutoff for subject, cutoff, _ in sorted(labels)}
    changed = [row if row[1] is None or row[1] <= last[row[0]] else (*row[:2], "FUTURE", 1e9) for row in events]
    changed += [(subject, at(100), "MEDS_DEATH", None) for subject, _, label in labels if label]
    first = prepare(write_meds(tmp_path / "a", events, labels), tmp_path / "cache")
    second = prepare(write_meds(tmp_path / "b", changed, labels), tmp_path / "cache")
    assert everything_a_model_sees(first) == everything_a_model_sees(second)


def test_only_train_is_fitted(tmp_path):
    events, labels = random_records(0)
    changed = [row if split_of(row[0]) == "train" else (*row[:2], row[2] + "x" * (row[0] % 2), 999.0) for row in events]
    tasks = [
        prepare(write_meds(tmp_path / name, rows, labels), tmp_path / "c")
        for name, rows in [("a", events), ("b", changed)]
    ]
    train = tasks[0].cohort.rows(0)
    for first, second in zip(*(gather_tails(data, 5) for data in tasks), strict=True):
        assert np.array_equal(first[train], second[train])
    assert tasks[0].cohort.fingerprint != tasks[1].cohort.fingerprint


def test_sharding_and_depth_change_nothing(tmp_path):
    events, labels = random_records(3, subjects=40)
    whole = prepare(write_meds(tmp_path / "a", events, labels), tmp_path / "cache")
    sharded = prepare(write_meds(tmp_path / "b", events, labels[::-1], shards=7), tmp_path / "cache", depth=(6, 10))
    assert everything_a_model_sees(whole) == everything_a_model_sees(sharded)


def test_scaling_withstands_outliers():
    values = np.append(np.random.default_rng(0).normal(7.4, 0.08, 500), [735, -3e38]).astype(np.float32)
    centre, spread = ValueCounts.of(np.zeros(len(values), int), values).fit(1)
    assert centre[0] == pytest.approx(np.median(values), abs=0.005)
    assert spread[0] == pytest.approx(0.08, rel=0.15)
    assert abs(scale_values(values, centre, spread)).max() == 5
    assert scale_gaps(np.array([50 * 365 * 86400e6]))[0] < 5


@pytest.mark.parametrize(("values", "expected"), [([1] * 9, 1), ([15] * 9 + [3], 12), ([0] * 20 + [-2, 2, 900], 2)])
def test_mostly_constant_values_get_a_usable_spread(values, expected):
    assert ValueCounts.of(np.zeros(len(values), int), np.float32(values)).fit(1)[1][0] == expected


def test_no_codes_scaling_is_one_patients_value(tmp_path):
    events = []
    for subject in range(0, 120, 3):  # the train subjects
        events.append((subject, at(0), "COMMON", 50.0 + subject))
        events.append((subject, at(0), "ONE_HAS_A_VALUE", 777.0 if subject == 0 else None))
        events += (
            [(subject, at(0), "ONE_HAS_MOST", 888.0)] * 99
            if subject == 0
            else [(subject, at(0), "ONE_HAS_MOST", 1.0 * subject)]
        )
        events += [(subject, at(0), "FEW_HAVE_IT", [1.0, 2.0, 4.0, 9.0, 500.0][subject // 3])] if subject < 15 else []
    events += [(subject, at(0), "COMMON", None) for subject in (1, 2)]
    labels = [(subject, at(1), subject % 2 == 0) for subject in {row[0] for row in events}]
    protected, plain = (
        prepare(write_meds(tmp_path / str(fewest), events, labels, shards=2), tmp_path, min_subjects=fewest).cohort
        for fewest in (5, 1)
    )
    assert plain.codes == ["COMMON", "FEW_HAVE_IT", "ONE_HAS_A_VALUE", "ONE_HAS_MOST"]
    assert plain.centre.tolist() == [107, 4, 777, 888] and plain.scaling_subjects.tolist() == [40, 1, 1, 1]
    assert protected.centre == pytest.approx([107, 5, np.nan, 61.5], nan_ok=True)


def test_nor_is_a_median_that_stands_alone(tmp_path):
    values = [10, 50, 90, 200, 310, 431, 590, 700, 880, 990, 1_200, 3_000]
    events = [(3 * number, at(0), "VIRAL_LOAD", value) for number, value in enumerate(values)]
    events += [(subject, at(0), "VIRAL_LOAD", None) for subject in (1, 2)]
    labels = [(subject, at(1), subject % 2 == 0) for subject, *_ in events]
    cohort = prepare(write_meds(tmp_path, events, labels), tmp_path, min_subjects=5).cohort
    assert cohort.centre == pytest.approx([np.mean(values[2:-2])], rel=1e-3)
