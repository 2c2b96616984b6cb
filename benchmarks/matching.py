"""How many of `match`'s confident proposals are right, from the MIMIC-IV demo's codes to a PhysioNet model's.

python -m benchmarks.matching BUNDLE physionet2012 MIMIC_DEMO
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import yaml

import cachedsum

KEY = Path(__file__).with_name("matching_key.yaml")


def marked(table, data_set):
    """With the model's code that the answer key gives each row."""
    key = {str(item): code for code, items in yaml.safe_load(KEY.read_text())[data_set].items() for item in items}
    item = table.code.str.extract(r"^(?:LAB|SUBJECT_FLUID_OUTPUT)//(\d+)//", expand=False).fillna(table.code)
    return table.assign(right=item.map(key))


def shares(table):
    """Of the proposals, those that are right; and those found, of the data's and of the model's codes that can be."""
    is_right = table.known_code == table.right
    return (
        is_right.sum() / table.known_code.count(),
        is_right.sum() / table.right.count(),
        table.right[is_right].nunique() / table.right.nunique(),
    )


def main():
    bundle, data_set, mimic = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        cachedsum.match(bundle, mimic, f"{folder}/codes.csv", descriptions=[f"{mimic}/item_names"])
        table = marked(pd.read_csv(f"{folder}/codes.csv"), data_set)
    mistakes = table[table.known_code.fillna("") != table.right.fillna("")]
    print(mistakes[["description", "known_code", "right", "confidence", "runners_up"]].to_string(max_colwidth=60))
    print(table.dropna(subset="multiply")[["description", "known_code", "note"]].to_string())
    print("Right: {:.0%}. Found: {:.0%} of the data's codes, and {:.0%} of the model's.".format(*shares(table)))


if __name__ == "__main__":
    main()
