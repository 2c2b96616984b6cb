"""A live summarizer as the plain arrays that `live_models` reads, so that serving needs no LightGBM."""

from typing import Any

import numpy as np

from cachedsum.data.excerpt import unpack_texts
from cachedsum.summaries.joined import states_of_parts
from cachedsum.summaries.kinds.learned import MAX_WIDTH, members_of
from cachedsum.summaries.summarizer import State
from cachedsum.tabular import ensemble
from cachedsum.tabular.live_features import LiveFeatures

_Test = tuple[int, float, int]
"""A column, a threshold, and as bits the leaves that are out of reach if the value is above it."""


def live_arrays(state: State, tokens: dict[str, int]) -> dict[str, np.ndarray]:
    features = LiveFeatures.from_state(state)
    arrays = vars(features.channels) | {"codes": np.array(features.channels.codes, str), "width": np.array(MAX_WIDTH)}
    for number, member in enumerate(members_of(state)):
        if "weights" in member:
            of_member = member | {"blanks": features.blanks, "limit": np.array(ensemble.LIMIT)}
        else:
            of_member = _trees(member, len(features.names))
        arrays |= {f"{number}/{name}": array for name, array in of_member.items()}
    for number, (of_part, linear) in enumerate(states_of_parts(state)):
        vectors = np.zeros((max(tokens.values(), default=1) + 1, of_part["code_vectors"].shape[1]), np.float32)
        vectors[[tokens[code] for code in unpack_texts(of_part["codes"])]] = of_part["code_vectors"]
        of_member = linear | {"vectors": vectors, "limit": np.array(ensemble.LIMIT)}
        arrays |= {f"words{number}/{name}": array for name, array in of_member.items()}
    return arrays


def _trees(member: State, columns: int) -> dict[str, np.ndarray]:
    """The mean of the folds' models is the sum of all their trees, each with a share of its weight."""
    boosters = ensemble.boosters_of(member)
    roots = [tree["tree_structure"] for booster in boosters for tree in booster.dump_model()["tree_info"]]
    trees = [_flattened(root, columns) for root in roots]
    most_leaves = max(len(leaves) for _, leaves in trees)
    assert most_leaves <= 32
    tests, values = np.zeros((3, most_leaves - 1, len(trees))), np.zeros((len(trees), most_leaves))
    for number, (of_tree, leaves) in enumerate(trees):
        tests[:, : len(of_tree), number] = np.reshape(of_tree, (-1, 3)).T
        values[number, : len(leaves)] = leaves
    # The largest float32 that is not above a threshold parts float32 values as that does.
    near = tests[1].clip(-1e30, 1e30).astype(np.float32)
    return {
        "columns": tests[0].astype(np.int64),
        "thresholds": np.where(near > tests[1], np.nextafter(near, np.float32(-np.inf)), near),
        "ruled_out": tests[2].astype(np.uint32),
        "leaves": (values / len(boosters)).astype(np.float32),
        "outputs": np.array(boosters[0].num_model_per_iteration()),
    }


def _flattened(root: dict[str, Any], columns: int) -> tuple[list[_Test], list[float]]:
    """Leaves are numbered from left to right."""
    tests: list[_Test] = []
    leaves: list[float] = []

    def visit(node: dict[str, Any]) -> None:
        if "leaf_value" in node:
            return leaves.append(node["leaf_value"])
        first = len(leaves)
        visit(node["left_child"])
        # In a column that had no NaN in training, LightGBM reads one as 0.
        nan_goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        column = node["split_feature"] + (0 if nan_goes_left else columns)
        tests.append((column, node["threshold"], (1 << len(leaves)) - (1 << first)))
        visit(node["right_child"])

    visit(root)
    return tests, leaves
