"""Converting the PhysioNet/Computing in Cardiology Challenge 2012 records to MEDS."""

import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPException

import numpy as np
import pyarrow as pa

from cachedsum.base.durations import HOUR, MINUTE
from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables, writer
from cachedsum.importers import record_files

URL = "https://physionet.org/files/challenge-2012/1.0.0"
TASK = "in_hospital_mortality"
_ABOUT = {
    "dataset_name": "PhysioNet/Computing in Cardiology Challenge 2012",
    "dataset_version": "1.0.0",
    "license": "Open Data Commons Attribution 1.0",
    "description_uri": "https://physionet.org/content/challenge-2012/1.0.0/",
}
_SETS = "abc"
# The records have no dates, so every stay begins at this made-up time.
_ADMISSION = int(np.datetime64("2000-01-01", "us").astype(np.int64))
_PREDICTION_TIME = _ADMISSION + 48 * HOUR
_DESCRIPTORS = ("Age", "Gender", "Height", "ICUType", "Weight")
_CATEGORIES = {
    ("Gender", 0): "GENDER//F",
    ("Gender", 1): "GENDER//M",
    ("ICUType", 1): "ICU_TYPE//CCU",
    ("ICUType", 2): "ICU_TYPE//CSRU",
    ("ICUType", 3): "ICU_TYPE//MICU",
    ("ICUType", 4): "ICU_TYPE//SICU",
}
_DESCRIPTIONS = {
    "GENDER//F": "Gender recorded as female",
    "GENDER//M": "Gender recorded as male",
    "ICU_TYPE//CCU": "Admitted to the coronary care unit",
    "ICU_TYPE//CSRU": "Admitted to the cardiac surgery recovery unit",
    "ICU_TYPE//MICU": "Admitted to the medical intensive care unit",
    "ICU_TYPE//SICU": "Admitted to the surgical intensive care unit",
    "Age": "Age (years)",
    "Height": "Body height (cm)",
    "Weight": "Body weight (kg)",
    "Albumin": "Albumin (g/dL)",
    "ALP": "Alkaline phosphatase (IU/L)",
    "ALT": "Alanine transaminase (IU/L)",
    "AST": "Aspartate transaminase (IU/L)",
    "Bilirubin": "Bilirubin (mg/dL)",
    "BUN": "Blood urea nitrogen (mg/dL)",
    "Cholesterol": "Cholesterol (mg/dL)",
    "Creatinine": "Serum creatinine (mg/dL)",
    "DiasABP": "Invasive diastolic arterial blood pressure (mmHg)",
    "FiO2": "Fraction of inspired oxygen",
    "GCS": "Glasgow Coma Scale score",
    "Glucose": "Serum glucose (mg/dL)",
    "HCO3": "Serum bicarbonate (mmol/L)",
    "HCT": "Hematocrit (%)",
    "HR": "Heart rate (bpm)",
    "K": "Serum potassium (mEq/L)",
    "Lactate": "Lactate (mmol/L)",
    "MAP": "Invasive mean arterial blood pressure (mmHg)",
    "MechVent": "Mechanical ventilation",
    "Mg": "Serum magnesium (mmol/L)",
    "Na": "Serum sodium (mEq/L)",
    "NIDiasABP": "Non-invasive diastolic arterial blood pressure (mmHg)",
    "NIMAP": "Non-invasive mean arterial blood pressure (mmHg)",
    "NISysABP": "Non-invasive systolic arterial blood pressure (mmHg)",
    "PaCO2": "Partial pressure of arterial carbon dioxide (mmHg)",
    "PaO2": "Partial pressure of arterial oxygen (mmHg)",
    "pH": "Arterial pH",
    "Platelets": "Platelet count (cells/nL)",
    "RespRate": "Respiratory rate (breaths/min)",
    "SaO2": "Oxygen saturation of hemoglobin (%)",
    "SysABP": "Invasive systolic arterial blood pressure (mmHg)",
    "Temp": "Body temperature (degrees Celsius)",
    "TroponinI": "Troponin I (ug/L)",
    "TroponinT": "Troponin T (ug/L)",
    "Urine": "Urine output (mL)",
    "WBC": "White blood cell count (cells/nL)",
}

_SCORES = ("SAPS-I", "SOFA")
_ATTRIBUTES = pa.schema(
    {"subject_id": pa.int64()}
    | dict.fromkeys((*_SCORES, "age"), pa.float64())
    | dict.fromkeys(("sex", "icu_type"), pa.string())
)

Event = tuple[int, str, float]


@dataclass
class Stays:
    """All that has been read."""

    columns_by_set: dict[str, tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]] = field(default_factory=dict)
    """Each event's subject, time, code and value."""
    died: dict[int, bool] = field(default_factory=dict)
    attributes: dict[int, dict[str, float | str]] = field(default_factory=dict)
    unnamed_rows: int = 0


def download_missing(folder: Location, url: str) -> None:
    for name in _SETS:
        wanted = [f"Outcomes-{name}.txt"] + (
            [] if record_files.find_set(folder, f"set-{name}") else [f"set-{name}.tar.gz"]
        )
        for file in (folder / file_name for file_name in wanted):
            if file.is_file():
                continue
            try:
                with urllib.request.urlopen(f"{url}/{file.name}", timeout=60) as response:
                    content = response.read()
            except (OSError, HTTPException) as error:
                raise CachedsumError(
                    f"Could not download {url}/{file.name} ({error}). Try again, or put the file in {folder} yourself."
                ) from None
            file.write_bytes(content)


