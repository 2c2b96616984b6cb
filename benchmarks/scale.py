"""Time and peak memory per stage on a synthetic cohort of MIMIC's size, and of a tenth of it."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.commands import watch
from benchmarks.inputs import MIMIC_CODES
from benchmarks.measuring import Row, one_process_per_core
from cachedsum.base.storage import Location
from cachedsum.data import writer
from tests.helpers import SMALL_MODERNBERT

SUBJECTS, MEDIAN_EVENTS = 35_550, 7_351
SHARD_SUBJECTS = 237  # about 2.4 million events
_MINUTE = 60_000_000


def _write_shard(root, number):
    """One event a minute, of codes with Zipf's frequencies; nearly half have a value. Returns the history lengths."""
    random = np.random.default_rng(number)
    lengths = random.lognormal(np.log(MEDIAN_EVENTS), 0.8, SHARD_SUBJECTS).astype(np.int64) + 1
    total = lengths.sum()
    code = (MIMIC_CODES ** random.random(total)).astype(np.int32) % MIMIC_CODES
    value = np.where(code % 2, (100 + 15 * random.standard_normal(total)).round(1), np.nan)
    minute = np.arange(total) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    subject = np.repeat(number * SHARD_SUBJECTS + np.arange(SHARD_SUBJECTS), lengths)
    codes = pa.DictionaryArray.from_arrays(code, [f"LAB//{220_000 + number}" for number in range(MIMIC_CODES)])
    writer.write_events(Location.parse(root / f"data/{number}.parquet"), subject, minute * _MINUTE, codes, value)
    return lengths


def _run(root, lengths, labels_per_subject, recommended=False):
    """Labels are spread evenly over each record. A baseline and a cached trial run for one epoch."""
    share = np.arange(1, labels_per_subject + 1) / labels_per_subject
    time = (lengths[:, None] * share).astype(np.int64).ravel() * _MINUTE
    subject = np.repeat(np.arange(len(lengths)), labels_per_subject)
    writer.write_labels(Location.parse(root), "task", subject, time, subject % 10 == 0)
    with tempfile.TemporaryDirectory() as scratch:
        sweep = {"data": str(root), "tasks": {"task": str(root / "labels/task")}, "cache": "cache"}
        sweep["summarizers"] = {"pooled": {"kind": "pooled", "model": SMALL_MODERNBERT}}
        sweep |= {"grid": {"N": 8, "S": 512, "seed": 0}, "training": {"max_epochs": 1}}
        if recommended:
            sweep["summarizers"] = {"recommended": {"kind": "live", "integration": "direct"}}
            sweep["grid"]["seed"] = [0, 1]  # so that both cores fit trees at once
        Path(scratch, "sweep.yaml").write_text(json.dumps(sweep))
        run = watch("run", f"{scratch}/sweep.yaml", "--out", f"{scratch}/run", memory=True)
    stage = f"{len(lengths):,} subjects, {lengths.sum() / 1e6:.0f} million events, {len(subject):,} labels"
    stage += ", `recommended`" * recommended
    measured = "; ".join(f"{name} {seconds:.0f} s, {run.peak_gb[name]:.1f} GB" for name, seconds in run.seconds.items())
    if (len(lengths), labels_per_subject) != (SUBJECTS, 1):
        return Row(stage, measured)
    if recommended:
        return Row(stage, measured, "8 GB", max(run.peak_gb.values()) < 8)
    return Row(stage, measured, "prepare: 3 min, 6 GB", run.seconds["prepare"] < 180 and run.peak_gb["prepare"] < 6)


def rows(data):
    with tempfile.TemporaryDirectory() as scratch:
        root, lengths = Path(scratch), []
        for subjects, label_counts in [(SUBJECTS // 10, [1]), (SUBJECTS, [1, 10])]:
            with one_process_per_core() as pool:
                shards = range(len(lengths), subjects // SHARD_SUBJECTS)
                lengths += pool.starmap(_write_shard, [(root, number) for number in shards])
            for labels_per_subject in label_counts:
                yield _run(root, np.concatenate(lengths), labels_per_subject)
            yield _run(root, np.concatenate(lengths), 1, recommended=True)
