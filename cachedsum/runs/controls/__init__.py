"""The controls, one to a file. Each is a `Variation` or a `HistoryModel`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cachedsum.base.choices import ALL
from cachedsum.base.errors import InputError
from cachedsum.base.parts import find_part
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.windows import Window
from cachedsum.tabular import ensemble
from cachedsum.tabular.features import MOST_COLUMNS, Features

if TYPE_CHECKING:
    from cachedsum.model.inputs import Summaries
    from cachedsum.runs.cells import Cell

_WHOLE_HISTORY = Window(0, ALL, "recent")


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

    takes_missing_values = False

    @abstractmethod
    def fit(self, table: np.ndarray, problem: ensemble.Problem) -> ensemble.CrossFitted: ...

    def predict(self, data: TaskData, seed: int, on_step: Callable[[], None]) -> np.ndarray:
        """For every row."""
        problem = ensemble.Problem.of(data.cohort, np.ones(len(data.cohort.label), bool), seed, on_step)
        if problem.is_too_small:
            raise InputError(f"This control needs {ensemble.FOLDS} train subjects. Remove it, or use a larger cohort.")
        features = Features.fit(data, _WHOLE_HISTORY, MOST_COLUMNS)
        table = features.table(data, _WHOLE_HISTORY)
        if not self.takes_missing_values:
            table = features.filled(table)
        outputs = self.fit(table, problem).outputs(table, problem)
        return problem.kind.predict(outputs if problem.kind.outputs > 1 else outputs[:, 0])


def variation(name: str) -> Variation:
    return find_part(__name__, name)()


def history_model(name: str) -> HistoryModel:
    return find_part(__name__, name)()
