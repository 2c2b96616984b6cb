"""Converting the PhysioNet/Computing in Cardiology Challenge 2019 records to MEDS."""

import re
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from cachedsum.base.durations import HOUR
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables, writer
from cachedsum.importers import record_files

TASK = "sepsis"
_ABOUT = {
    "dataset_name": "PhysioNet/Computing in Cardiology Challenge 2019",
    "dataset_version": "1.0.0",
    "license": "Creative Commons Attribution 4.0",
    "description_uri": "https://doi.org/10.13026/v64v-d857",
}
_RECORD_NAME = r"p(\d+)\.psv"
_NUMBERS_PER_SHARD = 2_000
# The records have no dates, so every stay begins at this made-up midnight.
_ADMISSION = int(np.datetime64("2000-01-01", "us").astype(np.int64))
_MEASUREMENTS = {
    "HR": "Heart rate (bpm)",
    "O2Sat": "Pulse oximetry (%)",
    "Temp": "Body temperature (degrees Celsius)",
    "SBP": "Systolic blood pressure (mmHg)",
    "MAP": "Mean arterial pressure (mmHg)",
    "DBP": "Diastolic blood pressure (mmHg)",
    "Resp": "Respiratory rate (breaths/min)",
    "EtCO2": "End-tidal carbon dioxide (mmHg)",
    "BaseExcess": "Base excess (mmol/L)",
    "HCO3": "Serum bicarbonate (mmol/L)",
    "FiO2": "Fraction of inspired oxygen",
    "pH": "Blood pH",
    "PaCO2": "Partial pressure of arterial carbon dioxide (mmHg)",
    "SaO2": "Arterial oxygen saturation (%)",
    "AST": "Aspartate transaminase (IU/L)",
    "BUN": "Blood urea nitrogen (mg/dL)",
    "Alkalinephos": "Alkaline phosphatase (IU/L)",
    "Calcium": "Serum calcium (mg/dL)",
    "Chloride": "Serum chloride (mmol/L)",
    "Creatinine": "Serum creatinine (mg/dL)",
    "Bilirubin_direct": "Direct bilirubin (mg/dL)",
    "Glucose": "Serum glucose (mg/dL)",
    "Lactate": "Lactate (mg/dL)",
    "Magnesium": "Serum magnesium (mmol/dL)",
    "Phosphate": "Serum phosphate (mg/dL)",
    "Potassium": "Serum potassium (mmol/L)",
    "Bilirubin_total": "Total bilirubin (mg/dL)",
    "TroponinI": "Troponin I (ng/mL)",
    "Hct": "Hematocrit (%)",
    "Hgb": "Hemoglobin (g/dL)",
    "PTT": "Partial thromboplastin time (seconds)",
    "WBC": "White blood cell count (cells/nL)",
    "Fibrinogen": "Fibrinogen (mg/dL)",
    "Platelets": "Platelet count (cells/nL)",
}
_NUMERIC_FACTS = {"Age": "Age (years)", "HospAdmTime": "Hospital admission, in hours from the ICU admission"}
_CATEGORIES = {
    "GENDER//F": ("Gender", 0, "Gender recorded as female"),
    "GENDER//M": ("Gender", 1, "Gender recorded as male"),
    "ICU_TYPE//MICU": ("Unit1", 1, "Admitted to the medical intensive care unit"),
    "ICU_TYPE//SICU": ("Unit2", 1, "Admitted to the surgical intensive care unit"),
}
_DESCRIPTIONS = (
    _MEASUREMENTS
    | _NUMERIC_FACTS
    | {code: description for code, (_, _, description) in _CATEGORIES.items()}
    | {"ICU_ADMISSION": "Admission to the intensive care unit"}
)
_CODE_NUMBERS = {code: number for number, code in enumerate(_DESCRIPTIONS)}
_COLUMNS = (*_MEASUREMENTS, "Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", "SepsisLabel")


@dataclass(frozen=True)
class Stay:
    hospital: str
    time: np.ndarray
    code: np.ndarray
    value: np.ndarray
    label_time: np.ndarray
    label: np.ndarray


def find_sets(source: Location) -> dict[str, Location]:
    """By hospital."""
    sets = {name: found for name in "AB" if (found := record_files.find_set(source, f"training_set{name}"))}
    if not sets:
        raise InputError(
            f"{source} holds neither training_setA nor training_setB, as a folder or an archive. "
            f"Give the folder that does; they are at {_ABOUT['description_uri']}."
        )
    return sets


