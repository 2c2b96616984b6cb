"""One text through ModernBERT-base in float32 and in bfloat16, by cachedsum and by transformers, on every core."""

import numpy as np

from benchmarks import baselines
from benchmarks.measuring import CORES, Row, one_process_per_core, speed_up, timed
from cachedsum.base.machine import cpu_has_bfloat16
from cachedsum.base.storage import Location
from cachedsum.data.descriptions import Glossary
from cachedsum.data.meds import Dataset, read_timeline
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, resolve_revision

MODEL = "answerdotai/ModernBERT-base"
LENGTHS, TURNS = (1_000, 4_000), 3


def _take_turns(phrases):
    """Per length: the seconds of cachedsum in float32 and bfloat16, those of transformers, and bfloat16's error."""
    revision, results = resolve_revision(MODEL, None), []
    encoders = [Encoder.load(LanguageModel(MODEL, revision, name), "cpu") for name in ("float32", "bfloat16")]
    tokens = encoders[0].splitter.split([phrases])[0][0]
    for length in LENGTHS:
        text = [*tokens[: length - 1], tokens[-1]]
        timings = [[timed(encoder.encode_tokens, [[text]]) for encoder in encoders] for _ in range(TURNS)]
        (_, exact), (_, halved) = timings[0]
        seconds = list(np.median([[spent for spent, _ in turn] for turn in timings], axis=0))
        seconds += [timed(baselines.encode, encoder.model, [text], 0)[0] for encoder in encoders]
        results.append([*seconds, np.linalg.norm(halved - exact) / np.linalg.norm(exact)])
    return results


def rows(data):
    if not cpu_has_bfloat16():
        yield Row("bfloat16", "not measured: this CPU lacks the instructions")
        return
    dataset = Dataset.open(Location.parse(data / "mimic-iv-demo"))
    timeline = read_timeline(dataset.shards[0].file)
    described = Glossary.load(dataset, [dataset.root / "item_names"]).describe(timeline.codes).texts
    with one_process_per_core() as pool:
        results = np.mean(pool.map(_take_turns, [[described[code] for code in timeline.code[:2_000]]] * CORES), axis=0)
    for length, (exact, halved, library_exact, library_halved, error) in zip(LENGTHS, results, strict=True):
        yield speed_up(f"{length:,} tokens, bfloat16 against float32", halved, exact, 1.6)
        yield speed_up(f"{length:,} tokens, against transformers in float32", exact, library_exact, 2)
        yield speed_up(f"{length:,} tokens, against transformers in bfloat16", halved, library_halved, 2)
        yield Row(f"{length:,} tokens, bfloat16's relative error", f"{error:.1e}", "2e-2", error < 2e-2)
