"""Cross-validation through Ray."""

import json

import numpy as np
import pandas as pd
import pytest

import analysis
import cachedsum
from tests.helpers import small_sweep

QUICK = {"grid": {"N": 4, "S": "all", "integration": "direct", "seed": 0}, "oracle": None, "folds": 3}
QUICK |= {"summarizers": {"stats": {"kind": "stats"}}, "training": {"max_epochs": 1}}


def test_folds_find_a_signal_and_score_shuffled_labels_at_chance(tmp_path, one_ray):
    small_sweep(tmp_path)
    labels = pd.read_parquet(tmp_path / "meds/labels/deterioration")
    labels.assign(boolean_value=np.random.default_rng(0).permutation(labels.boolean_value)).to_parquet(
        tmp_path / "n.pq"
    )
    labels.assign(patient=labels.subject_id // 2)[["subject_id", "patient"]].to_parquet(tmp_path / "attributes.parquet")
    tasks = {"outcome": "meds/labels/deterioration", "noise": "n.pq"}
    sweep = small_sweep(tmp_path, tasks=tasks, attributes="attributes.parquet", split_by="patient", **QUICK)
    result = cachedsum.run(sweep, tmp_path / "run", quiet=True)
    run = analysis.load(result.folder)
    assert result.status.complete and run.results.fold.value_counts().to_dict() == {0: 4, 1: 4, 2: 4}
    assert sorted(run.held_out("noise").subject_id) == sorted(labels.subject_id)
    areas = pd.read_csv(tmp_path / "run/report/performance.csv").query("model == 'chosen' and metric == 'auroc'")
    areas = areas.set_index("task")
    assert areas.ci_low["outcome"] > 0.6 and areas.ci_low["noise"] < 0.5 < areas.ci_high["noise"]
    assert cachedsum.run(sweep, tmp_path / "run", quiet=True).result_grid is None

    cachedsum.export(result.folder, tmp_path / "model", task="outcome", quiet=True)
    trial = json.loads((tmp_path / "model/bundle.json").read_text())["trial"]
    arguments = tmp_path / "model", tmp_path / "meds", tmp_path / tasks["outcome"], tmp_path / "out.parquet"
    with pytest.raises(cachedsum.InputError, match="splits of its own"):
        cachedsum.predict(*arguments, split="held_out")
    with pytest.raises(cachedsum.InputError, match="another fold"):
        other = tmp_path / "run" / run.folds[1].task_file("outcome", "splits.parquet")
        cachedsum.predict(*arguments, split="held_out", splits=other)
    splits = tmp_path / "run" / run.task_file("outcome", "splits.parquet")
    cachedsum.predict(*arguments, split="held_out", splits=splits, quiet=True)
    assert trial["fold"] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(arguments[-1]), run.predictions(trial["trial_id"]), atol=1e-5)


def test_each_fold_has_a_search_of_its_own(tmp_path, one_ray):
    sweep = small_sweep(
        tmp_path, **QUICK | {"folds": 2, "search": {"trials": 2, "learning_rate": {"min": 1e-4, "max": 0.1}}}
    )
    result = cachedsum.run(sweep, tmp_path / "run", quiet=True)
    run = analysis.load(result.folder)
    assert run.select(stage="winner").fold.tolist() == [0, 0, 1, 1]
    assert analysis.Findings(run).search.subjects[0] == 400


def test_plan_warns_of_a_split_that_is_too_small_and_init_writes_folds(tmp_path, one_ray):
    small_sweep(tmp_path)
    labels = pd.read_parquet(tmp_path / "meds/labels/deterioration")
    labels.assign(boolean_value=labels.subject_id % 30 == 0).to_parquet(tmp_path / "rare.pq")
    labels.assign(MRN=labels.subject_id // 2)[["subject_id", "MRN"]].to_parquet(
        tmp_path / "meds/metadata/attributes.parquet"
    )
    sweep = small_sweep(tmp_path, **QUICK | {"folds": None, "tasks": {"rare": "rare.pq"}})
    [warning] = cachedsum.plan(sweep, quiet=True)["warnings"]
    assert warning.startswith("No test and no interval will be possible for rare") and "folds=5" in warning
    written = cachedsum.load_sweep(
        cachedsum.init(tmp_path / "meds", tmp_path / "rare.pq", tmp_path / "new.yaml", quiet=True)
    )
    assert (written.folds, written.split_by) == (5, "MRN")
