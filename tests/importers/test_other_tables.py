"""`import csv` on wide tables, workbooks, folders and described tables, and what it keeps of label tables."""

import bz2
import shlex
from datetime import datetime, timedelta

import openpyxl
import pandas as pd
import pytest

import cachedsum
from tests.helpers import cachedsum_cli, examples
from tests.importers.test_long_table import EVENTS, EXPECTED, imported, rows

START = datetime(1970, 1, 1)
WIDE = "subject_id;hour;HR;Temp;Note\n1;2;80;37,5;\n1;0,5;;1,234;calm\n2;1;NA;;\n2;3;71;;\n"


def hours(count):
    return START + timedelta(hours=count)


def labels_of(tmp_path):
    return pd.read_parquet(tmp_path / "meds/labels/task")


def test_a_wide_table_with_offsets_and_one_prediction_time(tmp_path):
    options = {"wide": True, "time": "hour", "time_unit": "hours", "prediction_time": "24h"}
    summary = imported(tmp_path, WIDE, "subject_id,label\n1,1\n2,0", **options)
    assert rows(tmp_path / "meds") == [
        (1, hours(0.5), "Temp", pytest.approx(1.234), None),
        (1, hours(0.5), "Note", None, "calm"),
        (1, hours(2), "HR", 80, None),
        (1, hours(2), "Temp", 37.5, None),
        (2, hours(3), "HR", 71, None),
    ]
    assert labels_of(tmp_path).prediction_time.tolist() == [hours(24)] * 2
    assert f"{tmp_path}/events.csv: 4 rows gave 5 events. 1 rows are empty." in summary.notes


def test_a_time_column_that_was_not_named_does_not_make_measurements_static(tmp_path):
    with pytest.raises(cachedsum.InputError, match=r"row 3.*the subject has an earlier row.*--time"):
        imported(tmp_path, WIDE, wide=True)


def test_one_table_of_static_facts_keeps_its_label_out_of_the_events(tmp_path):
    (file := tmp_path / "task.csv").write_text(",subject_id,age,died\n0,NA,71,1\n1,JB,55,0")
    cachedsum.import_csv(file, tmp_path / "meds", file, wide=True, label="died")
    assert sorted(row[1:4] for row in rows(tmp_path / "meds")) == [(None, "age", 55), (None, "age", 71)]
    assert labels_of(tmp_path).boolean_value.sum() == 1


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (["90min", "1d", "-2h"], None),
        (["0 days 01:30:00", "1 days 00:00:00", "-1 days +22:00:00"], None),
        (["PT1H30M", "P1D", "-PT2H"], None),
        (["PT1.5H", "24 hrs", "-120 mins"], None),
        (["1,5h", "1 day, 0:00:00", "-1h 60m"], None),
        (["1:30", "24:00:00", "-02:00"], "hours"),
        (pd.to_timedelta([1.5, 24, -2], "h"), None),
    ],
)
def test_durations(tmp_path, times, unit):
    pd.DataFrame({"subject_id": 1, "time": times, "code": "A"}).to_parquet(tmp_path / "events.parquet")
    cachedsum.import_csv(tmp_path / "events.parquet", tmp_path / "meds", time_unit=unit)
    assert [row[1] for row in rows(tmp_path / "meds")] == [hours(-2), hours(1.5), hours(24)]


@pytest.mark.parametrize("cell", ["2-3 days", "0-6h", "12-24", "P1M", "3m", "1,500 min"])
def test_what_only_looks_like_a_duration_is_refused(tmp_path, cell):
    with pytest.raises(cachedsum.InputError, match="row 3: `time` is not a number of hours"):
        imported(tmp_path, f"subject_id;time;code\n1;2h;A\n1;{cell};A", time_unit="hours")


def test_neither_a_label_table_in_the_folder_nor_a_copy_of_the_label_becomes_events(tmp_path):
    (folder := tmp_path / "export").mkdir()
    (folder / "facts.csv").write_text("stay,age,died\n1,71,1\n2,55,0")
    (folder / "task.csv").write_text("stay,subject_id,died,days\n1,90,1,3\n2,90,0,4")
    options = {"wide": True, "subject": "stay", "label": "died"}
    cachedsum.import_csv([folder, folder / "facts.csv"], tmp_path / "meds", folder / "task.csv", **options)
    assert [row[2] for row in rows(tmp_path / "meds")] == ["age", "age"]
    assert pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet").labels_subject_id.tolist() == [90, 90]


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        ("subject_id,charttime,HR\n1,2024-01-01 10:00,80", {}, "`charttime` holds a time"),
        ("subject_id,time,HR\n1,2024-01-01 10:00,80\n1,,99", {}, "row 3: it has no time, unlike other rows"),
        ("subject_id,time,HR\n1,1700000000,80", {"time_unit": "seconds"}, "every event is later"),
    ],
)
def test_a_wide_tables_times_are_not_lost(tmp_path, events, options, message):
    with pytest.raises(cachedsum.InputError, match=message):
        imported(tmp_path, events, "subject_id,label\n1,1", wide=True, prediction_time="24h", **options)


