"""Every kind of summarizer and label, from a sweep with its controls to an exported model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
import cachedsum
from cachedsum.bundle.predictor import Predictor
from tests.every_kind import RARE, RECORD, first_predictions, run_every_kind
from tests.helpers import assert_reasons_add_up, cachedsum_cli, examples
from tests.summaries.making import summarizer


@pytest.fixture(scope="module")
def home(tmp_path_factory, one_ray):
    return run_every_kind(tmp_path_factory.mktemp("deploy"))


@pytest.fixture(scope="module")
def run(home):
    return analysis.load(home / "run")


def test_ids_and_predictions_are_the_recorded_ones(run):
    recorded, actual = json.loads(RECORD.read_text()), first_predictions(run)
    assert list(actual) == list(recorded)
    for trial_id, values in actual.items():  # another kind of CPU rounds differently, which training amplifies
        assert values == pytest.approx(recorded[trial_id], abs=5e-3), trial_id


@pytest.mark.parametrize("task", ["outcome", "level", "amount"])
def test_a_learned_summary_helps_and_its_controls_say_why(run, task):
    findings, sign = analysis.Findings(run, task), run.measure(task).sign
    gain = findings.gain.set_index("summarizer").loc["learned"]
    assert gain.estimate * sign > 0.1 and gain.verdict == "better"
    controls = findings.controls.query("summarizer == 'learned'").set_index("comparison")
    assert len(controls) == 6 and controls.verdict["Shuffled summary against the baseline"] != "better"
    for spoilt in ("another subject's summary", "a summary that is 30 events stale"):  # the findings are 7 to 24 back
        assert controls.estimate[f"Summary against {spoilt}"] * sign > 0.1
    assert abs(controls.estimate["Summary against boosted trees on the whole history"]) < abs(gain.estimate) / 2


def test_the_report_has_the_controls_the_budgets_and_the_dimensions_names(home, run):
    page = (home / "run/report/index.html").read_text()
    assert all(
        text in page for text in ("boosted trees on the whole history", "Memory up to", "Latency up to", "S=all")
    )
    assert RARE[:9] not in page
    names = [
        name for file in home.glob("run/summarizers/*.json") for name in json.loads(file.read_text())["dimensions"]
    ]
    assert {"FINDING//shock: count", "VITAL//heart_rate: mean in 6 hours", "GENDER//F: count"} <= set(names)
    costs = run.select(task="outcome", arm=["baseline", "oracle"]).set_index("arm").inference_kb
    assert costs.oracle > 2 * costs.baseline > 0


@pytest.mark.parametrize(
    "selection",
    [
        {"task": "outcome", "arm": "cached", "summarizer": "learned"},
        {"task": "level", "arm": "cached", "summarizer": "stats"},
        {"task": "amount", "arm": "cached", "summarizer": "values"},
        {"task": "outcome", "arm": "cached", "summarizer": "counts"},
        {"task": "outcome", "arm": "oracle"},
        {"task": "outcome", "arm": "trees"},
        {"task": "level", "arm": "logistic"},
        {"task": "amount", "arm": "no_tail", "summarizer": "stats"},
        {"task": "level", "arm": "cached", "summarizer": "learned"},
    ],
)
def test_exported_predictions_equal_the_trials(home, run, tmp_path, monkeypatch, selection):
    monkeypatch.chdir(home)  # where the user's class is
    [trial], labels = run.select(**selection).trial_id, run.manifest["sweep"]["tasks"][selection["task"]]["labels"]
    bundle = Path(cachedsum.export(home / "run", tmp_path / "bundle", trial))
    cachedsum.predict(
        bundle,
        home / "meds",
        labels,
        tmp_path / "out.parquet",
        split="held_out",
        summarizer_class="my_summaries:CommonCodes",
        explain=True,
        quiet=True,
    )
    expected, actual = run.predictions(trial), pd.read_parquet(tmp_path / "out.parquet")
    assert_reasons_add_up(actual)
    actual = actual.drop(columns=["base_output", "reasons"])
    assert selection["task"] == "amount" or actual.iloc[:, 3].equals(
        expected.iloc[:, 3]
    )  # the threshold is the trial's
    assert actual.dtypes.equals(expected.dtypes) and actual.iloc[:, :3].equals(expected.iloc[:, :3])
    assert np.stack(actual.iloc[:, -1]) == pytest.approx(np.stack(expected.iloc[:, -1]), abs=1e-5, rel=1e-6)
    for file in bundle.iterdir():
        assert not any(text.encode() in file.read_bytes() for text in (RARE[:9], "seen by", "/cachedsum/"))


@pytest.fixture(scope="module")
def bundle(home, run):
    return Path(
        cachedsum.export(
            home / "run",
            home / "bundle",
            run.select(task="outcome", arm="cached", summarizer="learned").trial_id.item(),
        )
    )


def test_the_online_predictor_stands_alone(home, run, bundle):
    """Runs the manual's example, on raw events from before and after the prediction time."""
    expected = run.predictions(json.loads((bundle / "bundle.json").read_text())["trial"]["trial_id"])
    expected.iloc[:, :2].to_parquet(home / "rows.parquet")
    cachedsum.summarize(bundle, home / "meds", home / "rows.parquet", home / "summaries.parquet", quiet=True)
    events, predictor = pd.read_parquet(home / "meds/data/0.parquet").groupby("subject_id"), Predictor(bundle)
    for summary, truth in zip(
        pd.read_parquet(home / "summaries.parquet").to_dict("records"), expected.iloc[:, -1], strict=True
    ):
        history = events.get_group(summary["subject_id"])[["time", "code", "numeric_value"]].to_numpy().tolist()
        assert predictor.predict(summary, history, summary["prediction_time"]) == pytest.approx(truth, abs=1e-5)
    with pytest.raises(ValueError, match="needs the prediction_time"):
        predictor.predict(summary, history)
    with pytest.raises(ValueError, match="from after the prediction_time"):
        predictor.predict(summary, history, pd.Timestamp("2099-01-01"))

    script = "import sys; sys.modules.update(dict.fromkeys(['torch', 'ray', 'cachedsum', 'pyarrow', 'lightgbm']))\n"
    script += f"summary = {{'summary': {summary['summary'].tolist()}, 'previous_time': None}}\n"
    script += "from datetime import datetime\n"
    script += "events = [(datetime(2100, 1, 1), 'VITAL//heart_rate', 80)] * 4; now = datetime(2100, 1, 2)\n"
    script += examples("docs/deploy.md", "python")[1] + "print(risk)"
    assert 0 < float(subprocess.check_output([sys.executable, "-c", script], cwd=bundle)) < 1


