"""Which model to serve within a budget of memory or time."""

from typing import Any

import numpy as np
import pandas as pd

from .findings import DESIGN_AXES, Findings
from .rendering import Table
from .run import AXES, SERVED_ARMS
from .wording import axis_statement, configuration_name

COSTS = {"inference_kb": ("Memory", "KB"), "inference_ms": ("Latency", "ms")}
_STEPS = (1, 1.5, 2, 3, 5, 7)


def models(findings: Findings) -> pd.DataFrame:
    """One row per baseline, cached or oracle configuration, with its scores and costs over the seeds."""
    done = findings.trials(arm=SERVED_ARMS)
    _, column, sign = findings.criterion_of(done)
    done = done.assign(merit=sign * done[column], tuning=done[column], score=done[findings.measure.column])
    how = dict.fromkeys(("merit", "tuning", "score"), "mean") | dict.fromkeys(COSTS, "min")
    rows = done.groupby([axis for axis in AXES if axis != "seed"], dropna=False).agg(how).reset_index()
    rows = rows.dropna(subset=[*COSTS, "N"])
    if findings.folds and findings.run.is_search:  # whose winners differ between the folds
        rows = rows[rows.arm == "oracle"]
    return rows.assign(model=[_name(findings, row) for row in rows.to_dict("records")])


def _name(findings: Findings, row: Any) -> str:
    name = f"Baseline, N={row['N']}"
    if row["arm"] == "oracle":
        name = f"Oracle, {findings.oracle_events(row['N'], row['S']):,} events"
    elif row["arm"] == "cached":
        name = f"N={row['N']}, {configuration_name({axis: row[axis] for axis in DESIGN_AXES})}"
    return ", ".join([name, *(axis_statement(axis, row[axis]) for axis in findings.varied_settings)])


def best_by_budget(findings: Findings) -> pd.DataFrame:
    """Round budgets in rising order. One is listed only if it allows a better model on `tuning` than the last."""
    candidates, rows = models(findings), []
    for cost, (resource, unit) in COSTS.items() if len(candidates) > 1 else ():
        powers = np.arange(np.floor(np.log10(candidates[cost].min())), np.log10(candidates[cost].max()) + 1)
        last = None
        for budget in np.outer(10**powers, _STEPS).ravel().round(6):
            within = candidates[candidates[cost] <= budget]
            if len(within) and (best := within.merit.idxmax()) != last:
                limit = {"cost": cost, "budget": budget, "limit": f"{resource} up to {budget:,g} {unit}"}
                rows.append(limit | within.loc[best].to_dict())
                last = best
    return pd.DataFrame(rows)


def budgets(findings: Findings) -> Table:
    columns = {"Budget": "{limit}", "Best on tuning": "{model}"}
    columns |= {"KB": "{inference_kb:,.0f}", "ms": "{inference_ms:.2f}", "Tuning": "{tuning:.3f}"}
    columns |= {f"Held-out {findings.measure.name}": "{score:.3f}"}
    caption = (
        "One prediction in PyTorch on one CPU thread of a worker: the peak of its weights and activations, and its "
        "best time. Making the summary is not counted, as that is done offline."
    )
    return Table("The best model for each budget", caption, best_by_budget(findings), columns)
