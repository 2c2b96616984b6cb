"""What ten times the shards, and ten times the trials, cost."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.commands import watch
from benchmarks.measuring import Row
from cachedsum.base.storage import Location
from cachedsum.data import writer

SUBJECTS_PER_SHARD, EVENTS = 4, 200


def _run(home, shards, trials):
    """The seconds of each step, as the run records them."""
    random, root = np.random.default_rng(0), Location.parse(home / "meds")
    subjects = np.arange(shards * SUBJECTS_PER_SHARD)
    for number, of_shard in enumerate(np.split(subjects, shards)):
        subject, time = np.repeat(of_shard, EVENTS), np.tile(np.arange(EVENTS), len(of_shard))
        codes = pa.array([f"LAB//{code}" for code in random.integers(50, size=len(time))])
        writer.write_events(root / f"data/{number}.parquet", subject, time, codes, random.normal(size=len(time)))
    writer.write_labels(root, "task", subjects, np.full(len(subjects), EVENTS), random.random(len(subjects)) < 0.3)
    sweep = {"data": "meds", "tasks": {"task": "meds/labels/task"}, "cache": "cache", "summarizers": {}}
    sweep |= {"grid": {"N": 4, "seed": list(range(trials))}, "model": {"width": 16}, "training": {"max_epochs": 1}}
    (home / "sweep.yaml").write_text(json.dumps(sweep))
    watch("run", home / "sweep.yaml", "--out", home / "run")
    return json.loads((home / "run/run.json").read_text())["seconds"]


def _row(stage, small, large):
    return Row(stage, f"{large / small:.1f}x ({large:.1f} s against {small:.1f} s)", "12x", large <= 12 * small)


def rows(data):
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (_run(Path(scratch, f"shards{count}"), count, 1)["prepare"] for count in (300, 3_000))
        yield _row("Preparing 3,000 small shards against 300", few, many)
        few, many = (_run(Path(scratch, f"trials{count}"), 50, count)["train"] for count in (100, 1_000))
        yield _row("Training 1,000 tiny trials against 100", few, many)
