from cachedsum import list_cache
from cachedsum.base.storage import Location
from cachedsum.data.synthetic import synthetic_cohort
from tests.helpers import cachedsum_cli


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
