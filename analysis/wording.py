"""Numbers and names as a reader sees them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .by_fold import ByFold

MISSING = "\N{EN DASH}"
ALL = -1
"""The S that stands for the whole history."""
WITHOUT = "without "
"""How the arm begins that leaves out one part of a joined summary."""
_AXIS_NAMES = {"S": "Summary length", "max_epochs": "Maximum epochs", "refresh_hours": "Refresh"}
_VALUE_NAMES = {
    "film": "FiLM",
    "token": "token injection",
    "direct": "direct path",
    "recent": "recent history",
    "distant": "distant history",
}
# Each control's name, and what the methods paragraph adds to it.
_CONTROLS = {
    "shuffled": ("another subject's summary", "shuffled between the subjects of each split"),
    "no_tail": ("the summary with no tail", "without the last N events"),
    "stale": ("a summary that is {lag} events stale", "it ends that many events before the tail begins"),
    "logistic": ("a linear model of the whole history", "on per-code statistics, with a ridge penalty"),
    "trees": (
        "boosted trees on the whole history",
        "on per-code statistics, tuned by five-fold cross-validation within the train split",
    ),
}


def axis_name(axis: str) -> str:
    return _AXIS_NAMES.get(axis, axis.replace("_", " ").capitalize())


def value_name(axis: str, value: Any) -> str:
    """A summarizer's name is the user's, and is left as it is."""
    if isinstance(value, ByFold):
        return str(ByFold(tuple(value_name(axis, of_fold) for of_fold in value.values)))
    if axis in ("integration", "source"):
        return _VALUE_NAMES.get(value, value)
    if axis == "S" and value == ALL:
        return "all"
    if axis == "refresh_hours":
        return f"every {value:g} h" if value else "each prediction"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def axis_statement(axis: str, value: Any) -> str:
    """A value so that it can be read without its column's heading."""
    name = value_name(axis, value)
    if axis in ("summarizer", "integration", "source"):
        return name
    if axis == "refresh_hours":
        return f"refreshed {name}" if value else "refreshed for each prediction"
    return f"{axis}={name}" if axis in ("N", "S") else f"{axis_name(axis).lower()} {name}"


def is_worth_saying(axis: str, value: Any) -> bool:
    return axis != "refresh_hours" or value != 0


def configuration_name(configuration: Mapping[str, Any]) -> str:
    # A summary of the whole history is neither recent nor distant.
    axes = ["integration", "S"] if configuration["S"] == ALL else ["integration", "source", "S"]
    axes += [axis for axis in configuration if axis not in ("arm", "summarizer", "integration", "source", "S", "N")]
    statements = (
        axis_statement(axis, configuration[axis]) for axis in axes if is_worth_saying(axis, configuration[axis])
    )
    return ", ".join([f"{configuration['summarizer']} summary", *statements])


def control_name(arm: str, lag: int | str | None = None) -> str:
    """A control as it follows "against". One that has no wording here goes by its name."""
    if arm in _CONTROLS:
        return _CONTROLS[arm][0].format(lag=lag)
    if arm.startswith(WITHOUT):
        return f"the same model {arm}"
    return f"the control \u201c{arm}\u201d" + (f" with a lag of {lag} events" if lag else "")


def control_method(arm: str, lags: str) -> str:
    return f"{control_name(arm, lags)} ({_CONTROLS[arm][1]})" if arm in _CONTROLS else control_name(arm, lags)


def difference(row: Any, sign: int = 1) -> str:
    """A comparison's result. With a `sign` of -1 it is told from the other side."""
    low, high = sorted((sign * row.ci_low, sign * row.ci_high))
    p = "p < 0.001" if row.p_adjusted < 0.001 else f"p = {p_text(row.p_adjusted)}"
    return f"{sign * row.estimate:+z.3f} (95% interval {low:+z.3f} to {high:+z.3f}, {p})"


def p_text(p: float) -> str:
    if math.isnan(p):
        return MISSING
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def listed(items: Iterable[Any]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """With two significant digits, so that a rare outcome does not read as 0%."""
    return (
        f"{share:.0%}" if share >= 0.0995 or not share > 0 else f"{share:.1%}" if share >= 0.00995 else f"{share:.2%}"
    )
