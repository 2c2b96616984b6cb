"""How long `cachedsum report` takes for the paper's 252 trials, and for ten times the held-out rows.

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


def main():
    smallest_seconds = None
    for rows in (3_500, 35_000):
        with tempfile.TemporaryDirectory() as folder:
            seconds = report_seconds(write_simulated_run(folder, rows))
            smallest_seconds = smallest_seconds or seconds
            ratio, unchanged = seconds / smallest_seconds, report_seconds(folder)
            print(f"{rows:,} rows: {seconds:.1f} s ({ratio:.1f}x); unchanged, {unchanged:.1f} s")


if __name__ == "__main__":
    main()
