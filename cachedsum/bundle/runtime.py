"""A bundle's files, loaded for serving: its codes, its rules and its models."""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from cachedsum.base.refining import code_matches, refinement, unrefined
from cachedsum.bundle.live_models import LiveModels
from cachedsum.tabular.running import NO_TIME, VALUE_LIMIT

FORMAT_VERSION = 3
LIVE_FILE = "live.npz"

FEWEST_CHECKED = 4
"""The codes of the last N events have to be known, or of this many, as one or two can be rare by chance."""
ENOUGH_FOR_A_SHARE = 50
UNKNOWN_TOKEN = 1

ReadEvent = tuple[int, int, float]
"""The time from which it is known, its code's token, and its value."""


class Prediction(float):
    empty_history = False
    """If so, it says nothing about this patient: it is what the model predicts without any event."""
    flagged: bool | None = None
    """For a binary label, whether the risk reaches the model's threshold."""

    def __repr__(self) -> str:
        return f"{self}{' (empty history)' if self.empty_history else ''}"

    def __str__(self) -> str:
        return float.__repr__(self)


class ClassProbabilities(dict[str, float]):
    empty_history = False

    def __repr__(self) -> str:
        return f"{super().__repr__()}{' (empty history)' if self.empty_history else ''}"


class Runtime:
    def __init__(self, folder: Path, threads: int) -> None:
        self.about = json.loads((folder / "bundle.json").read_bytes())
        if self.about["format_version"] > FORMAT_VERSION:
            raise ValueError(f"The bundle in {folder} is newer than this file. Use its own predictor.py.")
        vocabulary = json.loads((folder / "vocabulary.json").read_bytes())
        self.tokens: dict[str, int] = {entry["code"]: entry["token"] for entry in vocabulary}
        self._scaling = {
            entry["token"]: (entry["centre"], entry["spread"]) for entry in vocabulary if entry["centre"] is not None
        }
        self.delay_of = lru_cache(65_536)(self._delay_of)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        onnxruntime.disable_telemetry_events()
        self._network = onnxruntime.InferenceSession(
            (folder / "model.onnx").read_bytes(), options, ["CPUExecutionProvider"]
        )
        self._shapes = {tensor.name: tensor.shape for tensor in self._network.get_inputs()}
        self.live: LiveModels | None = None
        if self.about.get("is_live"):
            with np.load(folder / LIVE_FILE) as arrays:
                self.live = LiveModels(arrays)
            numbers = self.live.channels.numbers().items()
            self._channel_numbers = {(self.tokens[code], has_values): number for (code, has_values), number in numbers}

    def _delay_of(self, code: str) -> int | None:
        """In microseconds; None for a code that is excluded."""
        names = {code, unrefined(code, self.about.get("refine", ()))[0]}

        def matches(pattern: str) -> bool:
            return any(code_matches(name, pattern) for name in names)

        if any(map(matches, self.about["exclude"])):
            return None
        delays = self.about["delay_seconds"].items()
        return round(max((seconds for pattern, seconds in delays if matches(pattern)), default=0) * 1e6)

    def refined(self, event: Any) -> Any:
        """(time, code, value) of an event that may have its text as a fourth part."""
        if not isinstance(event, tuple | list) or len(event) != 4:
            return event
        time, code, value, text = event
        patterns = self.about.get("refine", ()) if isinstance(code, str) and isinstance(text, str) else ()
        return time, code + refinement(text) if any(code_matches(code, each) for each in patterns) else code, value

    def channel_of(self, token: int, value: float) -> int | None:
        return self._channel_numbers.get((token, value == value and token in self._scaling))

    def check_codes(self, tokens: Sequence[int]) -> None:
        recognised = len(tokens) - tokens.count(UNKNOWN_TOKEN)
        # A few events can all but one be rare by chance.
        least = least_known_share(self.about.get("known_share")) * len(tokens) * (len(tokens) >= ENOUGH_FOR_A_SHARE)
        if tokens and (not recognised or recognised < least):
            raise ValueError(
                f"The model knows the codes of {recognised} of the last {len(tokens)} events. "
                "Spell them as vocabulary.json does, letter case included."
            )

    def outputs(self, summary: np.ndarray | None, tail: Sequence[ReadEvent], previous_time: int) -> np.ndarray:
        """Logits, or a scaled value. `previous_time` is that of the event before the tail."""
        rows = []
        for time, token, value in tail:
            gap = 0.0 if previous_time == NO_TIME else math.log1p(max(time - previous_time, 0) / 6e7) / 4
            if value == value and (scaling := self._scaling.get(token)):
                scaled = math.asinh((value - scaling[0]) / scaling[1])
                rows.append((token, gap, min(max(scaled, -VALUE_LIMIT), VALUE_LIMIT), 1))
            else:
                rows.append((token, gap, 0, 0))
            previous_time = time
        newest_first = np.array([rows[::-1] + [(0, 0, 0, 0)] * (self._shapes["tokens"][1] - len(tail))], np.float32)
        inputs: dict[str, np.ndarray] = {
            "tokens": newest_first[:, :, 0].astype(np.int32),
            "features": np.ascontiguousarray(newest_first[:, :, 1:]),
            "length": np.array([len(tail)], np.int64),
            "summary": np.zeros(self._shapes.get("summary", 0), np.float32),
            "has_summary": np.array([summary is not None]),
        }
        if summary is not None:
            inputs["summary"][0] = summary
        outputs = self._network.run(None, {name: inputs[name] for name in self._shapes})[0].astype(float).ravel()
        if recalibration := self.about.get("recalibration"):
            return outputs * recalibration["slope"] + recalibration["intercept"]
        return outputs

    def result(self, outputs: np.ndarray, is_empty: bool) -> Prediction | ClassProbabilities:
        label = self.about["label"]
        result: Prediction | ClassProbabilities
        if label["kind"] == "regression":
            result = Prediction(label["centre"] + label["spread"] * outputs[0])
        elif label["kind"] == "binary":
            result = Prediction(np.exp(-np.logaddexp(0, -outputs[0])))
            result.flagged = result >= self.about.get("threshold", 0.5)
        elif label["kind"] == "multiclass":
            probabilities = np.exp(outputs - np.logaddexp.reduce(outputs)).tolist()
            result = ClassProbabilities(zip(label["classes"], probabilities, strict=True))
        else:
            raise ValueError("The bundle has a kind of label that this file does not know. Use its own predictor.py.")
        result.empty_history = is_empty
        return result


def least_known_share(in_tuning: float | None) -> float:
    """Of the events, how many must have a code that the model knows: half as many as in its own tuning split."""
    return (in_tuning or 0.5) / 2
