"""Excluding and delaying codes, and the audit."""

from datetime import timedelta

import numpy as np
import pytest

from cachedsum import InputError, load_sweep
from cachedsum.data.audit import audit
from cachedsum.data.code_rules import CodeRules, matching
from cachedsum.proposal import _MIMIC_DELAY
from cachedsum.runs.study import Study
from tests.helpers import at, prepare, random_records, write_meds
from tests.test_windows import everything_a_model_sees


@pytest.mark.parametrize("seed", range(6))
def test_rules_give_what_data_that_was_stamped_so_would_give(tmp_path, seed):
    events, labels = random_records(seed)
    events = [(*row[:2], "STATIC", row[3]) if row[1] is None else row for row in events]
    rules = CodeRules(("CODE//0",), (("*//1", "5min"), ("CODE//2", "600s"), ("CODE//*", "0h")))
    wait = {"CODE//1": timedelta(minutes=5), "CODE//2": timedelta(minutes=10)}
    by_hand = [(own, time + wait[code] if code in wait else time, code, value) for own, time, code, value in events]
    # A subject whose events are all excluded is still a subject.
    by_hand = [(row[0], at(999), *row[2:]) if row[2] == "CODE//0" else row for row in by_hand]
    ruled = prepare(write_meds(tmp_path / "a", events, labels, shards=2), tmp_path / "cache", rules=rules)
    expected = prepare(write_meds(tmp_path / "b", by_hand, labels), tmp_path / "cache")
    assert everything_a_model_sees(ruled) == everything_a_model_sees(expected)


def test_only_a_star_is_special():
    codes = ["LAB//[a]?", "LAB//ab", "XLAB//[a]?", "LAB//[a]?//more"]
    assert matching("LAB//[a]?", codes).tolist() == [True, False, False, False]
    assert matching("LAB//*", codes).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("rules", "message"),
    [(CodeRules(("^CODE.*",)), "`exclude`: .* matches no code"), (CodeRules((), (("*", "1d"),)), "no time to delay")],
)
def test_a_rule_that_would_do_nothing_is_refused(tmp_path, rules, message):
    with pytest.raises(InputError, match=message):
        prepare(write_meds(tmp_path, *random_records(0)), tmp_path / "cache", rules=rules)


def audited(tmp_path, extra, **options):
    random = np.random.default_rng(0)
    labels = [(subject, at(100), bool(random.random() < 0.3)) for subject in range(600)]
    events = [
        (own, at(minute // 2), f"C{random.integers(300)}", random.normal())
        for own in range(600)
        for minute in range(40)
    ]
    events += [(subject, at(row[0]), *row[1:]) for subject, _, label in labels if (row := extra(subject, label))]
    return audit(prepare(write_meds(tmp_path, events, labels), tmp_path / "cache", **options), [1, 2])


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (lambda subject, label: None, []),
        (lambda subject, label: label and (101, "MEDS_DEATH", None), []),
        (lambda subject, label: label and subject % 3 and (50, "MEDS_DEATH", None), []),  # none of them in train
        (lambda subject, label: subject == 3 and (100, "MEDS_DEATH//a rare cause", None), ["MEDS_DEATH//*"]),
        (lambda subject, label: subject == 3 and (9, "NOTE//her son//deceased", None), ["*//deceased"]),
        (lambda subject, label: label and (0, "MORGUE", None), ["MORGUE"]),
        (lambda subject, label: not label and (50, "HOME", None), ["HOME"]),
        (lambda subject, label: label and subject % 2 and (50, "COMFORT_CARE", None), ["COMFORT_CARE"]),
        (lambda subject, label: (0, "SURVIVAL_DAYS", subject % 7 + 9.0 * (not label)), ["SURVIVAL_DAYS"]),
        (lambda subject, label: (0, "AGE", subject % 7 + 2.0 * label), []),
    ],
)
def test_the_audit_finds_planted_leaks_and_nothing_else(tmp_path, extra, expected):
    assert [finding["code"] for finding in audited(tmp_path, extra)["findings"]] == expected


def test_an_excluded_leak_is_gone_and_ties_are_counted(tmp_path):
    found = audited(tmp_path, lambda subject, label: label and (50, "MORGUE", None), rules=CodeRules(("MORGUE",)))
    assert found["findings"] == [] and found["cut_inside_tie"] == {"1": 1.0, "2": 0.0}


def test_mimics_billing_codes_are_found_at_discharge_until_they_are_delayed(mimic, tmp_path):
    labels, delays = mimic / "labels/readmission_30d", tuple((key, own[0]) for key, own in _MIMIC_DELAY.items())
    [finding] = audit(prepare(mimic, tmp_path, labels=labels), [8])["findings"]
    assert finding["text"].startswith("226 of 226 train rows have billing codes")
    assert not audit(prepare(mimic, tmp_path, labels=labels, rules=CodeRules((), delays)), [8])["findings"]


def test_a_task_cannot_shorten_the_sweeps_delay(tmp_path):
    root = write_meds(tmp_path, *random_records(0))
    task = {"labels": root / "labels", "delay": {"A": "1d", "B": "2w"}}
    sweep = {"name": "x", "data": root, "tasks": {"task": task}, "summarizers": {}, "grid": {"N": 8}}
    study = Study.open(load_sweep(sweep | {"delay": {"A": "7d", "B": "7d"}}))
    assert dict(study.tasks["task"].rules.delay) == {"A": "7d", "B": "2w"}
