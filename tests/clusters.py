"""Ray clusters and an S3 server, all on this machine's loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from huggingface_hub.constants import HF_HOME
from ray._private import ray_constants
from ray.cluster_utils import Cluster

from cachedsum.base.storage import Location
from cachedsum.distributed import session
from tests.helpers import free_port, wait_for

BUCKET = "s3://study"


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def s3_server():
    """Serves `BUCKET`, and points this process and its children at it."""
    import boto3

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with session.environment(s3_environment(port)):
                wait_for(is_up)
                boto3.client("s3").create_bucket(Bucket=BUCKET.removeprefix("s3://"))
                yield
        finally:
            server.terminate()


def upload(folder, uri):
    source = Location.parse(folder)
    for file in source.files():
        (Location.parse(uri) / file.relative_to(source)).write_bytes(file.read_bytes())


@contextmanager
def _loopback_and_token():
    variables = session.PRIVATE_RAY_ENVIRONMENT | {"RAY_AUTH_TOKEN": session._process_token}
    with session.environment(variables), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def pointing_at(cluster):
    """Sweeps in this process and in its children join the cluster, and start no private Ray."""
    with _loopback_and_token(), session.environment({"RAY_ADDRESS": cluster.address}):
        yield


@contextmanager
def _node_environment(home):
    """What starting or stopping a node needs."""
    variables = {
        "HOME": home,
        "HF_HOME": HF_HOME,
        "RAY_TMPDIR": home,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    with _loopback_and_token(), session.environment(variables):
        yield


@contextmanager
def _head(**options):
    """A cluster and its home folder. The environment is changed only while it starts and while it stops."""
    with tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks cloud metadata addresses
        dashboard = {"dashboard_host": "127.0.0.1", "dashboard_port": free_port()}
        dashboard["dashboard_agent_listen_port"] = free_port()  # the default may be another Ray's
        with _node_environment(home):
            cluster = Cluster(True, head_node_args=options | dashboard)
        try:
            yield cluster, home
        finally:
            with _node_environment(home):
                cluster.shutdown()


@contextmanager
def one_node_cluster():
    """Like a private Ray on 2 cores. Sweeps join it only within `pointing_at`."""
    with _head(num_cpus=2, include_dashboard=False, object_store_memory=1 << 30) as (cluster, _):
        yield cluster


@contextmanager
def ray_cluster(job_server=False):
    """A head without CPUs, as `cluster.yaml` has it. Child processes join it through RAY_ADDRESS."""
    with (
        _head(num_cpus=0, include_dashboard=job_server) as (cluster, home),
        _node_environment(home),
        pointing_at(cluster),
    ):
        yield cluster
