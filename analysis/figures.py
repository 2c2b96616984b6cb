"""The report's figures. Each drawing takes a task's findings, and gives its caption, or None if it has no data."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from . import search
from .budgets import COSTS, best_by_budget, models
from .charts import LINE_STYLES, Chart, chart_of
from .findings import Findings
from .wording import ALL, axis_statement, configuration_name

_ARM_STYLES: dict[str, dict[str, Any]] = {
    "baseline": {"color": "#666666", "marker": "s"},
    "cached": LINE_STYLES[0],
    "oracle": {"color": "#D55E00", "marker": "^"},
}
_INTERVALS = "Bars are 95% intervals over subjects and seeds; a filled marker is significant after Holm's adjustment."


def _n_axis(axes: Axes, findings: Findings) -> None:
    values = findings.values("N", "baseline")
    axes.set_xscale("log", base=2)
    axes.set_xticks(values, list(map(str, values)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="N, the recent events that the model reads", xlim=(values[0] / 1.3, values[-1] * 1.3))


def _differences(axes: Axes, x: np.ndarray, rows: pd.DataFrame, label: str, joined: bool = True, **style: Any) -> None:
    axes.vlines(x, rows.ci_low, rows.ci_high, color=style["color"], linewidth=1.4)
    axes.plot(x, rows.estimate, linestyle="-" if joined else "none", markerfacecolor="white", label=label, **style)
    significant = rows.verdict.isin(["better", "worse"]).to_numpy()
    axes.plot(x[significant], rows.estimate[significant], linestyle="none", **style)


def _zero_band(axes: Axes, findings: Findings) -> None:
    axes.axhspan(-findings.scaled_margin, findings.scaled_margin, color="#000000", alpha=0.06, linewidth=0)
    axes.axhline(0, color="#444444", linewidth=0.8)


def _means(axes: Axes, findings: Findings, selection: dict[str, Any], label: str, **style: Any) -> pd.Series:
    trials, column = findings.trials(**selection), findings.measure.column
    means = trials.groupby("N")[column].mean()
    if len(means):
        axes.plot(means.index.to_numpy(float), means.to_numpy(), label=label, **style)
        axes.scatter(trials.N.to_numpy(float), trials[column], s=9, color=style["color"], alpha=0.35, linewidths=0)
    axes.set_ylabel(f"Held-out {findings.measure.name}")
    return means


def _gain_label(findings: Findings) -> str:
    name = findings.measure.name
    return f"Gain in {name} over the baseline" if findings.measure.sign > 0 else f"Change in {name} (lower is better)"


def _has_scores(findings: Findings) -> bool:
    return bool(findings.done[findings.measure.column].notna().any())


def _gain(axes: Axes, findings: Findings) -> str | None:
    if findings.gain.empty or findings.gain.estimate.isna().all():
        return None
    groups = findings.gain.groupby("summarizer", sort=False)
    for number, ((summarizer, rows), style) in enumerate(zip(groups, itertools.cycle(LINE_STYLES))):
        shift = 1.06 ** (number - (len(groups) - 1) / 2)
        label = configuration_name(findings.best_by_summarizer[summarizer])
        _differences(axes, rows.N.to_numpy(float) * shift, rows, label, **style)
    _zero_band(axes, findings)
    _n_axis(axes, findings)
    axes.set_ylabel(_gain_label(findings))
    return f"Gain from a cached summary, by N. {_INTERVALS} The grey band is the margin of equivalence."


def _arms(axes: Axes, findings: Findings) -> str | None:
    if not _has_scores(findings):
        return None
    _means(axes, findings, findings.baseline, "Baseline", **_ARM_STYLES["baseline"])
    for (name, best), style in zip(findings.best_by_summarizer.items(), itertools.cycle(LINE_STYLES)):
        label = f"Cached ({name})" if "summarizer" in findings.varied else "Cached summary"
        _means(axes, findings, best, label, **style)
    tails = findings.values("N", "oracle")
    for size, line in zip(findings.values("S", "oracle"), itertools.cycle(["--", ":", "-."])):
        events = "whole history" if size == ALL else f"{tails[0] + size if len(tails) == 1 else f'N + {size}'} events"
        oracle = findings.tuned(arm="oracle", S=size)
        means = _means(axes, findings, oracle, f"Oracle ({events})", linestyle=line, **_ARM_STYLES["oracle"])
        if len(means) == 1:
            axes.axhline(means.iloc[0], color=_ARM_STYLES["oracle"]["color"], linestyle=line, linewidth=1)
    _n_axis(axes, findings)
    return "Baseline, cached summary (as chosen on tuning) and oracle. Lines are means; small dots are single seeds."


def _along(axis: str, title: str, axes: Axes, findings: Findings) -> str | None:
    """The score by N for each value of one design axis, with the others as in the best configuration."""
    if axis not in findings.varied or findings.best is None or not _has_scores(findings):
        return None
    drawn = [
        _means(axes, findings, findings.best | {axis: value}, axis_statement(axis, value), **style)
        for value, style in zip(findings.values(axis), itertools.cycle(LINE_STYLES))
    ]
    if sum(len(means) > 0 for means in drawn) < 2:  # the other values belong to other summarizers
        return None
    _means(axes, findings, findings.baseline, "baseline", linestyle=":", **_ARM_STYLES["baseline"])
    _n_axis(axes, findings)
    return f"{title}, with the other choices as made on tuning. Lines are means; small dots are single seeds."


def _history(axes: Axes, findings: Findings) -> str | None:
    rows = findings.by_history
    if rows.empty or rows.ci_low.isna().all():
        return None
    _differences(axes, np.arange(len(rows)), rows, "", joined=False, **_ARM_STYLES["cached"])
    _zero_band(axes, findings)
    axes.set_xticks(np.arange(len(rows)), rows.history.tolist())
    axes.set(xlabel="Events in the history", ylabel=_gain_label(findings), xlim=(-0.5, len(rows) - 0.5))
    return f"Gain at N = {rows.N.iloc[0]}, by the length of the history. {_INTERVALS}"


def _against_cost(cost: str, axes: Axes, findings: Findings) -> str | None:
    points, best = models(findings).dropna(subset="score"), best_by_budget(findings)
    if points.empty or best.empty:
        return None
    for arm, style in _ARM_STYLES.items():
        if len(of_arm := points[points.arm == arm]):
            axes.plot(of_arm[cost], of_arm.score, linestyle="none", label=arm.capitalize(), alpha=0.75, **style)
    best = best[best.cost == cost]
    ring = {"marker": "o", "markersize": 13, "markerfacecolor": "none", "color": "#1c1c1c", "linestyle": "none"}
    axes.plot(best[cost], best.score, label="Best for a budget", **ring)  # type: ignore[arg-type]
    resource, unit = COSTS[cost]
    axes.set(xscale="log", xlabel=f"{resource} of one prediction ({unit})", ylabel=f"Held-out {findings.measure.name}")
    wide = points[cost].max() / points[cost].min() > 4
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if wide else MaxNLocator(5))
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,g}")
    axes.xaxis.set_minor_locator(NullLocator())
    return f"Each configuration against its measured {resource.lower()}. Rings mark the choices, made on tuning."


def _search_progress(axes: Axes, findings: Findings) -> str | None:
    trials = search.searched(findings).dropna(subset="tuning")
    if trials.empty:
        return None
    for arm, group in trials.astype({"number": float}).groupby("arm", sort=False):
        style, done, pruned = _ARM_STYLES[str(arm)], group[group.status == "done"], group[group.status == "pruned"]
        axes.step(group.number, group.best, where="post", color=style["color"], label=str(arm).capitalize())
        axes.plot(done.number, done.tuning, linestyle="none", markersize=5, **style)
        axes.plot(pruned.number, pruned.tuning, linestyle="none", markersize=4, markerfacecolor="white", **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Search trial", ylabel=f"Tuning {findings.criterion_of(trials).name}")
    return "How the search went. Lines are the best score so far; hollow markers are trials that were pruned."


_OF_ANY_RUN = ("memory", "latency", "search")
DRAWINGS: dict[str, Callable[[Axes, Findings], str | None]] = {
    "gain": _gain,
    "arms": _arms,
    "size": partial(_along, "S", "Summary length S against N"),
    "integration": partial(_along, "integration", "Ways to integrate the summary"),
    "source": partial(_along, "source", "Recent against distant history"),
    "refresh": partial(_along, "refresh_hours", "Refresh period against N"),
    "history": _history,
    "memory": partial(_against_cost, "inference_kb"),
    "latency": partial(_against_cost, "inference_ms"),
    "search": _search_progress,
}


def draw(name: str, findings: Findings) -> Chart | None:
    if findings.run.is_search and name not in _OF_ANY_RUN:
        return None
    return chart_of(lambda axes: DRAWINGS[name](axes, findings))
