"""The leakage audit: what it finds, and what it lets pass."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from cachedsum.data.audit.checks import audit
from cachedsum.data.audit.evidence import Feature, by_value
from cachedsum.data.audit.sample import Reach
from cachedsum.data.code_rules import CodeRules, billing_delays
from cachedsum.data.windows import ENDLESS
from tests.helpers import EVENTS, LABELS, at, prepared_histories, table_of, write, write_meds

WHOLE = Reach(ENDLESS)
SUBJECTS = 1_500  # a third of them in train


def cohort(folder, extra, length=lambda label: 12, copies=1, subjects=SUBJECTS, change_copy=list, **options):
    """Noise. `extra` gives a subject's further events, each as minute, code, value and perhaps text."""
    random, events, labels = np.random.default_rng(0), [], []
    for subject in range(0, subjects, copies):
        label = bool(random.random() < 0.25)
        count = length(label)
        rows = [
            (minute // 2, f"C{code}", value)
            for minute, code, value in zip(
                range(count), random.integers(9, size=count), random.normal(size=count), strict=True
            )
        ]
        rows += extra(label, random) or []
        for copy in range(copies):
            events += [(subject + copy, at(row[0] + 99 * copy), *row[1:], None)[:5] for row in rows]
            labels.append((subject + copy, at(1_000 + 99 * copy), label))
            rows = change_copy(rows)
    write_meds(folder, [event[:4] for event in events], labels)
    write(folder / "data/0.parquet", table_of(events, EVENTS.append(pa.field("text_value", pa.string()))))
    return prepared_histories(folder, folder / "cache", depth=(0, ENDLESS), with_text=True, min_subjects=5, **options)


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return cohort(tmp_path_factory.mktemp("noise"), lambda *_: None)


def names(data, reach=WHOLE):
    """Those of the findings that stop a run, and those of the others."""
    findings = json.loads(json.dumps(audit(data, reach, [8])))["findings"]  # as a run stores them
    return [[found["name"] for found in findings if found["is_certain"] == is_certain] for is_certain in (True, False)]


def sometimes(random, share):
    return random.random() < share


CERTAIN = {
    "MORGUE": lambda label, random: label and [(0, "MORGUE", None)],
    "HOME": lambda label, random: not label and [(50, "HOME", None)],
    "COMFORT_CARE": lambda label, random: label and sometimes(random, 0.5) and [(3, "COMFORT_CARE", None)],
    "SURVIVAL_DAYS": lambda label, random: [(0, "SURVIVAL_DAYS", random.uniform(0, 7) + 7 * (not label))],
    "STATUS": lambda label, random: [(50, "STATUS", random.choice([20, 41] if label else [1, 3, 30, 50, 62]))],
    "OUTCOME": lambda label, random: [(50, "OUTCOME", 20 if label and sometimes(random, 0.5) else random.integers(4))],
    "WENT_HOME": lambda label, random: not label and sometimes(random, 0.88) and [(50, "WENT_HOME", None)],
    "NOTE": lambda label, random: [
        (minute, "NOTE", None, f"{random.random()}: {words}.")
        for minute, words in [(1, "Seen"), (2, "Patient EXPIRED" if label else "patient left"), (3, "Filed")]
    ],
    "FLAG": lambda label, random: sometimes(random, 0.2) and [(50, "FLAG", int(label))],
    "DISPOSITION": lambda label, random: [(50, "DISPOSITION", None, "Expired" if label else "Home")],
    "WARD": lambda label, random: [(1, "WARD", 1), (2, "WARD", 5 if label else 4), (3, "WARD", random.integers(9, 99))],
    "UNMEASURED": lambda label, random: [(50, "UNMEASURED", None if label else random.normal())],
    "CAUSE//*": lambda label, random: label and [(50, f"CAUSE//{random.integers(99)}", None)],
    "rare codes": lambda label, random: label and [(50, f"a note, {random.random()}", None)],
    "time between events": lambda label, random: [(0, "A", None), (98 if label else 70, "A", None), (99, "A", None)],
    "TWICE": lambda label, random: (
        [(2, "TWICE", None)] * (1 + label) + [(2, f"C{n}", 0) for n in range(random.integers(9))]
    ),
    "several codes together": lambda label, random: [(50, f"{'CAUSE' if label else 'C'}{random.integers(13)}", None)],
}


@pytest.mark.parametrize("name", CERTAIN)
def test_a_planted_leak_is_certain_and_is_reported_once(tmp_path, name):
    assert names(cohort(tmp_path, CERTAIN[name])) == [[name], []]


@pytest.mark.parametrize(
    ("extra", "doubtful"),
    [
        (lambda label, random: None, []),
        (lambda label, random: label and [(1_001, "MEDS_DEATH", None)], []),
        (
            lambda label, random: sometimes(random, 0.005) and [(9, f"MEDS_DEATH//{random.random()}", None)],
            ["MEDS_DEATH//*"],
        ),
        (
            lambda label, random: sometimes(random, 0.005) and [(9, f"{random.random()}//deceased", None)],
            ["*//deceased"],
        ),
        (lambda label, random: label and sometimes(random, 0.2) and [(3, "CPR", None)], ["CPR"]),
        (lambda label, random: [(0, "AGE", random.normal(1.0 * label))], []),
        (lambda label, random: [(0, "LACTATE", random.normal(3.3 * label))], ["LACTATE"]),  # an AUROC of 0.99
        (lambda label, random: [(0, "SCORE", round(random.normal(3.3 * label)))], ["SCORE"]),
        (
            lambda label, random: [
                (0, "SHOCK" if sometimes(random, 0.9 if label else 0.02) else "C0", 0.1 * random.random())
            ],
            ["SHOCK"],
        ),
    ],
)
def test_an_honest_predictor_stops_nothing(tmp_path, extra, doubtful):
    assert names(cohort(tmp_path, extra)) == [[], doubtful]


@pytest.mark.parametrize("subjects", [900, 3_000])
def test_treatments_of_the_sickest_patients_stop_nothing(tmp_path, subjects):
    def treatments(label, random):
        severity = random.normal(2 * label)  # an AUROC of 0.92
        return [(9, f"DRUG{step}", None) for step in range(20) if random.normal(severity, 0.5) > 2 + step / 10]

    assert names(cohort(tmp_path, treatments, subjects=subjects))[0] == []


def test_a_flag_without_one_error_is_certain_in_few_subjects(tmp_path):
    assert names(cohort(tmp_path, CERTAIN["FLAG"], subjects=750))[0] == ["FLAG"]


def test_a_leak_is_found_among_those_of_a_subjects_earlier_labels(tmp_path):
    random, events, labels = np.random.default_rng(0), [], []
    for subject, day in np.ndindex(SUBJECTS, 5):
        labels.append((subject, at(100 * day + 99), label := sometimes(random, 0.25)))
        events.append((subject, at(100 * day), "HR", random.normal()))
        events += [(subject, at(100 * day + 99), "FLAG", float(label))] * sometimes(random, 0.2)
    assert names(prepared_histories(write_meds(tmp_path, events, labels), tmp_path / "cache", min_subjects=5))[0] == [
        "FLAG"
    ]


def test_it_looks_at_what_the_models_read_and_at_nothing_else(tmp_path):
    lengths = cohort(tmp_path / "lengths", lambda *_: None, length=lambda label: 16 if label else 24)
    assert names(lengths) == [["history length"], []] and names(lengths, Reach(8)) == [[], []]
    # The checks end at such a finding, so a sweep that accepts it must not be told of the later ones.
    assert "trees" not in audit(lengths, WHOLE, [8])["checked"] and "trees" in audit(lengths, Reach(8), [8])["checked"]
    middle = cohort(
        tmp_path / "middle", lambda label, _: label and [(300, "MORGUE", None)], lambda _: 1_400, subjects=240
    )
    assert names(middle)[0] == ["MORGUE"] and names(middle, Reach(768, 512)) == [[], []]


def test_labels_outside_train_play_no_part(tmp_path):
    data = cohort(tmp_path, CERTAIN["MORGUE"])
    shuffled = np.random.default_rng(0).permutation(data.cohort.label)
    for leaking_in_train, expected in [(True, ["MORGUE"]), (False, [])]:
        label = np.where((data.cohort.split == 0) == leaking_in_train, data.cohort.label, shuffled)
        assert names(replace(data, cohort=replace(data.cohort, label=label))) == [expected, []]


def test_one_patient_under_two_ids_counts_only_across_splits(tmp_path):
    data = cohort(tmp_path, lambda *_: None, copies=2)  # the copy's dates are shifted
    assert names(data) == [["repeated subjects"], []]
    together = replace(data.cohort, split=(data.cohort.subject_id // 2 % 3).astype(np.int8))
    assert names(replace(data, cohort=together)) == [[], []]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[:20] + rows[21:],
        lambda rows: sorted(rows, key=lambda row: (row[0], row[1])),
        lambda rows: [(0, "REGISTERED", None), *rows, (99, "REGISTERED", None)],
    ],
    ids=["one event less", "ties in another order", "further events"],
)
def test_a_copy_need_not_be_exact(tmp_path, change):
    data = cohort(tmp_path, lambda *_: None, lambda _: 40, copies=2, subjects=300, change_copy=change)
    assert names(data) == [["repeated subjects"], []]


@pytest.mark.parametrize("codes", [2, 3, 5])
def test_histories_of_few_codes_are_not_alike_by_chance(tmp_path, codes):
    data = cohort(tmp_path, lambda _, random: [(n, f"K{random.integers(codes)}", None) for n in range(40)], lambda _: 0)
    assert names(data) == [[], []]


def test_the_same_routine_orders_are_not_the_same_patient(tmp_path):
    orders = cohort(
        tmp_path,
        lambda _, random: [(n, f"SET{set_}_{n}", 5) for set_ in [random.integers(200)] for n in range(40)],
        lambda _: 0,
    )
    assert names(orders) == [[], []]


def test_no_more_than_one_of_a_hundred_cohorts_of_noise_has_a_finding(noise):
    random, found = np.random.default_rng(0), 0
    for _ in range(100):
        rows = np.sort(random.permutation(SUBJECTS)[: int(np.exp(random.uniform(np.log(60), np.log(SUBJECTS))))])
        part = replace(noise.cohort.take(rows), label=random.random(len(rows)) < random.uniform(0.05, 0.5))
        found += names(replace(noise, cohort=part)) != [[], []]
    assert found <= 1


@pytest.mark.parametrize("seed", range(5))
def test_the_errors_equal_a_slow_reference(seed):
    random = np.random.default_rng(seed)
    member = random.random(300) < 0.4
    value = (random.normal(-2, 1, (3, 300)) + 4 * member).round(seed % 3 + 1).astype(np.float32)
    number, row = np.nonzero(random.random((3, 300)) < 0.8)
    found = list(by_value(Feature(number, row, value[number, row]), {"group": member}))
    assert len(found) == 3
    for evidence in found:
        rows = row[number == evidence.number]
        values, labels, errors = value[evidence.number, rows], member[rows], []
        for index in range(len(rows)):
            others, their_labels = np.delete(values, index), np.delete(labels, index)
            # A row that is alone may go by the value below it or the one above.
            sides = [
                others[others <= values[index]].max(initial=-np.inf),
                others[others >= values[index]].min(initial=np.inf),
            ]
            shares = [np.mean(their_labels[others == side] != labels[index]) for side in sides if np.isfinite(side)]
            errors.append(
                [np.mean(their_labels[others == values[index]] != labels[index])] * 2
                if values[index] in others
                else [min(shares), max(shares)]
            )
        by_chance = sum(np.mean(np.delete(labels, index) != labels[index]) for index in range(len(rows)))
        least, most = np.sum(errors, axis=0) / by_chance
        assert least - 1e-9 <= evidence.error_share <= most + 1e-9


def test_the_right_code_is_named_among_a_million():
    member = np.arange(200) % 2 == 0
    [evidence] = by_value(Feature(np.full(200, 1_000_000), np.arange(200), member * 1.0), {"group": member})
    assert evidence.number == 1_000_000


UNUSUAL = {
    "empty histories": lambda subject: [(2_000 if subject else 0, "A", 1)],
    "static facts alone": lambda subject: [(None, f"SEX//{subject % 2}", None)],
    "one code without values": lambda subject: [(0, "A", None)],
    "no code that can be named": lambda subject: [(0, f"note {subject}", subject)],
    "infinite and huge values": lambda subject: [(0, "A", value) for value in (np.inf, -np.inf, 3e38, -3e38)],
}


@pytest.mark.parametrize(
    "values", [[False, True], ["a", "b", "c"], np.arange(50) / 4], ids=["binary", "classes", "number"]
)
@pytest.mark.parametrize("form", UNUSUAL)
def test_unusual_histories_have_no_finding(tmp_path, form, values):
    events = [(subject, at(minute), *rest) for subject in range(300) for minute, *rest in UNUSUAL[form](subject)]
    labels = [(subject, at(minute), None) for subject in range(300) for minute in (1_000, 1_001, 1_002)]
    write_meds(tmp_path, events, labels)
    label = np.random.default_rng(0).choice(values, len(labels))
    write(tmp_path / "labels/0.parquet", table_of(labels, LABELS).append_column("label", [label]))
    assert names(prepared_histories(tmp_path, tmp_path / "cache", min_subjects=5)) == [[], []]


def test_ties_are_counted(noise):
    assert audit(noise, WHOLE, [1, 2])["cut_inside_tie"] == {"1": 1.0, "2": 0.0}


@pytest.mark.parametrize("task", ["icu_mortality_first_24h", "icu_stay_ends_within_3d", "readmission_30d"])
def test_the_mimic_demo_has_no_finding_once_billing_codes_are_delayed(mimic, tmp_path, task):
    options = {"labels": mimic / "labels" / task, "depth": (0, ENDLESS), "with_text": True, "min_subjects": 5}
    assert names(
        prepared_histories(mimic, tmp_path, rules=CodeRules(delay_if_found=billing_delays([])), **options)
    ) == [[], []]
    if task == "readmission_30d":
        [finding] = audit(prepared_histories(mimic, tmp_path, **options), WHOLE, [8])["findings"]
        assert finding["text"].startswith("226 of 226 train rows have billing codes")
