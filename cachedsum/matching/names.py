"""What a description names, apart from its units and filler; and the words that make two names different things."""

import re

_SPELLINGS = {
    r"/100 ": " ratio ",
    r"\b(admission|daily) (?=weight|height)": "",
    r"non[ -]?invasive|\bnibp\b": "noninvasive",
    r"\bart\b|\babp\b": "arterial",
    r"\bbp\b": "blood pressure",
    r"non[ -]?ionized": "",
    r"\bpa?o2\b": "oxygen partial pressure",
    r"\bpa?co2\b": "carbon dioxide partial pressure",
    r"\betco2\b": "end-tidal carbon dioxide",
    r"\bo2\b": "oxygen",
    r"\bco2\b": "carbon dioxide",
    r"\bhco3\b": "bicarbonate",
    r"\bwbc\b|leukocytes": "white blood cell count",
    r"\brbc\b|erythrocytes": "red blood cell count",
    r"aminotransferase": "transaminase",
    r"lactic acid": "lactate",
    r"\b(infusions|drips?)\b": "infusion",
    r"inhaled": "inspired",
    r"fluid output: (foley|void)": "urine output",
    r"\blpf\b|\bhpf\b": "",
}
_FILLER = re.compile(
    r"\[partial (pressure)\]|\[[^]]*\]|\bby .*|\b(serum|plasma|platelet poor|whole|calc|level|body(?! fluid)|"
    r"(?<=in )blood|(?<=of )blood|(?<=whole )blood|in|of|or|the|celsius|fahrenheit|degrees)\b"
)
_UNITS = re.compile(r"\((?:[^()]*[/%°][^()]*|[^()]*\d[^()]*|mm ?hg|cm|kg|lbs?\.?|inch|ml|bpm|sec(onds)?|units|years)\)")

_EXCLUSIVE = [
    ("systolic", "diastolic", "mean"),
    ("noninvasive", "invasive"),
    ("arterial", "venous"),
    ("female", "male"),
    ("troponin i", "troponin t"),
    ("oxygen", "carbon dioxide"),
]
"""Two names that have different words of one group differ."""
_NARROWING = (
    *("urine", "pleural", "peritoneal", "spinal", "body fluid", "stool", "dipstick", "venous", "pulmonary", "alveolar"),
    *("direct", "indirect", "ionized", "hdl", "ldl", "a1c", "ratio", "dehydrogenase", "production", "estimated"),
    *("set", "setting", "limit", "alarm", "spontaneous", "goal", "flow", "airway", "gas", "end-tidal", "pacemaker"),
    *(
        "infusion",
        "started",
        "ended",
        "stopped",
        "administered",
        "diagnosis",
        "icd",
        "collected",
        "discharge",
        "transfer",
        "eye",
        "verbal",
        "motor",
    ),
)
"""A name with one of these differs from a name without it."""


def plain_name(description: str) -> str:
    text = _UNITS.sub(" ", description.lower())
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    words = re.findall(
        r"[^\W_]+(?:-tidal)?", _FILLER.sub(lambda found: f" partial {found[1]} " if found[1] else " ", text)
    )
    return " ".join(words) or description.lower()


def _has(name: str, word: str) -> bool:
    return f" {word} " in f" {name} "


def qualifiers(name: str) -> tuple[list[int], list[bool]]:
    """Per exclusive group, the number of the word that it has, from 1; and per narrowing word, whether it has it."""
    chosen = [next((number for number, word in enumerate(group, 1) if _has(name, word)), 0) for group in _EXCLUSIVE]
    return chosen, [_has(name, word) for word in _NARROWING]
