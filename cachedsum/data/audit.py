"""Looking in the train split for signs that a history gives its label away."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from cachedsum.choices import MIN_SUBJECTS
from cachedsum.data import windows
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.data.tables import STATIC

VERSION = 1
BILLING_PREFIXES = ("DIAGNOSIS//", "DRG//", "PROCEDURE//ICD//", "HCPCS//")

_DEATH = re.compile(r"(?:^|//)(?:(?:meds_)?death|died|dead|deceased|expired|in.hospital.death)(?://|$)", re.IGNORECASE)
_MOST_ROWS = 6_000
_LAST_EVENTS = 8
_TELLING_AUROC = {"presence": 0.9, "value": 0.95}
_TELLING_PRECISION, _TELLING_RECALL = 0.97, 0.25
_FALSE_ALARMS = 0.01
_CODES_SHOWN = 5

Finding = dict[str, Any]


def audit(data: TaskData, tails: Sequence[int]) -> dict[str, Any]:
    """`findings`, each with its `kind`, `code` and `text`; and per N, the share of tails that are cut inside a tie."""
    cohort, rows = data.cohort, data.cohort.rows(TRAIN)
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS])
    telling: dict[str, Finding] = {}
    for finding in sorted(_telling_codes(data, sample), key=lambda finding: -finding["strength"]):
        telling.setdefault(finding["code"], finding)
    findings = [*_deaths(data), *_billing(data, rows), *list(telling.values())[:_CODES_SHOWN]]
    ties = {}
    for tail in tails:
        oldest = cohort.end[rows[cohort.length[rows] > tail]] - tail
        time = data.raw.time
        ties[str(tail)] = float(((time[oldest] == time[oldest - 1]) & (time[oldest] != STATIC)).sum() / len(rows))
    return {"findings": findings, "cut_inside_tie": ties, "rows": len(rows), "sampled_rows": len(sample)}


def _deaths(data: TaskData) -> Iterator[Finding]:
    cohort = data.cohort
    subjects_by_pattern: dict[str, int] = {}
    for code, subjects, can_be_named in zip(
        cohort.codes, cohort.train_subjects.tolist(), cohort.can_be_named, strict=True
    ):
        if subjects and (match := _DEATH.search(code)):
            if not can_be_named:  # the rest of a rare code may be one patient's story
                code = "*" * (match.start() > 0) + match[0] + "*" * (match.end() < len(code))
            subjects_by_pattern[code] = max(subjects, subjects_by_pattern.get(code, 0))
    for code, subjects in Counter(subjects_by_pattern).most_common(_CODES_SHOWN):
        text = f"{code} is recorded at or before a prediction time, for at least {subjects:,} of the train subjects."
        yield {"kind": "death", "code": code, "text": f"{text} Remove those label rows, or `exclude` the code."}


def _last_events(cohort: Cohort, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their places in `Events`, and their indexes into `rows`."""
    sizes = np.minimum(cohort.length[rows], _LAST_EVENTS)
    return windows.positions(cohort.end[rows] - sizes, cohort.end[rows]), np.repeat(np.arange(len(rows)), sizes)


def _billing(data: TaskData, rows: np.ndarray) -> Iterator[Finding]:
    cohort = data.cohort
    at, index = _last_events(cohort, rows)
    row = rows[index]
    is_billing = np.array([code.startswith(BILLING_PREFIXES) for code in cohort.codes])
    affected = len(
        np.unique(row[is_billing[data.events.code[at]] & (data.raw.time[at] == cohort.prediction_time[row])])
    )
    if affected > 0.01 * len(rows):
        text = (
            f"{affected:,} of {len(rows):,} train rows have billing codes among their last {_LAST_EVENTS} events that "
            "are stamped at the prediction time itself. Such codes are assigned days later: `delay` them."
        )
        yield {"kind": "billing", "code": None, "text": text}


