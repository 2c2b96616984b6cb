"""Whole sweeps on real Ray, with a real language model. A run without `shared_ray` starts a private Ray."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub.constants import HF_HOME

import analysis
import cachedsum
from tests.helpers import CACHEDSUM, SMALL_BERT, cachedsum_cli, examples, predictions, small_sweep


def copy_of(finished, home):
    """The sweep with its cache and run. It reads the data in its first place, as moved data is prepared again."""
    shutil.copytree(finished["home"], home)
    sweep = yaml.safe_load(finished["sweep"].read_text())
    sweep["data"] = str(finished["home"] / sweep["data"])
    sweep["tasks"] = {name: str(finished["home"] / labels) for name, labels in sweep["tasks"].items()}
    (home / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    return home


@pytest.fixture
def home(finished, tmp_path):
    return copy_of(finished, tmp_path / "copy")


def test_the_run_folder_holds_what_the_docs_say(finished):
    from sklearn.metrics import average_precision_score, roc_auc_score

    run = analysis.load(finished["run"])
    assert run.results.arm.value_counts().to_dict() == {"cached": 8, "baseline": 2, "oracle": 2}
    assert run.select(arm="baseline")[["summarizer", "S", "integration", "source"]].isna().all(axis=None)
    assert (run.results[["epochs", "train_seconds", "peak_memory_mb", "tuning_auroc"]] > 0).all(axis=None)
    for trial in run.select().itertuples():
        table = pq.read_table(finished["run"] / f"predictions/{trial.trial_id}.parquet")
        assert list(map(str, table.schema.types)) == ["int64", "timestamp[us]", "bool", "bool", "double"]
        truth = table["boolean_value"], table["predicted_boolean_probability"]
        assert (trial.auroc, trial.auprc) == pytest.approx((roc_auc_score(*truth), average_precision_score(*truth)))
        assert run.history(trial.trial_id).tuning_auroc.max() == trial.tuning_auroc
    for folder in (finished["run"], finished["home"] / "cache"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_planted_signal_is_found_in_the_recent_summary(finished):
    cached = {"arm": "cached", "source": "recent"}
    assert analysis.compare(finished["run"], cached, {"arm": "baseline"}).estimate > 0.1
    assert analysis.compare(finished["run"], cached, {"arm": "cached", "source": "distant"}).estimate > 0.1


def test_the_output_is_ours_alone(finished):
    process = finished["process"]
    assert all(
        part in process.stdout for part in ("Baseline", "Gain [95% interval]", "report/index.html", "tensorboard")
    )
    starts = (
        "Ray has",
        "Preparing",
        "Splits",
        "Task outcome (binary)",
        "12 trials",
        "Encoding pooled",
        "Training trials",
    )
    assert all(line.startswith(starts) for line in process.stderr.splitlines()), process.stderr
    assert "\x1b" not in process.stdout + process.stderr and "Tune" not in process.stdout


def test_tensorboard_gets_every_epoch(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = analysis.load(finished["run"])
    for trial in run.select().itertuples():
        [folder] = finished["run"].glob(f"tune/*/*_{trial.trial_id[:6]}")
        curve = [point.value for point in EventAccumulator(str(folder)).Reload().Scalars("tuning/auroc")]
        assert curve == pytest.approx(run.history(trial.trial_id).tuning_auroc.tolist())


def test_actors_are_reused(finished):
    reports = [json.loads(file.read_text().splitlines()[0]) for file in finished["run"].glob("tune/*/*/result.json")]
    assert len(reports) == 12 and len({report["pid"] for report in reports}) <= os.cpu_count()


def test_a_finished_sweep_runs_again_without_ray_or_torch(finished):
    """Not on a copy, whose report would be drawn again."""
    script = "import sys, cachedsum; cachedsum.run('sweep.yaml', 'run')\n"
    script += "print({'ray', 'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=finished["home"], text=True) == "set()\n"


def test_a_wider_grid_runs_only_the_new_trials_and_repairs_the_cache(finished, tmp_path):
    home = shutil.copytree(finished["home"], tmp_path / "moved")  # nor does moving the data make a trial new
    before = {file: file.stat().st_mtime_ns for file in home.glob("run/predictions/*")}
    lost = min(before)
    expected = pd.read_parquet(lost)
    lost.unlink()
    for shard in home.glob("cache/summaries-v1/*/*.parquet"):
        shard.write_bytes(shard.read_bytes()[:-50])
    users_home = os.environ["HOME"]

    result = cachedsum.run(home / "sweep.yaml", home / "run", {"grid.seed": [0, 1, 2]}, quiet=True)
    assert result.status.complete and len(result.status.trials) == 18 and len(result.result_grid) == 6 + 1
    assert all(file.stat().st_mtime_ns == written for file, written in before.items() if file != lost)
    pd.testing.assert_frame_equal(pd.read_parquet(lost), expected, check_exact=True)
    assert os.environ["HOME"] == users_home and "RAY_AUTH_TOKEN" not in os.environ
    for source in (result.result_grid, result.result_grid[0]):
        pd.testing.assert_frame_equal(analysis.comparisons(source), analysis.comparisons(home / "run"))


def test_predictions_depend_neither_on_the_grid_nor_on_earlier_trials(finished, shared_ray, tmp_path):
    sweep = small_sweep(tmp_path, grid={"N": [3, 4], "S": [24], "integration": "token", "seed": [1]}, oracle=None)
    cachedsum.run(sweep, tmp_path / "run", quiet=True)
    alone, among_others = predictions(tmp_path / "run"), predictions(finished["run"])
    common = alone.keys() & among_others.keys()
    assert len(common) == 2 and all(alone[trial] == among_others[trial] for trial in common)


@pytest.fixture(scope="module")
def with_failures(finished, tmp_path_factory):
    """Three trials that need no summary are run again: one cannot write, one meets an unexpected error, one is sound.

    The Ray is private, so that its workers load `sitecustomize.py`.
    """
    home = copy_of(finished, tmp_path_factory.mktemp("failures") / "copy")
    results = pd.read_parquet(home / "run/results.parquet")
    blocked, unexpected = results[results.arm == "baseline"].trial_id
    sound = results[results.arm == "oracle"].trial_id.iloc[0]
    for trial in (blocked, unexpected, sound):
        shutil.rmtree(home / f"run/trials/{trial}")
    shutil.rmtree(home / "cache/summaries-v1")
    (home / f"run/trials/{blocked}/weights.safetensors").mkdir(parents=True)
    (home / "sitecustomize.py").write_text(
        "import os\n"
        "def replace(source, target, replace=os.replace):\n"
        f"    str(target).endswith('{unexpected}/weights.safetensors') and {{}}['Jane ' + 'Roe'.upper()]\n"
        "    replace(source, target)\n"
        "os.replace = replace\n"
    )
    process = cachedsum_cli("run", "sweep.yaml", "--out", "run", cwd=home, env={"PYTHONPATH": str(home)})
    return {"run": home / "run", "process": process, "blocked": blocked, "unexpected": unexpected}


def test_a_failed_trial_does_not_stop_the_others(with_failures):
    run, process = with_failures["run"], with_failures["process"]
    assert process.returncode == 1 and f"1 failed, such as {with_failures['blocked']}" in process.stdout
    assert "Encoding" not in process.stderr
    assert pd.read_parquet(run / "results.parquet").status.tolist() == ["failed"] * 2 + ["done"] * 10
    status = cachedsum_cli("status", run).stdout
    assert "10 of 12 trials done" in status and "Is a directory" in status
    assert "2 failed" in (run / "report/index.html").read_text()


def test_an_unexpected_errors_message_is_stored_and_shown_nowhere(with_failures):
    run, process = with_failures["run"], with_failures["process"]
    assert process.returncode == 1 and "KeyError at sitecustomize.py, line 3" in process.stdout
    assert "ROE" not in process.stdout + process.stderr + str(cachedsum.status(run).failures)
    assert list(run.glob(f"tune/*/*_{with_failures['unexpected'][:6]}/error.txt"))
    assert not [file for file in run.glob("**/*") if file.is_file() and b"Jane ROE" in file.read_bytes()]


def test_a_disk_that_is_full_for_the_workers_stops_the_run(home):
    (home / "sitecustomize.py").write_text(
        "import os\n"
        "def replace(source, target, replace=os.replace):\n"
        "    str(target).endswith('.safetensors') and os.write(os.open('/dev/full', os.O_WRONLY), b'x')\n"
        "    replace(source, target)\n"
        "os.replace = replace\n"
    )
    seeds = f"grid.seed={list(range(20))}"
    process = cachedsum_cli(
        "run", "sweep.yaml", "--out", "run", "--set", seeds, cwd=home, env={"PYTHONPATH": str(home)}
    )
    assert process.returncode == 1 and "The disk is full" in process.stderr and "Traceback" not in process.stderr
    assert pd.read_parquet(home / "run/results.parquet").status.value_counts().to_dict() == {"pending": 108, "done": 12}
    assert len(list(home.glob("run/trials/*"))) < 20 and not list(home.glob("run/**/.writing-*"))


def test_plan_and_encode_share_the_cache_across_sweeps(home, shared_ray):
    text = ["--set", f"summarizers.text={{kind: text, model: {SMALL_BERT}}}", "--set", "grid.S=3"]
    encoded = cachedsum.encode(home / "sweep.yaml", overrides=text[1::2], quiet=True)
    assert encoded["pooled"]["encoded"] < encoded["pooled"]["distinct_texts"]
    assert 100 < encoded["text"]["encoded"] == encoded["text"]["distinct_texts"] < 800

    process = cachedsum_cli("plan", "sweep.yaml", "--out", "run", "--json", *text, "--set", "grid.N=[4, 5]", cwd=home)
    plan = json.loads(process.stdout)
    assert (plan["trials"], plan["trials_done"], plan["warnings"]) == (40, 4, [])
    assert plan["summarizers"]["text"]["cached_texts"] == encoded["text"]["encoded"]
    assert plan["summarizers"]["text"]["estimated_seconds"] > 0 and plan["estimated_training_seconds"] > 0

    entry = next(entry for entry in cachedsum.list_cache(home / "cache") if SMALL_BERT in entry.about)
    listing = cachedsum_cli("cache", home / "cache", "--delete", entry.id).stdout
    assert "granite" in listing and SMALL_BERT not in listing


def test_private_ray_stays_on_loopback_and_is_gone_after_ctrl_c(home):
    command = [CACHEDSUM, "run", "sweep.yaml", "--out", "run", "--set", f"grid.seed={list(range(40))}"]
    with subprocess.Popen(command, cwd=home, stderr=subprocess.PIPE, text=True) as driver:
        while len(list(home.glob("run/trials/*/result.json"))) < 14 and driver.poll() is None:
            time.sleep(0.2)
        family = psutil.Process(driver.pid).children(recursive=True)
        addresses = set()
        for process in family:
            try:
                ends = [end for link in process.net_connections() for end in (link.laddr, link.raddr) if end]
                addresses |= {end.ip.removeprefix("::ffff:") for end in ends}
            except psutil.NoSuchProcess:
                continue
        second = cachedsum_cli(*command[1:], cwd=home)
        driver.send_signal(signal.SIGINT)
        errors = driver.communicate(timeout=120)[1]
    assert addresses == {"127.0.0.1"}
    assert second.returncode == 2 and "in use by another run" in second.stderr
    assert driver.returncode == 1 and "Interrupted" in errors and "Traceback" not in errors
    _, survivors = psutil.wait_procs(family, timeout=10)
    assert not [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE]
    status = pd.read_parquet(home / "run/results.parquet").status
    assert set(status) == {"done", "pending"} and np.sum(status == "done") >= 14


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "trainig.patience=1"], "Did you mean `training`"),
        (["--set", "data=nowhere"], "nowhere does not exist"),
        (["--set", "summarizers.pooled.model=./nothing"], "cannot be loaded: there is no such folder"),
        (["--set", "resources.cpus_per_trial=9999", "--out", "new"], "no node that can run a trial has that many"),
        (["--set", "name=other"], "belongs to the sweep `small`"),
        (["--out", "meds"], "not a run folder, and not empty"),
    ],
)
def test_bad_input_gives_status_2_and_one_message(home, shared_ray, arguments, message):
    process = cachedsum_cli("run", "sweep.yaml", "--out", "run", *arguments, cwd=home)
    assert process.returncode == 2 and message in process.stderr and len(process.stderr.splitlines()) == 1
    assert not (home / "new").exists()


@pytest.mark.slow
def test_the_readmes_demo_finds_what_was_planted(tmp_path):
    [command] = re.findall(r"&& cachedsum (.*)", examples("README.md", "sh")[0])
    process = cachedsum_cli(*command.split(), cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path), "HF_HOME": HF_HOME})
    assert process.returncode == 0 and "LEAKAGE" not in process.stderr, process.stderr
    assert (tmp_path / "runs/demo/report/index.html").is_file()
    gain = analysis.Findings(tmp_path / "runs/demo").gain.set_index("N")
    assert gain.estimate[4] > 0.2 > gain.estimate[16] > 0.02 > abs(gain.estimate[32])
    assert gain.verdict[4] == "better" != gain.verdict[32]


def test_help_imports_nothing_heavy():
    script = "import sys, cachedsum.cli; print({'numpy', 'pyarrow', 'pydantic', 'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
