"""What the summarizers share that are made of a table of statistics. A sweep computes that table shard by shard."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.windows import Window
from cachedsum.summaries.summarizer import Encoded, State, Summarizer
from cachedsum.tabular.table import Features, Table


class FromTable(Summarizer):
    reads_background = True
    features: ClassVar[type[Features]]

    @abstractmethod
    def fit_table(self, table: Table, seed: int) -> tuple[State, np.ndarray]:
        """As `fit`, with a summary for each row of the table."""

    @abstractmethod
    def summaries_of(self, state: State, features: Features, statistics: np.ndarray) -> np.ndarray:
        """[rows, width] float32"""

    @abstractmethod
    def contributions(
        self, state: State, features: Features, statistics: np.ndarray, slopes: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        """[rows, columns + 1]: each statistic's part in `(slopes * (summaries - mean)).sum(1)`, then the rest."""

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        return self.fit_table(Table.in_memory(self.features, data, window), seed)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        features = self.features.from_state(state)
        return self.summaries_of(state, features, features.table(data, window))
