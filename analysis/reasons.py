"""What the chosen model goes by. `cachedsum run` works that out with the code behind `predict --explain`."""

import json

import pandas as pd

from .choice import chosen_model
from .findings import Findings
from .rendering import Table

FILE = "reasons.json"
_SHOWN = 15


def reasons(findings: Findings) -> Table | None:
    run, choice = findings.run, chosen_model(findings)
    if not choice or not run.folder.has_file(name := run.task_file(findings.task, FILE)):
        return None
    stored = json.loads(run.folder.read(name))
    if stored["trial_id"] != choice.trial_id:
        return None
    parts = ", ".join(f"{share:.0%} from {part}" for part, share in stored["parts"].items())
    caption = (
        f"Each one's share of all that moves the model's output, over {stored['rows']:,} tuning rows: {parts}. "
        "These are associations, and not causes."
    )
    columns = {"What": "{topic}", "Share": "{share:.1%}", "Chiefly through": "{statistic}", "More of it": "{direction}"}
    rows = pd.DataFrame(stored["reasons"][:_SHOWN]).dropna(axis="columns", how="all")
    columns = {heading: cell for heading, cell in columns.items() if cell.strip("{}").partition(":")[0] in rows}
    return Table("The main reasons for its predictions", caption, rows, columns)
