"""What `ward` takes with twice the stays of PhysioNet 2019, and with stays that are ten times as long."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cachedsum
from benchmarks.measuring import Row
from benchmarks.physionet2019 import run_ward

SHORT_RUN_SHARDS = 2


def _copies(meds, target, count, shards, is_longer):
    """Each stay several times, one after another or as further stays. The copies' values are changed a little."""
    labels, random = pd.read_parquet(meds / "labels/sepsis"), np.random.default_rng(0)
    length = labels.groupby("subject_id").prediction_time.max() - pd.Timestamp("2000")

    def copy(rows, time, number):
        if is_longer:
            return rows.assign(**{time: rows[time] + number * rows.subject_id.map(length)})
        if number and "boolean_value" in rows:  # else trees would go on learning each stay's label from its twin
            rows = rows.assign(boolean_value=False)
        return rows.assign(subject_id=rows.subject_id + number * 1_000_000)

    for folder in ("data", "labels/sepsis"):
        (target / folder).mkdir(parents=True)
    for file in sorted(meds.glob("data/*.parquet"))[:shards]:
        events = pd.read_parquet(file)
        rows = labels[labels.subject_id.isin(events.subject_id)]
        events = pd.concat(
            copy(events.dropna() if number and is_longer else events, "time", number) for number in range(count)
        )
        events["numeric_value"] *= random.normal(1, 0.02, len(events)).astype(np.float32)
        events.to_parquet(target / "data" / file.name, index=False)
        rows = pd.concat(copy(rows, "prediction_time", number) for number in range(count))
        rows.to_parquet(target / "labels/sepsis" / file.name, index=False)
    return target


def rows(data):
    with tempfile.TemporaryDirectory() as scratch:
        home, seeds = Path(scratch), "grid.seed=[0, 1]"
        cachedsum.import_physionet2019(data / "physionet2019", meds := home / "meds")
        short, long = (
            run_ward(_copies(meds, home / f"{times}", times, SHORT_RUN_SHARDS, True), home / f"run{times}", seeds).total
            for times in (1, 10)
        )
        measured = f"{long / short:.1f}x ({long:.0f} s against {short:.0f} s)"
        yield Row("`ward` on 2,000 stays, ten times as long", measured, "12x", long <= 12 * short)
        twice = run_ward(_copies(meds, home / "twice", 2, None, False), home / "run", seeds)
        peak = max(twice.peak_gb.values())
        yield Row("`ward` on twice the stays, two seeds", f"{twice.total:.0f} s, {peak:.1f} GB", "8 GB", peak < 8)
