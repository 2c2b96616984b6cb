"""The study of docs/results.md: train on one PhysioNet 2012 set and test on the other, both ways.

python -m benchmarks.physionet2012 SOURCE FOLDER

SOURCE holds sets a and b. FOLDER gets the MEDS root, the cache and the two runs. Run again, it resumes.
"""

import sys
from pathlib import Path

import pandas as pd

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


def run(source, folder, trained, tested, **changes):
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
    return cachedsum.run("recommended", folder / splits.stem, overrides | changes)


if __name__ == "__main__":
    for sets in ("ab", "ba"):
        print(run(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sets).report)
