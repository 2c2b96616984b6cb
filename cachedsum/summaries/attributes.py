"""What a user's summarizer keeps on `self`, as JSON, so that a bundle needs no pickle."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np


def to_json(instance: Any) -> str:
    """Empty if JSON cannot restore them."""
    with suppress(TypeError, ValueError):
        text = json.dumps(vars(instance), default=_array_to_json)
        if _are_equal(from_json(text), vars(instance)):
            return text
    return ""


def from_json(text: str) -> dict[str, Any]:
    return json.loads(text, object_hook=_array_from_json)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, np.ndarray):
        yield from texts_in(value.tolist())
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(item)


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
