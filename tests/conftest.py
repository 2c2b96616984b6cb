"""Fixtures, and the rules that keep the tests quick.

A test that needs Ray asks for `shared_ray` or `one_ray`, which marks it as slow. One that starts a private Ray,
a server or a browser is marked by hand. Libraries are imported where they are used, so that one file starts quickly.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)

REAL_DATA = Path(os.environ.get("CACHEDSUM_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
RAY_FIXTURES = {"shared_cluster", "finished"}
LONGEST_FILE = "test_cluster.py"


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """The whole suite runs in two processes, as Ray tests often wait. Named files, `--pdb` and `-n 0` use one.

    This is not in `addopts`, because GPU hosts run pytest without xdist.
    """
    is_whole_suite = config.args_source == pytest.Config.ArgsSource.TESTPATHS and not hasattr(config, "workerinput")
    if config.pluginmanager.hasplugin("xdist"):
        if is_whole_suite and config.option.numprocesses is None and not config.option.usepdb:
            config.option.numprocesses = 2
        if config.option.numprocesses and config.option.dist == "no":
            config.option.dist = "loadfile"  # so that a file's fixtures are made once
            config.option.loadscopereorder = False
    return (yield)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if RAY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    if hasattr(config, "workerinput"):  # long files go first, so that both processes end together
        slow_files = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: (item.path.name != LONGEST_FILE, item.path not in slow_files))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fails a test that starts Ray in this process, or whose fixtures do, unless it is marked as slow."""
    start_process = subprocess.Popen.__init__

    def start_unless_ray(process, args, *others, **options):
        if "gcs_server" in str(args) and not item.get_closest_marker("slow"):
            pytest.fail("This test starts Ray. Give it the fixture `shared_ray`, or mark it as slow.")
        start_process(process, args, *others, **options)

    with mock.patch.object(subprocess.Popen, "__init__", start_unless_ray):
        return (yield)


def pytest_runtest_setup():
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _real(name):
    if not (REAL_DATA / name).is_dir():
        pytest.skip(f"needs {name} in the folder that CACHEDSUM_TEST_DATA names")
    return REAL_DATA / name


@pytest.fixture(scope="session")
def mimic():
    return _real("mimic-iv-demo")


@pytest.fixture(scope="session")
def physionet():
    return _real("physionet2012")


@pytest.fixture(scope="session")
def eicu():
    return _real("eicu-demo")


@pytest.fixture(autouse=True)
def _temporary_default_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / "default-cache"))


@pytest.fixture(scope="session")
def modernbert():
    from cachedsum.encoder.language_model import LanguageModel, resolve_revision
    from tests.helpers import SMALL_MODERNBERT

    return LanguageModel(SMALL_MODERNBERT, resolve_revision(SMALL_MODERNBERT, None), "float32")


@pytest.fixture(scope="session")
def shared_cluster():
    """One node, which stays up. Nothing joins it unasked, so other tests can still start a private Ray."""
    from tests.clusters import one_node_cluster

    with one_node_cluster() as cluster:
        yield cluster


@pytest.fixture
def shared_ray(shared_cluster):
    """Sweeps join the shared cluster, whether they run in this process or from the command line."""
    from tests.clusters import pointing_at

    with pointing_at(shared_cluster):
        yield


@pytest.fixture(scope="module")
def one_ray(shared_cluster):
    """Like `shared_ray`, but this process stays connected to the end of the file, so that its workers are reused."""
    from cachedsum.distributed.session import ray_session
    from tests.clusters import pointing_at

    with pointing_at(shared_cluster), ray_session():
        yield


@pytest.fixture
def released(tmp_path):
    """What the first release stored: an imported root with text ids, a run with its cache, and bundles."""
    with tarfile.open(Path(__file__).parent / "released/494fb04.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(scope="session")
def finished(request, tmp_path_factory):
    """A small sweep, run once through the command line on a private Ray. Tests that change it work on a copy."""
    from filelock import FileLock

    from tests.helpers import cachedsum_cli, small_sweep

    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):  # the first process to need the sweep runs it for both
        folder = folder.parent
    home, record = folder / "finished", folder / "finished.json"
    with FileLock(folder / "finished.lock"):
        if not record.exists():
            home.mkdir()
            process = cachedsum_cli("run", small_sweep(home), "--out", home / "run", cwd=home, env={"RAY_ADDRESS": ""})
            record.write_text(json.dumps([process.args, process.returncode, process.stdout, process.stderr]))
    process = subprocess.CompletedProcess(*json.loads(record.read_text()))
    assert process.returncode == 0, process.stderr
    return {"home": home, "sweep": home / "sweep.yaml", "run": home / "run", "process": process}
