import functools
import http.server
import shutil
import threading

import pandas as pd
import pytest

import cachedsum
from cachedsum.base.errors import CachedsumError, InputError
from tests.helpers import cachedsum_cli, prepare

RECORD = """Time,Parameter,Value
00:00,RecordID,{id}
00:00,Age,54
00:00,HR,70
00:00,Gender,0
00:00,Height,-1
00:00,ICUType,4
00:00,Weight,80
00:00,Weight,81
00:07,,3
01:30,Temp,-1
48:00,Platelets,1.4e+02
"""


@pytest.fixture
def source(tmp_path):
    for number, name in enumerate("abc"):
        (tmp_path / f"src/set-{name}").mkdir(parents=True)
        (tmp_path / f"src/set-{name}/14000{number}.txt").write_text(RECORD.format(id=f"14000{number}"))
        (tmp_path / f"src/Outcomes-{name}.txt").write_text(
            f"RecordID,SAPS-I,SOFA,Survival,In-hospital_death\n14000{number},-1,{number},3,{number % 2}\n"
        )
    return tmp_path / "src"


def pack(source, name, kind):
    shutil.make_archive(source / f"set-{name}", kind, source, f"set-{name}")
    shutil.rmtree(source / f"set-{name}")


def test_folders_and_archives_become_meds(source, tmp_path):
    pack(source, "b", "gztar")
    pack(source, "c", "zip")
    process = cachedsum_cli("import", "physionet2012", source, tmp_path / "meds")
    assert "3 stays (1 deaths" in process.stdout and "Left out 3 rows" in process.stdout
    events = pd.read_parquet(tmp_path / "meds/data/set-c.parquet")
    assert events.code.tolist() == ["Age", "GENDER//F", "ICU_TYPE//SICU", "Weight", "HR", "Weight", "Platelets"]
    assert events.time.isna().tolist() == [True] * 4 + [False] * 3
    assert events.numeric_value.dropna().tolist() == [54, 80, 70, 81, 140]
    labels = pd.read_parquet(tmp_path / "meds/labels/in_hospital_mortality")
    assert labels.subject_id.tolist() == [140000, 140001, 140002]
    assert labels.boolean_value.tolist() == [False, True, False]
    attributes = pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet").fillna({"SAPS-I": 99})
    assert attributes.iloc[2].to_dict() == {
        "subject_id": 140002,
        "SAPS-I": 99,
        "SOFA": 2,
        "age": 54,
        "sex": "F",
        "icu_type": "SICU",
    }
    assert (labels.prediction_time == events.time.min() + pd.Timedelta(hours=48)).all()


def test_download_from_a_local_server(source, tmp_path):
    for name in "abc":
        pack(source, name, "gztar")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=source)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"download": True, "url": f"http://127.0.0.1:{server.server_port}"}
        (source / "set-c.tar.gz").rename(tmp_path / "aside")
        with pytest.raises(CachedsumError, match=r"Could not download .*set-c\.tar\.gz"):
            cachedsum.import_physionet2012(tmp_path / "downloads", tmp_path / "meds", **options)
        (tmp_path / "aside").rename(source / "set-c.tar.gz")
        (source / "set-a.tar.gz").unlink()  # it is there already, and is not fetched again
        assert cachedsum.import_physionet2012(tmp_path / "downloads", tmp_path / "meds", **options).stays == 3
        server.shutdown()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("src/set-a/140000.txt", "00:00,RecordID,140000\nnoon,HR,3", "record file 1, line 2: expected"),
        ("src/Outcomes-b.txt", "RecordID,In-hospital_death\n5,0", "has no row in"),
        ("src/set-a.tar.gz", "cut short", "not a whole archive"),
        ("meds/notes.txt", "mine", "holds other files"),
        ("meds/metadata/codes.parquet", "mine", "holds other files"),
    ],
)
def test_bad_sources_are_refused_before_anything_is_written(source, tmp_path, file, content, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=message) as caught:
        cachedsum.import_physionet2012(source, tmp_path / "meds")
    assert "14000" not in str(caught.value) and not (tmp_path / "meds/data").exists()


@pytest.mark.slow
def test_the_real_sets(physionet, tmp_path):
    summary = cachedsum.import_physionet2012(physionet, tmp_path / "meds")
    assert (summary.sets, summary.stays, summary.deaths) == (["a", "b"], 8_000, 554 + 568)
    unknown = 1_894 + 1_930 + 326 + 347 + 3 + 5
    assert summary.events == 1_757_980 + 1_762_535 - 8_000 - unknown
    data = prepare(tmp_path / "meds", tmp_path / "cache")
    assert data.cohort.length.sum() == summary.events
    assert set(data.cohort.codes) == set(pd.read_parquet(tmp_path / "meds/metadata/codes.parquet").code)
