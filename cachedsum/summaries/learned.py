"""The summarizer that is trained on the task's labels. Its summary is the scores of a few models of the window."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cachedsum.base.hashing import digest
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts
from cachedsum.data.windows import Window
from cachedsum.summaries.computed import State
from cachedsum.tabular.features import MOST_COLUMNS, Features

VERSION = 1
MAX_WIDTH = 768
_TREES = {
    "shallow trees": {"num_leaves": 6, "min_data_in_leaf": 20, "feature_fraction": 0.1},
    "random trees": {"num_leaves": 24, "min_data_in_leaf": 40, "feature_fraction": 0.3, "extra_trees": True},
}
_MEMBERS = (*_TREES, "linear")


@dataclass(frozen=True)
class Learned:
    uses_labels: ClassVar[bool] = True
    uses_text: ClassVar[bool] = False
    about: ClassVar[str] = "learned"
    key: ClassVar[str] = digest(about, VERSION)

    def fit(self, data: TaskData, window: Window, seed: int) -> tuple[State, np.ndarray]:
        from cachedsum.tabular import ensemble  # needs torch, which a driver does without

        features = Features.fit(data, window, MOST_COLUMNS)
        table, state, scores = features.table(data, window), features.state(), []
        problem = ensemble.Problem.of(data.cohort, data.cohort.has_window(window), seed)
        if problem.is_too_small:
            return state, np.zeros((len(table), 1), np.float32)
        for member in _MEMBERS:
            own = _input_of(member, features, table)
            fitted = (
                ensemble.fit_trees(own, problem, [_TREES[member]])
                if member in _TREES
                else ensemble.fit_linear(own, problem, two_sided=True)
            )
            scores.append(fitted.outputs(own, problem))
            state |= {f"{member}/{name}": array for name, array in fitted.state.items()}
        names = [f"{member}: {output}" for member in _MEMBERS for output in range(data.cohort.kind.outputs)]
        return state | {"names": pack_texts(names[:MAX_WIDTH])}, _summaries(scores)

    def apply(self, state: State, data: TaskData, window: Window) -> np.ndarray:
        from cachedsum.tabular import ensemble

        features = Features.from_state(state)
        table, scores = features.table(data, window), []
        for member in _MEMBERS:
            if own := {name.partition("/")[2]: array for name, array in state.items() if name.startswith(f"{member}/")}:
                scores.append(ensemble.apply(own, _input_of(member, features, table)))
        return _summaries(scores) if scores else np.zeros((len(table), 1), np.float32)


def _input_of(member: str, features: Features, table: np.ndarray) -> np.ndarray:
    return table if member in _TREES else features.filled(table)


def _summaries(scores: list[np.ndarray]) -> np.ndarray:
    return np.hstack(scores)[:, :MAX_WIDTH].astype(np.float32)
