"""Summarizers without a language model, and their part of the cache: one file per task, window and seed."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from cachedsum.base.errors import DamagedFileError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.windows import Window
from cachedsum.summaries.cache_folder import CacheFolder

FORMAT_VERSION = 1

State = dict[str, np.ndarray]
"""What a summarizer fitted. It names codes by their text, so that it applies to other data too."""


class Computed(Protocol):
    uses_labels: ClassVar[bool]
    """If so, it is fitted anew for each seed."""
    uses_text: ClassVar[bool]
    """Whether it reads descriptions and `text_value`s."""

    @property
    def key(self) -> str:
        """Changes whenever its vectors could."""

    @property
    def about(self) -> str: ...

    def fit(self, data: TaskData, window: Window, seed: int) -> tuple[State, np.ndarray]:
        """Fit on `train`. Gives every row's summary too, [rows, width]; those of empty windows are not used."""

    def apply(self, state: State, data: TaskData, window: Window) -> np.ndarray: ...


@dataclass(frozen=True)
class VectorStore(CacheFolder):
    summarizer: Computed

    @property
    def folder(self) -> Location:
        return self.root / f"vectors-v{FORMAT_VERSION}" / self.summarizer.key

    @property
    def depends_on_seed(self) -> bool:
        return self.summarizer.uses_labels

    def inputs(self, cohort: Cohort, descriptions: list[str]) -> list[object]:
        own = self.summarizer
        data = cohort.fingerprint if own.uses_labels else cohort.history_fingerprint
        return [data, *[cohort.text_fingerprint, descriptions] * own.uses_text]

    def file(self, data: TaskData, window: Window, seed: int) -> Location:
        inputs = self.inputs(data.cohort, data.descriptions)
        return self.folder / f"{digest(self.summarizer.key, inputs, window, seed * self.depends_on_seed)}.npz"

    @property
    def about(self) -> dict[str, Any]:
        return {"summarizer": self.summarizer.about}

    def compute(self, data: TaskData, window: Window, seed: int) -> None:
        self.check_visible()
        state, vectors = self.summarizer.fit(data, window, seed)
        self.file(data, window, seed).write_arrays(state | {"vectors": vectors.astype(np.float32)})

    def load(self, data: TaskData, window: Window, seed: int) -> tuple[np.ndarray, State]:
        state = self.file(data, window, seed).read_arrays()
        return state.pop("vectors"), state


def is_sound(file: Location) -> bool:
    try:
        return file.is_file() and bool(file.read_arrays())
    except DamagedFileError:
        return False
