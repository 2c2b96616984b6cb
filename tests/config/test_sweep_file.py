import pytest
import yaml

from benchmarks.inputs import random_task
from cachedsum import InputError, load_sweep
from cachedsum.config.sweep import Training
from cachedsum.data.folds import TaskFold
from cachedsum.runs.advice import pointless_cells
from cachedsum.runs.search import plan_searches
from cachedsum.runs.trials import Identities, plan_trials
from tests.helpers import examples

SWEEP = """
data: ../meds
tasks: {no: labels}
summarizers:
  mine: {kind: Pooled, model: ./model}
grid: {N: 8}
training: {learning_rate: 1e-2}
"""


def load(tmp_path, text=SWEEP, *overrides):
    (tmp_path / "study.yaml").write_text(text)
    return load_sweep(tmp_path / "study.yaml", overrides)


def ids(sweep, fingerprint="data", summaries="vectors"):
    trials = plan_trials(
        sweep,
        Identities(
            dict.fromkeys(map(TaskFold, sweep.tasks), fingerprint),
            {(TaskFold(task), name): summaries for task in sweep.tasks for name in sweep.summarizers},
        ),
    )
    return {trial.trial_id: trial for trial in trials}


def test_paths_are_relative_to_the_file_and_overrides_to_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    sweep = load(tmp_path, SWEEP, "cache=here", "grid.seed=[4, 4, 5]", "splits=s3://bucket/a b.csv")
    assert (sweep.name, sweep.data, sweep.tasks["no"].labels) == (
        "study",
        str(tmp_path.parent / "meds"),
        str(tmp_path / "labels"),
    )
    assert (sweep.cache, sweep.splits) == ("/here", "s3://bucket/a b.csv")
    assert sweep.summarizers["mine"].model == str(tmp_path / "model")
    assert (sweep.grid.N, sweep.grid.seed, sweep.training.learning_rate) == ([8], [4, 5], 0.01)


