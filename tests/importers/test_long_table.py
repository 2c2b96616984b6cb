"""`import csv` on tables as people save them."""

import gzip
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import cachedsum
from cachedsum.base.storage import Location
from cachedsum.data import delimited
from cachedsum.data.predictions import label_table
from cachedsum.importers import shards
from tests.helpers import cachedsum_cli, prepare, random_records, write_meds

EVENTS = """subject_id,time,code,value
7654301,,SEX//F,
7654302,2024-01-13 14:30:00,NA,1234.5
7654301,2024-02-01 08:05:00,"Rhythm, atrial",irregular
7654301,2024-01-02 00:00:00,HR,-0.25
"""
LABELS = "subject_id,prediction_time,label\n7654301,2024-03-15 00:00:00,1\n7654302,2024-03-15 12:00:00,0\n"
EXPECTED = [
    (7654301, None, "SEX//F", None, None),
    (7654301, datetime(2024, 1, 2), "HR", -0.25, None),
    (7654301, datetime(2024, 2, 1, 8, 5), "Rhythm, atrial", None, "irregular"),
    (7654302, datetime(2024, 1, 13, 14, 30), "NA", 1234.5, None),
]
TIMES = ["2024-01-13 14:30:00", "2024-02-01 08:05:00", "2024-01-02 00:00:00"]


def imported(tmp_path, events=EVENTS, labels=LABELS, **options):
    for name, content in [("events.csv", events), ("task.csv", labels)]:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cachedsum.import_csv(tmp_path / "events.csv", tmp_path / "meds", tmp_path / "task.csv", **options)


def rows(root):
    table = pd.read_parquet(root / "data").sort_values("subject_id", kind="stable").astype(object)
    return [tuple(row) for row in table.where(table.notna(), None).to_numpy()]


def replaced(*pairs, text=EVENTS):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


def with_times(*times):
    return replaced(*zip(TIMES, times, strict=True))


