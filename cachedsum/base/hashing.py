"""Content hashes that are the same in every process and on every machine."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np

METHOD_VERSION = 1
"""Part of every trial id and of the prepared data's key. Raise it with any change that alters results."""


def digest(*parts: object) -> str:
    """32 hex digits that stand for the parts: arrays by their bytes, anything else as JSON."""
    state = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode()
        state.update(len(content).to_bytes(8, "little"))
        state.update(content)
    return state.hexdigest()[:32]


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """One uint64 per text."""
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), dtype="<u8")
