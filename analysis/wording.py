"""Numbers and names as a reader sees them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

MISSING = "\N{EN DASH}"
AXIS_NAMES = {"summarizer": "Summarizer", "S": "Summary length", "integration": "Integration", "source": "Source"}
_VALUE_NAMES = {"film": "FiLM", "token": "token injection", "recent": "recent history", "distant": "distant history"}


def value_name(axis: str, value: Any) -> str:
    """A summarizer's name is the user's, and is left as it is."""
    return _VALUE_NAMES.get(value, value) if axis in ("integration", "source") else str(value)


def configuration_name(configuration: Mapping[str, Any]) -> str:
    integration, source = (value_name(axis, configuration[axis]) for axis in ("integration", "source"))
    return f"{configuration['summarizer']} summary, {integration}, {source}, S={configuration['S']}"


def p_text(p: float) -> str:
    if math.isnan(p):
        return MISSING
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_statement(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_text(p)}"


def listed(items: Iterable[Any]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
