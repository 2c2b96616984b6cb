"""The study of docs/results.md: train on one PhysioNet 2012 set and test on the other, both ways.

python -m benchmarks.physionet2012 SOURCE FOLDER

SOURCE holds sets a and b. FOLDER gets the MEDS root, the cache, the runs and the figure. Run again, it resumes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import analysis
import cachedsum

SUMMARIZERS = {
    "recommended": {"kind": "learned"},
    "stats": {"kind": "stats"},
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
RECOMMENDED = {"arm": "cached", "summarizer": "recommended"}
MODELS = {
    "8 events": {"arm": "baseline"},
    "8 events + `text`, the paper's": {"arm": "cached", "summarizer": "paper"},
    "8 events + `pooled` with values": {"arm": "cached", "summarizer": "values"},
    "8 events + `stats`": {"arm": "cached", "summarizer": "stats"},
    "8 events + `recommended`": RECOMMENDED,
    "Oracle, 264 events": {"arm": "oracle", "S": 256},
    "Oracle, whole history": {"arm": "oracle", "S": "all"},
    "Logistic regression, whole history": {"arm": "logistic"},
    "Boosted trees, whole history": {"arm": "trees"},
}
TWINS = {f"`recommended`, {arm}": RECOMMENDED | {"arm": arm} for arm in ("no_tail", "stale", "shuffled")}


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
    others = {name: selection for name, selection in (MODELS | TWINS).items() if selection != RECOMMENDED}
    tests = [
        analysis.adjust([analysis.compare(run, RECOMMENDED, selection) for selection in others.values()])
        for run in runs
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


def draw(runs, file):
    figure = Figure(figsize=(7, 3.7), layout="constrained")
    axes = figure.add_subplot()
    for run, shift, marker, label in zip(
        runs, (-0.14, 0.14), "oD", ("Trained on a, tested on b", "The reverse"), strict=True
    ):
        scores = [run.select(**selection).auroc.mean() for selection in MODELS.values()]
        colours = ["#0072B2" if selection == RECOMMENDED else "#666666" for selection in MODELS.values()]
        axes.scatter(scores, np.arange(len(MODELS)) + shift, color=colours, marker=marker, s=30, label=label, zorder=2)
    axes.set_yticks(range(len(MODELS)), [name.replace("`", "") for name in MODELS])
    axes.get_yticklabels()[list(MODELS.values()).index(RECOMMENDED)].set(color="#0072B2", fontweight="bold")
    axes.invert_yaxis()
    axes.set_xlabel("Held-out AUROC, mean over 3 seeds")
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    figure.savefig(file, dpi=150)


if __name__ == "__main__":
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    runs = [analysis.load(run(source, folder, *sets)) for sets in ("ab", "ba")]
    print_table(runs)
    draw(runs, folder / "physionet2012.png")
    permuted = analysis.load(run_on_permuted_labels(source, folder))
    print("On permuted labels:")
    print(permuted.select(arm="cached").groupby("summarizer").auroc.agg(["mean", "min", "max"]).round(3))
