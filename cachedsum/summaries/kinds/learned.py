"""The summarizer that is trained on the task's labels. Its summary is the scores of a few models of the window."""

from typing import ClassVar

import numpy as np

from cachedsum.data.excerpt import pack_texts
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.summarizer import State
from cachedsum.tabular import ensemble
from cachedsum.tabular.features import WindowFeatures
from cachedsum.tabular.table import Features, Table

MAX_WIDTH = 768
_TREES = {
    "shallow trees": {"num_leaves": 6, "min_data_in_leaf": 20, "feature_fraction": 0.1},
    "random trees": {"num_leaves": 24, "min_data_in_leaf": 40, "feature_fraction": 0.3, "extra_trees": True},
}


class Learned(FromTable):
    uses_labels = True
    features: ClassVar[type[Features]] = WindowFeatures

    def fit_members(self, train: np.ndarray, features: Features, problem: ensemble.Problem) -> ensemble.Members:
        # First, since the process would keep the memory that LightGBM has used, and add this to it.
        linear = ensemble.fit_linear(train, features, problem, two_sided=True)
        trees = {name: ensemble.fit_trees(train, problem, [settings]) for name, settings in _TREES.items()}
        return trees | {"linear": linear}

    def fit_table(self, table: Table, seed: int) -> tuple[State, np.ndarray]:
        state = table.features.state()
        problem = ensemble.Problem.of(table.cohort, table.has_window[table.row_of_label], seed)
        if problem.is_too_small:
            return state, np.zeros((len(table), 1), np.float32)
        members = self.fit_members(table.take(table.row_of_label[problem.rows]), table.features, problem)
        for member, fitted in members.items():
            state |= {f"{member}/{name}": array for name, array in fitted.state.items()}
        names = [f"{member}: {output}" for member in members for output in range(problem.kind.outputs)]
        scores = ensemble.scores_for_table(list(members.values()), table, problem)
        return state | {"names": pack_texts(names[:MAX_WIDTH])}, scores[:, :MAX_WIDTH].astype(np.float32)

    def summaries_of(self, state: State, features: Features, statistics: np.ndarray) -> np.ndarray:
        scores = [ensemble.apply(member, statistics, features) for member in members_of(state)]
        return np.hstack(scores or [np.zeros((len(statistics), 1))])[:, :MAX_WIDTH].astype(np.float32)

    def contributions(
        self, state: State, features: Features, statistics: np.ndarray, slopes: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        total, done = np.zeros((len(statistics), statistics.shape[1] + 1)), 0
        for member in members_of(state):
            parts = ensemble.contributions(member, statistics, features)[:, : max(MAX_WIDTH - done, 0)]
            total += np.einsum("ro,roc->rc", slopes[:, done : done + parts.shape[1]], parts)
            done += parts.shape[1]
        total[:, -1] -= slopes[:, :done] @ mean[:done]
        return total


def members_of(state: State) -> list[State]:
    """What each model fitted, in the order of the summary's dimensions."""
    members: dict[str, State] = {}
    for key, array in state.items():
        if "/" in key:
            member, name = key.split("/")
            members.setdefault(member, {})[name] = array
    return list(members.values())
