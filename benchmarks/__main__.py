"""Every CPU benchmark, with its target. docs/speed.md has the figures.

python -m benchmarks DATA [encoding precision training sweeps scale growth hourly importing serving]

DATA holds mimic-iv-demo/, physionet2012/ and physionet2019/, as docs/development.md describes.
"""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.measuring import HEADER
from cachedsum.distributed.session import WORKER_ENVIRONMENT, environment

PARTS = ("encoding", "precision", "training", "sweeps", "scale", "growth", "hourly", "importing", "serving")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS)
    options = parser.parse_args()
    print(HEADER)
    # The baselines get the allocator settings of cachedsum's workers too.
    with environment(WORKER_ENVIRONMENT):
        for part in options.parts:
            for row in import_module(f"benchmarks.{part}").rows(options.data.resolve()):
                print(row, flush=True)
