"""A private Ray on a machine that others use too."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray._private import ray_constants

from cachedsum.base.errors import InputError
from cachedsum.distributed import node
from cachedsum.distributed.session import ray_session

SCRIPT = """
import json, os, resource
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
import ray
from cachedsum.distributed.session import ray_session
with ray_session():
    niceness, home = ray.get(ray.remote(lambda: (os.nice(0), os.path.expanduser("~"))).remote())
    context = ray.get_runtime_context()
    folder, uploads = os.path.realpath(context.get_temp_dir()), "working_dir" in context.runtime_env
    print(json.dumps({"nice": niceness, "home": home, "folder": folder, "uploads": uploads} | ray.cluster_resources()))
"""


@pytest.mark.slow
def test_a_private_ray_keeps_to_what_the_user_gave_it(tmp_path):
    chosen = tmp_path / ("a long name " * 9).strip()
    variables = {"RAY_TMPDIR": str(chosen), "SLURM_MEM_PER_NODE": "4096", "RAY_ADDRESS": ""}
    found = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | variables))
    assert found["CPU"] == 1 and found["memory"] + found["object_store_memory"] == 4 << 30
    assert (found["nice"], found["home"], found["uploads"]) == (os.nice(0), os.environ["HOME"], False)
    assert Path(found["folder"]).parent == chosen and not os.listdir(chosen)


def test_a_folder_that_cannot_be_written_is_not_replaced_by_another(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "file/below"))
    with pytest.raises(InputError, match="Set TMPDIR to a folder"), node.ray_folder():
        pass


def test_too_little_address_space_is_refused(monkeypatch):
    monkeypatch.setattr("cachedsum.base.machine.address_space_limit", lambda: 4 << 30)
    with pytest.raises(InputError, match="`ulimit -v` allows 4 GB"):
        node.allowance()


def test_the_object_store_is_one_that_ray_accepts_with_little_shared_memory(monkeypatch):
    monkeypatch.setattr("cachedsum.base.machine.memory_limit", lambda: 64 << 30)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    assert node.allowance()["object_store_memory"] == ray_constants.REQUIRE_SHM_SIZE_THRESHOLD


def test_slurm_is_an_address_only_inside_a_job(monkeypatch):
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    with pytest.raises(InputError, match="with `sbatch`"), ray_session("slurm"):
        pass