def test_a_workbooks_numbers_and_durations_need_no_spelling(tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "task.xlsx"
    for row in [
        ["subject_id", "time", "code", "value"],
        [1, timedelta(hours=2), "A", 1.234],
        [1, timedelta(hours=26), "A", "3,5"],
    ]:
        book.active.append(row)
    labels = book.create_sheet()
    for row in [["subject_id", "label"], [1, 1]]:
        labels.append(row)
    book.save(file)
    with pytest.raises(cachedsum.InputError, match="row 3: `value` has a decimal mark that other rows do not use"):
        cachedsum.import_csv(file, tmp_path / "meds")
    cachedsum.import_csv(file, tmp_path / "meds", file, decimal=",", prediction_time="24h")
    assert [row[1::2] for row in rows(tmp_path / "meds")] == [(hours(2), pytest.approx(1.234)), (hours(26), 3.5)]


def test_attributes_of_any_type_do_not_stop_an_import(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)
    (folder := tmp_path / "task").mkdir()
    (folder / "a.csv").write_text("subject_id,prediction_time,label,ward,note,note\n7654301,2024-03-15 10:00,1,3,a,b")
    other = {
        "subject_id": [7654302],
        "prediction_time": datetime(2024, 3, 15, 10),
        "label": 0,
        "ward": "3B",
        "tags": [[1]],
    }
    pd.DataFrame(other).to_parquet(folder / "b.parquet")
    summary = cachedsum.import_csv(tmp_path / "events.csv", tmp_path / "meds", folder)
    assert pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet").ward.tolist() == ["3", "3B"]
    assert any(note.endswith("several have the name: note.") for note in summary.notes)


def test_excels_days_are_not_counted_from_1970(tmp_path):
    with pytest.raises(cachedsum.InputError, match="--time-unit excel"):
        imported(tmp_path, "subject_id,time,code\n1,45657.5,A", time_unit="days")


def test_with_dates_a_relative_prediction_time_counts_from_the_first_event(tmp_path):
    events = EVENTS + "7654302,1950-01-01,MEDS_BIRTH,\n"
    imported(tmp_path, events, "subject_id,label\n7654301,1\n7654302,0", prediction_time="1d")
    assert labels_of(tmp_path).prediction_time.tolist() == [datetime(2024, 1, 3), datetime(2024, 1, 14, 14, 30)]


def test_labels_with_dates_alone_need_a_time_of_day(tmp_path):
    labels = "subject_id;prediction_time;label\n7654301;2024-03-15;1,00\n7654302;2024-03-16;0E+00"
    with pytest.raises(cachedsum.InputError, match=r"ambiguous.*--time-of-day"):
        imported(tmp_path, labels=labels)
    imported(tmp_path, labels=labels, time_of_day="23:59")
    assert labels_of(tmp_path).iloc[0].tolist() == [7654301, datetime(2024, 3, 15, 23, 59), True]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet()
    for row in [
        ["Ward 3"],
        [],
        ["subject_id", "time", "code", "value"],
        *([*row[:3], row[3] or row[4]] for row in EXPECTED),
    ]:
        sheet.append(row)
    book.save(tmp_path / "events.xlsx")
    assert (
        "1 other sheets lack its columns" in cachedsum.import_csv(tmp_path / "events.xlsx", tmp_path / "meds").notes[-1]
    )
    assert rows(tmp_path / "meds") == EXPECTED
    book.copy_worksheet(sheet)
    book.save(tmp_path / "events.xlsx")
    with pytest.raises(cachedsum.InputError, match="2 sheets with these columns"):
        cachedsum.import_csv(tmp_path / "events.xlsx", tmp_path / "again")


def test_every_file_of_a_folder_is_read_or_named(tmp_path):
    (folder := tmp_path / "export").mkdir()
    for name in ("_2023.csv", "labs.txt", "meds.psv", ".hidden.csv"):
        (folder / name).write_text(f"subject_id|time|code\n1|2024-01-01|{name}")
    (folder / "dx.csv.bz2").write_bytes(bz2.compress(b"subject_id,time,code\n1,2024-01-01,dx"))
    (folder / "README.txt").write_text("Exported by night, from the old system.\nDo not share.")
    (folder / "scan.pdf").write_bytes(bytes(range(256)) * 9)
    summary = cachedsum.import_csv(folder, tmp_path / "meds")
    assert summary.events == 4 and sum("was not read" in note for note in summary.notes) == 3
    assert all(any(file.name in note for note in summary.notes) for file in folder.iterdir())
    (folder / "vitals.txt").write_text("mrn,time,code\n1,2024-01-01,HR")
    with pytest.raises(cachedsum.InputError, match=r"vitals\.txt has no header row"):
        cachedsum.import_csv(folder, tmp_path / "again")


def test_the_lines_of_a_note_are_no_rows(tmp_path):
    note = "Plan:\n1, aspirin, 5 mg, daily\nrest"
    imported(tmp_path, EVENTS.replace("irregular", f'"{note}"'))
    assert rows(tmp_path / "meds")[2][4] == note


def test_other_columns_of_labels_become_attributes(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)
    first = "subject_id;prediction_time;label;SOFA;patient;sex\n7654302;2024-03-15 10:00;0;NA;007;M\n"
    (tmp_path / "first.csv").write_text(first + "7654301;2024-03-15 10:00;1;2,5;012;F")
    (tmp_path / "second.csv").write_text("subject_id,prediction_time,label,sex,SOFA\n7654301,2024-03-15 10:00,1,F,9")
    cachedsum.import_csv(tmp_path / "events.csv", tmp_path / "meds", [tmp_path / "first.csv", tmp_path / "second.csv"])
    assert pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet").fillna(-1).to_dict("list") == {
        "subject_id": [7654301, 7654302],
        "SOFA": [2.5, -1],
        "patient": ["012", "007"],
        "sex": ["F", "M"],
        "SOFA (second)": [9, -1],
    }
    assert rows(tmp_path / "meds") == EXPECTED


