"""The online step of a model that cachedsum exported. This file needs only numpy and onnxruntime.

    from predictor import Predictor

    model = Predictor()
    model.predict(summary, [(datetime(2030, 1, 1, 8, 0), "HR", 92.0), ...])

`summary` is a row of the table that `cachedsum summarize` writes, as a mapping, or None for a history that has no
events but these. An event is (time, code, value): a static fact has the time None, and a value may be None.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

FORMAT_VERSION = 1

Event = tuple[datetime | None, str, float | None]

_UNKNOWN = (1, math.nan, 1.0)
_VALUE_LIMIT = 5
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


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
        self._shapes = {own.name: own.shape for own in self._session.get_inputs()}

    def predict(
        self, summary: Mapping[str, Any] | None, events: Sequence[Event], prediction_time: datetime | None = None
    ) -> float | dict[str, float]:
        """The probability of a binary label, the value of a numeric one, or each class's probability.

        `events` end with the newest, and only the last N count. If the model excludes or delays codes, give enough
        for N to be left, and the `prediction_time`. Events after that time are never used.
        """
        summarised = None if summary is None else _plain_time(summary["previous_time"])
        if summarised and (now := _plain_time(prediction_time)) and summarised > now:
            raise ValueError("The summary holds events from after the prediction_time. Use an earlier one.")
        outputs = self.outputs(summary, self._known_at(events, prediction_time))
        label = self.about["label"]
        if label["kind"] == "regression":
            return float(label["centre"] + label["spread"] * outputs[0])
        if label["kind"] == "binary":
            return float(np.exp(-np.logaddexp(0, -outputs[0])))
        return dict(zip(label["classes"], np.exp(outputs - np.logaddexp.reduce(outputs)).tolist(), strict=True))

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

    def _known_at(self, events: Sequence[Event], prediction_time: datetime | None) -> list[Event]:
        exclude, delays, now = self.about["exclude"], self.about["delay_seconds"], _plain_time(prediction_time)
        if delays and now is None:
            raise ValueError("This model delays some codes, so it needs the prediction_time.")
        known = []
        for stamp, code, value in events:
            wait = max((seconds for pattern, seconds in delays.items() if _matches(code, pattern)), default=0)
            time = _plain_time(stamp)
            later = None if time is None else time + timedelta(seconds=wait)
            if not any(_matches(code, pattern) for pattern in exclude) and not (now and later and later > now):
                known.append(((later or datetime.min, time or datetime.min), (later, code, value)))
        return [event for _, event in sorted(known, key=lambda entry: entry[0])]


def _matches(code: str, pattern: str) -> bool:
    return fnmatchcase(code, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def _plain_time(time: Any) -> datetime | None:
    """Without a zone, in UTC if it had one. NaT, which differs from itself, is no time."""
    if time is None or time != time:
        return None
    if isinstance(time, np.datetime64):
        return time.astype("datetime64[us]").item()
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