def test_every_row_gets_a_prediction_with_or_without_an_outcome(home, bundle, tmp_path):
    rows = ["1,2100-01-02,yes", "1,2100-01-02,yes", "2,2100-01-01 00:00,", "3,1900-01-01,no", "9999,2100-01-02,"]
    (tmp_path / "rows.csv").write_text("\n".join(["subject_id,prediction_time,label", *rows]))
    assert cachedsum.predict(bundle, home / "meds", tmp_path / "rows.csv", tmp_path / "out.parquet", quiet=True) == 5
    out = pd.read_parquet(tmp_path / "out.parquet")
    assert out.boolean_value.tolist() == [True, True, None, False, None]
    assert out.empty_history.tolist() == [False, False, False, False, True]  # subject 3 has a static fact
    assert out.predicted_boolean_probability.between(0, 1).all() and out.subject_id.tolist() == [1, 1, 2, 3, 9999]
    with pytest.raises(cachedsum.InputError, match="which it would spoil"):
        cachedsum.predict(bundle, home / "meds", home / "meds/labels", home / "meds/labels/out.parquet")


def test_what_cannot_be_exported_is_refused(home, run, bundle, tmp_path):
    control = run.select(arm="shuffled").trial_id.iloc[0]
    for options, message in [
        ({}, "--task: give one of the run's tasks"),
        ({"trial": control}, "a control with a wrong summary"),
        ({"task": "outcome", "min_subjects": 150}, "fewer than 150 train subjects"),
        ({"task": "outcome", "destination": bundle}, "is not empty"),
    ]:
        with pytest.raises(cachedsum.InputError, match=message):
            cachedsum.export(home / "run", **{"destination": tmp_path / "bundle"} | options)
    assert cachedsum_cli("predict", tmp_path, "--data", "x", "--labels", "y", "--out", "z.parquet").returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("known", [True, False])
