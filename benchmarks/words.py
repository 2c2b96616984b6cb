"""What a language model adds to `recommended`, cross-validated; and how much longer the run takes.

    python -m benchmarks.words MEDS LABELS FOLDER [KEY=VALUE ...]

Each sweep starts with an empty cache.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import analysis
import cachedsum
from analysis.measures import independent_units
from analysis.paired import PairedTest
from benchmarks.measuring import timed


def scores_by_seed(folder):
    """The cached model's pooled AUROC, and each subject's influence on it."""
    run = analysis.load(folder)
    rows, trials = run.held_out("task"), run.pooled(arm="cached").sort_values("seed").trial_id
    scoring = run.measure().scoring(rows.boolean_value.to_numpy(), independent_units(rows))
    areas, influence = zip(*map(scoring.score, run.prediction_arrays("task", trials)), strict=True)
    return np.array(areas), np.array(influence), scoring.limiting_subjects


def main():
    data, labels, folder, *changes = sys.argv[1:]
    seconds, scores = {}, {}
    for sweep in ("recommended", "words"):
        out = Path(folder, sweep)
        given = [f"data={data}", f"tasks.task={labels}", f"cache={out}-cache", "folds=5"]
        given += [change for change in changes if sweep == "words" or not change.startswith("summarizers.")]
        seconds[sweep] = timed(cachedsum.run, sweep, out, given)[0]
        scores[sweep] = scores_by_seed(out)
    (plain, of_plain, limiting), (joined, of_joined, _) = scores.values()
    test = PairedTest.of(joined - plain, of_joined - of_plain, limiting)
    print(pd.DataFrame({"AUROC": [plain.mean(), joined.mean()], "seconds": seconds.values()}, list(seconds)))
    print("Difference: {:+.4f} [{:+.4f}, {:+.4f}]".format(test.estimate, *test.interval))


if __name__ == "__main__":
    main()