def test_an_override_replaces_its_key_whole():
    sweep = load_sweep("paper", ["tasks={a: b}", "oracle=null"])
    assert list(sweep.tasks) == ["a"] and sweep.oracle is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gird={N: 8}", "unknown key `gird`. Did you mean `grid`"),
        ("grid={n: 8}", "unknown key `grid.n`. Did you mean `N`"),
        ("summarizers.mine.modle=x", "Did you mean `model`"),
        ("oracle={s: 3}", "unknown key `oracle.s`. Did you mean `S`"),
        ("grid.integration=[flim]", "should be 'film', 'token' or 'direct'"),
        ("grid.N=[0]", "`grid.N`: should be greater than or equal to 1"),
        ("grid.N=[true]", "should be a number"),
        ("grid.N=[]", "at least 1 item"),
        ("grid.N=[100000]", "less than or equal to 8192"),
        (f"grid.seed={list(range(11_000))}", "22,000 trials and the limit is 20,000"),
        ("training.learning_rate=.nan", "finite"),
        ("model.heads=3", "multiple of heads"),
        ("grid.heads=[2, 3]", "multiple of heads"),
        ("grid.S=[some]", "or `all`"),
        ("training.patience=[3, 5]", "list them under `grid`"),
        (f"grid={{N: 8, patience: {list(range(1, 99))}, width: {list(range(2, 99, 2))}}}", "the limit is 20,000"),
        ("tasks.a={labels: x, knid: binary}", "Did you mean `kind`"),
        ("delay={A: 7}", "`delay.A`: should be a duration"),
        ("summarizers.mine={kind: stats, model: x}", "`model` does not apply to `kind: stats`"),
        ("summarizers.mine={kind: text}", "`model` is missing"),
        ("summarizers.mine={clas: a.B}", "Did you mean `class`"),
        ("search={max_N: 4}", "below every value of grid.N"),
        ("search={dropout: {min: 0.5, max: 0.1}}", "`search.dropout`: min .0.5. should be below max"),
        ("search={dropout: {min: 0, mx: 0.1}}", "unknown key `search.dropout.mx`. Did you mean `max`"),
        ("controls={shufled: true}", "Did you mean `shuffled`"),
        ("tasks={}", "needs `data` and `tasks`"),
        ("grid", "write KEY=VALUE"),
        ("grid.N=[8", "not valid YAML"),
        ("cache=s3://key:secret@bucket/x", "holds a password"),
    ],
)
def test_mistakes_are_explained(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, SWEEP, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWEEP + "grid: {N: 4}", "line 8: not valid YAML: `grid` is given twice"),
        ("", "should hold keys"),
        ("#" * 300_000, "too large"),
        ("a: &a [*a, *a]", "expands to more than"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_the_paper_has_252_trials():
    arms = [trial.arm for trial in ids(load_sweep("paper")).values()]
    assert [arms.count(arm) for arm in ("cached", "baseline", "oracle")] == [216, 18, 18]


def test_an_id_depends_on_what_decides_the_result_and_on_nothing_else(tmp_path):
    before = ids(load(tmp_path))
    wider = ["grid={N: [4, 8], S: [9, 256], seed: [0, 1, 2, 3]}", "name=other", "tasks={renamed: x}", "cache=elsewhere"]
    assert before.keys() < ids(load(tmp_path, SWEEP, *wider, "training.patience=3")).keys()
    for changed in ("training.patience=4", "model.width=64"):
        assert not before.keys() & ids(load(tmp_path, SWEEP, changed)).keys()
    assert not before.keys() & ids(load(tmp_path), fingerprint="other").keys()
    assert {before[kept].arm for kept in before.keys() & ids(load(tmp_path), summaries="other").keys()} == {"baseline"}


def test_one_task_under_two_names_has_two_sets_of_rows(tmp_path):
    assert len(ids(load(tmp_path, SWEEP, "tasks={a: x, b: x}"))) == 2 * len(ids(load(tmp_path)))


def test_cells_that_histories_are_too_short_for_are_named(tmp_path):
    grid = "grid={N: [8, 100, 200], S: [50, 100, 200], source: [recent, distant]}"
    cells = pointless_cells("task", random_task(80, 100, shortest=70).cohort, load(tmp_path, SWEEP, grid))
    expected = [(8, 100, "distant"), (8, 200, None), (100, None, None), (200, None, None)]
    assert [(cell["N"], cell["S"], cell["source"]) for cell in cells] == expected


def test_the_packaged_sweeps_load_for_any_data():
    given = {"data": "meds", "tasks": {"task": "labels"}}
    assert len(ids(load_sweep("paper_sensitivity", given))) == 108
    assert {trial.summarizer for trial in ids(load_sweep("recommended", given)).values()} == {None, "recommended"}
    assert load_sweep(
        yaml.safe_load(examples("docs/search.md", "yaml")[0]) | given | {"name": "x", "summarizers": {}}
    ).tails == [8, 16]


def test_a_changed_default_gives_new_ids(tmp_path, monkeypatch):
    before = ids(load(tmp_path))
    with monkeypatch.context() as changed:
        changed.setattr(Training.model_fields["patience"], "default", 4)
        Training.model_rebuild(force=True)  # or pydantic goes on with the old default
        after = ids(load(tmp_path, SWEEP, "training.patience=4"))
    Training.model_rebuild(force=True)
    assert not before.keys() & after.keys()


def test_only_a_recent_summary_has_a_stale_control(tmp_path):
    trials = ids(load(tmp_path, SWEEP, "controls={stale: 9, shuffled: true}", "grid.source=[recent, distant]")).values()
    controls = {(trial.arm, trial.source) for trial in trials if trial.arm in ("stale", "shuffled")}
    assert controls == {("stale", "recent"), ("shuffled", "recent"), ("shuffled", "distant")}
    with pytest.raises(InputError, match="would change nothing"):
        load(tmp_path, SWEEP, "controls.stale=9", "grid.source=distant")


def test_a_search_has_the_ids_that_the_first_release_gave_it():
    sweep = load_sweep("physionet2012_search")
    identities = Identities({TaskFold("task"): "data"}, {(TaskFold("task"), name): name for name in sweep.summarizers})
    assert [search.trial_ids[0] for search in plan_searches(sweep, identities)] == [
        "d421c931d653f9cb",
        "f30c33814893cc4f",
    ]
