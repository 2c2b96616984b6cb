"""Several tasks of every kind on the MIMIC demo, as docs/tasks.md has them; and `init`."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import analysis
import cachedsum
from cachedsum.base.storage import Location
from cachedsum.data.aces import AcesTask
from cachedsum.data.labels import read_labels
from cachedsum.data.meds import Dataset
from tests.data.test_meds import version_0_3
from tests.helpers import at, examples, random_records, write_meds


def aces_labels(source, root, cache, predicates=None):
    task = AcesTask.open("task", str(source), predicates, Dataset.open(Location.parse(root)), Location.parse(cache))
    for shard in task.missing_shards():
        task.extract(shard)
    return rows_of(read_labels("task", task.folder))


def rows_of(labels):
    return list(zip(labels.subject_id.tolist(), labels.prediction_time.tolist(), labels.value.tolist(), strict=True))


@pytest.fixture(scope="module")
def home(mimic, tmp_path_factory, one_ray):
    home = tmp_path_factory.mktemp("tasks")
    (home / "mimic").symlink_to(mimic)
    shutil.copy(mimic / "tasks/readmission_30d.yaml", home / "readmission.yaml")
    events = pd.read_parquet(mimic / "data", columns=["subject_id", "time", "code"]).dropna().sort_values("time")
    stays = pd.read_parquet(mimic / "labels/icu_stay_ends_within_3d")[["subject_id", "prediction_time"]]
    discharges = events[events.code.str.startswith("HOSPITAL_DISCHARGE")]
    on = {"left_on": "prediction_time", "right_on": "time", "by": "subject_id", "direction": "forward"}
    stays = pd.merge_asof(stays.sort_values("prediction_time"), discharges, **on).dropna()
    stays["days"] = (stays.time - stays.prediction_time) / pd.Timedelta(days=1)
    stays.to_csv(home / "stays.csv", index=False)
    label = stays.code.str.extract("(HOME|DIED)")[0].fillna("FACILITY")
    stays[["subject_id", "prediction_time"]].assign(label=label).to_csv(home / "destination.csv", index=False)
    (home / "sweep.yaml").write_text(
        examples("docs/tasks.md", "yaml")[0] + "cache: cache\ndescriptions: mimic/item_names\n"
    )
    return home


@pytest.fixture(scope="module")
def encoded(home):
    """What `encode` did without one task and then with it, and the kinds of entry in the cache at that point."""
    tasks = cachedsum.load_sweep(home / "sweep.yaml").model_dump()["tasks"]
    fewer = {"tasks": {name: task for name, task in tasks.items() if name != "readmission"}}
    first = cachedsum.encode(home / "sweep.yaml", overrides=fewer, quiet=True)["paper"]
    second = cachedsum.encode(home / "sweep.yaml", quiet=True)["paper"]
    return first, second, [entry.kind for entry in cachedsum.list_cache(home / "cache")]


@pytest.fixture(scope="module")
def result(home, encoded):
    return cachedsum.run(home / "sweep.yaml", home / "run", quiet=True)


def test_an_added_task_encodes_only_its_new_windows(encoded):
    first, second, kinds = encoded
    assert first["encoded"] == first["distinct_texts"] <= 117  # four tasks, all within the same 117 ICU stays
    assert 0 < second["encoded"] == second["distinct_texts"] - first["distinct_texts"]
    assert kinds.count("prepared") <= 4  # `destination` and `days_left` have the same rows


def test_the_manuals_tasks_run_through_to_a_report(home, mimic, result):
    from sklearn import metrics

    run = analysis.load(result.folder)
    assert result.status.complete and len(run.results) == 10
    assert [run.measure(task).name for task in run.tasks] == ["AUROC"] * 3 + ["macro AUROC", "MAE"]
    for task, folder in [("readmission", "readmission_30d"), ("mortality", "icu_mortality_first_24h")]:
        expected = pd.read_parquet(mimic / "labels" / folder / "held_out").sort_values(
            ["subject_id", "prediction_time"]
        )
        assert run.held_out(task).iloc[:, :3].to_numpy().tolist() == expected.iloc[:, :3].to_numpy().tolist()
    one_class = run.select(task=["readmission", "mortality"])  # in tuning and in held_out
    assert one_class.auroc.isna().tolist() == [False, False, True, True]
    assert one_class.stopped_on.tolist() == ["loss", "loss", "auroc", "auroc"]

    trial = run.select(task="days_left").iloc[0]
    days = run.predictions(trial.trial_id)
    pair = days.float_value, days.predicted_float_value
    assert (trial.mae, trial.r2) == pytest.approx((metrics.mean_absolute_error(*pair), metrics.r2_score(*pair)))
    assert trial.stopped_on == "mae" and run.history(trial.trial_id).tuning_mae.min() == trial.tuning_mae
    destinations = run.predictions(run.select(task="destination").trial_id.iloc[0])
    assert np.stack(destinations.predicted_probabilities).sum(axis=1) == pytest.approx(1)
    page = (home / "run/report/index.html").read_text()
    assert "Leakage audit" in page and "Delayed by 7d" in page and "RMSE" in page


def test_a_model_of_an_aces_task_predicts_that_tasks_rows(home, mimic, result):
    [trial] = analysis.load(result.folder).select(task="readmission", arm="cached").trial_id
    bundle = cachedsum.export(home / "run", home / "bundle", trial)
    options = {"split": "held_out", "descriptions": [mimic / "item_names"]}
    assert cachedsum.predict(bundle, mimic, home / "readmission.yaml", home / "out.parquet", **options) == 19
    expected = pd.read_parquet(home / f"run/predictions/{trial}.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(home / "out.parquet"), expected, atol=1e-5)


def test_init_writes_a_sweep_that_plan_finds_sound(home, mimic):
    file = cachedsum.init(mimic, mimic / "labels/readmission_30d", home / "proposed.yaml", quiet=True)
    sweep = yaml.safe_load((home / "proposed.yaml").read_text())
    assert "MEDS_DEATH*" in sweep["exclude"] and sweep["delay"]["DIAGNOSIS//*"] == "7d"
    assert list(sweep["summarizers"]) == ["recommended", "words", "paper"] and sweep["folds"] == 5
    assert "LAB//220048//UNK" in sweep["refine"] and "LAB//223900//UNK" not in sweep["refine"]  # rhythm, coma scale
    plan = cachedsum.plan(
        file,
        overrides={"grid.N": 8, "grid.S": [8, 65000, 65001], "summarizers.paper.kind": "pooled", "oracle": None}
        | {"folds": None},
        quiet=True,
    )
    about = plan["tasks"]["readmission_30d"]
    assert about["audit"]["findings"] == [] and 0 < about["audit"]["cut_inside_tie"]["8"] < 1
    assert about["splits"]["train"]["positives"] == 49 and 0.1 < about["splits"]["tuning"]["described"] < 0.3
    assert "LAB//220045//bpm" in about["undescribed_codes"]
    assert [(cell["N"], cell["S"]) for cell in plan["pointless_cells"]] == [(8, 65001)]
    assert plan["summarizers"]["recommended"]["estimated_seconds"] > 0
    with pytest.raises(cachedsum.InputError, match="exists"):
        cachedsum.init(mimic, mimic / "labels/readmission_30d", file)


@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("builtin:icu_mortality_24h", "icu_mortality_first_24h"),
        ("builtin:readmission_30d", "readmission_30d"),
        ("{mimic}/tasks/icu_stay_ends_within_3d.yaml", "icu_stay_ends_within_3d"),
        ("{mimic}/tasks/neuro_icu_mortality_first_24h.yaml", "neuro_icu_mortality_first_24h"),
    ],
)
def test_aces_gives_the_published_labels(mimic, tmp_path, source, folder):
    expected = rows_of(read_labels("task", Location.parse(mimic / "labels" / folder)))
    assert aces_labels(source.format(mimic=mimic), mimic, tmp_path) == expected


def test_the_hospital_tasks_on_known_stays_in_meds_0_3(tmp_path):
    day, admitted = 24 * 60, "HOSPITAL_ADMISSION//URGENT"
    stays = {
        1: [(0, admitted), (5 * day, "HOSPITAL_DISCHARGE//DIED"), (6 * day, "MEDS_DEATH")],
        2: [(0, admitted), (5 * day, "HOSPITAL_DISCHARGE//HOME"), (300 * day, "MEDS_DEATH")],
        3: [(0, admitted), (2 * day, "HOSPITAL_DISCHARGE//HOME"), (368 * day, "MEDS_DEATH")],
    }
    events = [(subject, at(minute), code, None) for subject, stay in stays.items() for minute, code in stay]
    version_0_3(root := write_meds(tmp_path / "meds", events, random_records(0)[1]))

    def outcomes(name, predicates=None):
        return {subject: label for subject, _, label in aces_labels(f"builtin:{name}", root, tmp_path, predicates)}

    assert outcomes("hospital_mortality_24h") == {1: True, 2: False}
    assert outcomes("post_discharge_mortality_1y") == {2: True, 3: False}
    (tmp_path / "mine.yaml").write_text("predicates: {death: {code: NEVER}}")
    assert outcomes("hospital_mortality_24h", str(tmp_path / "mine.yaml")) == {1: False, 2: False}


@pytest.mark.parametrize(
    ("change", "message"),
    [(("label: death", ""), "no window has `label`"), (("trigger: icu_admission", "trigger: x"), "not a valid ACES")],
)
def test_a_bad_aces_file_is_refused_before_any_work(tmp_path, change, message):
    from cachedsum.data.aces import BUILTIN_TASKS

    (tmp_path / "task.yaml").write_text((BUILTIN_TASKS / "icu_mortality_24h.yaml").read_text().replace(*change))
    with pytest.raises(cachedsum.InputError, match=message):
        aces_labels(tmp_path / "task.yaml", write_meds(tmp_path, *random_records(0)), tmp_path / "cache")
