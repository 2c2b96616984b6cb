"""Would boosted trees on plain statistics do as well? They get the best of four settings."""

import numpy as np

from cachedsum.runs.controls import HistoryModel
from cachedsum.tabular import ensemble
from cachedsum.tabular.table import Features

_SETTINGS = [
    {"num_leaves": leaves, "min_data_in_leaf": smallest, "extra_trees": is_random, "feature_fraction": share}
    for leaves, smallest in [(6, 20), (24, 40)]
    for is_random, share in [(False, 0.1), (True, 0.3)]
]


class Trees(HistoryModel):
    def fit(self, train: np.ndarray, features: Features, problem: ensemble.Problem) -> ensemble.CrossFitted:
        return ensemble.fit_trees(train, problem, _SETTINGS)
