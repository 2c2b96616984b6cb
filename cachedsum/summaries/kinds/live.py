"""As `learned`, on running statistics of all events up to the prediction time. A ward updates them event by event."""

import numpy as np

from cachedsum.summaries.kinds.learned import Learned
from cachedsum.tabular import ensemble
from cachedsum.tabular.live_features import LiveFeatures
from cachedsum.tabular.table import Features

_MANY_ROWS = 20_000
_OF_MANY_ROWS = {"bagging_fraction": 0.3, "min_data_in_leaf": 40}
_TREES = {
    "cautious trees": {"learning_rate": 0.08, "num_leaves": 12, "feature_fraction": 0.1, "lambda_l2": 300},
    "random trees": {"learning_rate": 0.04, "num_leaves": 24, "feature_fraction": 0.3, "extra_trees": True},
}


class Live(Learned):
    is_live = can_follow = True
    features = LiveFeatures

    def fit_members(self, train: np.ndarray, features: Features, problem: ensemble.Problem) -> ensemble.Members:
        """With many rows, a linear model takes the longest and adds under 0.001 to the AUROC of trees."""
        if len(train) < _MANY_ROWS:
            return super().fit_members(train, features, problem)
        return {name: ensemble.fit_trees(train, problem, [_OF_MANY_ROWS | trees]) for name, trees in _TREES.items()}
