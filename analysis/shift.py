"""How another hospital's records differ from those that a model learned from."""

import numpy as np
import pandas as pd

from .characteristics import code_name, quartiles_text, share_text
from .rendering import Table
from .wording import MISSING

_SHOWN = 20
_NORMAL_IQR = 1.349
WORTH_NAMING = 0.5
"""A standardised difference from which a code is named on the first screen."""


def shift(codes: pd.DataFrame, subjects_then: int, subjects_now: int) -> Table:
    """`codes` has `code`, `description`, and `subjects_` and `quartiles_` for `then` and `now`."""
    then, now = codes.subjects_then / subjects_then, codes.subjects_now / subjects_now
    in_presence = abs(now - then) / np.sqrt((then * (1 - then) + now * (1 - now)) / 2).clip(lower=0.1)
    before, after = (np.reshape(codes[f"quartiles_{when}"].tolist(), (-1, 3)) for when in ("then", "now"))
    spread = (before[:, 2] - before[:, 0] + after[:, 2] - after[:, 0]) / (2 * _NORMAL_IQR)
    in_value = abs(after[:, 1] - before[:, 1]) / np.where(spread > 0, spread, np.nan)
    rows = pd.DataFrame(
        {
            "what": list(map(code_name, codes.code, codes.description)),
            "recorded_then": [share_text(count, subjects_then) for count in codes.subjects_then],
            "recorded_now": [share_text(count, subjects_now) for count in codes.subjects_now],
            "values_then": list(map(quartiles_text, before)),
            "values_now": list(map(quartiles_text, after)),
            "difference": np.fmax(in_presence, in_value).round(1),
            "in_values": in_value > in_presence,
        }
    ).replace(MISSING, None)
    columns = {"What": "{what}", "Recorded in training": "{recorded_then}", "Recorded here": "{recorded_now}"}
    columns |= {"Values in training": "{values_then}", "Values here": "{values_now}", "Shift": "{difference:.1f}"}
    caption = (
        "The share of subjects that have a code, and the median [quartiles] of their last values. The shift is the "
        "larger of the two standardised differences. A large one in the values can be another unit."
    )
    return Table("What has shifted most", caption, rows.nlargest(_SHOWN, "difference"), columns)
