"""The online step of a model that cachedsum exported. This file needs only numpy and onnxruntime.

    from predictor import Predictor

    model = Predictor()
    model.predict(summary, [(datetime(2030, 1, 1, 8, 0), "HR", 92.0), ...])

`summary` is a row of the table that `cachedsum summarize` writes, as a mapping, or None for a history that has no
events but these. An event is (time, code, value): a static fact has the time None, and a value may be None.
Either all times have a zone or none has. The result has the attribute `empty_history`.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

FORMAT_VERSION = 1

FEWEST_CHECKED = 4
"""The codes of the last N events have to be known, or of this many, as one or two can be rare by chance."""

Event = tuple[datetime | None, str, float | None]

_UNKNOWN = (1, math.nan, 1.0)
_VALUE_LIMIT = 5
_ENOUGH_FOR_A_SHARE = 50
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Prediction(float):
    empty_history = False
    """If so, it says nothing about this patient: it is what the model predicts without any event."""

    def __repr__(self) -> str:
        return f"{self}{' (empty history)' if self.empty_history else ''}"

    def __str__(self) -> str:
        return float.__repr__(self)


class ClassProbabilities(dict[str, float]):
    empty_history = False

    def __repr__(self) -> str:
        return f"{super().__repr__()}{' (empty history)' if self.empty_history else ''}"


class Predictor:
    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 1) -> None:
        self.about = json.loads(Path(folder, "bundle.json").read_bytes())
        if self.about["format_version"] > FORMAT_VERSION:
            raise ValueError(f"The bundle in {folder} is newer than this file. Use its own predictor.py.")
        self._vocabulary = {
            entry["code"]: (entry["token"], math.nan if entry["centre"] is None else entry["centre"], entry["spread"])
            for entry in json.loads(Path(folder, "vocabulary.json").read_bytes())
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(
            Path(folder, "model.onnx").read_bytes(), options, ["CPUExecutionProvider"]
        )
        self._shapes = {tensor.name: tensor.shape for tensor in self._session.get_inputs()}

    def predict(
        self, summary: Mapping[str, Any] | None, events: Sequence[Event], prediction_time: datetime | None = None
    ) -> Prediction | ClassProbabilities:
        """The probability of a binary label, the value of a numeric one, or each class's probability.

        `events` end with the newest, and only the last N count. If the model excludes or delays codes, give enough
        for N to be left, and the `prediction_time`. Events after that time are never used. Where the model cannot
        know the answer, this raises a ValueError.
        """
        clock = _Clock()
        now = clock.read(prediction_time, "prediction_time")
        if now is None and prediction_time is not None:
            raise ValueError("prediction_time is NaT. Give the time of the prediction.")
        known = self._known_at([_checked(event, at, clock) for at, event in enumerate(events)], now)
        self._check_codes(known[-max(self.about["events"], FEWEST_CHECKED) :])
        self._check_summary(summary, len(known), now, clock)
        outputs, label = self.outputs(summary, known), self.about["label"]
        result: Prediction | ClassProbabilities
        if label["kind"] == "regression":
            result = Prediction(label["centre"] + label["spread"] * outputs[0])
        elif label["kind"] == "binary":
            result = Prediction(np.exp(-np.logaddexp(0, -outputs[0])))
        elif label["kind"] == "multiclass":
            probabilities = np.exp(outputs - np.logaddexp.reduce(outputs)).tolist()
            result = ClassProbabilities(zip(label["classes"], probabilities, strict=True))
        else:
            raise ValueError("The bundle has a kind of label that this file does not know. Use its own predictor.py.")
        result.empty_history = not known
        return result

    def _check_codes(self, events: Sequence[Event]) -> None:
        recognised = sum(code in self._vocabulary for _, code, _ in events)
        # A few events can all but one be rare by chance.
        least = (
            least_known_share(self.about.get("known_share")) * len(events) if len(events) >= _ENOUGH_FOR_A_SHARE else 0
        )
        if events and (not recognised or recognised < least):
            raise ValueError(
                f"The model knows the codes of {recognised} of the last {len(events)} events. "
                "Spell them as vocabulary.json does, letter case included."
            )

    def _check_summary(
        self, summary: Mapping[str, Any] | None, events: int, now: datetime | None, clock: "_Clock"
    ) -> None:
        if summary is not None:
            if not all(column in summary for column in ("summary", "previous_time")):
                raise ValueError("The summary should be a row of the table that `cachedsum summarize` writes.")
            if summary.get("trial_id", self.about["trial"]["trial_id"]) != self.about["trial"]["trial_id"]:
                raise ValueError("The summary was made for another model. Run `cachedsum summarize` with this bundle.")
            summarised = clock.read(summary["previous_time"], "The summary's previous_time")
            if summarised and now and summarised > now:
                raise ValueError("The summary holds events from after the prediction_time. Use an earlier one.")
        size = self.about["events"]
        if self.about["summary_width"] and events > size and (summary is None or summary["summary"] is None):
            raise ValueError(
                f"This history has more than {size} events, so the model needs a summary of the earlier ones. "
                "Make it with `cachedsum summarize`."
            )

    def outputs(self, summary: Mapping[str, Any] | None, events: Sequence[Event]) -> np.ndarray:
        """The network's own outputs, for events that are in order and need no excluding or delaying."""
        size, width = self.about["events"], self.about["summary_width"]
        vector = summary["summary"] if summary is not None and width else None
        if vector is not None and (len(vector) != width or len(events) < size or not np.isfinite(vector).all()):
            raise ValueError(f"This model takes a summary of {width} finite numbers, with the last {size} events.")
        previous = events[-size - 1][0] if len(events) > size else None if summary is None else summary["previous_time"]
        previous, tail = _plain_time(previous), events[-size:]
        tokens, features = np.zeros((1, size), np.int32), np.zeros((1, size, 3), np.float32)
        for back, (time, code, value) in zip(range(len(tail) - 1, -1, -1), tail, strict=True):
            tokens[0, back], centre, spread = self._vocabulary.get(code, _UNKNOWN)
            if time is not None and previous is not None:
                features[0, back, 0] = math.log1p(max((time - previous).total_seconds(), 0) / 60) / 4
            if value is not None and abs(value) <= _LARGEST_FLOAT32 and not math.isnan(centre):
                scaled = math.asinh((float(np.float32(value)) - centre) / spread)
                features[0, back, 1:] = min(max(scaled, -_VALUE_LIMIT), _VALUE_LIMIT), 1
            previous = time
        inputs: dict[str, np.ndarray] = {
            "tokens": tokens,
            "features": features,
            "length": np.array([len(tail)], np.int64),
            "summary": np.zeros(self._shapes.get("summary", 0), np.float32),
            "has_summary": np.array([vector is not None]),
        }
        if vector is not None:
            inputs["summary"][0] = vector
        return self._session.run(None, {name: inputs[name] for name in self._shapes})[0].astype(float).ravel()

    def _known_at(self, events: Sequence[Event], now: datetime | None) -> list[Event]:
        exclude, delays = self.about["exclude"], self.about["delay_seconds"]
        if delays and now is None:
            raise ValueError("This model delays some codes, so it needs the prediction_time.")
        known = []
        for time, code, value in events:
            wait = max((seconds for pattern, seconds in delays.items() if _matches(code, pattern)), default=0)
            later = None if time is None else time + timedelta(seconds=wait)
            if not any(_matches(code, pattern) for pattern in exclude) and not (now and later and later > now):
                known.append(((later or datetime.min, time or datetime.min), (later, code, value)))
        return [event for _, event in sorted(known, key=lambda entry: entry[0])]


