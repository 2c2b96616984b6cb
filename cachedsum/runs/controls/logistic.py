"""Would a ridge model of plain statistics do as well?"""

import numpy as np

from cachedsum.runs.controls import HistoryModel
from cachedsum.tabular import ensemble
from cachedsum.tabular.table import Features


class Logistic(HistoryModel):
    def fit(self, train: np.ndarray, features: Features, problem: ensemble.Problem) -> ensemble.CrossFitted:
        return ensemble.fit_linear(train, features, problem)
