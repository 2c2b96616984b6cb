"""`cachedsum match`: propose which of a model's codes each code of a data set stands for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cachedsum.base.choices import SMALL_ENCODER
from cachedsum.base.errors import InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.format import Bundle
from cachedsum.data.code_counts import CodeCounts
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.descriptions import Glossary
from cachedsum.data.meds import Dataset, read_timeline
from cachedsum.data.scaling import ValueCounts
from cachedsum.encoder.language_model import LanguageModel, is_folder, resolve_pooling, resolve_revision
from cachedsum.matching.proposals import CONFIDENT, Candidate, Codes, propose
from cachedsum.runs.analysis_package import analysis


def match(
    bundle: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    descriptions: Sequence[PathLike] = (),
    refine: Sequence[str] = (),
    model: str = SMALL_ENCODER,
    summarizer_class: str | None = None,
    quiet: bool = False,
) -> int:
    """Write a table to review, for the `codes` of `predict` and `evaluate`. Returns how many codes it matches."""
    target = Location.parse(out)
    if target.exists():
        raise InputError(f"--out: {target} exists, and may hold your review. Choose another name, or delete it.")
    if not target.name.lower().endswith(".csv"):
        raise InputError(f"--out: {target} should be a file whose name ends in .csv.")
    opened, dataset = Bundle.read(Location.parse(bundle), summarizer_class), Dataset.open(Location.parse(data))
    rules = replace(opened.rules, refine=(*opened.about.refine, *([refine] if isinstance(refine, str) else refine)))
    glossary = Glossary.load(dataset, list(map(Location.parse, descriptions)), rules.refine)
    entries = list(opened.vocabulary.values())
    scaling = np.array([(entry.centre, entry.spread) for entry in entries], float).T
    known = Codes(list(opened.vocabulary), [entry.description for entry in entries], *scaling)
    new, subjects = _codes_of(dataset, opened, rules, glossary)

    from cachedsum.encoder.encoder import Encoder  # which needs torch

    model = str(Location.parse(model)) if is_folder(model) or model.startswith((".", "~")) else model
    revision = resolve_revision(model, None)
    encoder = Encoder.load(LanguageModel(model, revision, "float32", resolve_pooling(model, revision)), "cpu")

    def encode(texts: list[str]) -> np.ndarray:
        vectors = encoder.encode([[text] for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    rows = pd.DataFrame(_row(new, at, known, found) for at, found in enumerate(propose(new, known, encode)))
    rows = rows.assign(subjects=subjects).sort_values(["confidence", "subjects"], ascending=False, kind="stable")
    target.write_bytes("\ufeff".encode() + analysis.rendering.to_csv(rows))  # the mark tells Excel that it is UTF-8
    matched = rows.known_code.dropna()
    Reporter(quiet).note(
        f"{len(matched):,} of {len(rows):,} codes have a match, {rows['multiply'].count():,} of them in another unit. "
        f"They cover {matched.nunique():,} of the model's {len(entries):,} codes."
    )
    return len(matched)


def _codes_of(dataset: Dataset, bundle: Bundle, rules: CodeRules, glossary: Glossary) -> tuple[Codes, list[int]]:
    """With their counts of subjects. A rare code can be one patient's words, and is left out."""
    numbers: dict[str, int] = {}
    subjects, with_values = Counter[int](), Counter[int]()
    values = ValueCounts(np.empty(0, np.int64), np.empty(0, np.int64))
    for shard in dataset.shards:
        timeline = rules.refined(read_timeline(shard.file, bool(rules.refine)))
        number = np.array([numbers.setdefault(code, len(numbers)) for code in timeline.codes], np.int64)
        counts = CodeCounts.of(timeline, timeline.bounds[:-1], timeline.bounds[1:], np.zeros(len(timeline.subjects)))
        subjects.update(number[counts.code].tolist())
        with_values.update(number[counts.code[counts.values > 0]].tolist())
        values = ValueCounts.merge([values, ValueCounts.of(timeline.code, timeline.value).renumbered(number)])
    codes = sorted(code for code, number in numbers.items() if subjects[number] >= bundle.about.min_subjects)
    codes = [code for code, wait in zip(codes, rules.waits(codes), strict=True) if not wait]  # those keep their names
    if not codes:
        raise InputError(f"No code of {dataset.root} has {bundle.about.min_subjects} subjects. Give more data.")
    kept, (centre, spread) = [numbers[code] for code in codes], values.fit(len(numbers))
    centre = np.where([2 * with_values[number] >= subjects[number] for number in kept], centre[kept], np.nan)
    return Codes(codes, glossary.describe(codes).texts, centre, spread[kept]), [subjects[number] for number in kept]


def _row(new: Codes, at: int, known: Codes, candidates: list[Candidate]) -> dict[str, Any]:
    best = candidates[0]
    is_match = best.confidence >= CONFIDENT
    change = best.conversion if is_match and best.conversion.name else None
    notes = [f"suspected unit: {change.name}"] if change else []
    notes += ["the values differ: check the unit"] if is_match and best.values_differ else []
    others = candidates[1:] if is_match else candidates[:-1] or candidates
    return {
        "code": new.codes[at],
        "description": new.descriptions[at],
        "known_code": known.codes[best.known] if is_match else None,
        "known_description": known.descriptions[best.known] if is_match else None,
        "confidence": round(best.confidence, 2),
        "multiply": change and float(f"{change.multiply:.6g}"),
        "add": change and float(f"{change.add:.6g}"),
        "note": "; ".join(notes) if is_match else "no match",
        "runners_up": "; ".join(f"{known.codes[other.known]} ({other.confidence:.2f})" for other in others),
    }
