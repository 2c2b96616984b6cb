"""Live and scheduled models are served as they were measured."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss

import analysis
import cachedsum
from cachedsum.bundle.predictor import Predictor
from tests.helpers import SMALL_BERT, assert_reasons_add_up, cachedsum_cli, examples, write_meds

START, HOUR = datetime(2100, 1, 1, 5), timedelta(hours=1)
HELD_OUT = range(2, 240, 3)


def ward_records():
    """Hourly labels, which are true while the pulse runs high. Some events come twice, and a code is delayed."""
    random, events, labels = np.random.default_rng(0), [], []
    for subject in range(240):
        events += [(subject, None, "AGE", float(random.integers(20, 90))), (subject, None, f"RARE//{subject}", None)]
        pulse = 0.0
        for hour in range(150 if subject == 2 else random.integers(3, 40)):
            time, pulse = START + hour * HOUR, 0.9 * pulse + 0.45 * random.normal()
            new = [(subject, time, "HR", round(80 + 15 * pulse)), (subject, time, "TEMP", random.integers(36, 39))]
            new += [(subject, time, code, None) for code in ("CULTURE", "NOTE", "HR") if random.random() < 0.2]
            events += new + new[:1] * (random.random() < 0.2)
            labels.append((subject, time + HOUR / 2 * (hour % 2), bool(pulse + 0.5 * random.normal() > 1.5)))
    return events, labels


@pytest.fixture(scope="module")
def home(tmp_path_factory, one_ray):
    home = tmp_path_factory.mktemp("ward")
    write_meds(home / "meds", *ward_records(), shards=3)
    changes = {"data": home / "meds", "tasks": {"unwell": home / "meds/labels"}, "cache": home / "cache"}
    changes |= {"grid.refresh": [0, "6h"], "grid.seed": 0, "grid.N": 4, "training.max_epochs": 3}
    changes |= {"summarizers.text": {"kind": "text", "model": SMALL_BERT, "S": 2, "integration": "token"}}
    changes |= {"exclude": "NOTE", "delay": {"CULTURE": "3h"}, "controls.trees": True, "resources.precision": "float32"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cachedsum.data.sampling.FEWEST_ROWS", 700)
        assert cachedsum.run("ward", home / "run", changes, quiet=True).status.complete
    return home


def exported(home, name, **selection):
    """The predictor, and the trial's predictions by subject and time."""
    run = analysis.load(home / "run")
    [trial] = run.select(arm="cached", **selection).trial_id
    risks = run.predictions(trial).set_index(["subject_id", "prediction_time"]).predicted_boolean_probability
    return Predictor(cachedsum.export(home / "run", home / name, trial, quiet=True)), risks


@pytest.fixture(scope="module")
def live(home):
    return exported(home, "live", summarizer="live", refresh_hours=0)


@pytest.fixture(scope="module")
def scheduled(home):
    return exported(home, "scheduled", summarizer="text", refresh_hours=6)


@pytest.fixture(scope="module")
def record_of():
    events = ward_records()[0]
    return lambda subject, now=datetime.max: [
        row[1:] for row in events if row[0] == subject and (row[1] or START) <= now
    ]


def followed(model, events):
    patient = model.follow()
    for event in events:
        patient.add(*event)
    return patient


def summaries(home, name):
    cachedsum.summarize(home / name, home / "meds", home / "meds/labels", home / f"{name}.parquet", split="held_out")
    return pd.read_parquet(home / f"{name}.parquet").set_index(["subject_id", "prediction_time"], drop=False)


def test_models_that_learn_from_a_sample_are_calibrated_on_every_row(home):
    run = analysis.load(home / "run")
    splits = run.manifest["tasks"]["unwell"]["splits"]
    assert splits["train"]["sampled_labels"] == 700 < splits["train"]["labels"] / 2
    for trial in [*run.select(summarizer="live", refresh_hours=0).trial_id, *run.select(arm="trees").trial_id]:
        rows = run.predictions(trial)
        assert len(rows) == splits["held_out"]["labels"]
        assert rows.predicted_boolean_probability.mean() == pytest.approx(rows.boolean_value.mean(), rel=0.25)


def test_the_report_shows_what_a_schedule_loses_and_saves(home):
    rows = analysis.table(home / "run", "refresh").frame.set_index(["summarizer", "refresh"])
    assert rows.auroc["live", "live"] > rows.auroc["live", "every 6 h"] + 0.01
    assert rows.summaries_per_day["text", "each prediction"] > 4 * rows.summaries_per_day["text", "every 6 h"]
    assert "Score and cost by refresh period and N" in (home / "run/report/index.html").read_text()


