import shutil

import pandas as pd
import pytest

import cachedsum
from benchmarks.sepsis_reference import gain_of_alerts
from cachedsum.importers.physionet2019 import _COLUMNS
from tests.helpers import cachedsum_cli


def record(*hours):
    facts = {"Age": 61, "Gender": 1, "Unit1": 0, "Unit2": 1, "HospAdmTime": -3.5}
    rows = ["|".join(str((facts | hour).get(column, "NaN")) for column in _COLUMNS) for hour in hours]
    return "\n".join(["|".join(_COLUMNS), *rows, ""])


HOURS = {"ICULOS": 3, "SepsisLabel": 0, "HR": 80, "Lactate": 2.5}, {"ICULOS": 4, "SepsisLabel": 1}


@pytest.fixture
def source(tmp_path):
    for name, number in [("A", "000002"), ("B", "100004")]:
        (tmp_path / f"src/training_set{name}").mkdir(parents=True)
        (tmp_path / f"src/training_set{name}/p{number}.psv").write_text(record(*HOURS))
    return tmp_path / "src"


def test_folders_and_archives_become_meds(source, tmp_path):
    shutil.make_archive(source / "training_setB", "xztar", source, "training_setB")
    shutil.rmtree(source / "training_setB")
    for _ in range(2):  # the second import replaces the first
        process = cachedsum_cli("import", "physionet2019", source, tmp_path / "meds")
        assert "2 stays (2 septic, 4 hours, 14 events) from hospital A and B" in process.stdout
    events = pd.read_parquet(tmp_path / "meds/data").query("subject_id == 100004")
    facts = ["Age", "HospAdmTime", "GENDER//M", "ICU_TYPE//SICU"]
    assert events.code.tolist() == [*facts, "ICU_ADMISSION", "HR", "Lactate"]
    assert events.numeric_value.dropna().tolist() == [61, -3.5, 80, 2.5]
    assert events.time.dropna().dt.hour.tolist() == [0, 3, 3]
    labels = pd.read_parquet(tmp_path / "meds/labels/sepsis")
    assert labels.prediction_time.dt.hour.tolist() == [3, 4] * 2 and labels.boolean_value.tolist() == [False, True] * 2
    attributes = pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet")
    assert attributes.to_dict("list") == {"subject_id": [2, 100004], "hospital": ["A", "B"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (record(), "no row below it"),
        (record(*HOURS).replace("|", ","), "lacks the challenge's header"),
        (record(*HOURS).replace("80", "Jane"), "each row should be 41 numbers"),
        (record(*HOURS)[:-9], "each row should be 41 numbers"),
        (record(*HOURS[::-1]), "row 2: ICULOS should rise"),
    ],
)
def test_a_bad_record_is_named_by_its_place_and_nothing_is_written(source, tmp_path, content, message):
    (source / "training_setB/p100004.psv").write_text(content)
    with pytest.raises(cachedsum.InputError, match=f"training_setB, record file 1.*{message}") as caught:
        cachedsum.import_physionet2019(source, tmp_path / "meds")
    assert not {"100004", "Jane"} & set(str(caught.value).split()) and not (tmp_path / "meds").exists()


def test_other_files_are_not_overwritten(source, tmp_path):
    with pytest.raises(cachedsum.InputError, match="holds other files"):
        cachedsum.import_physionet2019(source, source)
    with pytest.raises(cachedsum.InputError, match="neither training_setA nor"):
        cachedsum.import_physionet2019(tmp_path, tmp_path / "meds")


def test_the_benchmarks_utility_is_the_challenges():
    hours = pd.Series(pd.date_range("2000", periods=24, freq="h"))
    septic = pd.DataFrame({"subject_id": 1, "prediction_time": hours, "boolean_value": hours.dt.hour >= 12})
    gain = gain_of_alerts(pd.concat([septic, septic.assign(subject_id=2, boolean_value=False)], ignore_index=True))
    # The onset is at hour 18.
    assert gain[[0, 6, 9, 12, 21, 22]] == pytest.approx([-0.05, 0, 0.5, 1, 2, 0]) and set(gain[24:]) == {-0.05}
