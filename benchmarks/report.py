"""How long `cachedsum report` takes for the paper's 252 trials, and for a million held-out rows.

python -m benchmarks.report
"""

import subprocess
import sys
import tempfile
import time

from benchmarks.simulated_run import write_simulated_run


def report_seconds(run):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "cachedsum", "report", run], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


ONE_CELL = {"grid": {"N": 8}, "oracle": None, "scores": ["weak", "strong"], "subgroups": ["sex", "age"]}


def main():
    for name, rows, overrides in [("252 trials", 3_500, ()), ("252 trials", 35_000, ()), ("6 trials", 10**6, ONE_CELL)]:
        with tempfile.TemporaryDirectory() as folder:
            seconds = report_seconds(write_simulated_run(folder, rows, overrides))
            print(f"{name}, {rows:,} rows: {seconds:.1f} s; unchanged, {report_seconds(folder):.1f} s")


if __name__ == "__main__":
    main()
