"""Excluding and delaying codes."""

from datetime import timedelta

import pytest

from cachedsum import InputError, load_sweep
from cachedsum.data.code_rules import CodeRules, billing_delays, matching
from cachedsum.data.prepared import prepare_shard
from cachedsum.runs.open_sweep import OpenSweep
from tests.data.test_windows import everything_a_model_sees
from tests.helpers import at, prepare, random_records, write_meds


@pytest.mark.parametrize("seed", range(6))
def test_rules_give_what_data_that_was_stamped_so_would_give(tmp_path, seed):
    events, labels = random_records(seed)
    events = [(*row[:2], "STATIC", row[3]) if row[1] is None else row for row in events]
    rules = CodeRules(("CODE//0",), (("*//1", "5min"), ("CODE//2", "600s"), ("CODE//*", "0h")))
    wait = {"CODE//1": timedelta(minutes=5), "CODE//2": timedelta(minutes=10)}
    by_hand = [(row[0], row[1] + wait[row[2]], *row[2:]) if row[2] in wait else row for row in events]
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


def test_mimics_billing_codes_are_delayed_unless_the_sweep_says_otherwise(mimic, tmp_path):
    def rows_with_todays_procedure(**changes):
        sweep = {"data": mimic, "tasks": {"task": mimic / "labels/icu_mortality_first_24h"}, "cache": tmp_path}
        task = OpenSweep.open(load_sweep("recommended", sweep | changes)).tasks["task", None]
        for shard in task.missing_shards():
            prepare_shard([task], shard)
        data = task.histories(task.load_cohort(), []).load(task.depth)
        cohort, day = data.cohort, 86_400_000_000
        is_procedure = matching("PROCEDURE//ICD//*", cohort.codes)[data.events.code]
        histories = zip(map(slice, cohort.first, cohort.end), cohort.prediction_time // day * day, strict=True)
        return sum(
            (is_procedure[events] & (data.raw.time[events] == midnight)).any() for events, midnight in histories
        ), cohort.delays

    assert rows_with_todays_procedure(delay_billing=False) == (29, {})
    count, delays = rows_with_todays_procedure()
    # What is left was stamped 30 days earlier, in another stay.
    assert count <= 1 and delays == {
        "DIAGNOSIS//ICD//*": "7d",
        "DRG//*": "7d",
        "PROCEDURE//ICD//*": "30d",
        "HCPCS//*": "30d",
    }
    assert rows_with_todays_procedure(delay={"PROCEDURE//ICD//*": "0d"})[0] == 29


def test_billing_delays_touch_neither_other_data_nor_static_facts(tmp_path):
    events, labels = random_records(0)
    events += [(subject, None, "DRG//1", None) for subject in {row[0] for row in events}]
    root, rules = write_meds(tmp_path, events, labels), CodeRules(delay_if_found=billing_delays([]))
    assert everything_a_model_sees(prepare(root, tmp_path, rules=rules)) == everything_a_model_sees(
        prepare(root, tmp_path)
    )


def test_a_task_cannot_shorten_the_sweeps_delay(tmp_path):
    root = write_meds(tmp_path, *random_records(0))
    task = {"labels": root / "labels", "delay": {"A": "1d", "B": "2w"}}
    sweep = {"name": "x", "data": root, "tasks": {"task": task}, "summarizers": {}, "grid": {"N": 8}}
    study = OpenSweep.open(load_sweep(sweep | {"delay": {"A": "7d", "B": "7d"}}))
    assert dict(study.tasks["task", None].rules.delay) == {"A": "7d", "B": "2w"}
