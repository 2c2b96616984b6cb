"""Boosted trees and linear models, each fitted once per fold of the train subjects.

A train row is scored only by the models that never saw its subject. Any other row gets the mean of all folds' models.
Rounds, penalties and settings are chosen by the loss out of fold, so `tuning` and `held_out` play no part.
"""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from cachedsum.data.cohort import Cohort
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.label_kinds import LabelKind
from cachedsum.data.splits import TRAIN
from cachedsum.tabular import linear
from cachedsum.tabular.table import Features, State, Table

FOLDS = 5
_MOST_ROUNDS, _PATIENCE = 3_000, 60
LIMIT = 5.0
"""Of a linear model's standardised inputs."""
_ROWS_AT_ONCE = 1_024
# On macOS, LightGBM and PyTorch each bring an OpenMP, and threads of both in one process can crash it.
_THREADS: dict[str, Any] = {"num_threads": 1} if sys.platform == "darwin" else {}
_TREES = _THREADS | {
    "num_leaves": 15,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.15,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10.0,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,  # it takes 12 bytes for each of these rows' values
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Problem:
    """The train rows that a model learns from."""

    kind: LabelKind
    rows: np.ndarray
    targets: np.ndarray
    fold: np.ndarray
    seed: int
    on_step: Callable[[], None]

    @classmethod
    def of(cls, cohort: Cohort, usable: np.ndarray, seed: int, on_step: Callable[[], None] = lambda: None) -> "Problem":
        """Folds are not stratified, so that a subject's fold owes nothing to its label."""
        rows = np.flatnonzero(usable & (cohort.split == TRAIN))
        subjects, subject = np.unique(cohort.subject_id[rows], return_inverse=True)
        fold = np.random.default_rng(seed).permutation(len(subjects))[subject] % FOLDS
        return cls(cohort.kind, rows, cohort.kind.targets(cohort.label[rows]), fold, seed, on_step)

    @property
    def is_too_small(self) -> bool:
        return len(np.unique(self.fold)) < FOLDS

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold)) for fold in np.unique(self.fold)]


@dataclass(frozen=True)
class CrossFitted:
    state: State
    out_of_fold: np.ndarray
    """[train rows, outputs]"""
    loss: float


Members = dict[str, CrossFitted]


def scores_for_table(members: Sequence[CrossFitted], table: Table, problem: Problem) -> np.ndarray:
    """[rows of the table, members * outputs]"""
    scores = np.empty((len(table), len(members) * problem.kind.outputs))
    learned_from = table.row_of_label[problem.rows]
    is_new = np.ones(len(table), bool)
    is_new[learned_from] = False
    for rows, statistics in table.parts():
        for new in _pieces(np.flatnonzero(is_new[rows])):
            scores[rows[new]] = np.hstack([apply(member.state, statistics[new], table.features) for member in members])
    scores[learned_from] = np.hstack([member.out_of_fold for member in members])
    return scores


def _pieces(rows: np.ndarray) -> list[np.ndarray]:
    """So that a step's temporary arrays stay small beside the table."""
    return [rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE)]


def _filled(table: np.ndarray, features: Features | None) -> np.ndarray:
    """Vectors that are not statistics have no features, and no gaps."""
    return features.filled(table) if features else table


def apply(state: State, table: np.ndarray, features: Features | None) -> np.ndarray:
    """[rows, outputs] for rows that the model was not fitted on."""
    table = table.astype(np.float32, copy=False)
    if "weights" in state:
        return linear.outputs_of(state["weights"], _standardised(_filled(table, features), state))
    boosters = boosters_of(state)
    outputs = np.mean([booster.predict(table, raw_score=True, **_THREADS) for booster in boosters], axis=0)
    return outputs.reshape(len(table), boosters[0].num_model_per_iteration())


def contributions(state: State, table: np.ndarray, features: Features) -> np.ndarray:
    """[rows, outputs, columns + 1], which add up to `apply`. The last is the constant. Trees use TreeSHAP."""
    table, (rows, columns) = table.astype(np.float32, copy=False), table.shape
    if "weights" not in state:
        each = (booster.predict(table, pred_contrib=True, **_THREADS) for booster in boosters_of(state))
        return np.reshape(sum(each) / len(boosters_of(state)), (rows, -1, columns + 1))
    weights = state["weights"].astype(float)
    terms = _standardised(features.filled(table), state)[:, None] * weights[1:].T
    constant = np.broadcast_to(weights[0][:, None], (rows, weights.shape[1], 1))
    return np.concatenate([terms.reshape(rows, weights.shape[1], -1, columns).sum(axis=2), constant], axis=2)


