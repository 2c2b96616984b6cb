"""Whole sweeps on the MIMIC-IV demo, through the command line."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import watch
from benchmarks.measuring import CORES, Row, speed_up
from tests.helpers import SMALL_MODERNBERT


def _write_sweep(file, mimic, **settings):
    task = {"short_stay": str(mimic / "labels/icu_stay_ends_within_3d")}
    settings["resources"] = {"precision": "float32"}  # as the reference has it
    file.write_text(json.dumps({"data": str(mimic), "tasks": task, "cache": f"{file.stem}-cache", **settings}))
    return file


def _estimate(sweep):
    output = watch("plan", sweep, "--json", "--set", f"cache={sweep.with_suffix('.plan')}").output
    plan = json.loads(output[output.index("{") :])
    return plan["estimated_training_seconds"] + sum(cost["estimated_seconds"] for cost in plan["summarizers"].values())


def _plan_row(name, sweep, run):
    estimate, actual = _estimate(sweep), run.seconds["encode"] + run.seconds["train"]
    measured = f"{estimate:.0f} s for {actual:.0f} s"
    return Row(f"`plan`'s estimate, {name}", measured, "within a factor of 2", 0.5 <= estimate / actual <= 2)


def _cold_sweep(mimic, scratch):
    sweep = _write_sweep(
        scratch / "cold.yaml",
        mimic,
        summarizers={"text": {"kind": "text", "model": SMALL_MODERNBERT}},
        grid={"N": [8, 32, 128], "S": 16, "integration": ["film", "token"], "source": ["recent", "distant"]},
        training={"patience": 10},  # all ten epochs on both sides
    )
    ours = watch("run", sweep, "--out", scratch / "cold")
    baseline = watch(sweep, module="benchmarks.plain_sweep")
    yield speed_up("Whole sweep from a cold cache, 45 trials", ours.total, baseline.total, 3)
    yield _plan_row("45 trials with `text`", sweep, ours)


def _papers_grid(mimic, scratch):
    sweep = _write_sweep(
        scratch / "grid.yaml",
        mimic,
        descriptions=str(mimic / "item_names"),
        summarizers={"pooled": {"kind": "pooled", "model": SMALL_MODERNBERT}},
        grid={
            "N": [8, 16, 32, 64, 128, 256],
            "S": [128, 256, 512],
            "integration": ["film", "token"],
            "source": ["recent", "distant"],
        },
        oracle={"S": 256},
    )
    run = scratch / "grid"
    first = watch("run", sweep, "--out", run)
    results = pd.read_parquet(run / "results.parquet")
    stage = json.loads((run / "run.json").read_text())["seconds"]["train"]
    overhead = (stage * CORES - results.train_seconds.sum()) / len(results)
    measured = f"{overhead:.2f} s of a core (the whole sweep took {first.total:.0f} s)"
    yield Row(f"Overhead per trial, {len(results)} trials", measured, "under 0.3 s", overhead < 0.3)
    yield _plan_row("252 trials with `pooled`", sweep, first)
    again = watch("run", sweep, "--out", run).total
    yield Row("Running that sweep again", f"{again:.1f} s", "under 10 s", again < 10)


def rows(data):
    with tempfile.TemporaryDirectory() as scratch:
        yield from _cold_sweep(data / "mimic-iv-demo", Path(scratch))
        yield from _papers_grid(data / "mimic-iv-demo", Path(scratch))
    seconds = watch("--help").total
    yield Row("`--help`", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)
