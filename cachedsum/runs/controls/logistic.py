"""Would a ridge model of plain statistics do as well?"""

import numpy as np

from cachedsum.runs.controls import HistoryModel
from cachedsum.tabular import ensemble


class Logistic(HistoryModel):
    def fit(self, table: np.ndarray, problem: ensemble.Problem) -> ensemble.CrossFitted:
        return ensemble.fit_linear(table, problem)
