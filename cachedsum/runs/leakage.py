"""What a sweep does about the audit's findings: which are accepted, and the lines that would let it go on."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from cachedsum.config.sweep import Sweep
from cachedsum.data.cohort import Cohort
from cachedsum.data.labels import Labels

_FINDINGS_SHOWN = 10


def with_acceptance(audit: dict[str, Any], accepted: list[str]) -> dict[str, Any]:
    return audit | {"findings": [found | {"is_accepted": found["name"] in accepted} for found in audit["findings"]]}


def describe(finding: Mapping[str, Any]) -> str:
    opening = "Almost certain LEAKAGE" if finding["is_certain"] else "Possible LEAKAGE"
    return f"{opening}{', accepted in the sweep' if finding['is_accepted'] else ''}: {finding['text']}"


def objection(sweep: Sweep, audits: dict[str, dict[str, Any]], tasks: dict[str, tuple[Cohort, Labels]]) -> str | None:
    """Why the sweep must not train, and how to change that; None if it may."""
    blocking = {
        task: findings
        for task, audit in audits.items()
        if (findings := [found for found in audit["findings"] if found["is_certain"] and not found["is_accepted"]])
    }
    if not blocking:
        return None
    lines = ["The histories almost certainly give the labels away, so no score could be trusted."]
    for task, findings in blocking.items():
        lines += [f"- {task}: {found['text']}{_remedy(found, *tasks[task])}" for found in findings[:_FINDINGS_SHOWN]]
        if len(findings) > _FINDINGS_SHOWN:
            lines.append(f"- {task}: and {len(findings) - _FINDINGS_SHOWN:,} more.")
    every = [found for findings in blocking.values() for found in findings]
    excluded = [pattern for found in every for pattern in found["patterns"]]
    delayed = {pattern: found["delay"] for found in every if found["delay"] for pattern in found["patterns"]}
    accepted = {
        task: [*sweep.accept_leakage.get(task, ()), *(found["name"] for found in findings)]
        for task, findings in blocking.items()
    }
    choices: list[tuple[str, str, Any]] = []
    if excluded:
        choices.append(("To leave the codes out", "exclude", list(dict.fromkeys([*sweep.exclude, *excluded]))))
    if delayed:
        choices.append(("If they are known only later (shorten this if you know when)", "delay", sweep.delay | delayed))
    choices.append(("If it is no leak (the report will say so)", "accept_leakage", sweep.accept_leakage | accepted))
    lines.append("Put one of these lines into the sweep file, in place of that key if it is there, or pass its --set.")
    for purpose, key, value in choices:
        text = json.dumps(value, ensure_ascii=False)
        lines += [f"{purpose}:", f"  {key}: {text}", f"  --set {shlex.quote(f'{key}={text}')}"]
    return "\n".join(lines)


def _remedy(finding: dict[str, Any], cohort: Cohort, labels: Labels) -> str:
    if finding["kind"] == "history":
        return " Check that prediction times, and where records end, do not depend on the outcome."
    if not finding["example_rows"]:
        return ""
    places = (np.searchsorted(labels.subject_id, cohort.subject_id[row]) for row in finding["example_rows"])
    return (
        f" One pair is {' and '.join(labels.place(int(at)) for at in places)}. "
        "Give each patient one id, or set `splits` to a table that keeps a patient's ids in one split."
    )
