"""Contributions in words: each row's main reasons, and what a model goes by overall."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from cachedsum.base.durations import HOUR
from cachedsum.bundle.contributions import SUMMARY, Contributions, contributions
from cachedsum.bundle.format import Bundle
from cachedsum.data.cohort import TaskData
from cachedsum.data.tables import STATIC
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.joined import Joined
from cachedsum.tabular.wording import number, statistic_title, statistic_value

_MAIN_REASONS, _TOPICS_KEPT = 10, 50
_REST, _RARE = "All other reasons", "Rare codes"
_CLEAR_CORRELATION = 0.5


class Explanation(NamedTuple):
    base: float
    reasons: list[dict[str, Any]]
    """Each has its `reason` and its `contribution`, the largest first."""


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def explain(bundle: Bundle, data: TaskData, summaries: list[np.ndarray | None]) -> list[Explanation]:
    """Where the summary has no statistics, every event of the tail is listed."""
    explanations, numbers = [], {code: at for at, code in enumerate(data.cohort.codes)}
    most = _MAIN_REASONS if isinstance(bundle.summarizer, FromTable | Joined) else None
    for found in contributions(bundle, data, summaries):
        for at, amounts in enumerate(np.hstack([found.of_columns, found.of_events])):
            order, reasons = np.argsort(-abs(amounts), kind="stable")[: np.count_nonzero(amounts)], []
            for column in order[:most].tolist():
                if (back := column - len(found.columns)) >= 0:
                    text = _event_text(found.tails, at, back)
                else:
                    text = _statistic_text(bundle, data, numbers, found, at, column)
                reasons.append({"reason": _capitalised(text), "contribution": float(amounts[column])})
            if len(order) > len(reasons):
                reasons.append({"reason": _REST, "contribution": float(amounts[order[len(reasons) :]].sum())})
            explanations.append(Explanation(float(found.base[at]), reasons))
    return explanations


def _event_text(tails: TaskData, row: int, back: int) -> str:
    event = tails.cohort.end[row] - 1 - back
    time, value = int(tails.raw.time[event]), tails.raw.value[event]
    when = "" if time == STATIC else f", {number((tails.cohort.prediction_time[row] - time) / HOUR, 3)} hours earlier"
    return tails.descriptions[tails.events.code[event]] + when + ("" if np.isnan(value) else f": {number(value)}")


def _statistic_text(
    bundle: Bundle, data: TaskData, numbers: dict[str, int], found: Contributions, at: int, column: int
) -> str:
    (statistic, code), value = found.columns[column], float(found.statistics[at, column])
    if code is None:
        if statistic.startswith(SUMMARY):
            return statistic
        return f"{statistic_title(statistic)}: {statistic_value(statistic, value, 0, 1, np.empty(0))}"
    entry, history = bundle.vocabulary[code], slice(data.cohort.first[found.rows[at]], data.cohort.end[found.rows[at]])
    recorded = data.raw.value[history][data.events.code[history] == numbers.get(code, -1)]
    text = statistic_value(statistic, value, entry.centre or 0, entry.spread, recorded[~np.isnan(recorded)])
    return f"{entry.description}, {statistic_title(statistic)}: {text}"


def overall(bundle: Bundle, data: TaskData, summaries: list[np.ndarray | None]) -> dict[str, Any]:
    """By code, the share of all absolute contributions. Only codes that a report may name are named."""
    cohort, parts = data.cohort, list(contributions(bundle, data, summaries))
    names = np.where(cohort.can_be_named, np.array(data.descriptions, object), _RARE)
    name_of = dict(zip(cohort.codes, names, strict=True))
    of_columns = np.vstack([part.of_columns for part in parts])
    statistics, size = np.vstack([part.statistics for part in parts]), abs(of_columns).sum(axis=0)

    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(summaries)))
    leading: dict[str, int] = {}
    for column in np.argsort(-size, kind="stable").tolist():
        statistic, code = parts[0].columns[column]
        topic = name_of[code] if code else statistic_title(statistic)
        totals[topic] += of_columns[:, column]
        if code or not statistic.startswith(SUMMARY):
            leading.setdefault(topic, column)
    for part in parts:
        for at, back in zip(*np.nonzero(part.of_events), strict=True):
            code = part.tails.events.code[part.tails.cohort.end[at] - 1 - back]
            totals[names[code]][part.rows[at]] += part.of_events[at, back]

    sizes, reasons = {topic: float(abs(amounts).sum()) for topic, amounts in totals.items()}, []
    for topic in sorted(filter(sizes.get, sizes), key=lambda topic: -sizes[topic])[:_TOPICS_KEPT]:
        reason = {"topic": _capitalised(topic), "share": sizes[topic] / sum(sizes.values())}
        if (column := leading.get(topic, -1)) >= 0 and topic != _RARE:
            statistic, code = parts[0].columns[column]
            direction = (
                None if "classes" in bundle.about.label else _direction(statistics[:, column], of_columns[:, column])
            )
            reason |= {"statistic": statistic_title(statistic) if code else None, "direction": direction}
        reasons.append(reason)
    of_tail = sum(abs(part.of_events.sum(axis=1)).sum() for part in parts)
    of_summary = abs(of_columns.sum(axis=1)).sum()
    shares = {"the summary": of_summary, f"the last {bundle.about.events:,} events": of_tail}
    shares = {name: float(amount / (of_summary + of_tail)) for name, amount in shares.items() if amount}
    return {"trial_id": bundle.about.trial.trial_id, "rows": len(summaries), "parts": shares, "reasons": reasons}


def _direction(values: np.ndarray, amounts: np.ndarray) -> str | None:
    values, amounts = values[~np.isnan(values)], amounts[~np.isnan(values)]
    if len(values) < 2 or not np.ptp(values) or not np.ptp(amounts):
        return None
    correlation = np.corrcoef(values, amounts)[0, 1]
    if abs(correlation) < _CLEAR_CORRELATION:
        return "can do either"
    return "raises the prediction" if correlation > 0 else "lowers the prediction"
