"""What the summarizers share that are made of a language model's vectors for the events' descriptions."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.windows import Window
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.summarizer import Encoded, State, Summarizer
from cachedsum.summaries.values import fit_categories, with_free_text, with_values


class FromDescriptions(Summarizer):
    """Its state is empty, unless phrases carry their values. The language model's vectors are what is cached."""

    is_stored = False

    @abstractmethod
    def passages_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> Passages:
        """What has to be encoded for these ranges of `data.events`, none of which is empty."""

    @abstractmethod
    def summaries_of(self, data: TaskData, start: np.ndarray, stop: np.ndarray, encoded: Encoded) -> np.ndarray:
        """[ranges, width] float32"""

    @property
    def reads_text(self) -> bool:
        return self.settings.values or self.settings.free_text

    @property
    def key(self) -> str:
        assert self.language_model
        return self.versioned(self.language_model.key)

    def identity(self, cohort: Cohort, descriptions: list[str]) -> str:
        texts = [cohort.text_fingerprint] if self.reads_text else []
        texts += [f"free text, values {self.settings.values}"] if self.settings.free_text else []
        return digest(self.settings.kind, self.key, descriptions, *texts)

    def _fit_state(self, data: TaskData) -> State:
        return fit_categories(data) if self.settings.values else {}

    def _phrased(self, data: TaskData, state: State) -> TaskData:
        return with_free_text(data, with_values(data, state)) if self.settings.free_text else with_values(data, state)

    def passages(self, data: TaskData, windows: Sequence[Window], state: State | None = None) -> Passages:
        """They come window by window, so that the vectors which one trial reads end up in few shards."""
        data = self._phrased(data, self._fit_state(data) if state is None else state)
        start, stop = (np.concatenate(edges) for edges in zip(*map(data.cohort.locate, windows), strict=True))
        size = stop - start
        distinct = np.unique(start * (int(size.max()) + 1) + size, return_index=True)[1]
        distinct = np.sort(distinct[size[distinct] > 0])
        return self.passages_of(data, start[distinct], stop[distinct]).distinct()

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        state = self._fit_state(data)
        return state, self.summarize(state, data, window, encoded)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        assert encoded
        start, stop = data.cohort.locate(window)
        has_events = stop > start
        if not has_events.any():
            return np.zeros((len(start), 1), np.float32)
        vectors = self.summaries_of(self._phrased(data, state), start[has_events], stop[has_events], encoded)
        summaries = np.zeros((len(start), vectors.shape[1]), np.float32)
        summaries[has_events] = vectors
        return summaries

    def save(self, state: State, file: Location) -> None:
        if state:
            super().save(state, file)

    def load(self, file: Location) -> State:
        return super().load(file) if self.settings.values else {}

    def check_exportable(self, state: State, public_texts: set[str], fewest: int, trained_with: int) -> None:
        if trained_with < fewest and len(state.get("texts", ())):
            raise InputError(
                f"The summarizer may know texts of fewer than {fewest} train subjects, which could identify them. "
                f"Train it with `min_subjects: {fewest}`, or pass --min-subjects {trained_with} to keep it here."
            )
