import os
import tarfile
from pathlib import Path

import pytest
import torch

from tests.helpers import SMALL_MODERNBERT, cachedsum_cli, small_sweep

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)
torch.set_num_threads(1)

REAL_DATA = Path(os.environ.get("CACHEDSUM_TEST_DATA", Path(__file__).parents[2] / "shared/data"))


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


@pytest.fixture(autouse=True)
def _own_default_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / "default-cache"))


@pytest.fixture(scope="session")
def modernbert():
    from cachedsum.encoder.language_model import LanguageModel, resolve_revision

    return LanguageModel(SMALL_MODERNBERT, resolve_revision(SMALL_MODERNBERT, None), "float32")


@pytest.fixture(scope="module")
def one_ray():
    """Sweeps that run in this process use it, and are spared starting their own."""
    from cachedsum.distributed.session import ray_session

    with ray_session():
        yield


@pytest.fixture
def released(tmp_path):
    """What the first release stored: an imported root with text ids, a run with its cache, and bundles."""
    with tarfile.open(Path(__file__).parent / "released/494fb04.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small sweep, run once through the command line. Tests that change it work on a copy."""
    home = tmp_path_factory.mktemp("finished")
    sweep = small_sweep(home)
    process = cachedsum_cli("run", sweep, "--out", home / "run", cwd=home)
    assert process.returncode == 0, process.stderr
    return {"home": home, "sweep": sweep, "run": home / "run", "process": process}
