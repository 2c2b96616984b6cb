"""The audit's checks, in order. Labels are read in the train split alone.

A leak leaves traces: an extra event also makes a history longer. So the codes that one check is certain of are taken
out of the sample before the next, and each cause is reported once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.base.durations import DAY, LONGEST_DAYS
from cachedsum.data.audit import by_name, features, repeats, together
from cachedsum.data.audit.evidence import Evidence, Feature, by_presence, by_value
from cachedsum.data.audit.finding import Finding
from cachedsum.data.audit.sample import MOST_GROUPS, Reach, Sample
from cachedsum.data.code_rules import matching
from cachedsum.data.cohort import TaskData
from cachedsum.data.histories import Histories
from cachedsum.data.splits import TRAIN
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import Depth

VERSION = 3

_RARE_CODES = "rare codes"
_LESSER_SHOWN = 5

_Found = Iterator[tuple[Evidence, Finding]]


def audit(histories: Histories, reach: Reach, tails: Sequence[int]) -> dict[str, Any]:
    """The `findings`, what was `checked` in words, and per N the share of tails that are cut inside a tie."""
    data = histories.load(Depth(repeats.EVENTS, max(repeats.EVENTS, max(tails) + 1)))
    subjects = repeats.same_patient(data)
    sample = Sample.draw(histories, reach, repeats.copies(data, *subjects))
    findings = [*repeats.across_splits(data, *subjects), *_compare_with_labels(sample)]
    named = {finding.name for finding in findings}
    findings += [found for found in (*by_name.deaths(data), *by_name.billing(data)) if found.name not in named]
    return {
        "findings": [asdict(finding) for finding in sorted(findings, key=lambda finding: not finding.is_certain)],
        "checked": _what_was_checked(sample, findings),
        "cut_inside_tie": {str(tail): _share_cut_inside_tie(data, tail) for tail in tails},
    }


def _compare_with_labels(sample: Sample) -> list[Finding]:
    if not sample.groups:
        return []
    certain: list[Finding] = []
    lesser: dict[str, Finding] = {}
    for check in (_contents, _newest_contents, _families, _rare_codes, _whole_history, _timing):
        strongest: dict[str, Finding] = {}
        for _, finding in sorted(check(sample), key=lambda pair: (not pair[1].is_certain, pair[0].error_share)):
            strongest.setdefault(finding.name, finding)
        lesser |= {name: finding for name, finding in strongest.items() if name not in lesser}
        new = [_with_delay(finding, sample) for finding in strongest.values() if finding.is_certain]
        certain += new
        if any(finding.kind == "history" for finding in new):  # it cannot be taken out, and shows in all that follows
            return _each_cause_once(certain, lesser)
        sample = sample.without(np.any([_codes_of(finding, sample) for finding in new], axis=0))
    for finding in together.together(sample):
        if finding.is_certain:
            certain.append(_with_delay(finding, sample))
        elif lesser.keys() <= {found.name for found in certain}:  # else it says the same again
            lesser[finding.name] = finding
    return _each_cause_once(certain, lesser)


def _each_cause_once(certain: list[Finding], lesser: dict[str, Finding]) -> list[Finding]:
    reported = {name for finding in certain for name in (finding.name, *finding.patterns)}
    return certain + [finding for name, finding in lesser.items() if name not in reported][:_LESSER_SHOWN]


def _contents(sample: Sample) -> _Found:
    """Each code's presence, values, texts and words."""
    cohort, events, one_way = sample.data.cohort, sample.events, _has_classes(sample)
    code, row = features.presence(sample)
    can_be_named = cohort.can_be_named[code]
    for evidence in by_presence(code[can_be_named], row[can_be_named], sample.groups, one_way):
        yield evidence, _of_presence(cohort.codes[evidence.number], "", evidence, sample)
    yield from _by_code(features.values(sample), sample)
    code_of_fact, fact, row = features.facts(sample, events.value)
    has_next = np.diff(code_of_fact, append=-1) == 0
    found = {"value": (code_of_fact, by_presence(fact, row, sample.groups, one_way, has_next))}
    if events.text is not None:
        facts = {"text": features.facts(sample, events.text), "word": features.words(sample)}
        for what, (code_of_fact, fact, row) in facts.items():
            found[what] = code_of_fact, by_presence(fact, row, sample.groups, one_way)
    for what, (code_of_fact, evidences) in found.items():
        for evidence in evidences:
            code_text = cohort.codes[code_of_fact[evidence.number]]
            yield evidence, _of_presence(code_text, f" with one particular {what}", evidence, sample)


def _newest_contents(sample: Sample) -> _Found:
    """In a whole history, what gave away a subject's earlier labels hides what gives away this one."""
    if (sample.previous_label_time != STATIC).any():
        for evidence, finding in _contents(replace(sample, only_since_previous_label=True)):
            yield evidence, replace(finding, text=f"Since the subject's previous label, {finding.text}")


