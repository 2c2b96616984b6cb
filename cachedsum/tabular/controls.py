"""The controls that read the whole history, tail included, as a table of statistics."""

from collections.abc import Callable

import numpy as np

from cachedsum.base.choices import ALL
from cachedsum.base.errors import InputError
from cachedsum.data.cohort import TaskData
from cachedsum.data.windows import Window
from cachedsum.tabular import ensemble
from cachedsum.tabular.features import MOST_COLUMNS, Features

TREE_SETTINGS = [
    {"num_leaves": leaves, "min_data_in_leaf": smallest, "extra_trees": is_random, "feature_fraction": share}
    for leaves, smallest in [(6, 20), (24, 40)]
    for is_random, share in [(False, 0.1), (True, 0.3)]
]
_WHOLE_HISTORY = Window(0, ALL, "recent")


def fit_control(arm: str, data: TaskData, seed: int, on_step: Callable[[], None]) -> np.ndarray:
    """Every row's prediction by `logistic` regression or by boosted `trees`."""
    features, kind = Features.fit(data, _WHOLE_HISTORY, MOST_COLUMNS), data.cohort.kind
    table = features.table(data, _WHOLE_HISTORY)
    problem = ensemble.Problem.of(data.cohort, np.ones(len(table), bool), seed, on_step)
    if problem.is_too_small:
        raise InputError(
            f"`controls.{arm}` needs at least {ensemble.FOLDS} train subjects. Remove it, or use a larger cohort."
        )
    if arm == "trees":
        fitted = ensemble.fit_trees(table, problem, TREE_SETTINGS)
    else:
        fitted = ensemble.fit_linear(table := features.filled(table), problem)
    outputs = fitted.outputs(table, problem)
    return kind.predict(outputs if kind.outputs > 1 else outputs[:, 0])
