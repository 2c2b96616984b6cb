"""Small data sets, and ways to run the product on them."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import analysis
from cachedsum.base.storage import Location
from cachedsum.data import synthetic
from cachedsum.data.descriptions import Glossary
from cachedsum.data.labels import LabelFormat, read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.prepared import PreparedTask, prepare_shard
from cachedsum.data.splits import find_splits
from cachedsum.data.windows import WHOLE, Depth

SMALL_MODERNBERT = "ibm-granite/granite-embedding-small-english-r2"
SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
CACHEDSUM = str(Path(sys.executable).with_name("cachedsum"))
FIRST_SUBJECT = 7_654_300
EVENTS = pa.schema(
    {"subject_id": pa.int64(), "time": pa.timestamp("us"), "code": pa.string(), "numeric_value": pa.float32()}
)
LABELS = pa.schema({"subject_id": pa.int64(), "prediction_time": pa.timestamp("us"), "boolean_value": pa.bool_()})


def at(minute):
    return None if minute is None else datetime(2100, 1, 1) + timedelta(minutes=int(minute))


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def table_of(rows, schema):
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def random_records(seed, subjects=15):
    """Events and labels with static rows, ties, empty histories, several labels, and cutoffs on an event's time."""
    random = np.random.default_rng(seed)
    events, labels = [], []
    for subject in range(FIRST_SUBJECT, FIRST_SUBJECT + subjects):
        minutes = [None] * random.integers(3) + sorted(random.integers(5, 30, random.integers(1, 40)))
        for minute in minutes:
            value = random.choice([None, np.inf, *random.normal(50, 10, 6).round(1)])
            events.append((subject, at(minute), f"CODE//{random.integers(3 + subject % 9)}", value))
        cutoffs = random.choice(32, random.integers(1, 4), replace=False)
        labels += [(subject, at(minute), bool((subject // 3 + number) % 2)) for number, minute in enumerate(cutoffs)]
    return events, labels


def split_of(subject):
    return ("train", "tuning", "held_out")[subject % 3]


def write_meds(root, events, labels, shards=1, splits=True):
    for shard in range(shards):
        write(root / f"data/{shard}.parquet", table_of([row for row in events if row[0] % shards == shard], EVENTS))
    write(root / "labels/0.parquet", table_of(labels, LABELS))
    if splits:
        subjects = sorted({row[0] for row in events})
        table = pa.table({"subject_id": subjects, "split": list(map(split_of, subjects))})
        write(root / "metadata/subject_splits.parquet", table)
    return root


def prepared_task(root, cache, labels=None, depth=(512, 768), splits=None, **options):
    dataset = Dataset.open(Location.parse(root))
    rows = read_labels("task", Location.parse(labels or root / "labels"), LabelFormat(subjects=dataset.subject_map()))
    found = find_splits(dataset, splits and Location.parse(splits))
    return PreparedTask("task", dataset, rows, found, Depth(*depth), Location.parse(cache), **options)


def prepared_histories(root, cache, **options):
    """What the Ray Data stage does, in this process."""
    task = prepared_task(root, cache, **options)
    for shard in task.missing_shards():
        prepare_shard([task], shard)
    cohort = task.load_cohort()
    return task.histories(cohort, Glossary.load(task.dataset, []).describe(cohort.codes).texts)


def prepare(root, cache, **options):
    return prepared_histories(root, cache, **options).load(WHOLE)


def small_sweep(home, **changes):
    """12 quick trials on 400 synthetic subjects."""
    if not (home / "meds").exists():
        synthetic.write_synthetic_cohort(Location.parse(home / "meds"), 400)
    sweep = {
        "name": "small",
        "data": "meds",
        "tasks": {"outcome": "meds/labels/deterioration"},
        "cache": "cache",
        "summarizers": {"pooled": {"kind": "pooled", "model": SMALL_MODERNBERT}},
        "grid": {
            "N": [4],
            "S": [24],
            "integration": ["film", "token"],
            "source": ["recent", "distant"],
            "seed": [0, 1],
        },
        "oracle": {"S": [24]},
        "model": {"width": 16},
        "training": {"learning_rate": 0.01, "batch_size": 32, "max_epochs": 8},
    }
    (home / "sweep.yaml").write_text(yaml.safe_dump(sweep | changes))
    return home / "sweep.yaml"


def cachedsum_cli(*arguments, cwd=None, env=None):
    command = [CACHEDSUM, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600)


def predictions(run):
    """Each finished trial's held-out probabilities."""
    run = analysis.load(str(run))
    return {trial: run.predictions(trial).predicted_boolean_probability.tolist() for trial in run.select().trial_id}


def examples(page, language):
    """The code blocks of a page of the manual."""
    text = (Path(__file__).parents[1] / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


@contextmanager
def tensorboard_on(run, trials):
    """The address of a TensorBoard, once it has the curves of this many trials."""

    def has_loaded():
        with suppress(OSError), urllib.request.urlopen(f"{address}/data/plugin/scalars/tags") as response:
            return len(json.load(response)) >= trials

    address = f"http://127.0.0.1:{(port := free_port())}"
    # The fast loader asks cloud metadata addresses for credentials.
    options = ["--logdir", run, "--host", "127.0.0.1", "--port", str(port), "--load_fast=false"]
    with subprocess.Popen([sys.executable, "-m", "tensorboard.main", *options]) as server:
        try:
            wait_for(has_loaded, 90)
            yield address
        finally:
            server.terminate()


def assert_reasons_add_up(rows):
    """To the log-odds, to the numeric prediction, or to the top class's logit less the mean of all."""
    predicted = np.stack(rows.filter(regex="probabilit|predicted_float").iloc[:, 0])
    if "boolean_value" in rows:
        predicted = np.log(predicted / (1 - predicted))
    elif "categorical_value" in rows:
        predicted = np.log(predicted).max(axis=1) - np.log(predicted).mean(axis=1)
    totals = [sum(reason["contribution"] for reason in reasons) for reasons in rows.reasons]
    assert (rows.base_output + totals).tolist() == pytest.approx(predicted, abs=2e-4)
