"""The study of docs/results.md: train on one PhysioNet 2012 set and test on the other, both ways.

python -m benchmarks.physionet2012 SOURCE FOLDER

SOURCE holds sets a and b. FOLDER gets the MEDS root, the cache and the runs. Run again, it resumes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import analysis
import cachedsum

SUMMARIZERS = {
    "recommended": {"kind": "live"},
    "learned": {"kind": "learned", "S": "all"},
    "stats": {"kind": "stats", "S": "all"},
    "values": {
        "kind": "pooled",
        "model": "answerdotai/ModernBERT-base",
        "values": True,
        "S": 256,
        "integration": "film",
    },
    "paper": {"kind": "text", "model": "sentence-transformers/all-MiniLM-L6-v2", "S": 64, "integration": "film"},
}
CONTROLS = {"shuffled": True, "no_tail": True, "stale": 64, "logistic": True, "trees": True}


PERMUTATIONS = 8
LEARNED = {"arm": "cached", "summarizer": "learned"}
MODELS = {
    "8 events": {"arm": "baseline"},
    "8 events + `text`, the paper's": {"arm": "cached", "summarizer": "paper"},
    "8 events + `pooled` with values": {"arm": "cached", "summarizer": "values"},
    "8 events + `stats`": {"arm": "cached", "summarizer": "stats"},
    "8 events + `learned`": LEARNED,
    "`recommended`": {"arm": "cached", "summarizer": "recommended"},
    "Oracle, 264 events": {"arm": "oracle", "S": 256},
    "Oracle, whole history": {"arm": "oracle", "S": "all"},
    "Logistic regression, whole history": {"arm": "logistic"},
    "Boosted trees, whole history": {"arm": "trees"},
}
TWINS = {f"`learned`, {arm}": LEARNED | {"arm": arm} for arm in ("no_tail", "stale", "shuffled")}


def run(source, folder, trained, tested, name="", **changes):
    meds, splits = folder / "meds", folder / f"{trained}-to-{tested}.parquet"
    if not meds.exists():
        cachedsum.import_physionet2012(source, meds)
    parts = [
        pd.read_parquet(meds / f"data/set-{name}.parquet", columns=["subject_id"]).drop_duplicates().assign(split=split)
        for name, split in [(trained, "train"), (tested, "held_out")]
    ]
    pd.concat(parts).to_parquet(splits, index=False)  # tuning is then drawn from the train set
    overrides = {"data": meds, "tasks": {"mortality": meds / "labels"}, "splits": splits, "cache": folder / "cache"}
    overrides |= {"summarizers": SUMMARIZERS, "oracle": {"S": [256, "all"]}, "controls": CONTROLS}
    overrides |= {"resources.precision": "float32"}
    return cachedsum.run("recommended", folder / (name or splits.stem), overrides | changes).folder


def run_on_permuted_labels(source, folder):
    labels = pd.read_parquet(folder / "meds/labels/in_hospital_mortality")
    tasks = {f"permutation {number}": folder / f"permuted-{number}.parquet" for number in range(PERMUTATIONS)}
    for number, file in enumerate(tasks.values()):
        labels.assign(boolean_value=np.random.default_rng(number).permutation(labels.boolean_value)).to_parquet(file)
    changes = {"tasks": tasks, "oracle": None, "controls": None, "grid.seed": 0}
    return run(source, folder, "a", "b", "permuted", **changes)


def interval(test):
    return f"{test.estimate:+z.3f} [{test.ci_low:+z.3f}, {test.ci_high:+z.3f}]"


def print_table(runs):
    others = {name: selection for name, selection in (MODELS | TWINS).items() if selection != LEARNED}
    tests = [
        analysis.adjust([analysis.compare(run, LEARNED, selection) for selection in others.values()]) for run in runs
    ]
    for name, selection in (MODELS | TWINS).items():
        cells = [f"{run.select(**selection).auroc.mean():.3f}" for run in runs]
        cells += [interval(family[list(others).index(name)]) if name in others else "" for family in tests]
        print(f"| {name} | {' | '.join(cells)} |")
    print("Holm p over this table:", *([round(test.p_adjusted, 3) for test in family] for family in tests))
    for run in runs:
        print(analysis.Findings(run).oracle[["a", "b", "p_adjusted", "verdict"]].to_string(index=False))
    for summarizer in SUMMARIZERS:
        shuffled = {"arm": "shuffled", "summarizer": summarizer}
        print(
            f"Shuffled {summarizer}:", *(interval(analysis.compare(run, shuffled, {"arm": "baseline"})) for run in runs)
        )


if __name__ == "__main__":
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    runs = [analysis.load(run(source, folder, *sets)) for sets in ("ab", "ba")]
    print_table(runs)
    permuted = analysis.load(run_on_permuted_labels(source, folder))
    print("On permuted labels:")
    print(permuted.select(arm="cached").groupby("summarizer").auroc.agg(["mean", "min", "max"]).round(3))
