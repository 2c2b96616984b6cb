import pytest

from cachedsum import InputError, load_sweep
from cachedsum.base.storage import Location
from cachedsum.runs.folder import RunFolder


def test_a_new_run_folder_may_hold_its_cache_and_nothing_else(tmp_path):
    folder, sweep = RunFolder(Location.parse(tmp_path)), load_sweep("demo", {"cache": tmp_path / "cache"})
    (tmp_path / "cache").mkdir()
    assert folder.manifest_of(sweep) is None
    (tmp_path / "cach").mkdir()
    with pytest.raises(InputError, match="not empty"):
        folder.manifest_of(sweep)