def test_attributes_that_change_keep_their_time(tmp_path):
    imported(
        tmp_path,
        labels="subject_id,prediction_time,label,NEWS\n7654301,2024-03-15 10:00,0,1\n7654301,2024-03-15 11:00,1,7",
    )
    attributes = pd.read_parquet(tmp_path / "meds/metadata/attributes.parquet")
    assert attributes.NEWS.tolist() == [1, 7] and attributes.prediction_time.dt.hour.tolist() == [10, 11]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("tables: [{file: events.csv}, {file: events.csv, prefx: A}]", "table 2: unknown key `prefx`. Did you mean"),
        ("tables: [{file: events.csv, wide: [pulse]}]", "no header row with the columns subject_id, pulse"),
        ("tables: [{file: other.csv}]", "other.csv does not exist"),
        ("subject: id", "`tables` is missing"),
    ],
)
def test_a_wrong_description_is_explained(tmp_path, description, message):
    (tmp_path / "events.csv").write_text(EVENTS)
    (tmp_path / "tables.yaml").write_text(description)
    with pytest.raises(cachedsum.InputError, match=message):
        cachedsum.import_csv(tmp_path / "tables.yaml", tmp_path / "meds")


def test_the_manuals_eicu_example_reaches_a_report(eicu, tmp_path, monkeypatch, shared_ray):
    monkeypatch.chdir(tmp_path)
    for file in eicu.glob("*.gz"):
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "eicu.yaml").write_text(examples("docs/import.md", "yaml")[0])
    exec(examples("docs/import.md", "python")[0])
    importing, running = (shlex.split(line)[1:] for line in examples("docs/import.md", "sh")[1].splitlines())
    output = cachedsum_cli(*importing, cwd=tmp_path).stdout
    assert "30,661 rows have no code, and were skipped" in output and "1,606 binary labels, 141 positive" in output
    quicker = "grid.seed=0", "summarizers={plain: {kind: stats}}", "controls=null", "folds=2", "training.max_epochs=1"
    changes = (f"--set={change}" for change in (*quicker, f"cache={tmp_path}/cache"))
    process = cachedsum_cli(*running, *changes, cwd=tmp_path)
    assert process.returncode == 0 and "worse than APACHE IVa" in process.stdout
    figures = pd.read_csv("runs/eicu/report/performance.csv").query("metric == 'auroc' and model == 'APACHE IVa'")
    assert figures.estimate.iloc[0] == pytest.approx(0.832, abs=1e-3) and "gender: Male" in figures.subgroup.tolist()