def test_a_replay_with_saves_on_the_way_equals_the_run(live, record_of):
    model, risks = live
    for subject in HELD_OUT:
        patient, waiting = model.follow(), record_of(subject)
        for number, (now, risk) in enumerate(risks[subject].items()):
            while waiting and (waiting[0][0] or now) <= now:
                patient.add(*waiting.pop(0))
            assert patient.predict(now) == pytest.approx(risk, abs=1e-5)
            if number % 5 == 0:
                patient = model.follow(patient.save())


@pytest.mark.parametrize("name", ["live", "scheduled"])
def test_the_predict_command_equals_the_run(home, request, name):
    risks = request.getfixturevalue(name)[1]
    cachedsum.predict(home / name, home / "meds", home / "meds/labels", home / "out.parquet", split="held_out")
    assert pd.read_parquet(home / "out.parquet").predicted_boolean_probability.values == pytest.approx(risks, abs=1e-5)


def test_late_and_repeated_events_count_as_if_they_had_come_once_and_in_time(live, record_of):
    model, now = live[0], START + 149.5 * HOUR
    events = record_of(2)
    early, late = events[:1] + events[2:-40], events[-40:]
    newest_first = sorted(late, key=lambda event: event[0], reverse=True)
    patient = followed(model, [*early[1:], *newest_first, *late, early[0]])
    assert patient.predict(now) == pytest.approx(live[1][2, now], abs=1e-5)

    before = patient.save()
    for doubtful in (events[0], events[2]):
        with pytest.raises(ValueError, match="may have been counted already"):
            patient.add(*doubtful)
    assert patient.save() == before


def test_a_shock_moves_the_risk_and_is_not_forgotten_with_the_tail(live):
    calm = [(START + hour * HOUR, "HR", 75) for hour in range(5)]
    later = [(START + 5 * HOUR + timedelta(minutes=minute), "TEMP", 37) for minute in range(20)]
    risks = [
        followed(live[0], [*calm, (START + 5 * HOUR, "HR", pulse), *later]).predict(START + 6 * HOUR)
        for pulse in (75, 180)
    ]
    assert risks[1] > 3 * risks[0]


def test_the_state_does_not_grow_with_the_stay(live):
    patient, random = live[0].follow(), np.random.default_rng(0)
    for minute in range(20_000):
        patient.add(START + timedelta(minutes=minute), "HR", random.normal(80, 10))
    assert len(patient.save()) < 8_000


