"""MEDS data, labels and splits as they come, and as they go wrong."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.base.storage import Location
from cachedsum.data.meds import read_timeline
from cachedsum.data.prepared import prepare_shard
from tests.helpers import (
    EVENTS,
    FIRST_SUBJECT,
    LABELS,
    at,
    prepare,
    prepared_task,
    random_records,
    split_of,
    table_of,
    write,
    write_meds,
)

DATA, LABEL, SPLITS = "data/0.parquet", "labels/0.parquet", "metadata/subject_splits.parquet"


@pytest.fixture
def root(tmp_path):
    return write_meds(tmp_path / "meds", *random_records(0, subjects=60))


def edit(root, name, change):
    write(root / name, change(pq.read_table(root / name)))


def column(root, name, key, change):
    edit(root, name, lambda table: table.set_column(table.column_names.index(key), key, change(table[key])))


def retype(name, key, kind):
    return lambda root: column(root, name, key, lambda values: values.cast(kind))


def version_0_3(root):
    for name in (DATA, LABEL, SPLITS):
        edit(root, name, lambda table: table.rename_columns({"subject_id": "patient_id"}))
    (root / SPLITS).rename(root / "metadata/patient_splits.parquet")
    edit(root, LABEL, lambda table: table.append_column("float_value", pa.nulls(len(table), pa.float64())))


def clutter(root):
    write(root / "data/empty/1.parquet", EVENTS.empty_table())
    write(root / "labels/deep/er/1.parquet", LABELS.empty_table())
    for junk in ("data/.logs/0.parquet", "labels/.logs/0.parquet", "data/._0.parquet", "labels/notes.txt"):
        (root / junk).parent.mkdir(exist_ok=True)
        (root / junk).write_text("not Parquet")


def splits_by_folder(root):
    events = pq.read_table(root / DATA)
    for remainder in range(3):
        part = events.filter(events["subject_id"].to_numpy() % 3 == remainder)
        write(root / f"data/{split_of(remainder)}/0.parquet", part)
    (root / DATA).unlink()
    (root / SPLITS).unlink()


def zoned(root):
    for name, key, zone in [(DATA, "time", "America/New_York"), (LABEL, "prediction_time", "Asia/Tokyo")]:
        retype(name, key, pa.timestamp("us", zone))(root)


def rename_splits(**names):
    return lambda root: column(root, SPLITS, "split", lambda old: pa.array(names.get(n, n) for n in old.to_pylist()))


EQUIVALENT = {
    "0.3": version_0_3,
    "large strings": retype(DATA, "code", pa.large_string()),
    "dictionary": lambda root: column(root, DATA, "code", pc.dictionary_encode),
    "nanoseconds": retype(DATA, "time", pa.timestamp("ns")),
    "milliseconds": retype(LABEL, "prediction_time", pa.timestamp("ms")),
    "zones": zoned,
    "float64": retype(DATA, "numeric_value", pa.float64()),
    "int32 ids": retype(DATA, "subject_id", pa.uint32()),
    "0 and 1": retype(LABEL, "boolean_value", pa.int8()),
    "row groups": lambda root: pq.write_table(pq.read_table(root / DATA), root / DATA, row_group_size=37),
    "repeated labels": lambda root: shutil.copy(root / LABEL, root / "labels/copy.parquet"),
    "clutter": clutter,
    "folders": splits_by_folder,
    "split names": rename_splits(train="TRAIN", tuning="val", held_out="test"),
}


@pytest.mark.parametrize("form", EQUIVALENT)
def test_equivalent_data_is_the_same_task(root, tmp_path, form):
    before = prepare(root, tmp_path / "cache").cohort
    EQUIVALENT[form](root)
    after = prepare(root, tmp_path / "cache").cohort
    assert after.fingerprint == before.fingerprint
    assert np.array_equal(after.centre, before.centre, equal_nan=True)


def append(name, schema, row):
    return lambda root: edit(
        root, name, lambda table: pa.concat_tables([table, table_of([row], schema or table.schema)])
    )


def conflicting_label(root):
    flipped = pq.read_table(root / LABEL).slice(0, 1)
    write(root / "labels/1.parquet", flipped.set_column(2, "boolean_value", pc.invert(flipped["boolean_value"])))


BAD = {
    "is not a MEDS root": lambda root: shutil.rmtree(root / "data"),
    "0.parquet has no column `code`": lambda root: edit(root, DATA, lambda table: table.drop_columns("code")),
    "0.parquet cannot be read as Parquet": lambda root: (root / DATA).write_text("subject_id,time,code"),
    "row 3.*`time` is text, and not a timestamp": retype(DATA, "time", pa.string()),
    "row 1.*`subject_id` is not a whole number": lambda root: column(
        root, DATA, "subject_id", lambda ids: pa.array(f"P{number}" for number in ids.to_pylist())
    ),
    "row 2: `subject_id` is NaN": lambda root: column(
        root, DATA, "subject_id", lambda ids: pa.array(np.where(np.arange(len(ids)) == 1, np.nan, ids))
    ),
    "`time` is a duration, and not a timestamp": lambda root: column(
        root, DATA, "time", lambda times: pc.subtract(times, pa.scalar(at(0)))
    ),
    r"row [\d,]+: `code` is empty": append(DATA, EVENTS, (FIRST_SUBJECT, at(1), None, None)),
    "holds no label rows": lambda root: write(root / LABEL, LABELS.empty_table()),
    "give one window an `index_timestamp`": append(LABEL, LABELS, (FIRST_SUBJECT, None, True)),
    "has no values in a column named boolean_value": lambda root: edit(
        root, LABEL, lambda table: table.rename_columns({"boolean_value": "outcome"})
    ),
    "0.parquet, row 1 and .*1.parquet, row 1 give different labels": conflicting_label,
    r"row \d+: the subject has no events": append(LABEL, LABELS, (FIRST_SUBJECT + 99, at(1), True)),
    r"row 1 \(tuning\) and row 61 \(train\) put one subject in two splits": append(
        SPLITS, None, (FIRST_SUBJECT, "train")
    ),
    "the subject is not in subject_splits.parquet": lambda root: edit(root, SPLITS, lambda table: table.slice(1)),
    "0.parquet and .*1.parquet both hold events": lambda root: shutil.copy(root / DATA, root / "data/1.parquet"),
    "has no split named held_out": rename_splits(held_out="external"),
    "all labels in the train split are the same": lambda root: column(root, LABEL, "boolean_value", pc.is_valid),
    "Give the prediction times their zone": retype(DATA, "time", pa.timestamp("us", "America/New_York")),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_refused_without_naming_a_subject(root, tmp_path, message):
    BAD[message](root)
    with pytest.raises(InputError, match=message) as caught:
        prepare(root, tmp_path / "cache")
    assert str(FIRST_SUBJECT)[:5] not in str(caught.value)


def test_without_splits_subjects_are_drawn_80_10_10_whoever_else_is_there(tmp_path):
    def splits(count):
        events = [(subject, at(0), "A", None) for subject in range(count)]
        labels = [(subject, at(minute), minute == 1) for subject in range(count) for minute in (1, 2)]
        return prepare(write_meds(tmp_path / str(count), events, labels, splits=False), tmp_path / "c").cohort.split

    large = splits(3000)
    assert np.bincount(large) / len(large) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert np.array_equal(large[::2], large[1::2])
    assert np.array_equal(splits(200), large[:400])


def test_a_missing_tuning_split_is_drawn_from_train(root, tmp_path):
    held_out = prepare(root, tmp_path / "cache").cohort.rows(2)
    rename_splits(tuning="train")(root)
    cohort = prepare(root, tmp_path / "cache").cohort
    assert len(cohort.rows(1)) and np.array_equal(cohort.rows(2), held_out)


def test_a_splits_file_overrides_the_datas_own_and_can_leave_subjects_out(root, tmp_path):
    names = ["unused" if number < 6 else split_of(FIRST_SUBJECT + number + 1) for number in range(60)]
    lines = [f"{FIRST_SUBJECT + number};{name}" for number, name in enumerate(names)]
    (tmp_path / "splits.csv").write_text("\n".join(["Subject ID;Split", *lines]))
    cohort = prepare(root, tmp_path / "cache", splits=tmp_path / "splits.csv").cohort
    assert cohort.subject_id.min() == FIRST_SUBJECT + 6
    assert np.array_equal(cohort.split, (cohort.subject_id + 1) % 3)


def test_data_that_changed_under_the_same_size_and_date_is_prepared_again(root, tmp_path):
    before, stat = prepared_task(root, tmp_path / "cache").folder, (root / DATA).stat()
    (root / DATA).write_bytes((root / DATA).read_bytes())
    os.utime(root / DATA, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert prepared_task(root, tmp_path / "cache").folder != before


def test_data_that_changes_during_a_run_is_reported(root, tmp_path):
    task = prepared_task(root, tmp_path / "cache")
    edit(root, DATA, lambda table: table.slice(1))
    with pytest.raises(CachedsumError, match="changed during the run"):
        prepare_shard([task], 0)
    assert task.missing_shards() == {0}


def test_whole_histories_can_be_read_with_their_text(mimic):
    file = mimic / "data/tuning/0.parquet"
    timeline, table = read_timeline(Location.parse(file), with_text=True), pq.read_table(file)
    assert (
        timeline.texts.take(pa.array(timeline.text, mask=timeline.text < 0)).to_pylist()
        == table["text_value"].to_pylist()
    )
    assert [timeline.codes[code] for code in timeline.code] == table["code"].to_pylist()


def test_aces_labels_on_the_mimic_demo(mimic, tmp_path):
    cohort = prepare(mimic, tmp_path, labels=mimic / "labels/icu_mortality_first_24h").cohort
    assert [(split["positives"], split["labels"]) for split in cohort.statistics().values()] == [
        (8, 60),
        (1, 8),
        (0, 6),
    ]
    assert (cohort.length.min(), cohort.length.max()) == (1_051 + 1, 29_187 + 1)  # and the static row
    with pytest.raises(InputError, match="no label rows in the tuning split"):
        prepare(mimic, tmp_path, labels=mimic / "labels/neuro_icu_mortality_first_24h")


def test_without_numeric_value_no_event_has_a_value(root, tmp_path):
    column(root, DATA, "numeric_value", lambda values: pa.nulls(len(values), pa.float32()))
    all_null = prepare(root, tmp_path / "cache")
    edit(root, DATA, lambda table: table.drop_columns("numeric_value"))
    absent = prepare(root, tmp_path / "cache")
    assert absent.cohort.fingerprint == all_null.cohort.fingerprint and np.isnan(absent.events.value).all()


@pytest.mark.parametrize(
    ("codes", "first"),
    [
        (None, "Code: 0"),
        ({"code": ["CODE//0"]}, "Code: 0"),
        ({"code": ["CODE//0"], "description": pa.nulls(1)}, "Code: 0"),
        ({"code": ["CODE//0", "CODE//0", "OTHER"], "description": [None, "Pulse", "Unused"]}, "Pulse"),
    ],
)
def test_codes_parquet_may_be_missing_partial_bare_or_repetitive(root, tmp_path, codes, first):
    if codes:
        write(root / "metadata/codes.parquet", pa.table(codes))
    assert prepare(root, tmp_path / "cache").descriptions[:2] == [first, "Code: 1"]


def test_a_new_method_reuses_no_prepared_data_and_no_summaries(root, tmp_path, monkeypatch):
    def keys():
        return {prepared_task(root, tmp_path).folder, prepare(root, tmp_path).cohort.history_fingerprint}

    before = keys()
    monkeypatch.setattr("cachedsum.data.prepared.METHOD_VERSION", 99)
    assert not before & keys()


def test_a_class_that_train_lacks_changes_nothing_that_is_trained(root, tmp_path):
    def cohort(rare_class):
        table = pq.read_table(root / LABEL).to_pandas()
        table["label"] = np.where(table.pop("boolean_value"), "home", "ward")
        table.loc[table.subject_id == next(s for s in table.subject_id if split_of(s) == "held_out"), "label"] = (
            rare_class
        )
        table.to_csv(tmp_path / "classes.csv", index=False)
        return prepare(root, tmp_path / "cache", labels=tmp_path / "classes.csv").cohort

    usual, unusual = cohort("home"), cohort("abroad")
    assert unusual.kind.to_json() == usual.kind.to_json() and unusual.kind.outputs == 2
    assert np.array_equal(usual.label[usual.split < 2], unusual.label[usual.split < 2])
    assert "abroad" not in str(unusual.statistics())

    label = unusual.label[unusual.rows(2)]
    assert unusual.kind.label_column(label)["categorical_value"][0].as_py() == "abroad"
    scores = unusual.kind.score(label, np.eye(3)[label][:, :2])
    assert scores["auroc"] == 1 and scores["loss"] < 1e-9 and scores["accuracy"] == np.mean(label < 2) < 1
