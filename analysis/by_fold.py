"""A choice that each fold of a cross-validation makes for itself.

One fold's `tuning` subjects are held out in another. So no score is averaged over folds in order to choose.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ByFold:
    """In a selection of trials, the value of an axis on which the folds disagree."""

    values: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{' or '.join(map(str, dict.fromkeys(self.values)))} by fold"


def combined(selections: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One selection from those of all folds. An axis that an unfinished fold has not chosen is left open."""
    chosen = {axis: tuple(selection.get(axis) for selection in selections) for axis in selections[0]}
    return {
        axis: values[0] if len(set(values)) == 1 else ByFold(values)
        for axis, values in chosen.items()
        if None not in values
    }


def values_of(value: Any) -> set[Any]:
    return set(value.values) if isinstance(value, ByFold) else {value}
