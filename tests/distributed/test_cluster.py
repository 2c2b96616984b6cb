"""Sweeps on a head and workers, through Ray's job server, with everything on S3."""

import http.server
import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.job_submission import JobStatus, JobSubmissionClient

import analysis
import cachedsum
from analysis.folders import Folder
from cachedsum.base.storage import Location
from cachedsum.distributed import session
from tests import faults
from tests.clusters import BUCKET, ray_cluster, s3_environment, s3_server, upload
from tests.helpers import CACHEDSUM, SMALL_BERT, cachedsum_cli, predictions, tensorboard_on, wait_for

SWEEP = f"{BUCKET}/small/sweep.yaml"
ON_DECLARED_GPUS = ["--set", "resources={device: cpu, gpu_per_trial: 0.5}"]


@pytest.fixture(scope="module")
def s3():
    with s3_server():
        yield


@pytest.fixture(scope="module")
def head(finished, s3):
    with ray_cluster(job_server=True) as cluster:
        upload(finished["home"] / "meds", f"{BUCKET}/small/meds")
        Location.parse(SWEEP).write_bytes(finished["sweep"].read_bytes())
        yield cluster


@pytest.fixture
def cluster(head):
    """Without workers."""
    yield head
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")
    remove_workers(head)


def remove_workers(cluster):
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)


def declare_gpu_workers():
    """What `ray up` leaves on the head."""
    kinds = {"head": {"resources": {"CPU": 0}, "max_workers": 0}, "gpu": {"resources": {"CPU": 2, "GPU": 1}}}
    config = {"head_node_type": "head", "max_workers": 2, "available_node_types": kinds}
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text(json.dumps(config))


def run_command(name, *options):
    return ["run", SWEEP, "--out", f"{BUCKET}/{name}", *options]


def test_a_submitted_job_gives_the_local_predictions_after_being_stopped_once(finished, cluster, tmp_path):
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    run, server = f"{BUCKET}/runs/job", f"http://{cluster.webui_url}"
    command = ["cachedsum", *run_command("runs/job", "--set", "cache=null")]
    with session.environment({"RAY_ADDRESS": server}):
        jobs = JobSubmissionClient(server)
        stopped = jobs.submit_job(entrypoint=" ".join(command))
        before = wait_for(lambda: (Location.parse(run) / "trials").files("result.json"))
        assert cachedsum.status(run).running
        jobs.stop_job(stopped)
        wait_for(lambda: jobs.get_job_status(stopped) == JobStatus.STOPPED)
        assert not cachedsum.status(run).complete
        job = subprocess.run(["ray", "job", "submit", "--", *command], capture_output=True, text=True, cwd=tmp_path)
        assert job.returncode == 0, job.stdout
        log = jobs.get_job_logs(max(jobs.list_jobs(), key=lambda job: job.start_time).submission_id)

    assert predictions(run) == predictions(finished["run"])
    assert all(file.info().mtime_ns == info.mtime_ns for file, info in before.items())
    assert "Training trials: 0/" in log and "Gain [95% interval]" in log and not {"\x1b", "\r"} & set(log)
    assert Location.parse(f"{BUCKET}/runs/cachedsum-cache").files(".parquet")

    assert "12 of 12 trials done (complete)" in cachedsum_cli("status", run).stdout
    assert cachedsum_cli("report", run, "--out", tmp_path / "report").returncode == 0
    assert analysis.comparisons(run).equals(analysis.comparisons(finished["run"]))
    with tensorboard_on(run, trials=6):  # fails unless it finds the second job's curves on S3
        pass


def test_both_stages_ask_for_gpu_workers_and_trials_share_them(finished, cluster, tmp_path):
    """This test plays the autoscaler: it adds a node when work waits, and takes it away between the stages."""
    declare_gpu_workers()
    command = [CACHEDSUM, *run_command("scaled", "--set", f"cache={BUCKET}/scaled-cache", *ON_DECLARED_GPUS)]
    log, stages_to_come, asked, most_trials = tmp_path / "log", ["Encoding", "Training"], [], 0
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as driver:
        while driver.poll() is None:
            if stages_to_come and stages_to_come[0] in log.read_text():
                stages_to_come.pop(0)
                remove_workers(cluster)
            demands = get_cluster_status(cluster.address).resource_demands
            waiting = demands.placement_group_demand + demands.ray_task_actor_demand
            bundles = [request.bundle for demand in waiting for request in demand.bundles_by_count]
            gpus = {bundle["GPU"] for bundle in bundles if "GPU" in bundle}
            if gpus and not cluster.worker_nodes:
                asked.append(gpus)
                cluster.add_node(num_cpus=2, num_gpus=1)
            most_trials = max(most_trials, len(faults.workers_on(cluster, "train")))
            time.sleep(0.3)
    assert driver.returncode == 0 and "growing to at most 4 CPUs and 2 GPUs" in log.read_text(), log.read_text()
    assert asked == [{0.01}, {1}, {0.5}] and most_trials >= 2
    assert predictions(f"{BUCKET}/scaled") == predictions(finished["run"])