def _telling_codes(data: TaskData, rows: np.ndarray) -> Iterator[Finding]:
    cohort = data.cohort
    groups = {name: member[rows] for name, member in cohort.kind.groups(cohort.label).items()}
    groups = {name: member for name, member in groups.items() if MIN_SUBJECTS <= member.sum() < len(rows)}
    last = _last_events(cohort, rows)
    scopes = {f"among the last {_LAST_EVENTS} events": last, "in the history": cohort.usual_events(rows)}
    can_be_named = cohort.can_be_named
    largest_p = _FALSE_ALARMS / (3 * max(can_be_named.sum() * len(groups), 1))
    for scope, (at, row) in scopes.items():
        code = data.events.code[at]
        present = sparse.csr_array((np.ones(len(at), bool), (code, row)), shape=(len(cohort.codes), len(rows)))
        present = present.astype(np.int32)
        for name, member in groups.items():
            for number, strength, p_value, text in _by_presence(present, member, scope, name):
                if can_be_named[number] and p_value < largest_p:
                    yield _finding(cohort.codes[number], strength, text)
    at, row = scopes["in the history"]
    at, row = (own[~np.isnan(data.events.value[at])][::-1] for own in (at, row))
    latest = np.unique(data.events.code[at].astype(np.int64) * len(rows) + row, return_index=True)[1]
    code, row, value = data.events.code[at[latest]], row[latest], data.raw.value[at[latest]]
    for number in np.flatnonzero(
        can_be_named & (np.bincount(code, minlength=len(cohort.codes)) >= len(rows) / 4)
    ).tolist():
        own = slice(*np.searchsorted(code, [number, number + 1]))
        for name, member in groups.items():
            area, p_value = _rank_test(value[own], member[row[own]])
            if area >= _TELLING_AUROC["value"] and p_value < largest_p:
                text = f"has a last value that alone tells whether the label is {name}, with an AUROC of {area:.2f}."
                yield _finding(cohort.codes[number], area, text)


def _finding(code: str, strength: float, text: str) -> Finding:
    advice = "Unless it is truly known at the prediction time, `exclude` or `delay` it."
    return {"kind": "telling", "code": code, "strength": float(strength), "text": f"{code} {text} {advice}"}


def _by_presence(present: Any, member: np.ndarray, scope: str, name: str) -> Iterator[tuple[int, float, float, str]]:
    inside, outside = present @ member.astype(np.int32), present @ (~member).astype(np.int32)
    share, other_share = inside / member.sum(), outside / (~member).sum()
    area = 0.5 + abs(share - other_share) / 2
    is_sure = (inside >= _TELLING_PRECISION * (inside + outside)) & (share >= _TELLING_RECALL) & (member.mean() <= 0.6)
    for number in np.flatnonzero((area >= _TELLING_AUROC["presence"]) | is_sure).tolist():
        # The chance of this very table, which for such lopsided ones is nearly all of Fisher's exact p.
        log_p = _log_choose(member.sum(), inside[number]) + _log_choose((~member).sum(), outside[number])
        log_p -= _log_choose(len(member), inside[number] + outside[number])
        text = (
            f"is {scope} of {share[number]:.0%} of the train rows whose label is {name}, "
            f"and of {other_share[number]:.0%} of the others."
        )
        yield number, area[number], 2 * np.exp(log_p), text


def _log_choose(total: int, chosen: int) -> float:
    return special.gammaln(total + 1) - special.gammaln(chosen + 1) - special.gammaln(total - chosen + 1)


def _rank_test(value: np.ndarray, member: np.ndarray) -> tuple[float, float]:
    """The AUROC in its stronger direction, and Mann and Whitney's p."""
    inside, outside = value[member], np.sort(value[~member])
    if not (pairs := len(inside) * len(outside)):
        return 0.5, 1.0
    below = (np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")).sum() / 2
    distance = abs(below - pairs / 2)
    return 0.5 + distance / pairs, 2 * special.ndtr(-distance / (pairs * (len(value) + 1) / 12) ** 0.5)
