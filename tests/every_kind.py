"""One sweep with every summarizer, integration, control and kind of label, and the record of what it gives.

`python -m tests.every_kind` writes the record again. Do that only for a change that is meant to alter results.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import analysis
import cachedsum
from tests.helpers import SMALL_BERT, examples, small_sweep

RARE = "NOTE//one patient's own words"
RECORD = Path(__file__).with_name("every_kind.json")


def run_every_kind(home):
    (home / "my_summaries.py").write_text(examples("docs/summarizers.md", "python")[0])
    summarizers = yaml.safe_load(examples("docs/summarizers.md", "yaml")[0])["summarizers"] | {
        "learned": {"kind": "learned", "S": "all", "integration": "direct"},
        "stats": {"kind": "stats", "integration": "token"},
        "values": {"kind": "pooled", "model": SMALL_BERT, "values": True},
        "text": {"kind": "text", "model": SMALL_BERT, "S": 2, "source": "distant"},
    }
    tasks = {"outcome": "meds/labels/deterioration", "level": "level.csv", "amount": "amount.csv"}
    rules = {"exclude": "LAB//sodium", "delay": {"LAB//glucose": "2h"}}
    small_sweep(
        home, summarizers=summarizers, tasks=tasks, grid={"N": 4, "S": 24, "seed": 0}, oracle={"S": "all"}, **rules
    )

    events = pd.read_parquet(home / "meds/data/0.parquet")
    events.loc[events.index[events.subject_id.diff(-2) != 0][::100], "code"] = RARE
    is_finding = events.code.str.startswith("FINDING")
    events["text_value"] = np.where(
        is_finding, np.where(events.index % 50, "confirmed", "seen by " + events.subject_id.astype(str)), None
    )
    events.to_parquet(home / "meds/data/0.parquet")
    rows = pd.read_parquet(home / "meds/labels/deterioration").drop(columns="boolean_value")
    grave = events.code.isin(["FINDING//shock", "FINDING//intubation"]).groupby(events.subject_id).sum().to_numpy()
    rows.assign(label=np.array(["none", "one", "more", "more"])[grave]).to_csv(home / "level.csv", index=False)
    rows.assign(label=100 + 20 * grave + np.random.default_rng(0).normal(size=400)).to_csv(
        home / "amount.csv", index=False
    )

    controls = {"shuffled": True, "no_tail": True, "stale": 30, "logistic": True, "trees": True}
    changes = {"controls": controls, "training.max_epochs": 3, "resources.precision": "float32"}
    assert cachedsum.run(home / "sweep.yaml", home / "run", changes, quiet=True).status.complete
    return home


def first_predictions(run):
    """Per trial id, those of the first three held-out rows. A numeric label is in units of its spread."""
    record = {}
    for trial in run.select().itertuples():
        unit = run.manifest["tasks"][trial.task]["label"].get("spread", 1)
        record[trial.trial_id] = (
            (np.stack(run.predictions(trial.trial_id).iloc[:3, -1]) / unit).ravel().round(5).tolist()
        )
    return record


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record = first_predictions(analysis.load(run_every_kind(Path(folder)) / "run"))
    RECORD.write_text(
        "{\n" + ",\n".join(f'"{trial_id}": {json.dumps(values)}' for trial_id, values in record.items()) + "\n}\n"
    )
