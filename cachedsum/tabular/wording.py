"""A statistic and its value in the data's own words and units."""

import re

import numpy as np

from cachedsum.tabular.running import VALUE_LIMIT

_WORDS = {
    "count": "times recorded",
    "events": "number of events",
    "last": "latest",
    "hours since": "hours since the latest",
    "hours spanned": "hours on record",
    "min": "lowest",
    "max": "highest",
    "mean": "average",
    "spread": "variability",
    "change": "latest against the first",
    "last, from its recent mean": "latest against its recent average",
    "recent mean, from the mean": "recent against its overall average",
}
_PARTS = re.compile(r"(.*?)(?:( in \d+ (?:days|hours))|, halving in (\d+)h)?")
_MEASURED = ("last", "first", "min", "max")


def _parts(statistic: str) -> tuple[str, str]:
    match = _PARTS.fullmatch(statistic)
    assert match
    return match[1], match[2] or (f" in about {match[3]} hours" if match[3] else "")


def statistic_title(statistic: str) -> str:
    name, period = _parts(statistic)
    return _WORDS.get(name, name) + period


def statistic_value(statistic: str, value: float, centre: float, spread: float, recorded: np.ndarray) -> str:
    """`centre` and `spread` scaled the code's values, of which the history has `recorded`."""
    name = _parts(statistic)[0]
    if np.isnan(value):
        return "not recorded"
    if name.startswith(("count", "events", "hours")):
        return f"{np.expm1(value):,.{0 if value > 2.3 else 1}f}".removesuffix(".0")
    if name == "age in years":
        return f"{value:.0f}"
    if name == "spread":
        return "none" if value < 1e-3 else "low" if value < 0.4 else "moderate" if value < 0.8 else "high"
    if name not in (*_MEASURED, "mean"):
        return "higher" if value > 0.01 else "lower" if value < -0.01 else "the same"
    in_units = centre + spread * np.sinh(value)
    if abs(value) >= VALUE_LIMIT - 0.01:  # models read no further
        return f"{'over' if value > 0 else 'under'} {number(in_units, 2)}"
    if name == "mean" or not len(recorded):  # an average is taken after scaling, which tames outliers
        return f"about {number(in_units, 3)}"
    return number(recorded[abs(recorded - in_units).argmin()])


def number(value: float, digits: int = 5) -> str:
    return np.format_float_positional(float(f"{value:.{digits}g}"), trim="-")