def _families(sample: Sample) -> _Found:
    patterns, family, row = features.families(sample)
    found = [
        (evidence, _of_presence(patterns[evidence.number], "", evidence, sample))
        for evidence in by_presence(family, row, sample.groups, _has_classes(sample))
        if evidence.is_certain and evidence.members + evidence.others >= MIN_SUBJECTS
    ]
    for evidence, finding in found:
        if not any(other.name != finding.name and other.name.startswith(finding.name[:-1]) for _, other in found):
            yield evidence, finding


def _rare_codes(sample: Sample) -> _Found:
    """The network reads them all as one token."""
    rows = np.unique(sample.events.row[~sample.data.cohort.can_be_named[sample.events.code]])
    for evidence in by_presence(np.zeros(len(rows), int), rows, sample.groups, _has_classes(sample)):
        text = f"Codes that are too rare to be named occur {_shares(evidence, sample)}"
        yield evidence, Finding("code", _RARE_CODES, text, evidence.is_certain)


def _whole_history(sample: Sample) -> _Found:
    for name, what, feature in features.whole_history(sample):
        for evidence in by_value(feature, sample.groups):
            yield evidence, Finding("history", name, f"{what} {_predicts(evidence)}", evidence.is_certain)


def _timing(sample: Sample) -> _Found:
    return _by_code(features.timing(sample), sample)


def _by_code(named_features: Iterable[tuple[str, Feature]], sample: Sample) -> _Found:
    for what, feature in named_features:
        for evidence in by_value(feature, sample.groups):
            code = sample.data.cohort.codes[evidence.number]
            text = f"{code}: its {what} {_predicts(evidence)}"
            yield evidence, Finding("code", code, text, evidence.is_certain, (code,))


def _has_classes(sample: Sample) -> bool:
    """Many honest codes occur only with high values of a numeric label."""
    return sample.data.cohort.kind.criterion == "auroc"


def _of_presence(code: str, detail: str, evidence: Evidence, sample: Sample) -> Finding:
    return Finding("code", code, f"{code} occurs{detail} {_shares(evidence, sample)}", evidence.is_certain, (code,))


def _shares(evidence: Evidence, sample: Sample) -> str:
    member = sample.groups[evidence.group]
    return (
        f"in {evidence.members / member.sum():.0%} of the train subjects whose label is {evidence.group}, "
        f"and in {evidence.others / (~member).sum():.0%} of the others."
    )


def _predicts(evidence: Evidence) -> str:
    return (
        f"alone tells whether the label is {evidence.group}. Among {evidence.members + evidence.others:,} train "
        f"subjects, it makes {evidence.error_share:.0%} of the errors that guessing would."
    )


def _codes_of(finding: Finding, sample: Sample) -> np.ndarray:
    cohort = sample.data.cohort
    if finding.name == _RARE_CODES and not finding.patterns:
        return ~cohort.can_be_named
    is_involved = np.zeros(len(cohort.codes), bool)
    for pattern in finding.patterns:
        is_involved |= matching(pattern, cohort.codes)
    return is_involved


def _with_delay(finding: Finding, sample: Sample) -> Finding:
    """Adds a delay that takes the finding's codes out of every sampled history, unless they have no time."""
    events = sample.events
    is_involved = _codes_of(finding, sample)[events.code]
    time = events.time[is_involved]
    if not finding.patterns or not len(time) or (time == STATIC).any():
        return finding
    prediction_time = sample.data.cohort.prediction_time[sample.rows[events.row[is_involved]]]
    days = int((prediction_time - time).max() // DAY) + 1
    # Rounded up to a power of two, so that it is no one patient's figure and covers the other splits too.
    return replace(finding, delay=f"{min(1 << (2 * days - 1).bit_length(), LONGEST_DAYS)}d")


def _what_was_checked(sample: Sample, findings: list[Finding]) -> str:
    text = "Codes that name a death, fresh billing codes, and subjects whose records begin or end as another's."
    if not sample.groups:
        return f"{text} No class has {MIN_SUBJECTS} train subjects, so nothing was compared with the labels."
    texts = "" if sample.events.text is None else " texts and their words,"
    timing = " count and timing,"
    trees = ", then together by shallow trees" if together.large_groups(sample) else ""
    if any(finding.kind == "history" and finding.is_certain for finding in findings):  # the later checks were skipped
        timing = trees = ""
    largest = f", for the {MOST_GROUPS} largest classes" if sample.data.cohort.kind.outputs > MOST_GROUPS else ""
    return (
        f"{text} Then {sample.reach.describe()} of {len(sample.rows):,} train subjects, one label row each{largest}: "
        f"every code's presence, values,{texts}{timing} and the history's length, each alone{trees}. A leak "
        "that gives away only some of the label, or that shows in few subjects, cannot be told from an honest "
        "predictor and is not found."
    )


def _share_cut_inside_tie(data: TaskData, tail: int) -> float:
    cohort, rows, time = data.cohort, data.cohort.rows(TRAIN), data.raw.time
    oldest = cohort.end[rows[cohort.length[rows] > tail]] - tail
    return float(((time[oldest] == time[oldest - 1]) & (time[oldest] != STATIC)).sum() / len(rows))
