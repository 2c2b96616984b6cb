"""The summarizer that is trained on the task's labels. Its summary is the scores of a few models of the window."""

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts
from cachedsum.data.windows import Window
from cachedsum.summaries.summarizer import Encoded, State, Summarizer
from cachedsum.tabular import ensemble
from cachedsum.tabular.features import MOST_COLUMNS, Features

MAX_WIDTH = 768
_TREES = {
    "shallow trees": {"num_leaves": 6, "min_data_in_leaf": 20, "feature_fraction": 0.1},
    "random trees": {"num_leaves": 24, "min_data_in_leaf": 40, "feature_fraction": 0.3, "extra_trees": True},
}
_MEMBERS = (*_TREES, "linear")


class Learned(Summarizer):
    uses_labels = True
    reads_background = True

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        features = Features.fit(data, window, MOST_COLUMNS)
        table, state, scores = features.table(data, window), features.state(), []
        problem = ensemble.Problem.of(data.cohort, data.cohort.has_window(window), seed)
        if problem.is_too_small:
            return state, np.zeros((len(table), 1), np.float32)
        for member in _MEMBERS:
            inputs = table if member in _TREES else features.filled(table)
            if member in _TREES:
                fitted = ensemble.fit_trees(inputs, problem, [_TREES[member]])
            else:
                fitted = ensemble.fit_linear(inputs, problem, two_sided=True)
            scores.append(fitted.outputs(inputs, problem))
            state |= {f"{member}/{name}": array for name, array in fitted.state.items()}
        names = [f"{member}: {output}" for member in _MEMBERS for output in range(data.cohort.kind.outputs)]
        return state | {"names": pack_texts(names[:MAX_WIDTH])}, _side_by_side(scores)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        features = Features.from_state(state)
        table, scores = features.table(data, window), []
        for member in _MEMBERS:
            if fitted := {
                name.partition("/")[2]: array for name, array in state.items() if name.startswith(f"{member}/")
            }:
                scores.append(ensemble.apply(fitted, table if member in _TREES else features.filled(table)))
        return _side_by_side(scores) if scores else np.zeros((len(table), 1), np.float32)


def _side_by_side(scores: list[np.ndarray]) -> np.ndarray:
    return np.hstack(scores)[:, :MAX_WIDTH].astype(np.float32)
