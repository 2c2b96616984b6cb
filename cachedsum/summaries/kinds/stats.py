"""The summarizer of plain statistics."""

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts
from cachedsum.data.windows import Window
from cachedsum.summaries.summarizer import Encoded, State, Summarizer
from cachedsum.tabular.features import Features

WIDTH = 768


class Stats(Summarizer):
    reads_background = True

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        features = Features.fit(data, window, WIDTH)
        state = features.state() | {"names": pack_texts(features.names)}
        return state, self.summarize(state, data, window)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        features = Features.from_state(state)
        return features.filled(features.table(data, window))
