"""Where a trial finds its summaries, whichever kind of summarizer made them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.windows import Window
from cachedsum.summaries import values
from cachedsum.summaries.cache import CacheIndex
from cachedsum.summaries.computed import State
from cachedsum.summaries.summarizers import summarize


class SummarySource(Protocol):
    @property
    def depends_on_seed(self) -> bool: ...

    def load(self, data: TaskData, window: Window, seed: int) -> tuple[np.ndarray, State]:
        """Every label row's summary, and what the summarizer fitted."""


@dataclass(frozen=True)
class Encoded:
    """Summaries that are built from a language model's cached vectors."""

    kind: str
    with_values: bool
    index: CacheIndex
    depends_on_seed = False

    def load(self, data: TaskData, window: Window, seed: int) -> tuple[np.ndarray, State]:
        state = values.fit_categories(data) if self.with_values else {}
        return summarize(self.kind, values.with_values(data, state), window, self.index)[0], state