def least_known_share(in_tuning: float | None) -> float:
    """Of the events, how many must have a code that the model knows: half as many as in its own tuning split."""
    return (in_tuning or 0.5) / 2


class _Clock:
    """Reads the times of one call. If only some had a zone, the others could be hours off."""

    _first: tuple[str, bool] | None = None

    def read(self, time: Any, what: str) -> datetime | None:
        if time is not None and time == time and not isinstance(time, datetime | np.datetime64):
            raise ValueError(f"{what} is of type {type(time).__name__}. Give a datetime.")
        if (plain := _plain_time(time)) is not None:
            has_zone = getattr(time, "tzinfo", None) is not None
            self._first = self._first or (what, has_zone)
            if has_zone != self._first[1]:
                raise ValueError(
                    f"Only one of these has a time zone: {self._first[0]}; {what}. Give it to all or none."
                )
        return plain


def _checked(event: Any, number: int, clock: _Clock) -> Event:
    """The messages quote nothing of the event."""
    try:
        time, code, value = event
    except (TypeError, ValueError):
        raise ValueError(f"events[{number}] should be (time, code, value).") from None
    if not isinstance(code, str):
        raise ValueError(f"The code of events[{number}] is of type {type(code).__name__}. Give it as text.")
    if value is not None and not isinstance(value, float | Real | Decimal):
        raise ValueError(f"The value of events[{number}] is of type {type(value).__name__}. Give a number, or None.")
    return clock.read(time, f"The time of events[{number}]"), code, None if value is None else float(value)


def _matches(code: str, pattern: str) -> bool:
    return fnmatchcase(code, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def _plain_time(time: Any) -> datetime | None:
    """Without a zone, in UTC if it had one. NaT, which differs from itself, is no time."""
    if time is None or time != time:
        return None
    if isinstance(time, np.datetime64):
        return time.astype("datetime64[us]").item()
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
