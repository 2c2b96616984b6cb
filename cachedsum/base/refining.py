"""A short text that refines its event's code, as a drug's name does a code for all infusions.

Training and serving both run this code, which is copied into each bundle's `predictor.py`.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

LONGEST_TEXT = 60
HAS_WORD = re.compile(r"[^\W\d_]{2}")
JOINT = " = "


def code_matches(code: str, pattern: str) -> bool:
    """Only `*` is special, since codes are full of brackets and dots."""
    return fnmatchcase(code, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def refinement(text: str) -> str:
    """What is appended to the code: nothing for a long text, or for one without a word."""
    words = " ".join(text.lower().split()).replace(JOINT, "=")
    return JOINT + words if len(words) <= LONGEST_TEXT and HAS_WORD.search(words) else ""


def unrefined(code: str, patterns: Sequence[str]) -> tuple[str, str]:
    """The code as the data has it, and the text that refined it, if any."""
    plain, joint, text = code.rpartition(JOINT)
    return (plain, text) if joint and any(code_matches(plain, pattern) for pattern in patterns) else (code, "")
