"""Numbers and names as a reader sees them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

MISSING = "\N{EN DASH}"
ALL = -1
"""The S that stands for the whole history."""
AXIS_NAMES = {
    "summarizer": "Summarizer",
    "N": "N",
    "S": "Summary length",
    "integration": "Integration",
    "source": "Source",
    "max_epochs": "Most epochs",
    "patience": "Patience",
    "learning_rate": "Learning rate",
    "batch_size": "Batch size",
    "width": "Width",
    "layers": "Layers",
    "heads": "Heads",
    "dropout": "Dropout",
}
_VALUE_NAMES = {
    "film": "FiLM",
    "token": "token injection",
    "direct": "direct path",
    "recent": "recent history",
    "distant": "distant history",
}


def value_name(axis: str, value: Any) -> str:
    """A summarizer's name is the user's, and is left as it is."""
    if axis in ("integration", "source"):
        return _VALUE_NAMES.get(value, value)
    return "all" if axis == "S" and value == ALL else f"{value:.3g}" if isinstance(value, float) else str(value)


def axis_statement(axis: str, value: Any) -> str:
    """A value so that it can be read without its column's heading."""
    name = value_name(axis, value)
    if axis in ("summarizer", "integration", "source"):
        return name
    return f"{axis}={name}" if axis in ("N", "S") else f"{AXIS_NAMES[axis].lower()} {name}"


def configuration_name(configuration: Mapping[str, Any]) -> str:
    skipped = {"arm", "summarizer", "integration", "source", "S", "N"}
    axes = ["integration", *["source"] * int(configuration["S"] != ALL), "S"]
    axes += [axis for axis in configuration if axis not in skipped]
    return ", ".join(
        [f"{configuration['summarizer']} summary", *(axis_statement(own, configuration[own]) for own in axes)]
    )


def difference(row: Any, sign: int = 1) -> str:
    low, high = sorted((sign * row.ci_low, sign * row.ci_high))
    return f"{sign * row.estimate:+z.3f} (95% interval {low:+z.3f} to {high:+z.3f}, {p_statement(row.p_adjusted)})"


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
