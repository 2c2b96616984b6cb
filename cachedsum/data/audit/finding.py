"""What the audit reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    kind: Literal["code", "together", "history", "repeats", "death", "billing"]
    name: str
    """What `accept_leakage` calls it: a code, a pattern or a few words."""
    text: str
    """It quotes no value, and no code of fewer than `MIN_SUBJECTS` subjects."""
    is_certain: bool = False
    """Whether it is so close to certain that it stops a run."""
    patterns: tuple[str, ...] = ()
    """Excluding these would remove it."""
    delay: str | None = None
    """So would delaying them by this long."""
    example_rows: tuple[int, ...] = ()
    """Rows of the cohort that show it."""
