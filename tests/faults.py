"""Kill the driver, a node or a worker process at random moments of every stage, and check that nothing is lost.

    python -m tests.faults [--kills 27] [--seed 0]

A sweep on S3 is run to its end on a head and two workers, again and again from a cold cache, until all the kills
are dealt. A killed driver is started anew. One whose node or worker was killed has to carry on by itself.
"""

import argparse
import itertools
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from cachedsum.base.storage import Location
from cachedsum.data import prepared
from cachedsum.summaries import cache
from tests.clusters import BUCKET, ray_cluster, s3_server, upload
from tests.helpers import CACHEDSUM, SMALL_BERT, predictions, small_sweep

# Per stage: its title in the log, and how Ray names the processes that work on it.
STAGES = {
    "prepare": ("Preparing shards", "ray::MapBatches"),
    "encode": ("Encoding", "ray::MapWorker"),
    "train": ("Training trials", "ray::ImplicitFunc"),
}
VICTIMS = ("driver", "node", "worker")
# Enough pieces of work in each stage to be caught in the middle of it.
_LONGER = {
    "shards": 80,
    "summarizers": {"text": {"kind": "text", "model": SMALL_BERT}},
    "grid": {"N": 4, "S": 24, "integration": ["film", "token"], "source": ["recent", "distant"], "seed": [*range(5)]},
    "oracle": None,
}
_FINISHED_WORK = {
    "prepare": (f"cache/prepared-v{prepared.FORMAT_VERSION}", ".npz"),
    "encode": (f"cache/summaries-v{cache.FORMAT_VERSION}", ".parquet"),
    "train": ("run/trials", "result.json"),
}


def write_sweep(home, shards, **changes):
    """The tests' small sweep, on S3, with its data cut into this many shards."""
    small_sweep(home, **changes)
    events = pq.read_table(home / "meds/data/0.parquet")
    for shard in range(shards):
        in_shard = events["subject_id"].to_numpy() % shards == shard
        pq.write_table(events.filter(in_shard), home / f"meds/data/{shard}.parquet")
    upload(home, f"{BUCKET}/faults")
    return f"{BUCKET}/faults/sweep.yaml"


def workers_on(cluster, stage):
    """Only this cluster's, since the tests may have another one up."""
    found = []
    for node in cluster.worker_nodes:
        [raylet] = node.all_processes["raylet"]
        for process in psutil.Process(raylet.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(STAGES[stage][1]):
                    found.append(process)
    return found


class Round:
    """One sweep, from a cold cache to its end."""

    def __init__(self, cluster, sweep, name, log):
        self.cluster, self.log, self.folder = cluster, log, Location.parse(f"{BUCKET}/{name}")
        self.command = [CACHEDSUM, "run", sweep, "--out", f"{self.folder}/run", "--set", f"cache={self.folder}/cache"]
        self.written = {}
        self.start()

    def start(self):
        with open(self.log, "w") as log:
            self.driver = subprocess.Popen(self.command, stdout=log, stderr=log)

    def finished_work(self, stage):
        folder, ending = _FINISHED_WORK[stage]
        return {file: info.mtime_ns for file, info in (self.folder / folder).files(ending).items()}

    def check_nothing_was_lost_or_repeated(self):
        present = self.finished_work("encode") | self.finished_work("train")
        assert self.written.items() <= present.items(), "finished work was lost or done twice"
        self.written = present

    def is_in(self, stage):
        """Whether the driver's last word is that it is at this stage, and not yet through."""
        lines = [line for line in self.log.read_text().splitlines() if not line.startswith("A node was lost")]
        if not lines or not lines[-1].startswith(STAGES[stage][0]):
            return False
        done, _, total = lines[-1].split(": ")[1].split(",")[0].partition("/")
        return total.isdigit() and done != total

    def kill(self, stage, victim, chance, at_once):
        """Once the stage has advanced, or `at_once`. Returns False if it was over before the chance came."""
        before = -1 if at_once else len(self.finished_work(stage))
        while not (self.is_in(stage) and len(self.finished_work(stage)) > before):
            if self.driver.poll() is not None or any(map(self.is_in, list(STAGES)[list(STAGES).index(stage) + 1 :])):
                return False
            time.sleep(0.05)
        time.sleep(chance.uniform(0, 0.1 if stage == "prepare" else 0.7))
        while victim == "worker" and self.is_in(stage) and not (workers := workers_on(self.cluster, stage)):
            time.sleep(0.01)
        if not self.is_in(stage):
            return False
        if victim == "driver":
            self.driver.kill()
            self.driver.wait()
            self.start()
        elif victim == "node":
            self.cluster.remove_node(chance.choice(sorted(self.cluster.worker_nodes, key=id)), allow_graceful=False)
            self.cluster.add_node(num_cpus=1, wait=False)
        else:
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
        self.check_nothing_was_lost_or_repeated()
        return True

    def finish(self):
        assert self.driver.wait(timeout=900) == 0, self.log.read_text()
        assert "\x1b" not in self.log.read_text(), self.log.read_text()
        self.check_nothing_was_lost_or_repeated()
        assert all(map(self.finished_work, STAGES)), "a stage's work is not where this file looks for it"
        return predictions(self.folder / "run")


def run_with_faults(cluster, sweep, kills, expected, seed=0, at_once=()):
    """`kills` are (stage, victim) pairs. Returns how many sweeps it took to deal them."""
    chance, kills = random.Random(seed), list(kills)
    with tempfile.NamedTemporaryFile() as log:
        for number in itertools.count(1):
            chance.shuffle(kills)
            current = Round(cluster, sweep, f"seed{seed}-round{number}", Path(log.name))
            try:
                for stage in STAGES:
                    # Three at most, since a fourth loss of the same piece of work is meant to stop the run.
                    for kill in [kill for kill in kills if kill[0] == stage][:3]:
                        if current.kill(*kill, chance, stage in at_once):
                            kills.remove(kill)
                            print(f"Sweep {number}: killed a {kill[1]} during {stage}.", flush=True)
                assert current.finish() == expected, "predictions differ from an undisturbed run's"
            finally:
                current.driver.kill()
            if not kills:
                return number


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=27)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kinds = itertools.cycle(itertools.product(STAGES, VICTIMS))
    with tempfile.TemporaryDirectory() as home, s3_server(), ray_cluster() as cluster:
        for _ in range(2):
            cluster.add_node(num_cpus=1)
        sweep = write_sweep(Path(home), **_LONGER)
        expected = Round(cluster, sweep, "undisturbed", Path(home, "log")).finish()
        sweeps = run_with_faults(cluster, sweep, itertools.islice(kinds, options.kills), expected, options.seed)
    print(f"{options.kills} kills in {sweeps} sweeps: equal predictions, and no finished work lost or done twice.")


if __name__ == "__main__":
    main()
