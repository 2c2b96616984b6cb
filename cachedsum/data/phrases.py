"""Turning a code, and the name that a dictionary gives its item, into a phrase that keeps the code's qualifiers."""

import re

# The first pattern that matches the whole code gives the phrase. Without a dictionary's name, `item` stands in.
_PHRASES = [
    (re.compile(pattern, re.DOTALL), phrase)
    for pattern, phrase in [
        (r"MEDS_BIRTH", "Birth"),
        (r"MEDS_DEATH", "Death"),
        (r"GENDER//(?:F|female)", "Gender recorded as female"),
        (r"GENDER//(?:M|male)", "Gender recorded as male"),
        (r"LAB//SPECIMEN_COLLECTED//(?P<item>\d+)(?://(?P<extra>.*))?", "{name} specimen collected"),
        (r"LAB//(?:RESULT//)?(?P<item>\d+)(?://(?P<extra>.*))?", "{name}"),
        (r"INFUSION[_.]START//(?P<item>\d+)", "Infusion of {name} started"),
        (r"INFUSION[_.]END//(?P<item>\d+)", "Infusion of {name} ended"),
        (r"PROCEDURE//START//(?P<item>\d+)", "{name} started"),
        (r"PROCEDURE//END//(?P<item>\d+)", "{name} ended"),
        (r"SUBJECT_FLUID_OUTPUT//(?P<item>\d+)(?://(?P<extra>.*))?", "Fluid output: {name}"),
        (r"(?P<kind>DIAGNOSIS|PROCEDURE)//ICD//(?P<version>9|10)//(?P<icd>\w+)", "{name} (ICD-{version}: {icd})"),
        (r"MEDICATION//START//(?P<drug>.+?)(?://(?:\d+|UNK))?", "{name} started"),
        (r"MEDICATION//STOP//(?P<drug>.+?)(?://(?:\d+|UNK))?", "{name} stopped"),
        (r"MEDICATION//(?P<drug>.+?)//(?P<event>.+?)(?://(?:\d+|UNK))?", "{name} {event}"),
    ]
]
_ABBREVIATIONS = {"BMI", "DRG", "ED", "ER", "EW", "HCPCS", "ICD", "ICU", "KG", "APR", "HCFA", "LOINC", "CPT", "SNOMED"}


def _match(code: str) -> tuple[dict[str, str], str]:
    """The code's named parts and its phrase. Both are empty if no pattern matches."""
    for pattern, phrase in _PHRASES:
        if match := pattern.fullmatch(code):
            return {key: part for key, part in match.groupdict().items() if part and part != "UNK"}, phrase
    return {}, ""


def dictionary_key(code: str) -> tuple[str, ...] | None:
    """What a MIMIC code is looked up by: ("item", id), or (DIAGNOSIS or PROCEDURE, ICD version, ICD code)."""
    parts, _ = _match(code)
    if "icd" in parts:
        return parts["kind"], parts["version"], parts["icd"]
    return ("item", parts["item"]) if "item" in parts else None


def phrase_for(code: str, name: str | None = None) -> str:
    """Never empty."""
    parts, phrase = _match(code)
    if not phrase or (name and "{name}" not in phrase):
        return name or code_in_words(code) or "Unnamed event"
    unnamed = parts.get("drug") or parts.get("kind", "").capitalize() or f"Item {parts.get('item', '')}"
    text = phrase.format_map(parts | {"name": name or unnamed, "event": parts.get("event", "").lower()})
    extra = parts.get("extra", "").strip()
    if extra and f"({extra.lower()})" not in text.lower():
        text += f" ({extra})"
    return " ".join(text.split())


def code_in_words(code: str) -> str:
    """`HOSPITAL_ADMISSION//URGENT//UNK` becomes "Hospital admission: urgent"."""
    words = [_words(part) for part in code.split("//") if part != "UNK"]
    parts = [part for part in words if part]
    text = f"{parts[0]}: {', '.join(parts[1:])}" if len(parts) > 1 else "".join(parts)
    return text[:1].upper() + text[1:] if code[:1].isupper() else text


def _words(part: str) -> str:
    words = re.sub(r"_|(?<=[A-Z]{2})\.(?=[A-Z]{2})", " ", part).split()
    if part.isupper():
        words = [word.lower() if word.isalpha() and word not in _ABBREVIATIONS else word for word in words]
    return " ".join(words)