def find_sets(source: Location) -> dict[str, Location]:
    sets = {name: found for name in _SETS if (found := record_files.find_set(source, f"set-{name}"))}
    if not sets:
        raise InputError(f"{source} holds none of set-a, set-b and set-c, as archives or folders. Add --download.")
    return sets


def check_destination(root: Location, sets: dict[str, Location]) -> None:
    written = {f"labels/{TASK}/0.parquet", writer.ATTRIBUTES_FILE, *(f"data/set-{name}.parquet" for name in sets)}
    record_files.check_destination(root, _ABOUT["dataset_name"], written)


def read_stays(source: Location, sets: dict[str, Location]) -> Stays:
    stays = Stays()
    for name, location in sets.items():
        outcomes_file = source / f"Outcomes-{name}.txt"
        outcomes, events_by_stay = _read_outcomes(outcomes_file), {}
        for number, (_, content) in enumerate(record_files.read_set(location, r"\d+\.txt"), 1):
            # A record's file name is its subject id, so messages count files instead.
            place = f"{location}, record file {number:,}"
            record_id, events = _parse_record(content, place, stays)
            if record_id not in outcomes:
                raise InputError(f"{place} has no row in {outcomes_file}. Download both again.")
            if record_id in stays.died:
                raise InputError(f"{place} repeats an earlier file's RecordID. Remove the copy.")
            (stays.died[record_id], scores), events_by_stay[record_id] = outcomes[record_id], events
            stays.attributes[record_id] = scores | _descriptors(events)
        if not events_by_stay:
            raise InputError(f"{location} holds no record files. Download it again.")
        stays.columns_by_set[name] = _columns(events_by_stay)
    return stays


def write_meds(root: Location, stays: Stays) -> None:
    root.keep_from_uploads()
    for name, columns in stays.columns_by_set.items():
        writer.write_events(root / f"data/set-{name}.parquet", *columns)
    subjects = np.array(sorted(stays.died))
    labels = np.array([stays.died[subject] for subject in subjects.tolist()])
    writer.write_labels(root, TASK, subjects, np.full(len(subjects), _PREDICTION_TIME), labels)
    attributes = [{"subject_id": subject, **stays.attributes[subject]} for subject in subjects.tolist()]
    (root / writer.ATTRIBUTES_FILE).write_table(pa.Table.from_pylist(attributes, _ATTRIBUTES))
    writer.write_metadata(root, _DESCRIPTIONS, _ABOUT)


def _read_outcomes(file: Location) -> dict[int, tuple[bool, dict[str, float | str]]]:
    """Whether each stay ended in death, and those of its clinical scores that are known."""
    if not file.is_file():
        raise InputError(f"{file} is missing. Put it beside its set, or add --download.")
    table = tables.read_table(file, ["recordid", "in-hospital_death"], _SCORES)
    record_ids = tables.integers(file, table, "recordid")
    death = table["in-hospital_death"].fill_null("").to_numpy()
    tables.refuse_rows(file, table, ~np.isin(death, ["0", "1"]), "In-hospital_death is neither 0 nor 1. Correct it.")
    names = [name for name in _SCORES if name in table.column_names]
    rows = pa.table(
        {"": record_ids} | {name: tables.cast_column(file, table, name, pa.float64()) for name in names}
    ).to_pylist()
    scores = [{name: row[name] for name in names if row[name] != -1} for row in rows]
    return dict(zip(record_ids.tolist(), zip(death == "1", scores, strict=True), strict=True))


def _descriptors(events: list[Event]) -> dict[str, float | str]:
    names, found = {"Age": "age", "GENDER": "sex", "ICU_TYPE": "icu_type"}, dict[str, float | str]()
    for _, code, value in events[: len(_DESCRIPTORS)]:
        kind, _, category = code.partition("//")
        if kind in names:
            found[names[kind]] = category or value
    return found


def _parse_record(content: bytes, place: str, stays: Stays) -> tuple[int, list[Event]]:
    record_id = None
    static: dict[str, Event | None] = {}
    timed: list[Event] = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.startswith("Time,"):
            continue
        try:
            clock, parameter, text = line.split(",")
            hours, minutes = clock.split(":")
            minute, value = int(hours) * 60 + int(minutes), float(text)
            if parameter == "RecordID":
                record_id = int(text)
                continue
        except ValueError:
            raise InputError(f"{place}, line {number}: expected HH:MM,Parameter,Value. Download it again.") from None
        if not parameter:
            stays.unnamed_rows += 1
        elif minute == 0 and parameter in _DESCRIPTORS and parameter not in static:
            # Weight is also a time series, so only its first row is the descriptor.
            category = _CATEGORIES.get((parameter, int(value))) if value.is_integer() else None
            event = (tables.STATIC, category, np.nan) if category else (tables.STATIC, parameter, value)
            static[parameter] = None if value == -1 else event
        elif value != -1:
            timed.append((_ADMISSION + minute * MINUTE, parameter, value))
    if record_id is None:
        raise InputError(f"{place} has no RecordID row. Download it again.")
    return record_id, [*filter(None, static.values()), *sorted(timed, key=lambda event: event[0])]


def _columns(stays: dict[int, list[Event]]) -> tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]:
    ids = sorted(stays)
    events = [event for stay in ids for event in stays[stay]]
    time, code, value = ([event[column] for event in events] for column in range(3))
    subject = np.repeat(ids, [len(stays[stay]) for stay in ids])
    return subject, np.array(time, np.int64), pa.array(code, pa.string()), np.array(value)
