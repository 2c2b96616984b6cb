"""The interface of every summarizer. Training, `export` and `predict` know no other.

A summarizer names the `passages` that it needs encoded, if any. It is then `fit` on train, which gives its state. With
that state it can `summarize` any rows of any data, such as one shard of a hospital's that it has never seen.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np

from cachedsum.base.choices import Precision
from cachedsum.base.hashing import digest
from cachedsum.base.parts import find_part
from cachedsum.base.storage import Location
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.windows import Window
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import Passages

if TYPE_CHECKING:
    from cachedsum.config.sweep import SummarizerSettings

State = dict[str, np.ndarray]
"""What a summarizer fitted. It goes into bundles, so it names codes by their text, and only those that are
`cohort.is_known`. The key `names` is for the names of the dimensions, and `vectors` is taken by the cache.
"""


class Encoded(Protocol):
    def vectors(self, keys: np.ndarray) -> np.ndarray:
        """[keys, width]: the language model's vectors of these passages."""


class Summarizer(ABC):
    version: ClassVar[int] = 1
    """Raise it with any change that alters the summaries."""
    uses_labels: ClassVar[bool] = False
    """If so, it is fitted anew for each seed."""
    is_stored: ClassVar[bool] = True
    """Whether its summaries go into the cache. If not, each trial makes them anew."""
    is_live: bool = False
    """If so, its window does not stop at the tail, and an event that repeats another counts once."""
    can_follow: bool = False
    """Whether a bundle can keep it up to date event by event."""
    reads_background: ClassVar[bool] = False
    reads_dates: bool = False
    """For the audit: whether it reads static facts and the birth outside its window, and whether the calendar."""

    def __init__(self, name: str, settings: "SummarizerSettings", language_model: LanguageModel | None = None) -> None:
        self.name, self.settings, self.language_model = name, settings, language_model

    @property
    def reads_text(self) -> bool:
        """The events' `text_value`s, which are loaded only on demand."""
        return False

    @property
    def refresh_periods(self) -> set[int]:
        """Those that it needs besides its trial's."""
        return set()

    @property
    def about(self) -> str:
        return self.settings.kind

    @property
    def key(self) -> str:
        """Changes whenever its summaries of the same data could."""
        return digest(self.settings.kind, self.version)

    def versioned(self, key: str) -> str:
        """For a kind that makes its own `key`. Version 1 is left out, as stored keys lack it."""
        return key if self.version == 1 else digest(key, self.version)

    def data_hashes(self, cohort: Cohort, descriptions: list[str]) -> list[object]:
        """Of all that it reads of a task."""
        data = cohort.fingerprint if self.uses_labels else cohort.history_fingerprint
        return [data, cohort.text_fingerprint, descriptions] if self.reads_text else [data]

    def identity(self, cohort: Cohort, descriptions: list[str]) -> str:
        """Its key and its data together, which is its part of a trial's id."""
        return digest(self.key, *self.data_hashes(cohort, descriptions))

    def at_precision(self, precision: Precision) -> Self:
        changed = copy(self)
        changed.language_model = self.language_model and replace(self.language_model, precision=precision)
        return changed

    def check(self) -> None:  # noqa: B027 (most have nothing to check)
        """Called when a sweep names it, to raise `InputError` before any work."""

    def passages(self, data: TaskData, windows: Sequence[Window], state: State | None = None) -> Passages:
        """The distinct texts that its `language_model` has to encode: for `fit`, or for `summarize` with this state."""
        raise NotImplementedError

    @abstractmethod
    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        """Fit on `train`. Gives every row's summary too, since a train row's may have to be made out of fold."""

    @abstractmethod
    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        """[rows, width] float32. It may read no label or count. The summary of an empty window is not used."""

    def save(self, state: State, file: Location) -> None:
        file.write_arrays(state or {"nothing": np.empty(0)})  # Arrow cannot read an archive without members

    def load(self, file: Location) -> State:
        return file.read_arrays()

    def can_be_restored(self, state: State) -> bool:
        """Whether `summarize` can work from this state."""
        return True

    def check_exportable(self, state: State, public_texts: set[str], fewest: int, trained_with: int) -> None:  # noqa: B027
        """Raise `InputError` if the state holds text of fewer than `fewest` subjects, or cannot be restored.

        `public_texts` are the codes and descriptions in the bundle, and `trained_with` is the sweep's `min_subjects`.
        """


def make_summarizer(name: str, settings: "SummarizerSettings", model: LanguageModel | None = None) -> Summarizer:
    return find_part("cachedsum.summaries.kinds", settings.kind)(name, settings, model)
