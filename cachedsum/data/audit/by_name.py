"""Codes whose names say that they come too early. These need no statistics, so they are found in any cohort."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from cachedsum.data.audit.finding import Finding
from cachedsum.data.cohort import TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.data.windows import Depth

_BILLING_PREFIXES = ("DIAGNOSIS//", "DRG//", "PROCEDURE//ICD//", "HCPCS//")
_DEATH = re.compile(r"(?:^|//)(?:(?:meds_)?death|died|dead|deceased|expired|in.hospital.death)(?://|$)", re.IGNORECASE)
_LAST_EVENTS = 8
_CODES_SHOWN = 5


def deaths(data: TaskData) -> Iterator[Finding]:
    cohort = data.cohort
    subjects_by_pattern: Counter[str] = Counter()
    for code, subjects, can_be_named in zip(cohort.codes, cohort.train_subjects, cohort.can_be_named, strict=True):
        if subjects and (match := _DEATH.search(code)):
            if not can_be_named:  # the rest of a rare code may be one patient's story
                before = "*" if match.start() > 0 else ""
                after = "*" if match.end() < len(code) else ""
                code = before + match[0] + after
            subjects_by_pattern[code] = max(subjects, subjects_by_pattern[code])
    for code, subjects in subjects_by_pattern.most_common(_CODES_SHOWN):
        text = f"{code} is recorded at or before a prediction time, for at least {subjects:,} of the train subjects."
        yield Finding("death", code, f"{text} Remove those label rows, or `exclude` the code.")


def billing(data: TaskData) -> Iterator[Finding]:
    cohort, rows = data.cohort, data.cohort.rows(TRAIN)
    at, index = cohort.usual_events(rows, Depth(first=0, last=_LAST_EVENTS))
    row = rows[index]
    is_billing = np.array([code.startswith(_BILLING_PREFIXES) for code in cohort.codes])
    is_fresh = is_billing[data.events.code[at]] & (data.raw.time[at] == cohort.prediction_time[row])
    affected = len(np.unique(row[is_fresh]))
    if affected > 0.01 * len(rows):
        text = (
            f"{affected:,} of {len(rows):,} train rows have billing codes among their last {_LAST_EVENTS} events that "
            "are stamped at the prediction time itself. Such codes are assigned days later: `delay` them."
        )
        yield Finding("billing", "billing codes", text)
