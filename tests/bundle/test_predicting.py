"""Whose prediction it is, where it may be written, and when a model refuses to give one."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import analysis
import cachedsum
from cachedsum.bundle.predictor import Predictor
from tests.helpers import small_sweep

NOW = datetime(2100, 2, 1)
EVENT = (datetime(2100, 1, 30), "VITAL//heart_rate", 80.0)


@pytest.fixture
def bundle(released):
    return released / "bundles/outcome-learned"


@pytest.fixture
def summary(released):
    return pd.read_parquet(released / "summaries.parquet").to_dict("records")[0]


def imported(folder, lines):
    (folder / "events.csv").write_text("\n".join(["subject_id,time,code,value", *lines]))
    cachedsum.import_csv(folder / "events.csv", folder / "meds")
    return folder / "meds"


def rows_file(folder, ids, time="2100-02-01 00:00"):
    (folder / "rows.csv").write_text("\n".join(["subject_id,prediction_time", *(f"{name},{time}" for name in ids)]))
    return folder / "rows.csv"


def test_each_output_row_carries_the_id_that_the_user_gave(bundle, tmp_path):
    rates = {"2": 60, "3": 80, "01": 100, "10": 120}
    meds = imported(tmp_path, [f"{name},2100-01-30,VITAL//heart_rate,{rate}" for name, rate in rates.items()])
    bundle = bundle.with_name("outcome-stats")
    for command in (cachedsum.summarize, cachedsum.predict):
        command(bundle, meds, rows_file(tmp_path, rates), out := tmp_path / f"{command.__name__}.parquet")
        written = pd.read_parquet(out).set_index("source_id")
        assert written.subject_id[["2", "3", "10"]].tolist() == [2, 3, 10]
    expected = {name: Predictor(bundle).predict(None, [(*EVENT[:2], rate)]) for name, rate in rates.items()}
    assert len(set(expected.values())) == 4 and written.predicted_boolean_probability.to_dict() == pytest.approx(
        expected
    )


def test_a_runs_own_files_carry_it_too_and_export_writes_the_reports_choice(released, tmp_path, one_ray, capsys):
    cachedsum.import_csv(released / "events.csv", tmp_path / "meds", released / "outcome.csv")
    changes = {"tasks": {"outcome": "meds/labels"}, "summarizers": {}, "grid": {"N": 4}, "oracle": None}
    run = analysis.load(cachedsum.run(small_sweep(tmp_path, **changes), tmp_path / "run", quiet=True).folder)
    labels = pd.read_csv(released / "outcome.csv").set_index("subject_id").boolean_value
    files = [
        *tmp_path.glob("run/predictions/*"),
        *tmp_path.glob("run/trials/*/tuning.parquet"),
        *tmp_path.glob("run/tasks/*/held_out.parquet"),
    ]
    assert len(files) == 7
    for table in map(pd.read_parquet, files):
        assert table.boolean_value.tolist() == labels[table.source_id].tolist()

    cachedsum.export(tmp_path / "run", tmp_path / "model")
    trial_id = json.loads((tmp_path / "model/bundle.json").read_text())["trial"]["trial_id"]
    assert run.results.set_index("trial_id").tuning_auroc[trial_id] == run.results.tuning_auroc.median()
    said = capsys.readouterr().err.strip()
    assert trial_id in said and "positive labels" in said and said in (tmp_path / "run/report/index.html").read_text()


def test_a_zone_goes_with_the_summary(bundle, tmp_path):
    meds = imported(tmp_path, [f"1,2100-01-30T0{hour}:00+02:00,VITAL//heart_rate,80" for hour in range(10)])
    cachedsum.summarize(bundle, meds, rows_file(tmp_path, [1], "2100-01-30T08:30+02:00"), tmp_path / "out.parquet")
    [summary] = pd.read_parquet(tmp_path / "out.parquet").to_dict("records")
    assert summary["previous_time"] == datetime(2100, 1, 30, 2, tzinfo=UTC)
    local = [(datetime(2100, 1, 30, hour), *EVENT[1:]) for hour in range(10)]
    zoned = [(time.replace(tzinfo=timezone(timedelta(hours=2))), *rest) for time, *rest in local]
    assert 0 < Predictor(bundle).predict(summary, zoned, datetime(2100, 1, 30, 6, 30, tzinfo=UTC)) < 1
    cachedsum.predict(bundle, meds, tmp_path / "out.parquet", tmp_path / "risks.parquet")
    assert len(pd.read_parquet(tmp_path / "risks.parquet").merge(pd.read_parquet(tmp_path / "out.parquet"))) == 1
    with pytest.raises(ValueError, match="Only one of these has a time zone"):
        Predictor(bundle).predict(summary, local, datetime(2100, 1, 30, 8, 30))
    with pytest.raises(ValueError, match="made for another model"):
        Predictor(bundle.with_name("outcome-stats")).predict(summary, zoned)


def test_only_an_earlier_result_is_replaced(released, bundle):
    def predict(out):
        return cachedsum.predict(bundle, released / "meds", released / "outcome.csv", released / out, quiet=True)

    (released / "labels.parquet").write_bytes((released / "meds/labels/amount/0.parquet").read_bytes())
    for out in ("labels.parquet", "meds/labels/amount/0.parquet", "summaries.parquet"):
        before = (released / out).read_bytes()
        with pytest.raises(cachedsum.InputError, match=r"not an earlier result of `predict`|would spoil"):
            predict(out)
        assert (released / out).read_bytes() == before
    assert predict("new.parquet") == predict("new.parquet") == 201


def test_data_that_the_model_hardly_knows_is_refused(bundle, tmp_path):
    meds = imported(tmp_path, ["1,2100-01-30,VITAL//heart_rate,80", *["1,2100-01-30,hr,80"] * 199])
    with pytest.raises(cachedsum.InputError, match=r"only 0\.5% of these events"):
        cachedsum.predict(bundle, meds, rows_file(tmp_path, [1]), tmp_path / "out.parquet")
    assert not (tmp_path / "out.parquet").exists()


def test_so_is_data_whose_last_events_it_does_not_know(bundle, tmp_path):
    meds = imported(tmp_path, [*["1,2100-01-29,VITAL//heart_rate,80"] * 99, *["1,2100-01-30,hr,80"] * 4])
    with pytest.raises(cachedsum.InputError, match=r"only 0\.0% of the rows' last events"):
        cachedsum.predict(bundle, meds, rows_file(tmp_path, [1]), tmp_path / "out.parquet")


def test_a_bundle_of_another_version_of_its_summarizer_is_refused(released, bundle, monkeypatch):
    monkeypatch.setattr("cachedsum.summaries.kinds.learned.Learned.version", 99)
    with pytest.raises(cachedsum.InputError, match="another version of the `learned` summarizer"):
        cachedsum.predict(bundle, released / "meds", released / "outcome.csv", released / "out.parquet")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"events": [(EVENT[0], "vital//HEART_RATE", 80)] * 4}, "knows the codes of 0 of the last 4"),
        ({"events": [EVENT] + [(EVENT[0], "hr", 80)] * 99}, "knows the codes of 0 of the last 4"),
        ({"events": [EVENT] + [(EVENT[0], "hr", 80)] * 4}, "knows the codes of 0 of the last 4"),
        ({"summary": None, "events": [EVENT] * 500}, "needs a summary"),
        (
            {"summary": {"summary": None, "previous_time": None}, "events": [EVENT] * 5},
            "needs a summary",
        ),
        ({"summary": {"vector": [0, 0, 0]}}, "should be a whole row of the table"),
        ({"events": [EVENT, ("2100-01-30", *EVENT[1:])]}, r"time of events\[1\] is of type str"),
        ({"events": [(*EVENT[:2], "Jane")]}, r"value of events\[0\] is of type str"),
        ({"events": [(EVENT[0], 220045, 80)]}, r"code of events\[0\] is of type int"),
        ({"events": [EVENT[:2]]}, r"should be \(time, code, value\)"),
        ({"prediction_time": pd.NaT}, "prediction_time is NaT"),
        ({"prediction_time": NOW.date()}, "prediction_time is of type date"),
        ({"prediction_time": NOW.replace(tzinfo=UTC)}, "Only one of these has a time zone"),
    ],
)
def test_the_predictor_refuses_what_it_cannot_know(bundle, summary, changes, message):
    with pytest.raises(ValueError, match=message) as caught:
        Predictor(bundle).predict(**{"summary": summary, "events": [EVENT] * 4, "prediction_time": NOW} | changes)
    assert "Jane" not in str(caught.value)


def test_an_empty_history_shows_in_the_result(bundle):
    model = Predictor(bundle)
    empty, usual = model.predict(None, [EVENT], datetime(2000, 1, 1)), model.predict(None, [(*EVENT[:2], np.int64(80))])
    assert empty.empty_history and not usual.empty_history and repr(empty).endswith("(empty history)")
    assert json.loads(json.dumps(empty)) == float(str(empty)) == empty


def test_a_small_input_needs_neither_ray_nor_torch(released, bundle):
    script = f"import sys, cachedsum; cachedsum.predict({str(bundle)!r}, 'meds', 'outcome.csv', 'out.parquet')\n"
    script += "print({'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=released, text=True) == "set()\n"


@pytest.mark.parametrize("name", ["outcome-learned", "outcome-pooled"])
def test_a_large_input_gets_the_same_predictions_from_ray_data(released, one_ray, monkeypatch, capsys, name):
    monkeypatch.setattr("cachedsum.commands.bundle_steps._SECONDS_WORTH_RAY", 0)
    cachedsum.predict(
        released / "bundles" / name, released / "meds", released / "outcome.csv", released / "out.parquet"
    )
    assert "Applying the model to shards: 16/16" in capsys.readouterr().err
    before, now = pd.read_parquet(released / f"predicted/{name}.parquet"), pd.read_parquet(released / "out.parquet")
    pd.testing.assert_frame_equal(now.drop(columns="source_id"), before, atol=1e-5)


def test_a_subject_in_two_shards_is_refused(released, bundle):
    (released / "meds/data/copy.parquet").write_bytes((released / "meds/data/0.parquet").read_bytes())
    with pytest.raises(cachedsum.InputError, match="events in several files"):
        cachedsum.predict(bundle, released / "meds", released / "outcome.csv", released / "out.parquet")


def test_nothing_after_the_prediction_time_changes_a_prediction(released, bundle):
    def predicted():
        cachedsum.predict(bundle, released / "meds", released / "outcome.csv", released / "out.parquet", quiet=True)
        return pd.read_parquet(released / "out.parquet")

    before = predicted()
    for file in released.glob("meds/data/*"):
        events = pd.read_parquet(file)
        later = events.assign(time=datetime(2200, 1, 1), code="FINDING//shock")
        pd.concat([events, later, later.assign(code="MEDS_BIRTH")]).to_parquet(file)
    pd.testing.assert_frame_equal(predicted(), before, check_exact=True)
