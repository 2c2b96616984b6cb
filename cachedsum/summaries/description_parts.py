"""What `pooled` becomes inside another summarizer. Each description counts once, or vital signs would drown it."""

from collections.abc import Sequence

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.windows import Window
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.kinds.pooled import Pooled, mean_vectors
from cachedsum.summaries.summarizer import Encoded, State


class EveryDescription(Pooled):
    """It encodes one that it has never seen."""

    counts_repeats = False


class KnownDescriptions(EveryDescription):
    """It keeps the vectors of the codes that models know, and passes over any other. So it can be kept live."""

    def passages(self, data: TaskData, windows: Sequence[Window], state: State | None = None) -> Passages:
        return Passages.joined([]) if state else self._of_known_codes(data).distinct()

    def _of_known_codes(self, data: TaskData) -> Passages:
        known = np.flatnonzero(data.cohort.is_known)
        return Passages.of(data.descriptions, np.arange(len(data.descriptions)), known, known + 1)

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        assert encoded
        described = self._of_known_codes(data)
        vectors = encoded.vectors(described.keys) if len(described) else np.empty((0, 1), np.float32)
        state = {"codes": pack_texts([data.cohort.codes[at] for at in described.start]), "code_vectors": vectors}
        return state, self.summarize(state, data, window)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        rows = {code: row for row, code in enumerate(unpack_texts(state["codes"]))}
        row = np.array([rows.get(code, -1) for code in data.cohort.codes], np.int32)[data.events.code]
        known = np.flatnonzero(row >= 0)
        start, stop = np.searchsorted(known, data.cohort.locate(window))
        return mean_vectors(state["code_vectors"], row[known], start, stop, counts_repeats=False)
