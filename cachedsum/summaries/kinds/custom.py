"""A user's events summarizer: a class with `summarize(window)`, and perhaps `fit(windows)`."""

import random
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cachedsum.base.errors import InputError, explain
from cachedsum.base.hashing import digest
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.splits import TRAIN
from cachedsum.data.windows import Window
from cachedsum.summaries import attributes, named_classes
from cachedsum.summaries.summarizer import Encoded, State, Summarizer
from cachedsum.summaries.user_code import UserCode

if TYPE_CHECKING:
    from cachedsum.config.sweep import SummarizerSettings

MAX_WIDTH = 8_192


@dataclass(frozen=True)
class EventWindow:
    """The events to summarise, oldest first, as arrays of one length. It is never empty."""

    code: np.ndarray
    description: np.ndarray
    time: np.ndarray
    """datetime64; NaT for a static fact."""
    numeric_value: np.ndarray
    """As in the data; NaN where there is none."""
    text_value: np.ndarray
    """None where there is none."""

    def __len__(self) -> int:
        return len(self.code)


class _Windows(Sequence[EventWindow]):
    """Made one at a time, so that they are never all in memory."""

    def __init__(self, data: TaskData, start: np.ndarray, stop: np.ndarray) -> None:
        self._data, self._start, self._stop = data, start, stop
        self._codes, self._descriptions = np.array(data.cohort.codes, object), np.array(data.descriptions, object)
        self._texts = np.array([*data.raw.texts, None], object)

    def __len__(self) -> int:
        return len(self._start)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Windows(self._data, self._start[index], self._stop[index])
        events, raw = slice(self._start[index], self._stop[index]), self._data.raw
        code = self._data.events.code[events]
        # Copies, since a view would lead back to the events after the window.
        time, value = raw.time[events].astype("datetime64[us]"), raw.value[events].copy()
        return EventWindow(self._codes[code], self._descriptions[code], time, value, self._texts[raw.text[events]])


def split_class_path(class_path: str) -> tuple[str, str]:
    module, _, class_name = class_path.replace(":", ".").rpartition(".")
    return module, class_name


class Custom(Summarizer):
    reads_dates = True

    def __init__(self, name: str, settings: "SummarizerSettings", language_model: None = None) -> None:
        """Reads the class's source, and runs none of it."""
        super().__init__(name, settings)
        module, self.class_name = split_class_path(settings.class_path or "")
        self.code = UserCode.find(f"`summarizers.{name}`", module, settings.folder)

    @property
    def reads_text(self) -> bool:
        return True

    @property
    def about(self) -> str:
        return f"{self.code.module}:{self.class_name}"

    @property
    def key(self) -> str:
        return self.versioned(digest(self.code.key, self.class_name, self.settings.options))

    def check(self) -> None:
        self._instance()
        named_classes.remember(self.key)

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        random.seed(0)  # a class that draws numbers gives the same vectors in any worker
        np.random.seed(0)
        instance, (start, stop) = self._instance(), data.cohort.locate(window)
        in_train = (stop > start) & (data.cohort.split == TRAIN)
        if hasattr(instance, "fit") and in_train.any():
            with self._running("in fit"):
                instance.fit(_Windows(data, start[in_train], stop[in_train]))
        fitted, summaries = attributes.to_json(instance), self._summarize(instance, data, window)
        can_be_exported = fitted and fitted == attributes.to_json(instance)
        return {"attributes": pack_texts([fitted])} if can_be_exported else {}, summaries

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        instance = self._instance()
        vars(instance).update(_attributes_in(state))
        return self._summarize(instance, data, window)

    def can_be_restored(self, state: State) -> bool:
        return "attributes" in state

    def check_exportable(self, state: State, public_texts: set[str], fewest: int, trained_with: int) -> None:
        if not self.can_be_restored(state):
            raise InputError(
                f"{self.about} cannot be exported without a pickle. Let it keep only numbers, text, lists, "
                "dictionaries with text keys and NumPy arrays on `self`, and change none of them in `summarize`."
            )
        fitted, unfitted = (
            set(attributes.texts_in(list(kept.values()))) for kept in (_attributes_in(state), vars(self._instance()))
        )
        if fewest > 1 and fitted - unfitted - public_texts:
            raise InputError(
                f"{self.about} keeps text from the data other than codes of at least {fewest} train subjects. "
                "Let its `fit` drop that, or pass --min-subjects 1 if the bundle stays with the data."
            )

    def _instance(self) -> Any:
        with self._running("before it was given any data", has_data=False):
            instance = getattr(self.code.load(), self.class_name)(**self.settings.options)
        if not callable(getattr(instance, "summarize", None)):
            raise InputError(f"{self.about} has no method `summarize(self, window)`. Add it.")
        return instance

    def _summarize(self, instance: Any, data: TaskData, window: Window) -> np.ndarray:
        start, stop = data.cohort.locate(window)
        rows, summaries = np.flatnonzero(stop > start), None
        for row, events in zip(rows, _Windows(data, start[rows], stop[rows]), strict=True):
            with self._running("in summarize"), np.errstate(over="ignore"):
                vector = np.atleast_1d(np.asarray(instance.summarize(events), np.float32))
            if summaries is None and 1 <= vector.size <= MAX_WIDTH:
                summaries = np.zeros((len(start), vector.size), np.float32)
            if summaries is None or vector.shape != summaries.shape[1:]:
                raise InputError(
                    f"{self.about} gave a summary of shape {vector.shape}. "
                    f"Return a flat list of at most {MAX_WIDTH:,} numbers, equally long for every window."
                )
            if not np.isfinite(vector).all():
                place = np.isfinite(vector).argmin()
                raise InputError(f"{self.about} gave NaN or infinity at index {place}. Return 0 for what is missing.")
            summaries[row] = vector
        return np.zeros((len(start), 1), np.float32) if summaries is None else summaries

    @contextmanager
    def _running(self, when: str, has_data: bool = True) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if explain(error):
                raise
            users_files = {Path(name).name for name in self.code.sources}
            place = ""
            for frame in traceback.extract_tb(error.__traceback__):
                if frame.filename != __file__ and Path(frame.filename).name in users_files:
                    place = f" at {Path(frame.filename).name}, line {frame.lineno}"
            message = "Its message is withheld, as it can hold patient data." if has_data else str(error)
            raise InputError(f"{self.about} raised {type(error).__name__} {when}{place}. {message}") from None


def _attributes_in(state: State) -> dict[str, Any]:
    return attributes.from_json(unpack_texts(state["attributes"])[0])
