"""Finding a summarizer, an integration or a control by the name that a sweep gives it."""

from importlib import import_module
from typing import Any


def find_part(package: str, name: str) -> Any:
    """The class `NoTail` in the package's `no_tail.py`, for example."""
    return getattr(import_module(f"{package}.{name}"), name.title().replace("_", ""))