def boosters_of(state: State) -> tuple[Any, ...]:
    """One per fold."""
    return _boosters(state["trees"].tobytes())


@lru_cache(2)
def _boosters(packed: bytes) -> tuple[Any, ...]:
    """Remembered, since a bundle is applied to one shard after another."""
    import lightgbm

    return tuple(lightgbm.Booster(model_str=text) for text in unpack_texts(np.frombuffer(packed, np.uint8)))


def fit_trees(train: np.ndarray, problem: Problem, candidates: Sequence[dict[str, Any]]) -> CrossFitted:
    """With the best of these settings. `train` has the problem's rows."""
    import lightgbm

    kind, splits, fits = problem.kind, problem.splits(), []
    common = _TREES | {"objective": kind.trees_objective, "num_class": kind.outputs, "seed": problem.seed % 2**31}
    # Larger steps on more rows keep the number of rounds from growing with them.
    common["learning_rate"] = min(0.03 * max(len(train) / 4_000, 1) ** 0.5, 0.15)
    dataset = lightgbm.Dataset(train, problem.targets, params=common).construct()  # else each fold copies `train`
    for settings in candidates:
        callbacks: Any = [lightgbm.early_stopping(_PATIENCE, verbose=False), lambda _: problem.on_step()]
        folds: Any = lightgbm.cv(
            common | settings, dataset, _MOST_ROUNDS, splits, callbacks=callbacks, return_cvbooster=True
        )["cvbooster"]
        out_of_fold, rounds = np.empty((len(train), kind.outputs)), folds.best_iteration
        for booster, (_, left_out) in zip(folds.boosters, splits, strict=True):
            scores = booster.predict(train[left_out], num_iteration=rounds, raw_score=True, **_THREADS)
            out_of_fold[left_out] = scores.reshape(len(left_out), -1)
        state = {"trees": pack_texts([_without_ranges(booster.model_to_string(rounds)) for booster in folds.boosters])}
        fits.append(CrossFitted(state, out_of_fold, linear.mean_loss(kind, out_of_fold, problem.targets)))
    return min(fits, key=lambda fitted: fitted.loss)


def _without_ranges(model: str) -> str:
    """LightGBM notes each column's extremes, such as the oldest patient's age, and predicts without them."""
    return re.sub(r"(?m)^feature_infos=.*$", lambda line: re.sub(r"\[[^]]*\]", "[0:0]", line[0]), model, count=1)


def fit_linear(train: np.ndarray, features: Features | None, problem: Problem, two_sided: bool = False) -> CrossFitted:
    """With the best ridge penalty.

    `two_sided` gives each column one slope above its mean and one below, since both ends of a vital sign can be bad.
    """
    kind, splits, every_row = problem.kind, problem.splits(), _pieces(np.arange(len(train)))
    mean = sum(_filled(train[rows], features).sum(axis=0, dtype=np.float64) for rows in every_row) / len(train)
    squares = sum(np.square(_filled(train[rows], features) - mean).sum(axis=0) for rows in every_row)
    spread = np.sqrt(squares / len(train))
    scaling = {"mean": np.asarray(mean), "spread": np.where(spread < 1e-6, 1, spread), "two_sided": np.array(two_sided)}

    def standardised(rows: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(rows), train.shape[1] * (1 + two_sided)), np.float32)
        for places in _pieces(np.arange(len(rows))):
            inputs[places] = _standardised(_filled(train[rows[places]], features), scaling)
        return inputs

    best: CrossFitted | None = None
    weights: list[Any] = [None] * len(splits)
    for penalty in linear.PENALTIES:
        problem.on_step()
        out_of_fold = np.empty((len(train), kind.outputs))
        # A fold's inputs are made anew each time, as keeping all of them would take eight times the table.
        for fold, (kept, left_out) in enumerate(splits):
            weights[fold] = linear.ridge(standardised(kept), problem.targets[kept], kind, penalty, weights[fold])
            for rows in _pieces(left_out):
                out_of_fold[rows] = linear.outputs_of(weights[fold], standardised(rows))
        loss = linear.mean_loss(kind, out_of_fold, problem.targets)
        if best and loss > best.loss:
            break
        best = CrossFitted(scaling | {"weights": np.mean(weights, axis=0)}, out_of_fold, loss)
    assert best
    return best


def _standardised(table: np.ndarray, scaling: State) -> np.ndarray:
    scaled = ((table - np.float32(scaling["mean"])) / np.float32(scaling["spread"])).clip(-LIMIT, LIMIT)
    return np.hstack([scaled.clip(min=0), scaled.clip(max=0)]) * np.float32(2**0.5) if scaling["two_sided"] else scaled
