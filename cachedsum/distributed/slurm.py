"""A Ray cluster on the nodes of a SLURM job, for as long as one command runs. `srun` runs this file on each node."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.distributed.node import allowance, home_in, ray_folder

_STARTING_SECONDS = 600
_RAY_COMMAND = "from ray.scripts.scripts import main; main()"  # this Python's `ray`, which may not be on the PATH


def node_count() -> int:
    if "SLURMD_NODENAME" not in os.environ:
        raise InputError("--address slurm works only on a node of a SLURM job. Submit the command with `sbatch`.")
    return int(os.environ["SLURM_JOB_NUM_NODES"])


@contextmanager
def cluster(join: Callable[[str], None]) -> Iterator[None]:
    """The head is on this node. `join` is called with its address."""
    host, nodes = ray.util.get_node_ip_address(), node_count()
    port = _free_port(host)
    step = ["srun", "--export=ALL", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--overlap"]
    step += ["--whole", "--wait=0", "--kill-on-bad-exit=1"]
    step += [sys.executable, "-m", __name__, os.environ["SLURMD_NODENAME"], host, str(port)]
    with subprocess.Popen(step, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as srun:
        assert srun.stdout
        try:
            if not all(srun.stdout.readline().split() == [b"up"] for _ in range(nodes)):
                raise CachedsumError("Ray did not start on every node of the job. The lines above give the cause.")
            join(f"{host}:{port}")
            yield
        finally:
            ray.shutdown()
            srun.communicate()  # ends the nodes by closing their input: a signal would leave them no time to tidy up


def _run_node(head_node: str, host: str, port: int) -> None:
    """Prints `up`, and ends when its input does."""
    if os.environ["SLURMD_NODENAME"] == head_node:
        role = ["--head", f"--node-ip-address={host}", f"--port={port}", "--include-dashboard=false"]
        role.append(f"--ray-client-server-port={_free_port(host)}")  # the default may be another user's
    else:
        role = [f"--address={host}:{port}"]
        _wait_for_head(host, port)
    limits = [f"--{name.strip('_').replace('_', '-')}={value}" for name, value in allowance().items()]
    with ray_folder() as folder:
        command = [sys.executable, "-u", "-c", _RAY_COMMAND, "start", "--block", f"--temp-dir={folder}"]
        command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", *role, *limits]
        variables, log = os.environ | home_in(folder), Path(folder, "start.log")
        with log.open("w") as output, subprocess.Popen(command, env=variables, stdout=output, stderr=output) as node:
            try:
                while "Ray runtime started" not in log.read_text():
                    if node.poll() is not None:
                        raise CachedsumError(f"Ray ended as it started.\n{log.read_text()}")
                    time.sleep(0.2)
                print("up", flush=True)
                sys.stdin.read()
            finally:
                node.terminate()


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as free:
        return free.getsockname()[1]


def _wait_for_head(host: str, port: int) -> None:
    for _ in range(_STARTING_SECONDS):
        with socket.socket() as probe:
            if not probe.connect_ex((host, port)):
                return
        time.sleep(1)
    raise CachedsumError(f"The head at {host}:{port} cannot be reached. The job's nodes have to reach each other.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # when the job is cancelled or preempted
    try:
        _run_node(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except CachedsumError as error:
        sys.exit(f"{socket.gethostname()}: {error}")
