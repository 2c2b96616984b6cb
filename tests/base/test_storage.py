from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cachedsum import InputError, list_cache, load_sweep
from cachedsum.base.errors import DamagedFileError
from cachedsum.base.storage import Location
from cachedsum.data.synthetic import synthetic_cohort
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.lease import Lease
from tests.helpers import cachedsum_cli


def test_no_flipped_bit_in_stored_arrays_goes_unnoticed(tmp_path):
    file, array = Location.parse(tmp_path / "arrays.npz"), np.arange(5_000)
    file.write_arrays({"array": array})
    sound, damaged = file.read_bytes(), 0
    for position in [*range(200), *range(len(sound) - 90, len(sound))]:
        content = bytearray(sound)
        content[position] ^= 1 << position % 8
        (tmp_path / "arrays.npz").write_bytes(content)
        try:
            assert np.array_equal(file.read_arrays("array")["array"], array)
        except DamagedFileError:
            damaged += 1
    assert damaged > 150


def test_of_two_drivers_that_start_together_one_is_refused(tmp_path):
    leases = [Lease(Location.parse(tmp_path)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        errors = [attempt.exception() for attempt in [pool.submit(lease.__enter__) for lease in leases]]
    leases[errors.index(None)].__exit__()
    assert {type(error) for error in errors} == {type(None), InputError}


def test_a_new_run_folder_may_hold_its_cache_and_nothing_else(tmp_path):
    folder, sweep = RunFolder(Location.parse(tmp_path)), load_sweep("demo", {"cache": tmp_path / "cache"})
    (tmp_path / "cache").mkdir()
    assert folder.manifest_of(sweep) is None
    (tmp_path / "cach").mkdir()
    with pytest.raises(InputError, match="not empty"):
        folder.manifest_of(sweep)


def test_deleting_a_cache_spares_what_cachedsum_did_not_write(tmp_path):
    key = "0123456789abcdef" * 2
    others = [
        "labels-v1/mortality/0.parquet",
        f"labels-v1/{key}/0.parquet",
        "labels-v1/train.csv",
        "synthetic-v1/7/data/0.parquet",
    ]
    for name in [*others, "synthetic-v1/100/notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    mine = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    for subjects in (100, 101):
        synthetic_cohort(Location.parse(tmp_path), subjects)
    assert [entry.id for entry in list_cache(tmp_path)] == ["100", "101"]
    assert cachedsum_cli("cache", tmp_path, "--delete", "all").returncode == 0
    assert sorted(file for file in tmp_path.rglob("*") if file.is_file()) == mine
    assert not (tmp_path / "synthetic-v1/101").exists()