SEMICOLONS = replaced((",", ";"), ("Rhythm;", "Rhythm,"))
SAME = {
    "plain": EVENTS,
    "Excel": "\ufeffsep=;\r\n" + replaced(("1234.5", "1.234,5"), ("0.25", "0,25"), ("\n", "\r\n"), text=SEMICOLONS),
    "title and empty rows": "Export of ward 3\n\n" + replaced(("\n7654302", "\n\n,,,\n  \n7654302")) + "\n\n",
    "header spelling": replaced(("subject_id,time,code,value", "Patient ID, TIME ,Code,Numeric Value")),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "thousands": replaced(("1234.5", '"1,234.5"')),
    "missing marks": replaced(("7654301,,SEX//F,", "7654301,NA,SEX//F,NULL")),
    "float ids": replaced(("7654301,", "7654301.0,")),
    "day first": with_times("13/01/2024 14:30", "01/02/2024 8:05", "2/1/2024"),
    "month first": with_times("1/13/2024 2:30 PM", "2/1/2024 8:05:00 am", "1/2/2024 12:00 AM"),
    "month names": with_times("13JAN2024:14:30:00", '"Feb 1, 2024 08:05"', "2 January 2024"),
    "HL7": with_times("202401131430", "20240201080500.000", "20240102T000000"),
    "UTF-16": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "old Mac line ends": EVENTS.replace("\n", "\r"),
    "two columns of values": replaced(
        ("code,value", "code,numeric_value,value"),
        ("F,", "F,,"),
        ("1234.5", "1234.5,1234.5"),
        (",irr", ",,irr"),
        (",-0", ",,-0"),
    ),
    "ISO with T": with_times("2024-01-13T14:30", "2024/02/01 08:05:00.000", "20240102"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_is_read_as_people_save_it(tmp_path, form):
    summary = imported(tmp_path, SAME[form])
    assert rows(tmp_path / "meds") == EXPECTED
    assert summary.notes[:2] == [
        "1 rows have no time, and are static facts.",
        "1 values are not numbers, and are kept as text_value.",
    ]


AMBIGUOUS_DATES = with_times("03/01/2024 14:30", "01/02/2024 08:05", "02/01/2024 00:00")
AMBIGUOUS_NUMBERS = replaced(("1234.5", "1.234"), ("-0.25", "7"), text=SEMICOLONS)
BAD = {
    "row 3: `time` could have the day or the month first.*--date-order": AMBIGUOUS_DATES,
    "row 4: `time` is not a date in the order dmy": with_times("13/01/2024", "02/14/2024", "01/01/2024"),
    "row 3: `time` has a year of two digits.*--century": with_times("13/01/24", *TIMES[1:]),
    "row 3: `time` is a number.*--time-unit": with_times("1.5", "2", "3"),
    "row 5: `time` is not a date": with_times(*TIMES[:2], "2024-02-30"),
    "only some of `time` have a time zone": with_times(TIMES[0] + "Z", *TIMES[1:]),
    "have a zone and those in .*task.csv have none": with_times(*(f"{time}+02:00" for time in TIMES)),
    "row 3: `value` is spelt like 1,234 or 1.234.*--decimal": AMBIGUOUS_NUMBERS,
    "row 5: `value` has a decimal mark that other rows do not use": replaced(("-0.25", '"0,25"')),
    "row 3: `subject_id` has been rounded": replaced(("7654302", "7.6543E+06")),
    "row 7: `code` is empty": replaced(("\n7654301,2024-01-02 00:00:00,HR", "\n\n \n7654301,2024-01-02 00:00:00,")),
    "row 4: the header has 4 cells, and this row 5": replaced(('"', "")),
    "row 5: the header has 4 cells, and this row 3": EVENTS.removesuffix(",-0.25\n"),
    "row 3: a quote runs on over": replaced(("1234.5", '"1234.5'), ('"Rhythm, atrial"', "R")),
    "no header row with the columns subject_id, time, code; it has id, time": replaced(("subject_id", "id")),
    "no header row with the columns subject_id, time, code. Name": EVENTS.partition("\n")[2],
    "code. Name your": "id,at,item,note\n7654301,2024-01-01,Code,DNR",
    "row 1: this looks like data, above the header": "7654301,2024-01-01,HR,1\n" + EVENTS,
    "row 6: `subject_id` has no digit.*remove the row": EVENTS + "Total,,4,320\n",
    "row 3: `subject_id` differs from another row's in its leading zeros": replaced(("7654302", "07654301")),
    "2 columns named `code`": replaced(("code,value", "code,code")),
    "has no rows below its header": EVENTS.partition("\n")[0],
    "not text in one encoding.*--encoding": (EVENTS + "7654301,,A,1\n" * 99_999).encode() + b"7654301,,\xb5,1",
    "row 3: `time` has no date.*--time-unit hours": with_times("48:00", "01:30", "00:07"),
    "row 4.*`time` is not a duration": with_times("24h", *TIMES[1:]),
    "row 4: `time` is not a date": with_times(TIMES[0], "24h", TIMES[2]),
    "count from a start, and those in .*task.csv are dates": with_times("24h", "1h", "2h"),
    "row 3: `subject_id` is empty": replaced(("7654302", "NA")),
    "row 3: a quote runs on": replaced(("1234.5", '"1234.5'), ('"Rhythm, atrial",irregular', 'R,5"')),
    "row 4 is longer than 4 MB": replaced(("irregular", "x" * 20_000_000)),
    "task.csv, row 3: `subject_id` is none of the event table's ids": replaced(("7654302", "7654303")),
}


@pytest.mark.parametrize("message", BAD)
def test_what_is_doubtful_is_refused_and_nothing_is_written(tmp_path, message):
    with pytest.raises(cachedsum.InputError, match=message) as caught:
        imported(tmp_path, BAD[message])
    assert "76543" not in str(caught.value)
    assert {file.name for file in tmp_path.iterdir()} == {"events.csv", "task.csv"}


@pytest.mark.parametrize(
    ("events", "options", "last"),
    [
        (AMBIGUOUS_DATES, {"date_order": "mdy"}, (datetime(2024, 3, 1, 14, 30), "NA", 1234.5)),
        (AMBIGUOUS_NUMBERS, {"decimal": ","}, (datetime(2024, 1, 13, 14, 30), "NA", 1234)),
        (with_times("1/13/24 14:30", *TIMES[1:]), {"century": 1930}, EXPECTED[-1][1:4]),
        (with_times("45304.6041667", "45323", "45293"), {"time_unit": "excel"}, EXPECTED[-1][1:4]),
        (replaced((",NA,", ",Натрий,")).encode("cp1251"), {"encoding": "cp1251"}, (EXPECTED[-1][1], "Натрий", 1234.5)),
        (replaced((",NA,", ",Température °C,")).encode("cp1252"), {}, (EXPECTED[-1][1], "Température °C", 1234.5)),
    ],
)
def test_an_option_settles_it(tmp_path, events, options, last):
    imported(tmp_path, events, **options)
    assert rows(tmp_path / "meds")[-1][1:4] == last


def test_zones_become_utc(tmp_path):
    events = with_times("2024-01-13 16:30+02:00", "2024-02-01T08:05:00Z", "2024-01-01 19:00:00-0500")
    assert "Times were converted to UTC." in imported(tmp_path, events, LABELS.replace(":00,", ":00 UTC,")).notes
    assert rows(tmp_path / "meds") == EXPECTED


def test_the_command_maps_text_ids_and_keeps_the_map_for_later_labels(tmp_path):
    ids = [f"{number:03}" for number in range(60)]
    events = "\n".join(["MRN;Hour;Item", *(f"{mrn};1,5;X" for mrn in ids)])
    (tmp_path / "events.csv.gz").write_bytes(gzip.compress(events.encode()))
    (tmp_path / "los.csv").write_text("\n".join(["MRN,At,Days", *(f"{mrn},24,{mrn}.5" for mrn in ids)]))
    (tmp_path / "names.csv").write_text("code,description\nX,An event\nY,Another")
    options = "--labels los.csv --descriptions names.csv --subject mrn --time hour --code item --time-unit hours"
    process = cachedsum_cli(
        "import", "csv", "events.csv.gz", "meds", *f"{options} --label-time at --label days".split(), cwd=tmp_path
    )
    assert process.returncode == 0 and "labels/los: 60 regression labels" in process.stdout, process.stderr
    assert rows(tmp_path / "meds")[0][1:3] == (datetime(1970, 1, 1, 1, 30), "X")
    assert pd.read_parquet(tmp_path / "meds/metadata/subject_id_map.parquet").source_id.tolist() == ids

    (tmp_path / "more.csv").write_text(
        "\n".join(["subject_id,prediction_time,label", *(f"{mrn},1970-01-02,{mrn}.5" for mrn in ids[::-1])])
    )
    first, later = (
        prepare(tmp_path / "meds", tmp_path / "cache", labels=labels) for labels in (None, tmp_path / "more.csv")
    )
    assert first.cohort.fingerprint == later.cohort.fingerprint and first.descriptions == ["An event"]
    with pytest.raises(cachedsum.InputError, match="is not empty"):
        imported(tmp_path)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_many_blocks_and_shards_give_the_same_task_as_meds(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2_000)
    monkeypatch.setattr(shards, "_EVENTS_PER_SHARD", 50)
    events, labels = random_records(0, subjects=60)
    events = [events[index] for index in np.random.default_rng(0).permutation(len(events))]
    root = write_meds(tmp_path / "original", events, labels, splits=False)
    for name, folder in [("events", "data"), ("task", "labels")]:
        table = pd.read_parquet(root / folder).replace(np.inf, np.nan)
        getattr(table, f"to_{ending}")(tmp_path / f"{name}.{ending}", index=False)
    cachedsum.import_csv(tmp_path / f"events.{ending}", tmp_path / "meds", tmp_path / f"task.{ending}")
    assert len(list(tmp_path.glob("meds/data/*"))) > 16
    assert len({prepare(folder, tmp_path / "cache").cohort.fingerprint for folder in (root, tmp_path / "meds")}) == 1


def test_a_late_row_settles_the_order_of_early_dates(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 200)
    imported(tmp_path, AMBIGUOUS_DATES + "7654302,01/01/2024,A,\n" * 50 + "7654302,12/31/2023,A,\n")
    assert rows(tmp_path / "meds")[-1][1] == datetime(2024, 3, 1, 14, 30)


def test_integer_ids_that_could_mean_two_subjects_are_refused(tmp_path):
    imported(tmp_path, EVENTS.replace("765430", "00"), LABELS.replace("765430", "00"))
    pd.read_csv(tmp_path / "task.csv").to_parquet(tmp_path / "later.parquet")
    with pytest.raises(cachedsum.InputError, match="could be the imported table's ids or the numbers"):
        prepare(tmp_path / "meds", tmp_path / "cache", labels=tmp_path / "later.parquet")


def test_long_ids_and_stored_numbers_stay_as_they_are(tmp_path):
    long_id = 2**62 + 1
    (tmp_path / "events.csv").write_text(f"subject_id;time;code;value\n{long_id};2024-01-01;Protein;-")
    labels = {"subject_id": long_id, "prediction_time": ["2024-01-02", "2024-01-03"], "label": [1.125, 2.375]}
    pd.DataFrame(labels).to_parquet(tmp_path / "task.parquet")
    cachedsum.import_csv(tmp_path / "events.csv", tmp_path / "meds", tmp_path / "task.parquet", decimal=",")
    assert rows(tmp_path / "meds") == [(long_id, datetime(2024, 1, 1), "Protein", None, "-")]
    assert pd.read_parquet(tmp_path / "meds/labels/task").float_value.tolist() == labels["label"]


def cohort_of(folder, ids):
    folder.mkdir()
    events = "\n".join(["subject_id,time,code", *(f"{name},2024-01-01,A" for name in ids)])
    labels = "\n".join(
        ["subject_id,prediction_time,label", *(f"{name},2024-01-02,{at % 2}" for at, name in enumerate(ids))]
    )
    imported(folder, events, labels)
    return prepare(folder / "meds", folder / "cache").cohort


def test_a_subjects_number_and_split_depend_on_its_id_alone(tmp_path):
    def numbers_and_splits(cohort):
        pairs = zip(cohort.subject_id.tolist(), cohort.split.tolist(), strict=True)
        return {cohort.source_ids.get(number, str(number)): (number, split) for number, split in pairs}

    integers, texts = [str(number) for number in range(2, 100)], [f"P{number}" for number in range(100)]
    plain = numbers_and_splits(cohort_of(tmp_path / "plain", integers))
    mixed = numbers_and_splits(cohort_of(tmp_path / "mixed", ["01", *integers, *texts]))
    later = numbers_and_splits(cohort_of(tmp_path / "later", ["A0", "P00", *texts, *integers, "01"]))
    assert plain.items() < mixed.items() < later.items()
    assert plain["10"][0] == 10 and mixed["01"][0] > 10**18


@pytest.mark.parametrize(("choice", "subjects"), [("ignore", 2), ("keep", 3)])
def test_an_option_says_whether_leading_zeros_count(tmp_path, choice, subjects):
    events = "subject_id,time,code\n00123,2024-01-01,HR\n123,2024-01-01,NA\nP1,2024-01-01,HR"
    summary = imported(tmp_path, events, "subject_id,prediction_time,label\n00123,2024-02-01,1", leading_zeros=choice)
    [labelled] = pd.read_parquet(tmp_path / "meds/labels/task").subject_id
    assert summary.subjects == subjects
    assert [row[2] for row in rows(tmp_path / "meds") if row[0] == labelled] == ["HR", "NA"][: 4 - subjects]


def test_the_import_remembers_whether_its_times_had_a_zone(tmp_path):
    def events_read(root, time):
        lines = (f"{subject},{time},{subject % 2}" for subject in range(60))
        (tmp_path / "later.csv").write_text("\n".join(["subject_id,prediction_time,label", *lines]))
        return set(prepare(root, tmp_path / "cache", labels=tmp_path / "later.csv").cohort.length.tolist())

    for name, zone in [("zoned", "+02:00"), ("plain", "")]:
        (tmp_path / name).mkdir()
        lines = [f"{subject},2024-07-01T{time}{zone},HR" for subject in range(60) for time in ("09:00", "11:30")]
        labels = [f"{subject},2024-07-01T10:00{zone},{subject % 2}" for subject in range(60)]
        imported(tmp_path / name, "\n".join(["subject_id,time,code", *lines]), "\n".join([LABELS.split()[0], *labels]))
        assert prepare(tmp_path / name / "meds", tmp_path / "cache").cohort.length.tolist() == [1] * 60
    zoned, plain = tmp_path / "zoned/meds", tmp_path / "plain/meds"
    assert pd.read_parquet(zoned / "data").time.dt.tz is None  # as MEDS asks
    assert events_read(zoned, "2024-07-01T10:00+02:00") == events_read(zoned, "2024-07-01T08:00Z") == {1}
    with pytest.raises(cachedsum.InputError, match="Give the prediction times their zone"):
        events_read(zoned, "2024-07-01 10:00")
    with pytest.raises(cachedsum.InputError, match="on the events' own clock"):
        events_read(plain, "2024-07-01T10:00Z")

    cohort = prepare(zoned, tmp_path / "cache").cohort
    Location.parse(tmp_path / "of_a_run.parquet").write_table(label_table(cohort, np.arange(60), {}))
    for shard in zoned.glob("data/*"):  # as any filtering would, this loses the shard's own note
        pd.read_parquet(shard).to_parquet(shard)
    assert prepare(zoned, tmp_path / "cache", labels=tmp_path / "of_a_run.parquet").cohort.length.tolist() == [1] * 60
    with pytest.raises(cachedsum.InputError, match="Give the prediction times their zone"):
        events_read(zoned, "2024-07-01 10:00")


def test_a_class_of_few_subjects_is_not_printed(tmp_path):
    names = ["home"] * 9 + ["hospice in Bath"]
    events = "\n".join(["subject_id,time,code", *(f"{subject},2024-01-01,A" for subject in range(10))])
    labels = "\n".join([LABELS.split()[0], *(f"{subject},2024-01-02,{name}" for subject, name in enumerate(names))])
    assert imported(tmp_path, events, labels).tasks["task"].endswith("90% home, 10% in smaller classes")
