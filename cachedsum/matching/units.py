"""Changes of unit that are common between hospitals."""

import re
from typing import NamedTuple


class Conversion(NamedTuple):
    multiply: float = 1.0
    add: float = 0.0
    name: str = ""


# The words of a name that allow it, the two units, and how many of the second make one of the first.
_FACTORS = [
    ("weight", "kg", "lb", 2.20462),
    ("weight", "kg", "g", 1_000),
    ("height|length", "inch", "cm", 2.54),
    ("height|length", "m", "cm", 100),
    ("pressure", "kPa", "mmHg", 7.50062),
    ("fraction|concentration|saturation|ha?ematocrit|fio2|hct", "fraction", "%", 100),
    ("glucose", "mmol/L", "mg/dL", 18.016),
    ("creatinine", "mg/dL", "umol/L", 88.42),
    ("bilirubin", "mg/dL", "umol/L", 17.1),
    ("urea|bun", "mmol/L", "mg/dL", 2.801),
    ("cholesterol", "mmol/L", "mg/dL", 38.67),
    ("lactate", "mmol/L", "mg/dL", 9.008),
    ("calcium", "mmol/L", "mg/dL", 4.008),
    ("magnesium", "mmol/L", "mg/dL", 2.431),
    ("phosph(ate|orus|orous)", "mmol/L", "mg/dL", 3.097),
    ("ha?emoglobin", "mmol/L", "g/dL", 1.611),
    ("ha?emoglobin|albumin|protein", "g/dL", "g/L", 10),
    ("fibrinogen", "g/L", "mg/dL", 100),
    ("troponin", "ug/L", "ng/L", 1_000),
    ("platelets?|cell", "cells/nL", "cells/uL", 1_000),
]
_TEMPERATURES = [Conversion(5 / 9, -160 / 9, "Fahrenheit to Celsius"), Conversion(1.8, 32, "Celsius to Fahrenheit")]


def conversions_for(*names: str) -> list[Conversion]:
    """Those that suit all of these names."""

    def all_have(words: str) -> bool:
        return all(re.search(rf"\b({words})\b", name) for name in names)

    found = list(_TEMPERATURES) if all_have("temp(erature)?") else []
    for words, large, small, factor in _FACTORS:
        if all_have(words):
            found += [Conversion(factor, 0, f"{large} to {small}"), Conversion(1 / factor, 0, f"{small} to {large}")]
    return found