def test_following_refuses_what_it_cannot_know(live, scheduled):
    patient = followed(live[0], [(START, "HR", 80)])
    for call, message in [
        (lambda: patient.predict(START - HOUR), "An event from after this time"),
        (lambda: patient.predict(None), "Give the time"),
        (lambda: live[0].follow(patient.save()).add(START.replace(tzinfo=UTC), "HR"), "has a time zone"),
        (lambda: live[0].follow(patient.save()[:-5]), "damaged"),
        (lambda: followed(live[0], [(START, "hr", 80)]).predict(START), "knows the codes of 0"),
        (scheduled[0].follow, "Only a live model"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert live[0].follow().predict(START).empty_history


def test_a_live_summary_takes_in_what_has_happened_since(home, live, record_of):
    (model, risks), rows = live, summaries(home, "live")
    made_at, now = START + 120 * HOUR, START + 140 * HOUR
    row, events = rows.loc[2, made_at], record_of(2, now)
    assert model.predict(row, record_of(2, made_at)[-4:], made_at) == pytest.approx(risks[2, made_at], abs=1e-5)
    for given in (events, [event for event in events[2:] if event[0] >= made_at]):
        assert model.predict(row, given, now) == pytest.approx(risks[2, now], abs=1e-5)
    for given in ([*events[:2], *events[-9:]], [(made_at, "HR", 199)] * 2, []):
        with pytest.raises(ValueError, match="Events since the summary may be missing"):
            model.predict(row, given, now)
    with pytest.raises(ValueError, match="An old event is missing from the summary"):
        model.predict(row, [*events, (START + HOUR / 2, "HR", 199)], now)
    with pytest.raises(ValueError, match="has a time zone"):
        model.predict(rows.loc[2, START], [(START.replace(tzinfo=UTC), "HR", 80)], now.replace(tzinfo=UTC))


def test_a_scheduled_summary_serves_until_the_next_refresh(home, scheduled, record_of):
    (model, risks), rows = scheduled, summaries(home, "scheduled")
    for subject in HELD_OUT[:20]:
        for now, risk in risks[subject].items():
            first = rows.loc[subject][lambda table, now=now: table.next_refresh_time > now].iloc[0]
            assert model.predict(first, record_of(subject, now), now) == pytest.approx(risk, abs=1e-5)
    row = rows.loc[2, START + 2 * HOUR]
    with pytest.raises(ValueError, match="older than the model was trained for"):
        model.predict(row, record_of(2), START + 7 * HOUR)
    with pytest.raises(ValueError, match="Give the last 5 events"):
        model.predict(row, record_of(2, START + 4 * HOUR)[-2:], START + 4 * HOUR)


def test_a_summary_up_to_the_tail_is_refused_once_the_tail_has_moved(home, record_of):
    model, risks = exported(home, "text", summarizer="text", refresh_hours=0)
    now = START + 20 * HOUR
    row, events = summaries(home, "text").loc[2, now], record_of(2, now)
    assert model.predict(row, events, now) == pytest.approx(risks[2, now], abs=1e-5)
    for extra in (now + HOUR / 9, now - HOUR / 9):
        with pytest.raises(ValueError, match="not those that the summary was made for"):
            model.predict(row, [*events, (extra, "HR", 180)], now + HOUR / 2)


def test_the_cards_say_what_is_read(home, live, scheduled):
    assert "up to the prediction time, from running statistics" in (home / "live/MODEL_CARD.md").read_text()
    assert "which is every 6 hours" in (home / "scheduled/MODEL_CARD.md").read_text()
    assert not any(b"RARE" in file.read_bytes() for file in (home / "live").iterdir())


def test_the_manuals_example_needs_only_numpy_and_onnxruntime(home, live):
    absent = "import sys; sys.modules.update(dict.fromkeys(['cachedsum', 'lightgbm', 'pandas', 'pyarrow', 'torch']))\n"
    script = absent + examples("docs/deploy.md", "python")[0] + "print(risk)"
    output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=Path(home, "live"), text=True)
    assert 0 < float(output) < 1


@pytest.mark.parametrize(("summarizer", "hours"), [("live", 0), ("live", 6), ("text", 6)])
def test_reasons_add_up_and_speak_in_the_datas_units(home, tmp_path, summarizer, hours):
    exported(home, tmp_path / "model", summarizer=summarizer, refresh_hours=hours)
    pd.read_parquet(home / "meds/labels").query("subject_id == 5").to_parquet(tmp_path / "rows.parquet")
    arguments = tmp_path / "model", home / "meds", tmp_path / "rows.parquet", tmp_path / "out.parquet"
    cachedsum.predict(*arguments, explain=True, quiet=True)
    assert_reasons_add_up(rows := pd.read_parquet(tmp_path / "out.parquet"))
    texts = [reason["reason"] for reason in rows.reasons.iloc[-1]]
    pulse = (
        pd.read_parquet(home / "meds/data").query("subject_id == 5 and code == 'HR'").numeric_value.dropna().iloc[-1]
    )
    if summarizer == "text":
        assert "The summary of earlier events" in texts and any(text.endswith(f"earlier: {pulse:g}") for text in texts)
    elif not hours:
        assert f"Hr, latest: {pulse:g}" in texts


def test_another_hospital_is_evaluated_and_recalibrated_on_other_rows(home, live, tmp_path):
    """Its pulses read 12 lower, and it takes no temperatures."""
    events, labels = ward_records()
    events = [(*row[:3], row[3] and row[3] - 12 * (row[2] == "HR")) for row in events if row[2] != "TEMP"]
    meds = write_meds(tmp_path / "meds", events, labels, shards=2)
    pd.DataFrame({"subject_id": range(240), "ward": ["east", "west"] * 120}).to_parquet(
        meds / "metadata/attributes.parquet"
    )
    options = "--data", meds, "--labels", meds / "labels", "--subgroups", "ward", "--recalibrated", tmp_path / "new"
    process = cachedsum_cli("evaluate", home / "live", *options, "--out", tmp_path / "first")
    page = (tmp_path / "first/index.html").read_text()
    assert (
        process.returncode == 0 and "Its risks are too low" in page and "Temp (recorded in 100% then, 0% here)" in page
    )
    first = pd.read_csv(tmp_path / "first/performance.csv", keep_default_na=False)
    assert "ward: east" in first.subgroup.tolist()
    first = first.query("subgroup == ''").set_index(["model", "metric"]).estimate.replace("", np.nan).astype(float)
    assert abs(first["recalibrated", "calibration_intercept"]) < first["chosen", "calibration_intercept"] / 3

    cachedsum.predict(home / "live", meds, meds / "labels", tmp_path / "out.parquet", quiet=True)
    rows = pd.read_parquet(tmp_path / "out.parquet")
    assert first["chosen", "brier"] == pytest.approx(
        brier_score_loss(rows.boolean_value, rows.predicted_boolean_probability)
    )
    page = Path(cachedsum.evaluate(tmp_path / "new", meds, meds / "labels", tmp_path / "again", quiet=True))
    again = pd.read_csv(tmp_path / "again/performance.csv").set_index("metric").estimate
    assert "only the other half is scored" in page.read_text()
    assert again.tolist() == pytest.approx(first["recalibrated"].tolist(), nan_ok=True)
