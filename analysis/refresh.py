"""What each refresh period scores, and what it costs to keep up."""

import pandas as pd

from .findings import Findings
from .rendering import Table
from .wording import value_name

_COSTS = ("summaries_per_day", "summarised_events_per_day", "inference_ms")


def refresh(findings: Findings) -> Table | None:
    kinds = {name: entry["kind"] for name, entry in findings.run.manifest["summarizers"].items()}
    if not findings.best or not (any(findings.values("refresh_hours")) or "live" in kinds.values()):
        return None
    trials = pd.concat(
        findings.trials(**{axis: value for axis, value in best.items() if axis != "refresh_hours"})
        for best in findings.best_by_summarizer.values()
    )
    score = findings.measure.column
    rows = trials.groupby(["summarizer", "refresh_hours", "N"])[[score, *_COSTS]].mean().reset_index()
    rows["refresh"] = [
        "live" if kinds[name] == "live" and not hours else value_name("refresh_hours", hours)
        for name, hours in zip(rows.summarizer, rows.refresh_hours, strict=True)
    ]
    columns = {"Summarizer": "{summarizer}", "Refresh": "{refresh}", "N": "{N:d}"}
    columns |= {findings.measure.name: f"{{{score}:.3f}}", "Summaries a day": "{summaries_per_day:,.1f}"}
    columns |= {"Events summarised a day": "{summarised_events_per_day:,.0f}", "ms a prediction": "{inference_ms:.2f}"}
    caption = (
        "Held-out scores are means over seeds, with each summarizer's other choices as made on tuning. Costs are per "
        "patient and calendar day with a prediction. A live summary takes each event in once, and any other reads its "
        "whole window again. The time is the network's alone."
    )
    return Table("Score and cost by refresh period and N", caption, rows, columns)
