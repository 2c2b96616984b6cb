"""Who is in each split, and what their records lack. Under cross-validation these are the first fold's splits."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .findings import Findings
from .performance.subgroups import SMALLEST_CELL, columns_of
from .rendering import Table
from .wording import MISSING

SPLITS = ("train", "tuning", "held_out")
_MEASURED_CODES, _STATIC_CODES = 30, 12
_FEWEST_FOR_QUARTILES = 40

_Row = tuple[str, list[str]]


def characteristics(findings: Findings) -> Table:
    splits = [findings.record["splits"][name] for name in SPLITS]
    subjects = [split["subjects"] for split in splits]
    rows = [("Subjects", [f"{count:,}" for count in subjects]), ("Labels", [split["distribution"] for split in splits])]
    rows += _of_attributes(findings.run.attributes(findings.task))
    rows += _of_codes(findings.run.vocabulary(findings.task), subjects)
    frame = pd.DataFrame([[name, *cells] for name, cells in rows], columns=["characteristic", *SPLITS])
    caption = (
        "Numbers are the median [quartiles] of each subject's last value up to its last prediction, for the commonest "
        f"codes. Groups of under {SMALLEST_CELL} subjects in a split are merged."
    )
    if findings.folds:
        caption += " The splits are those of fold 0."
    columns = {"Characteristic": "{characteristic}"} | {name: f"{{{name}}}" for name in SPLITS}
    return Table("Patient characteristics and missing data", caption, frame, columns)


def share_text(count: int, total: int) -> str:
    if 0 < count < SMALLEST_CELL:
        return f"under {SMALLEST_CELL} subjects"
    return f"all but under {SMALLEST_CELL} subjects" if 0 < total - count < SMALLEST_CELL else f"{count / total:.0%}"


def quartiles_text(quartiles: np.ndarray | list[float]) -> str:
    low, median, high = (float(f"{value:.3g}") for value in quartiles)
    return MISSING if np.isnan(median) else f"{median:,g} [{low:,g}, {high:,g}]"


def _with_missing(quartiles: np.ndarray, present: int, total: int) -> str:
    return quartiles_text(quartiles) + (f"; missing in {share_text(total - present, total)}" if present < total else "")


def _of_attributes(attributes: pd.DataFrame) -> Iterator[_Row]:
    if attributes.empty:
        return
    last = attributes.drop_duplicates("subject_id", keep="last")
    totals = last.split.value_counts()
    for column, cells in columns_of(last, "subgroup").items():
        counts = pd.crosstab(cells, last.split).reindex(columns=SPLITS, fill_value=0)
        if counts.isin(range(1, SMALLEST_CELL)).any(axis=None):  # of a column that changes over a subject's labels
            continue
        for name, row in counts.iterrows():
            yield f"{column}: {name}", [f"{row[split]:,} ({row[split] / totals[split]:.0%})" for split in SPLITS]
    for column, cells in columns_of(last, "score").items():
        texts = []
        for split in SPLITS:
            given = cells[last.split == split].dropna()
            quartiles = (given if len(given) >= _FEWEST_FOR_QUARTILES else given[:0]).quantile([0.25, 0.5, 0.75])
            texts.append(_with_missing(quartiles.to_numpy(), len(given), totals[split]))
        yield column, texts


def _of_codes(vocabulary: pd.DataFrame, subjects: list[int]) -> Iterator[_Row]:
    if "is_static" not in vocabulary:  # a run of an earlier release
        return
    codes = vocabulary[vocabulary.train_subjects >= SMALLEST_CELL]
    codes = codes.sort_values("train_subjects", ascending=False, kind="stable")
    has_values = np.array([not np.isnan(quartiles[0]) for quartiles in codes.train_quartiles], bool)
    shown = pd.concat([codes[codes.is_static].head(_STATIC_CODES), codes[has_values].head(_MEASURED_CODES)])
    for code in shown.drop_duplicates("code").to_dict("records"):
        counts = [(code[f"{split}_subjects"], total) for split, total in zip(SPLITS, subjects, strict=True)]
        if np.isnan(code["train_quartiles"][0]):
            yield code["description"], [share_text(*count) for count in counts]
        else:
            cells = (_with_missing(code[f"{split}_quartiles"], *n) for split, n in zip(SPLITS, counts, strict=True))
            yield code_name(code["code"], code["description"]), list(cells)


def code_name(code: str, description: str) -> str:
    return "Age in years" if code.partition("//")[0] == "MEDS_BIRTH" else description