def test_a_node_that_joins_during_encoding_takes_part(cluster, tmp_path):
    cluster.add_node(num_cpus=1)
    text = "--set", f"summarizers={{text: {{kind: text, model: {SMALL_BERT}}}}}", "--set", f"cache={tmp_path}/cache"
    with subprocess.Popen([CACHEDSUM, "encode", SWEEP, *text], cwd=tmp_path) as driver, ExitStack() as at_the_end:
        at_the_end.callback(driver.terminate)
        [first] = wait_for(lambda: faults.workers_on(cluster, "encode"))
        wait_for(lambda: list(tmp_path.glob("cache/summaries-*/*/*.parquet")))
        first.suspend()  # so that the work cannot end before the second node is up
        at_the_end.callback(first.resume)
        cluster.add_node(num_cpus=1)
        assert wait_for(lambda: len(faults.workers_on(cluster, "encode")) == 2)


def test_gpus_that_never_arrive_stop_the_run(cluster):
    declare_gpu_workers()
    process = cachedsum_cli(*run_command("waiting", "--set", "resources.stall_minutes=0.05"))
    assert process.returncode == 1 and "no GPU worker has arrived" in process.stderr


def test_a_hung_trial_stops_the_run(cluster):
    cluster.add_node(num_cpus=1)
    command = [CACHEDSUM, *run_command("hung", "--set", "summarizers={}", "--set", "resources.stall_minutes=0.4")]
    with subprocess.Popen([*command, "--set", f"grid.seed={list(range(30))}"], stderr=subprocess.PIPE) as driver:
        wait_for(lambda: Location.parse(f"{BUCKET}/hung/trials").files("result.json"))
        [worker] = faults.workers_on(cluster, "train")
        worker.suspend()
        try:
            log = driver.communicate(timeout=300)[1].decode()
        finally:
            worker.is_running() and worker.kill()
    assert driver.returncode == 1 and "Training has not advanced for 0.4 minutes" in log and "Traceback" not in log
    assert 0 < cachedsum.status(f"{BUCKET}/hung").count("done") < 60


def test_what_workers_lack_is_reported_at_the_start(finished, cluster):
    cluster.add_node(num_cpus=1, num_gpus=1, env_vars={"CUDA_VISIBLE_DEVICES": "99"})
    process = cachedsum_cli(*run_command("no-driver"))
    assert process.returncode == 2 and "PyTorch cannot use it" in process.stderr

    drivers_folder = f"/proc/self/cwd/{finished['home'].name}/meds"  # is elsewhere for every other process
    options = "--set", "resources.device=cpu", "--set", f"data={drivers_folder}"
    process = cachedsum_cli(*run_command("unseen", *options), cwd=finished["home"].parent)
    assert process.returncode == 2 and "cannot be seen from the node" in process.stderr
    assert "Preparing" not in process.stderr


def test_kills_in_every_stage_lose_nothing(finished, cluster, tmp_path):
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    sweep, expected = faults.write_sweep(tmp_path, shards=20), predictions(finished["run"])
    kills = [("prepare", "driver"), ("encode", "worker"), ("train", "node")]
    assert faults.run_with_faults(cluster, sweep, kills, expected, at_once=["prepare", "encode"])


def test_two_sweeps_fill_one_cache_at_once(finished, cluster):
    cluster.add_node(num_cpus=2)
    cache = "--set", f"cache={BUCKET}/twins"
    commands = [run_command(f"twin{seed}", *cache, "--set", f"grid.seed={seed}") for seed in range(2)]
    twins = [subprocess.Popen([CACHEDSUM, *command]) for command in commands]
    assert [twin.wait(timeout=600) for twin in twins] == [0, 0]
    assert predictions(f"{BUCKET}/twin0") | predictions(f"{BUCKET}/twin1") == predictions(finished["run"])


@pytest.mark.slow
def test_a_file_on_s3_is_read_whole_while_it_is_replaced(s3):
    file = Location.parse(f"{BUCKET}/live/run.json")
    file.write_json("")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [file.write_json("x" * length) for length in range(60)])
        while not writing.done():
            assert set(file.read_json() + json.loads(Folder.at(str(file.parent)).read(file.name))) <= {"x"}


@pytest.mark.slow
def test_expired_credentials_are_named():
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(400)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        process = cachedsum_cli("status", f"{BUCKET}/run", env=s3_environment(server.server_port))
        server.shutdown()
    assert process.returncode == 1 and "credentials have expired" in process.stderr


def test_patient_files_stay_out_of_a_jobs_upload(finished, tmp_path):
    from zipfile import ZipFile

    from ray._private.runtime_env.packaging import create_package

    def uploaded(folder):
        create_package(str(folder), archive := tmp_path / f"{folder.name}.zip", include_gitignore=True)
        return {name for name in ZipFile(archive).namelist() if not name.endswith("/")}

    assert {name.split("/")[0] for name in uploaded(finished["home"])} == {"meds", "sweep.yaml"}
    assert all(name.endswith(".yaml") for name in uploaded(Path(__file__).parents[2]))

    copy = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0"
    copy.mkdir(parents=True)
    process = cachedsum_cli("run", finished["sweep"], cwd=copy)
    assert process.returncode == 2 and "temporary copy" in process.stderr and not os.listdir(copy)
