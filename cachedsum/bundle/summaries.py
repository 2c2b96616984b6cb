"""A bundle's summaries of some label rows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from cachedsum.base.errors import CachedsumError
from cachedsum.bundle.format import Bundle
from cachedsum.data.cohort import TaskData
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.summarizer import Encoded

_TEXTS_AT_ONCE, _MOST_REMEMBERED = 256, 100_000


def summaries_of(bundle: Bundle, data: TaskData, encoded: Encoded | None = None) -> list[np.ndarray | None]:
    """Per row, if it has one. Rows that share a refresh share the vector. Texts are encoded here, unless they are."""
    summarised, summary_of_row = data.cohort.at_refreshes(bundle.refresh)
    summarizer, data = bundle.summarizer, replace(data, cohort=summarised)
    has_summary = summarised.has_window(bundle.window)
    if not summarizer or not has_summary.any():
        return [None] * len(summary_of_row)
    if summarizer.language_model and bundle.encodes and not encoded:
        encoded = here = _encoded_here(summarizer.language_model)
        here.add(summarizer.passages(data, [bundle.window], bundle.state))
    summaries = summarizer.summarize(bundle.state, data, bundle.window, encoded)
    if not np.isfinite(summaries).all():
        raise CachedsumError("A summary is not finite. Check the language model's weights and precision.")
    vectors = [vector if is_present else None for vector, is_present in zip(summaries, has_summary, strict=True)]
    return list(map(vectors.__getitem__, summary_of_row))


class _EncodedHere:
    """Passages that are encoded in this process. They are remembered, since shards share many of them."""

    def __init__(self, model: LanguageModel) -> None:
        import torch

        from cachedsum.encoder.encoder import Encoder

        self._encoder = Encoder.load(model, "cuda" if torch.cuda.is_available() else "cpu")
        self._vectors: dict[bytes, np.ndarray] = {}

    def add(self, passages: Passages) -> None:
        if len(self._vectors) > _MOST_REMEMBERED:
            self._vectors.clear()
        new = passages.take(np.array([key not in self._vectors for key in passages.keys.tolist()], bool))
        for part in (slice(at, at + _TEXTS_AT_ONCE) for at in range(0, len(new), _TEXTS_AT_ONCE)):
            self._vectors.update(zip(new.keys[part].tolist(), self._encoder.encode(new.texts(part)), strict=True))

    def vectors(self, keys: np.ndarray) -> np.ndarray:
        return np.stack([self._vectors[key] for key in keys.tolist()])


_encoded_here = lru_cache(1)(_EncodedHere)
