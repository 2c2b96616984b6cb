"""Whether all the features together give the label away, by boosted trees that are scored out of fold."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from cachedsum.data.audit import features
from cachedsum.data.audit.evidence import Feature
from cachedsum.data.audit.finding import Finding
from cachedsum.data.audit.sample import Sample

_FEWEST_ROWS = 20
_NAME = "several codes together"
_CERTAIN_AUROC, _SUSPICIOUS_AUROC, _FEWEST_ROWS_TO_BE_CERTAIN = 0.999, 0.98, 100
_MOST_GROUPS, _FOLDS, _ROUNDS = 3, 3, 30
_CODES_IN_DETAIL, _CODES_BY_PRESENCE = 100, 1_000
_CODES_NAMED, _SHARE_OF_GAIN = 20, 0.95
_TREES = {"objective": "binary", "metric": "auc", "num_leaves": 8, "min_data_in_leaf": 3, "learning_rate": 0.3}
_TREES |= {"lambda_l2": 1.0, "max_bin": 31, "min_data_in_bin": 1, "deterministic": True, "verbosity": -1}
_TREES |= {"force_col_wise": True, "num_threads": 1}


def together(sample: Sample) -> Iterator[Finding]:
    groups = large_groups(sample)
    if not groups:
        return
    import lightgbm

    table, code_of_column = _table(sample)
    areas, gain = {}, np.zeros(table.shape[1])
    for group, member in list(groups.items())[:_MOST_GROUPS]:
        dataset = lightgbm.Dataset(table, member, params=_TREES)
        result: Any = lightgbm.cv(_TREES, dataset, _ROUNDS, nfold=_FOLDS, return_cvbooster=True)
        areas[group] = result["valid auc-mean"][-1]
        gain += np.sum(result["cvbooster"].feature_importance("gain"), axis=0)
    group = max(areas, key=lambda name: areas[name])
    if areas[group] < _SUSPICIOUS_AUROC:
        return
    is_certain = all(
        area >= _CERTAIN_AUROC and _smaller_side(groups[name]) >= _FEWEST_ROWS_TO_BE_CERTAIN
        for name, area in areas.items()
    )
    codes = _most_used(gain, [sample.data.cohort.codes[code] if code >= 0 else None for code in code_of_column])
    text = f"Boosted trees tell whether the label is {group} with an AUROC of {areas[group]:.3f}, out of fold."
    yield Finding("together", _NAME, text + (f" They rely on {', '.join(codes)}." if codes else ""), is_certain, codes)


def large_groups(sample: Sample) -> dict[str, np.ndarray]:
    """Those with enough rows, inside and outside, for trees to learn from."""
    return {name: member for name, member in sample.groups.items() if _smaller_side(member) >= _FEWEST_ROWS}


def _smaller_side(member: np.ndarray) -> int:
    return int(min(member.sum(), (~member).sum()))


def _table(sample: Sample) -> tuple[sparse.csr_matrix, list[int]]:
    """[rows, columns], with 0 for a feature that a row lacks; and each column's code, or -1."""
    code, row = features.presence(sample)
    carriers = np.bincount(code[sample.data.cohort.can_be_named[code]])
    commonest = np.argsort(-carriers, kind="stable")[: np.count_nonzero(carriers)]
    parts = [(Feature(code, row, np.zeros(len(row))), commonest[:_CODES_BY_PRESENCE])]
    parts += [(feature, commonest[:_CODES_IN_DETAIL]) for _, feature in features.values(sample)]
    parts += [(feature, commonest[:_CODES_IN_DETAIL]) for _, feature in features.timing(sample)]
    blocks = [_columns(feature, codes, len(sample.rows)) for feature, codes in parts]
    overall = [_columns(feature, np.zeros(1, int), len(sample.rows)) for *_, feature in features.whole_history(sample)]
    code_of_column = [code for _, codes in parts for code in codes.tolist()] + [-1] * len(overall)
    return sparse.csr_matrix(sparse.hstack(blocks + overall)), code_of_column


def _columns(feature: Feature, numbers: np.ndarray, rows: int) -> sparse.csc_array:
    is_wanted = np.isin(feature.number, numbers)
    # The trees need only the order of the values, and no value may be 0.
    value = np.arcsinh(feature.value[is_wanted].astype(float)) + 100
    shape = rows, numbers.max(initial=0) + 1
    return sparse.csc_array((value, (feature.row[is_wanted], feature.number[is_wanted])), shape)[:, numbers]


def _most_used(gain: np.ndarray, code_of_column: list[str | None]) -> tuple[str, ...]:
    by_code: Counter[str | None] = Counter()
    for code, share in zip(code_of_column, (gain / gain.sum()).tolist(), strict=True):
        by_code[code] += share
    codes, explained = [], 0.0
    for code, share in by_code.most_common(_CODES_NAMED):
        if explained < _SHARE_OF_GAIN and code:
            codes.append(code)
        explained += share
    return tuple(codes)
