"""From a column of attributes to groups that are large enough to be named in a report."""

from itertools import pairwise

import numpy as np
import pandas as pd

from ..paired import MIN_SUBJECTS_PER_CLASS

SMALLEST_CELL = MIN_SUBJECTS_PER_CLASS
"""No count of fewer subjects is shown, nor one from which it would follow."""
_MOST_GROUPS, _MOST_NUMBERS = 20, 10
_UNKNOWN, _OTHERS = "not recorded", "all others"


def columns_of(rows: pd.DataFrame, sort: str) -> dict[str, pd.Series]:
    """By the user's name, the columns that are a `score` or a `subgroup`."""
    return {name.partition(":")[2]: rows[name] for name in rows.columns if name.startswith(f"{sort}:")}


def named_groups(cells: pd.Series, subject_id: pd.Series, split: pd.Series | None = None) -> pd.Series:
    """Each row's group. Every one has enough subjects, in each split if those are given, or else is missing."""
    groups = _as_text(cells)
    counts = subject_id.groupby([groups, groups.isna() if split is None else split], observed=True).nunique()
    counts = counts.unstack(fill_value=0)
    is_large = (counts >= SMALLEST_CELL).all(axis=1)
    largest = counts[is_large].sum(axis=1).nlargest(_MOST_GROUPS).index
    names = {name: name if name in largest else _OTHERS for name in counts.index}
    others = counts.drop(largest).sum()
    if others.between(1, SMALLEST_CELL - 1).any():  # which would follow from the total
        joined = f"{largest[-1]} (with a few others)" if len(largest) else None
        names = {name: name if name in largest[:-1] else joined for name in names}
    order = sorted(dict.fromkeys(filter(None, names.values())), key=lambda name: name in (_UNKNOWN, _OTHERS))
    return groups.map(names).astype(pd.CategoricalDtype(order))


def _as_text(cells: pd.Series) -> pd.Series:
    """Many different numbers are cut at their quartiles. Text among them, such as "> 89", stays a group."""
    index, texts = pd.factorize(cells)
    numbers = np.asarray(pd.to_numeric(texts, errors="coerce"), float)
    names, is_number = np.array([*texts, _UNKNOWN], object), np.isfinite(numbers)
    order = [*names[:-1][is_number][np.argsort(numbers[is_number])], *sorted(names[:-1][~is_number])]
    if is_number.sum() > _MOST_NUMBERS:
        quartiles = np.nanquantile(np.append(np.where(is_number, numbers, np.nan), np.nan)[index], [0.25, 0.5, 0.75])
        edges = sorted({float(f"{edge:.{2 if np.ptp(quartiles) > 0.1 * abs(edge) else 4}g}") for edge in quartiles})
        ranges = [f"under {edges[0]:g}", *(f"{low:g} to under {high:g}" for low, high in pairwise(edges))]
        ranges.append(f"{edges[-1]:g} or more")
        order = [*ranges, *sorted(names[:-1][~is_number])]
        names[:-1][is_number] = np.array(ranges, object)[np.searchsorted(edges, numbers[is_number], "right")]
    categories = pd.Index(dict.fromkeys([*order, _UNKNOWN]))
    return pd.Series(pd.Categorical.from_codes(categories.get_indexer(names)[index], categories), cells.index)
