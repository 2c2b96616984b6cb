"""Summaries for the paper's 36 configurations, with ModernBERT-base."""

import itertools
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import cachedsum
from benchmarks import baselines
from benchmarks.measuring import CORES, Row, encoder_operations, matmul_rate, one_process_per_core, speed_up, timed
from cachedsum.base.storage import Location
from cachedsum.data.descriptions import Glossary
from cachedsum.data.meds import Dataset
from cachedsum.data.windows import Window
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, resolve_revision
from cachedsum.encoder.passages import Passages
from cachedsum.runs.costs import encoding_units
from cachedsum.summaries.cache import TextCache
from tests.helpers import prepare
from tests.summaries.making import summarizer

MODEL = "answerdotai/ModernBERT-base"
GRID = cachedsum.load_sweep("paper").grid
WINDOWS = [Window(*values) for values in itertools.product(GRID.N, GRID.S, GRID.source)]


@cache
def _encoder():
    return Encoder.load(LanguageModel(MODEL, resolve_revision(MODEL, None), "float32"), "cpu")


def _ours(texts):
    return timed(_encoder().encode, texts)


def _library(phrases):
    """Singly: on a CPU, batches of texts this long are no faster, and their padding forces a mask on every layer."""
    encoder = _encoder()
    return timed(lambda: baselines.encode(encoder.model, encoder.splitter.split([phrases])[0], 0))


def _passages_of_median_label(data, descriptions):
    """All 36, repeats included."""
    row = np.argsort(data.cohort.length)[len(data.cohort.length) // 2]
    start, stop = np.array([[edge[row] for edge in data.cohort.locate(window)] for window in WINDOWS]).T
    return Passages.of(descriptions, data.events.code, start, stop)


def _encode_ours(pool, passages):
    """Seconds for the cores together, and the vectors."""
    seconds, vectors = zip(*pool.map(_ours, [[text] for text in passages.texts(slice(None))], 1), strict=True)
    return sum(seconds) / CORES, np.concatenate(vectors)


def _text_rows(pool, mimic, scratch):
    data = prepare(mimic, scratch, labels=mimic / "labels/icu_stay_ends_within_3d")
    glossary = Glossary.load(Dataset.open(Location.parse(mimic)), [Location.parse(mimic / "item_names")])
    every = _passages_of_median_label(data, glossary.describe(data.cohort.codes).texts)
    distinct, repeats = every.distinct(), Counter(every.keys.tolist())
    texts = distinct.texts(slice(None))
    rate = sum(pool.map(matmul_rate, ["cpu"] * CORES))
    ours, vectors = _encode_ours(pool, distinct)
    # A repeated text takes the library as long each time, so it is timed once and counted as often as it occurs.
    seconds, expected = zip(*pool.map(_library, texts, 1), strict=True)
    baseline = sum(spent * repeats[key] for spent, key in zip(seconds, distinct.keys.tolist(), strict=True)) / CORES
    expected = np.concatenate(expected)
    error = (np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
    lengths = [len(piece) for pieces in _encoder().splitter.split(texts) for piece in pieces]
    share = encoder_operations(_encoder().model.config, lengths) / ours / rate
    yield speed_up("`text`, 36 configurations of one MIMIC label", ours, baseline, 3, f", {sum(lengths):,} tokens")
    yield Row("`text`, relative error", f"{error:.0e}", "1e-4", error < 1e-4)
    yield Row("`text`, share of the matmul rate", f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s", "75%", share >= 0.75)

    stored = TextCache(Location.parse(scratch), LanguageModel(MODEL, "", "float32"))
    for unit in encoding_units([distinct], "cpu", CORES):
        part = slice(unit.first, unit.stop)
        stored.write(distinct.keys[part], vectors[part])
    size = stored.index(distinct.keys).stored_bytes / len(distinct)
    yield Row("Cache size per summary", f"{size / 1e3:.2f} KB", "at most 3.3 KB", size <= 3_300)


def _pooled_row(pool, source, scratch):
    cachedsum.import_physionet2012(source, scratch / "meds")
    data = prepare(scratch / "meds", scratch)
    stored = TextCache(Location.parse(scratch), LanguageModel(MODEL, "pooled", "float32"))

    def pooled():
        passages = summarizer("pooled").passages(data, WINDOWS)
        stored.write(passages.keys, pool.apply(_ours, [passages.texts(slice(None))])[1])
        for window in WINDOWS:
            summarizer("pooled").summarize({}, data, window, stored.index(passages.keys))

    sample = _passages_of_median_label(data, data.descriptions)
    sample = sample.take(sample.stop > sample.start).distinct()
    every = summarizer("text").passages(data, WINDOWS)
    text = _encode_ours(pool, sample)[0] * every.rough_tokens().sum() / sample.rough_tokens().sum()
    stage = f"`pooled` against `text`, {len(data.cohort.label):,} stays"
    return speed_up(stage, timed(pooled)[0], text, 500, ", extrapolated from one stay")


def rows(data):
    with tempfile.TemporaryDirectory() as scratch, one_process_per_core() as pool:
        yield from _text_rows(pool, data / "mimic-iv-demo", Path(scratch))
        yield _pooled_row(pool, data / "physionet2012", Path(scratch))