def read_stays(sets: dict[str, Location]) -> dict[int, Stay]:
    """By the number in the file's name, in rising order."""
    stays: dict[int, Stay] = {}
    for hospital, location in sets.items():
        count = 0
        for count, (path, content) in enumerate(record_files.read_set(location, _RECORD_NAME), 1):
            # A record's file name is its subject id, so messages count files instead.
            place, subject = f"{location}, record file {count:,}", int(re.findall(_RECORD_NAME, path)[-1])
            if subject in stays:
                raise InputError(f"{place} has the number of an earlier file. Remove the copy.")
            stays[subject] = _stay(hospital, _read_hours(content, place))
        if not count:
            raise InputError(f"{location} holds no record files. Download it again.")
    return dict(sorted(stays.items()))


def write_meds(root: Location, stays: dict[int, Stay]) -> None:
    shards = {
        f"data/{number}.parquet": list(subjects)
        for number, subjects in groupby(stays, lambda subject: subject // _NUMBERS_PER_SHARD)
    }
    written = {*shards, f"labels/{TASK}/0.parquet", writer.ATTRIBUTES_FILE}
    record_files.check_destination(root, _ABOUT["dataset_name"], written)
    root.keep_from_uploads()

    def joined(subjects: list[int], *fields: str) -> list[np.ndarray]:
        """Each entry's subject, then these fields."""
        columns = [[getattr(stays[subject], name) for subject in subjects] for name in fields]
        return [np.repeat(subjects, list(map(len, columns[0]))), *map(np.concatenate, columns)]

    for name, subjects in shards.items():
        subject, time, code, value = joined(subjects, "time", "code", "value")
        codes = pa.DictionaryArray.from_arrays(code, list(_DESCRIPTIONS))
        writer.write_events(root / name, subject, time, codes, value)
    subject, time, label = joined(list(stays), "label_time", "label")
    writer.write_labels(root, TASK, subject, time, label)
    attributes = {"subject_id": list(stays), "hospital": [stay.hospital for stay in stays.values()]}
    (root / writer.ATTRIBUTES_FILE).write_table(pa.table(attributes))
    writer.write_metadata(root, _DESCRIPTIONS, _ABOUT)


def _read_hours(content: bytes, place: str) -> np.ndarray:
    """[hours, _COLUMNS]"""
    lines = [line for line in content.decode("utf-8-sig", "replace").splitlines() if line.strip()]
    if len(lines) < 2 or lines[0].strip().lower() != "|".join(_COLUMNS).lower():
        raise InputError(f"{place} lacks the challenge's header, or has no row below it. Download it again.")
    try:
        hours = np.loadtxt(lines[1:], delimiter="|", ndmin=2, comments=None).reshape(len(lines) - 1, len(_COLUMNS))
    except ValueError:
        raise InputError(f"{place}: each row should be {len(_COLUMNS)} numbers or NaN. Download it again.") from None
    hour, label = hours[:, -2], hours[:, -1]
    is_sound = (np.diff(hour, prepend=-1) > 0) & (hour < 1e6) & ((label == 0) | (label == 1))
    if not is_sound.all():
        raise InputError(
            f"{place}, row {is_sound.argmin() + 1}: ICULOS should rise, and SepsisLabel be 0 or 1. Download it again."
        )
    return hours


def _stay(hospital: str, hours: np.ndarray) -> Stay:
    """Static facts come from the first row, as they are known then."""
    first = dict(zip(_COLUMNS, hours[0].tolist(), strict=True))
    opening = {code: first[code] for code in _NUMERIC_FACTS if not np.isnan(first[code])}
    opening |= {code: np.nan for code, (column, value, _) in _CATEGORIES.items() if first[column] == value}
    opening_times = [tables.STATIC] * len(opening) + [_ADMISSION]
    opening["ICU_ADMISSION"] = np.nan
    label_time = _ADMISSION + (hours[:, -2] * HOUR).astype(np.int64)
    row, code = np.nonzero(~np.isnan(hours[:, : len(_MEASUREMENTS)]))
    return Stay(
        hospital,
        time=np.concatenate([opening_times, label_time[row]]),
        code=np.concatenate([[_CODE_NUMBERS[code] for code in opening], code], dtype=np.int8),
        value=np.concatenate([list(opening.values()), hours[row, code]], dtype=np.float32),
        label_time=label_time,
        label=hours[:, -1] == 1,
    )