def test_a_bundle_runs_only_a_class_that_the_user_has_named(home, run, tmp_path, monkeypatch, known):
    """Whoever changes the class in a bundle can give it the right hash too."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("open('ran', 'w')\nclass Class:\n    summarize = len")
    [trial] = run.select(task="outcome", arm="cached", summarizer="counts").trial_id
    bundle = Path(cachedsum.export(home / "run", "bundle", trial))
    about = json.loads((bundle / "bundle.json").read_text())
    about["summarizer"] |= {"class": "planted:Class", "options": {}}
    about["summarizer"] |= {"key": summarizer("custom", **{"class": "planted:Class"}).key} if known else {}
    (bundle / "bundle.json").write_text(json.dumps(about))
    named = "my_summaries:CommonCodes" if known else "planted:Class"
    with pytest.raises(cachedsum.InputError, match="--class planted:Class" if known else "not what the model was"):
        cachedsum.predict(bundle, home / "meds", home / "meds/labels", "out.parquet", summarizer_class=named)
    assert not (tmp_path / "ran").exists()


def test_a_class_of_the_users_own_sweep_need_not_be_named_again(home, run, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    [trial] = run.select(task="outcome", arm="cached", summarizer="counts").trial_id
    arguments = cachedsum.export("run", tmp_path / "bundle", trial), "meds", "meds/labels", tmp_path / "out.parquet"
    with pytest.raises(cachedsum.InputError, match="--class my_summaries:CommonCodes"):  # each test has its own home
        cachedsum.summarize(*arguments)
    cachedsum.encode("sweep.yaml", quiet=True)
    assert cachedsum.summarize(*arguments, quiet=True) == 400


def test_the_reasons_are_the_planted_findings(home, run, bundle, tmp_path):
    reasons = analysis.table(run, "reasons", "outcome").frame
    assert any(finding in reasons.topic[0].lower() for finding in ("shock", "intubation"))
    assert "raises" in reasons.direction[0]
    cachedsum.predict(bundle, home / "meds", home / "meds/labels", tmp_path / "out.parquet", explain=True, quiet=True)
    rows = pd.read_parquet(tmp_path / "out.parquet")
    [first, *_] = rows.reasons[rows.predicted_boolean_probability.idxmax()]
    assert first["contribution"] > 0 and reasons.topic[:4].map(first["reason"].startswith).any()


@pytest.mark.parametrize("task", ["level", "amount"])
def test_other_kinds_of_label_are_evaluated_and_recalibrated(home, run, tmp_path, task):
    model = cachedsum.export(home / "run", tmp_path / "model", run.select(task=task, arm="logistic").trial_id.item())
    arguments = model, home / "meds", home / f"{task}.csv"
    page = Path(cachedsum.evaluate(*arguments, tmp_path / "all", recalibrated=tmp_path / "new", quiet=True))
    assert "subjects that the model was trained and tuned on" in page.read_text()
    cachedsum.evaluate(*arguments, tmp_path / "part", split="held_out", quiet=True)
    figures, main = pd.read_csv(tmp_path / "part/performance.csv").set_index("metric"), run.measure(task).column
    assert figures.estimate[main] == pytest.approx(run.select(task=task, arm="logistic")[main].item(), rel=1e-4)
    with pytest.raises(cachedsum.InputError, match="holds a run's report"):
        cachedsum.evaluate(*arguments, home / "run/report")
