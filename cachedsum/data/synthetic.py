"""A synthetic cohort with a signal planted where a short tail cannot see it.

Each subject has three findings, 7 to 24 events before the prediction time. The more of them are grave, the likelier
the outcome. A tail of 4 events misses them all, one of 32 holds them all, and the start of the record has none.
The last event is a heart rate that carries a little signal too. The outcome itself is recorded after the prediction
time, so a cutoff that leaked would show as a perfect score.
"""

import numpy as np
import pyarrow as pa

from cachedsum.base.durations import MINUTE
from cachedsum.base.storage import Location
from cachedsum.data import writer
from cachedsum.data.splits import SPLITS
from cachedsum.data.tables import STATIC

VERSION = 1
TASK = "deterioration"
NAME = "Synthetic cohort (no real patients)"
SIGNAL_DISTANCE = (7, 24)

_ROUTINE = {
    "VITAL//heart_rate": ("Heart rate", 85, 14),
    "VITAL//respiratory_rate": ("Respiratory rate", 18, 4),
    "VITAL//systolic_pressure": ("Systolic blood pressure", 120, 18),
    "VITAL//temperature": ("Body temperature", 37, 0.6),
    "VITAL//oxygen_saturation": ("Oxygen saturation", 95, 2),
    "LAB//glucose": ("Blood glucose", 130, 30),
    "LAB//potassium": ("Serum potassium", 4.1, 0.5),
    "LAB//sodium": ("Serum sodium", 139, 4),
}
_MILD = {"FINDING//walking": "Walking without help", "FINDING//eating": "Eating a normal diet"}
_GRAVE = {"FINDING//shock": "Septic shock", "FINDING//intubation": "Emergency intubation for respiratory failure"}
_OTHER = {
    "GENDER//F": "Gender recorded as female",
    "GENDER//M": "Gender recorded as male",
    "HOSPITAL_DISCHARGE": "Discharged home",
    "MEDS_DEATH": "Death",
}
_DESCRIPTIONS = {code: text for code, (text, _, _) in _ROUTINE.items()} | _MILD | _GRAVE | _OTHER
_NUMBER = {code: number for number, code in enumerate(_DESCRIPTIONS)}
_FINDINGS = 3
_SHARD_SUBJECTS = 2_000
_START = np.datetime64("2100-01-01", "us").astype(np.int64)


def synthetic_cohort(cache: Location, subjects: int) -> Location:
    """The cohort's MEDS root, which is generated on first use."""
    root = cache / f"synthetic-v{VERSION}" / str(subjects)
    if not (root / "metadata/dataset.json").is_file():
        write_synthetic_cohort(root, subjects)
    return root


def write_synthetic_cohort(root: Location, subjects: int) -> None:
    random = np.random.default_rng(0)
    ids = np.arange(1, subjects + 1)
    times, outcomes = [], []
    for number, start in enumerate(range(0, subjects, _SHARD_SUBJECTS)):
        time, outcome = _write_shard(root / f"data/{number}.parquet", ids[start : start + _SHARD_SUBJECTS], random)
        times.append(time)
        outcomes.append(outcome)
    writer.write_labels(root, TASK, ids, np.concatenate(times), np.concatenate(outcomes))
    # A large held-out split lets a small cohort show significant differences.
    split = random.choice(SPLITS, subjects, p=[0.5, 0.15, 0.35])
    (root / "metadata/subject_splits.parquet").write_table(pa.table({"subject_id": ids, "split": split}))
    writer.write_metadata(root, _DESCRIPTIONS, {"dataset_name": NAME, "dataset_version": str(VERSION)})


def _write_shard(file: Location, ids: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    count = len(ids)
    sizes = random.integers(70, 140, count)
    stop = np.cumsum(sizes)
    first, outcome_at, last_seen = stop - sizes, stop - 1, stop - 2
    code = random.integers(len(_ROUTINE), size=stop[-1])
    deviation = random.normal(size=stop[-1])

    distances = np.arange(SIGNAL_DISTANCE[0], SIGNAL_DISTANCE[1] + 1)
    distance = random.permuted(np.tile(distances, (count, 1)), axis=1)[:, :_FINDINGS]
    grave = random.random((count, _FINDINGS)) < random.beta(0.8, 1.6, (count, 1))
    finding = len(_ROUTINE) + np.where(grave, len(_MILD), 0) + random.integers(2, size=grave.shape)
    code[outcome_at[:, None] - distance] = finding
    code[last_seen] = _NUMBER["VITAL//heart_rate"]
    log_odds = 1.5 * grave.sum(axis=1) + 0.6 * deviation[last_seen] - 2.6
    outcome = random.random(count) < 1 / (1 + np.exp(-log_odds))
    code[first] = _NUMBER["GENDER//F"] + random.integers(2, size=count)
    code[outcome_at] = np.where(outcome, _NUMBER["MEDS_DEATH"], _NUMBER["HOSPITAL_DISCHARGE"])

    typical = np.full((len(_DESCRIPTIONS), 2), np.nan)
    typical[: len(_ROUTINE)] = [(mean, spread) for _, mean, spread in _ROUTINE.values()]
    value = (typical[code, 0] + typical[code, 1] * deviation).round(1)
    elapsed = np.cumsum(random.integers(1, 40, stop[-1])) * MINUTE
    time = _START + elapsed - np.repeat(elapsed[first], sizes)
    time[first] = STATIC
    codes = pa.DictionaryArray.from_arrays(code.astype(np.int32), list(_DESCRIPTIONS))
    writer.write_events(file, np.repeat(ids, sizes), time, codes, value)
    return time[last_seen], outcome
