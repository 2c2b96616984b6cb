"""An exported `recommended` model at work, in a new environment that has only numpy and onnxruntime."""

import json
import subprocess
import tempfile
import venv
from pathlib import Path

import cachedsum
from benchmarks.measuring import Row

_CLIENT = """
import json, os, statistics, time
from datetime import datetime, timedelta
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
from predictor import Predictor

model, seconds = Predictor(), []
patient = model.follow()
for minute in range(5000):
    now, started = datetime(2000, 1, 1) + timedelta(minutes=minute), time.perf_counter()
    patient.add(now, "HR", 80.0 + minute % 30)
    patient.predict(now)
    seconds.append(time.perf_counter() - started)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([statistics.median(seconds) * 1e3, sorted(seconds)[4950] * 1e3, int(peak.split()[1]) * 1024 / 1e6]))
"""


def measure(bundle):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        subprocess.run([f"{folder}/bin/pip", "install", "-q", "numpy", "onnxruntime"], check=True, capture_output=True)
        median, slow, megabytes = json.loads(
            subprocess.check_output([f"{folder}/bin/python", "-c", _CLIENT], cwd=bundle)
        )
    measured = f"{median:.2f} ms (99th percentile {slow:.2f}), in a process of {megabytes:.0f} MB"
    return Row(
        "One event and one prediction, on one core", measured, "under 1 ms and 150 MB", median < 1 and megabytes < 150
    )


def rows(data):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        cachedsum.import_physionet2012(data / "physionet2012", home / "meds")
        overrides = {
            "data": home / "meds",
            "tasks": {"task": home / "meds/labels"},
            "cache": home / "cache",
            "grid.seed": 0,
        }
        run = cachedsum.run("recommended", home / "run", overrides, quiet=True).folder
        yield measure(cachedsum.export(run, home / "bundle"))
