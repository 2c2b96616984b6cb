"""Write the archive of what one release stores, from made-up data. `tests/test_released.py` opens it.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make.py tests/released/COMMIT.tar.xz

An archive is made once, with the release that it is named after, and is never changed.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import analysis
import cachedsum
from cachedsum.data.synthetic import Location, write_synthetic_cohort

SWEEP = """
name: released
data: meds
cache: cache
tasks: {outcome: meds/labels/outcome, amount: meds/labels/amount}
summarizers:
  pooled: {kind: pooled, model: sentence-transformers/all-MiniLM-L6-v2}
  stats: {kind: stats, integration: token}
  learned: {kind: learned, S: all, integration: direct}
grid: {N: 4, S: 24, seed: 0}
model: {width: 8}
training: {max_epochs: 2, learning_rate: 0.01}
"""


def write_tables():
    write_synthetic_cohort(Location.parse("synthetic"), 201)
    events, labels = pd.read_parquet("synthetic/data"), pd.read_parquet("synthetic/labels/deterioration")
    shutil.rmtree("synthetic")
    for table in (events, labels):
        table["subject_id"] = "P" + table.subject_id.astype(str)
    events.groupby("subject_id").tail(40).to_csv("events.csv", index=False)
    labels.to_csv("outcome.csv", index=False)
    amount = 50 + 10 * labels.pop("boolean_value") + np.random.default_rng(0).normal(0, 8, len(labels))
    labels.assign(float_value=amount).to_csv("amount.csv", index=False)


def store_everything():
    cachedsum.import_csv("events.csv", "meds", ["outcome.csv", "amount.csv"])
    Path("sweep.yaml").write_text(SWEEP)
    cachedsum.run("sweep.yaml", "run")
    run = analysis.load("run")
    analysis.comparisons(run).to_parquet("comparisons.parquet")
    for task, name in [("outcome", "pooled"), ("outcome", "stats"), ("outcome", "learned"), ("amount", "stats")]:
        [trial_id] = run.select(task=task, summarizer=name).trial_id
        bundle = cachedsum.export("run", f"bundles/{task}-{name}", trial_id)
        cachedsum.predict(bundle, "meds", f"{task}.csv", f"predicted/{task}-{name}.parquet")
    cachedsum.summarize("bundles/outcome-learned", "meds", "outcome.csv", "summaries.parquet")
    # Tune's folder names the machine, and the report is made anew by every release.
    for folder in ("run/tune", "run/report"):
        shutil.rmtree(folder)


def main():
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="released-") as home:
        os.chdir(home)
        write_tables()
        store_everything()
        with tarfile.open(archive, "w:xz") as tar:
            for name in sorted(os.listdir()):
                tar.add(name, filter=lambda member: member.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main()
