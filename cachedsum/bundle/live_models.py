"""A live summarizer's models for one row of statistics, in numpy alone."""

from collections.abc import Mapping

import numpy as np

from cachedsum.tabular.running import Channels


class LiveModels:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        scaling = arrays["centre"], arrays["spread"]
        self.channels = Channels(arrays["codes"].tolist(), *scaling, int(arrays["series"]), arrays["columns"])
        self._width = int(arrays["width"])
        self._members: dict[str, dict[str, np.ndarray]] = {}
        for key in arrays:
            if "/" in key:
                member, name = key.split("/")
                self._members.setdefault(member, {})[name] = arrays[key]
        self._of_descriptions = [self._members.pop(name) for name in list(self._members) if name.startswith("words")]
        self.described_tokens = max((len(model["vectors"]) for model in self._of_descriptions), default=0)

    def summary(self, statistics: np.ndarray, has_code: np.ndarray) -> np.ndarray:
        """`has_code` says, for each of the `described_tokens`, whether the patient has had it."""
        row = statistics.astype(np.float32)
        # Twice, with NaN below and then above every threshold.
        filled = np.concatenate([np.fmax(row, -np.inf), np.fmin(row, np.inf)])
        scores = [
            _linear_scores(member, row) if "weights" in member else _tree_scores(member, filled)
            for member in self._members.values()
        ]
        own = np.concatenate(scores or [np.zeros(1)])[: self._width]
        return np.concatenate([own, *(_description_scores(model, has_code) for model in self._of_descriptions)])


def _description_scores(model: dict[str, np.ndarray], has_code: np.ndarray) -> np.ndarray:
    vectors = model["vectors"][has_code]
    mean = vectors.mean(axis=0, dtype=float).astype(np.float32) if len(vectors) else model["blank"]
    scaled = ((mean - model["mean"]) / model["spread"]).clip(-model["limit"], model["limit"])
    return model["weights"][0] + scaled @ model["weights"][1:]


def _tree_scores(trees: dict[str, np.ndarray], row: np.ndarray) -> np.ndarray:
    """Every test of every tree is made at once, which is several times as fast as following each tree's branches.

    A test that says "right" rules out the leaves on its left, and a tree's result is its first leaf that remains.
    """
    goes_right = row.take(trees["columns"], mode="wrap") > trees["thresholds"]
    ruled_out = np.bitwise_or.reduce(trees["ruled_out"] * goes_right, axis=0)
    first_left = np.frexp(~ruled_out & (ruled_out + np.uint32(1)))[1] - 1
    leaves = trees["leaves"]
    reached = leaves.take(np.arange(0, leaves.size, leaves.shape[1]) + first_left)
    return reached.reshape(-1, int(trees["outputs"])).sum(axis=0, dtype=float)


def _linear_scores(model: dict[str, np.ndarray], row: np.ndarray) -> np.ndarray:
    scaled = (np.where(np.isnan(row), model["blanks"], row) - model["mean"]) / model["spread"]
    sides = np.concatenate([scaled.clip(0, model["limit"]), scaled.clip(-model["limit"], 0)])
    return model["weights"][0] + 2**0.5 * sides @ model["weights"][1:]
