"""A user's own summarizer: a class with `summarize(window)`, and perhaps `fit(windows)`."""

import json
import random
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cachedsum.base.errors import InputError, explain
from cachedsum.base.hashing import digest
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.splits import TRAIN
from cachedsum.data.windows import Window
from cachedsum.summaries.computed import State
from cachedsum.summaries.user_code import UserCode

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
        own, raw = slice(self._start[index], self._stop[index]), self._data.raw
        code = self._data.events.code[own]
        # Copies, since a view would lead back to the events after the window.
        time, value = raw.time[own].astype("datetime64[us]"), raw.value[own].copy()
        return EventWindow(self._codes[code], self._descriptions[code], time, value, self._texts[raw.text[own]])


def split_class_path(class_path: str) -> tuple[str, str]:
    module, _, class_name = class_path.replace(":", ".").rpartition(".")
    return module, class_name


@dataclass(frozen=True)
class Custom:
    uses_labels: ClassVar[bool] = False
    uses_text: ClassVar[bool] = True

    code: UserCode
    class_name: str
    options: dict[str, Any]

    @classmethod
    def find(cls, what: str, class_path: str, folder: str | None, options: dict[str, Any]) -> "Custom":
        """Reads the class's source, and runs none of it."""
        module, class_name = split_class_path(class_path)
        return cls(UserCode.find(what, module, folder), class_name, options)

    def check(self) -> None:
        """Runs the user's code, to refuse a bad class before any work."""
        self._instance()

    @property
    def about(self) -> str:
        return f"{self.code.module}:{self.class_name}"

    @property
    def key(self) -> str:
        return digest(self.code.key, self.class_name, self.options)

    def fit(self, data: TaskData, window: Window, seed: int) -> tuple[State, np.ndarray]:
        random.seed(0)  # a class that draws numbers gives the same vectors in any worker
        np.random.seed(0)
        instance, (start, stop) = self._instance(), data.cohort.locate(window)
        in_train = (stop > start) & (data.cohort.split == TRAIN)
        if hasattr(instance, "fit") and in_train.any():
            with self._running("in fit"):
                instance.fit(_Windows(data, start[in_train], stop[in_train]))
        attributes, summaries = _attributes(instance), self._summarize(instance, data, window)
        can_be_exported = attributes and attributes == _attributes(instance)
        return {"attributes": pack_texts([attributes])} if can_be_exported else {}, summaries

    def apply(self, state: State, data: TaskData, window: Window) -> np.ndarray:
        instance = self._instance()
        vars(instance).update(json.loads(unpack_texts(state["attributes"])[0], object_hook=_array_from_json))
        return self._summarize(instance, data, window)

    def fitted_texts(self, state: State) -> set[str]:
        """The strings that `fit` put on the instance, and so may have taken from the data."""
        fitted = json.loads(unpack_texts(state["attributes"])[0], object_hook=_array_from_json)
        return set(_texts(list(fitted.values()))) - set(_texts(list(vars(self._instance()).values())))

    def _instance(self) -> Any:
        with self._running("before it was given any data", has_data=False):
            instance = getattr(self.code.load(), self.class_name)(**self.options)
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
            names = {Path(name).name for name in self.code.sources}
            frames = [
                own for own in traceback.extract_tb(error.__traceback__) if "cachedsum/summaries" not in own.filename
            ]
            places = [
                f" at {Path(own.filename).name}, line {own.lineno}"
                for own in frames
                if Path(own.filename).name in names
            ]
            message = "Its message is withheld, as it can hold patient data." if has_data else str(error)
            raise InputError(
                f"{self.about} raised {type(error).__name__} {when}{''.join(places[-1:])}. {message}"
            ) from None


def _attributes(instance: Any) -> str:
    """As JSON, or empty if JSON cannot restore them."""
    with suppress(TypeError, ValueError):
        text = json.dumps(vars(instance), default=_array_to_json)
        if _are_equal(json.loads(text, object_hook=_array_from_json), vars(instance)):
            return text
    return ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, np.ndarray):
        yield from _texts(value.tolist())
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def _array_to_json(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError
    return {"#array": value.tolist(), "dtype": value.dtype.str}


def _array_from_json(content: dict[str, Any]) -> Any:
    return np.array(content["#array"], content["dtype"])[()] if "#array" in content else content


def _are_equal(restored: Any, original: Any) -> bool:
    """JSON turns tuples into lists and keys into text, which a class may not expect."""
    if isinstance(original, np.ndarray | np.generic):
        return np.shape(restored) == original.shape
    if type(restored) is not type(original):
        return False
    if isinstance(original, dict):
        return list(restored) == list(original) and _are_equal(list(restored.values()), list(original.values()))
    return all(map(_are_equal, restored, original)) if isinstance(original, list) else True
