"""The paper's method: the window's descriptions go through the model as one passage."""

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.from_descriptions import FromDescriptions
from cachedsum.summaries.summarizer import Encoded


class Text(FromDescriptions):
    def passages_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        return Passages.of(data.descriptions, data.events.code, start, stop)

    def summaries_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray, encoded: Encoded) -> np.ndarray:
        return encoded.vectors(self.passages_of(data, start, stop).keys)
