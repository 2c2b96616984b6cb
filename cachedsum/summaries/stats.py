"""The summarizer of plain statistics."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cachedsum.base.hashing import digest
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts
from cachedsum.data.windows import Window
from cachedsum.summaries.computed import State
from cachedsum.tabular.features import Features

VERSION = 1
WIDTH = 768


@dataclass(frozen=True)
class Stats:
    uses_labels: ClassVar[bool] = False
    uses_text: ClassVar[bool] = False
    about: ClassVar[str] = "stats"
    key: ClassVar[str] = digest(about, VERSION)

    def fit(self, data: TaskData, window: Window, seed: int) -> tuple[State, np.ndarray]:
        features = Features.fit(data, window, WIDTH)
        state = features.state() | {"names": pack_texts(features.names)}
        return state, self.apply(state, data, window)

    def apply(self, state: State, data: TaskData, window: Window) -> np.ndarray:
        features = Features.from_state(state)
        return features.filled(features.table(data, window))
