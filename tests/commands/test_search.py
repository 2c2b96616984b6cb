"""A search on real Ray, Optuna and ASHA: killed halfway, resumed, and extended."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

import analysis
import cachedsum
from cachedsum.data.folds import TaskFold
from cachedsum.runs.search import plan_searches
from cachedsum.runs.trials import Identities
from tests.helpers import CACHEDSUM, small_sweep, wait_for

SEARCH = {"trials": 10, "max_N": 8, "learning_rate": {"min": 1e-4, "max": 3e-2}, "width": [8, 16]}
GRID = {"N": [4, 8, 64], "S": [2, 24], "integration": ["film", "token"], "seed": [0, 1]}


@pytest.fixture(scope="module")
def searched(tmp_path_factory, one_ray):
    home = tmp_path_factory.mktemp("search")
    sweep = small_sweep(
        home, summarizers={"stats": {"kind": "stats"}}, grid=GRID, search=SEARCH | {"trials": 9}, oracle=None
    )
    with subprocess.Popen([CACHEDSUM, "run", sweep, "--out", "run"], cwd=home) as driver:
        wait_for(lambda: len(list(home.glob("run/trials/*/search.json"))) >= 4)
        driver.kill()
    before = {file: file.read_text() for file in home.glob("run/trials/*/search.json")}
    assert len(before) < 9 and not cachedsum.status(home / "run").complete
    result = cachedsum.run(sweep, home / "run", {"search.trials": 10}, quiet=True)
    return {"run": analysis.load(result.folder), "result": result, "before": before, "home": home}


def test_a_killed_search_goes_on_and_takes_more_trials(searched):
    assert searched["result"].status.complete
    assert all(file.read_text() == text for file, text in searched["before"].items())
    trials = searched["run"].select(None, stage="search")
    assert trials.groupby("arm").number.agg(list).tolist() == [list(range(1, 11))] * 2
    assert not trials.duplicated(["arm", "learning_rate"]).any() and trials.learning_rate.between(1e-4, 3e-2).all()
    assert set(trials.N) == {4, 8} and set(trials.width) == {8, 16} and set(trials.S.dropna()) <= {2, 24}
    assert set(trials.status) == {"done", "pruned"} and set(trials[trials.status == "pruned"].epochs) <= {2, 6}


def test_only_the_retrained_winners_see_held_out(searched):
    run = searched["run"]
    trials, finalists = run.select(None, stage="search"), run.select()
    assert trials[["auroc", "auprc", "loss"]].isna().all(axis=None)
    assert {file.stem for file in searched["home"].glob("run/predictions/*")} == set(finalists.trial_id)
    for arm, done in trials[trials.status == "done"].groupby("arm"):
        best, axes = done.loc[done.tuning_auroc.idxmax()], ["N", "learning_rate", "width"]
        winner = run.select(arm=arm, stage="winner")
        assert winner[axes].drop_duplicates().iloc[0].tolist() == best[axes].tolist() and winner.seed.tolist() == [0, 1]
    with pytest.raises(analysis.AnalysisError, match="No finished trials pair up"):
        analysis.compare(run, {"arm": "cached", "stage": "search"}, {"arm": "baseline", "stage": "search"})


def test_the_report_tells_of_the_search(searched):
    tests = pd.read_csv(searched["home"] / "run/report/comparisons.csv")
    winners = searched["run"].select(stage="winner").groupby("arm").auroc.mean()
    assert tests.pairs.tolist() == [2, 2, 2, 1] and tests.estimate[0] == pytest.approx(
        winners.cached - winners.baseline
    )
    page = (searched["home"] / "run/report/index.html").read_text()
    assert all(text in page for text in ("10 trials for the cached model", "Which settings mattered", "figures/search"))
    assert analysis.table(searched["run"], "importance").frame.cached.sum() == pytest.approx(1)


def test_a_finished_search_has_nothing_left_to_do(searched, tmp_path):
    run = shutil.copytree(searched["home"] / "run", tmp_path / "run")
    again = cachedsum.run(searched["home"] / "sweep.yaml", run, {"search.trials": 10}, quiet=True)
    assert again.result_grid is None and again.status.trials == searched["result"].status.trials


def test_a_search_is_known_by_its_space_and_data_alone():
    def ids(fingerprint="data", **overrides):
        sweep = cachedsum.load_sweep("physionet2012_search", overrides)
        [task] = map(TaskFold, sweep.tasks)
        identities = Identities({task: fingerprint}, {(task, name): name for name in sweep.summarizers})
        return [json.dumps(search.trial_ids[:40]) for search in plan_searches(sweep, identities)]

    assert ids() == ids(**{"search.trials": 50, "grid.seed": 7, "grid.N": [16, 8]})
    assert not set(ids()) & (set(ids("other")) | set(ids(**{"search.max_N": 8})))
    assert [before == after for before, after in zip(ids(), ids(**{"grid.S": 9}), strict=True)] == [False, True]
