"""The summarizer of plain statistics."""

import numpy as np

from cachedsum.data.excerpt import pack_texts
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.summarizer import State
from cachedsum.tabular.features import NarrowFeatures
from cachedsum.tabular.table import Features, Table


class Stats(FromTable):
    features = NarrowFeatures

    def fit_table(self, table: Table, seed: int) -> tuple[State, np.ndarray]:
        features = table.features
        summaries = np.empty((len(table), len(features.names)), np.float32)
        for rows, statistics in table.parts():
            summaries[rows] = features.filled(statistics)
        return features.state() | {"names": pack_texts(features.names)}, summaries

    def summaries_of(self, state: State, features: Features, statistics: np.ndarray) -> np.ndarray:
        return features.filled(statistics)

    def contributions(
        self, state: State, features: Features, statistics: np.ndarray, slopes: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        return np.pad(slopes * (features.filled(statistics) - mean), [(0, 0), (0, 1)])
