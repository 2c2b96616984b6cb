"""`import csv` against the same conversion in pandas, on a made-up long table with text ids and mixed values."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import cachedsum
from benchmarks.measuring import one_process_per_core, speed_up, timed

TURNS_BY_MILLIONS_OF_ROWS = {2: 5, 20: 1}


def write_table(file, millions):
    random, size = np.random.default_rng(0), 1_000_000
    ids, codes = (
        pa.array([f"{prefix}{number}" for number in range(count)])
        for prefix, count in [("MRN", 35_000), ("LAB//", 7_000)]
    )
    values = pa.array([*map(str, random.normal(80, 20, 5_000).round(1)), "normal", "refused"])
    schema = pa.schema({"subject_id": "string", "time": "timestamp[s]", "code": "string", "value": "string"})
    with csv.CSVWriter(file, schema) as writer:
        for _ in range(millions):
            subject, code, value = (pool.take(random.integers(len(pool), size=size)) for pool in (ids, codes, values))
            writer.write_table(
                pa.table(
                    [subject, 1_700_000_000 + 60 * random.integers(500_000, size=size), code, value], schema=schema
                )
            )


def with_pandas(file, root):
    events = pd.read_csv(file, engine="pyarrow", dtype={"value": "string"})
    events["subject_id"], ids = pd.factorize(events.subject_id, sort=True)
    events["numeric_value"] = pd.to_numeric(events.value, errors="coerce").astype("float32")
    events["text_value"] = events.pop("value").where(events.numeric_value.isna())
    root.mkdir()
    events.sort_values(["subject_id", "time"], kind="stable").to_parquet(
        root / "0.parquet", compression="zstd", index=False
    )
    ids.to_frame().to_parquet(root / "map.parquet")


def _measured(work, file, root):
    seconds = timed(work, file, root)[0]
    # The peak that getrusage gives would be the parent process's.
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def _in_new_process(work, file):
    with tempfile.TemporaryDirectory() as scratch, one_process_per_core() as pool:
        return pool.apply(_measured, [work, file, Path(scratch) / "meds"])


def rows(data):
    for millions, turns in TURNS_BY_MILLIONS_OF_ROWS.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_table(file := Path(scratch) / "events.csv", millions)
            results = [
                [_in_new_process(work, file) for work in (cachedsum.import_csv, with_pandas)] for _ in range(turns)
            ]
        (ours, our_gb), (plain, plain_gb) = np.median(results, axis=0)
        yield speed_up(
            f"`import csv`, {millions} million rows", ours, plain, 3, f"; {our_gb:.1f} GB against {plain_gb:.1f}"
        )
