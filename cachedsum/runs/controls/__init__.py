"""The controls, one to a file. Each is a `Variation` or a `HistoryModel`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.parts import find_part
from cachedsum.data.cohort import Cohort
from cachedsum.tabular import ensemble
from cachedsum.tabular.table import Features, State, Table

if TYPE_CHECKING:
    from cachedsum.model.inputs import Summaries
    from cachedsum.runs.cells import Cell


class Variation:
    """A cached trial with one change. This class itself changes nothing."""

    reads_tail = True

    def suits(self, cell: "Cell") -> bool:
        return True

    def change_summaries(self, summaries: "Summaries", cohort: Cohort, seed: int) -> "Summaries":
        """Change a copy, since later trials share these. They are standardised, and 0 where a row has none."""
        return summaries


class HistoryModel(ABC):
    """A model of the statistics of the whole history, tail included."""

    @abstractmethod
    def fit(self, train: np.ndarray, features: Features, problem: ensemble.Problem) -> ensemble.CrossFitted: ...

    def predict(self, table: Table, seed: int, on_step: Callable[[], None]) -> tuple[State, np.ndarray]:
        """What it fitted, as a `learned` summarizer of one model keeps that; and a prediction for every row."""
        problem = ensemble.Problem.of(table.cohort, np.ones(len(table), bool), seed, on_step)
        if problem.is_too_small:
            raise InputError(f"This control needs {ensemble.FOLDS} train subjects. Remove it, or use a larger cohort.")
        fitted = self.fit(table.take(problem.rows), table.features, problem)
        outputs = ensemble.scores_for_table([fitted], table, problem) - table.cohort.sampling_offset
        state = table.features.state() | {f"control/{name}": array for name, array in fitted.state.items()}
        state["sampling_offset"] = table.cohort.sampling_offset
        return state, problem.kind.predict(outputs if problem.kind.outputs > 1 else outputs[:, 0])


def variation(name: str) -> Variation:
    return find_part(__name__, name)()


def history_model(name: str) -> HistoryModel:
    return find_part(__name__, name)()
