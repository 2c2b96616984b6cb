"""A live summarizer's trees and linear model as one ONNX graph, so that serving needs no LightGBM."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cachedsum.summaries.kinds.learned import MAX_WIDTH, members_of
from cachedsum.summaries.summarizer import State
from cachedsum.tabular import ensemble
from cachedsum.tabular.table import Features


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operation: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        """Returns the name of the result. An input that is no name is a constant."""
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"constant{len(self.constants)}")
            if not isinstance(given, str):
                array = np.asarray(given)
                array = array if array.dtype.kind == "i" else array.astype(np.float32)
                self.constants.append(numpy_helper.from_array(array, names[-1]))
        self.nodes.append(helper.make_node(operation, names, [f"result{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def summarizer_to_onnx(state: State, features: Features) -> bytes:
    graph, columns = _Graph(), len(features.names)
    scores: list[str | np.ndarray] = [
        _add_linear(graph, member, features) if "weights" in member else _add_trees(graph, member)
        for member in members_of(state)
    ]
    joined = graph.add("Concat", *scores or [np.zeros((1, 1))], axis=1)
    summary = graph.add("Slice", joined, np.array([0]), np.array([MAX_WIDTH]), np.array([1]))
    takes = helper.make_tensor_value_info("statistics", TensorProto.FLOAT, [1, columns])
    gives = helper.make_tensor_value_info(summary, TensorProto.FLOAT, [1, None])
    whole = helper.make_graph(graph.nodes, "summarizer", [takes], [gives], graph.constants)
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(whole, opset_imports=versions, ir_version=9).SerializeToString()


def _add_linear(graph: _Graph, member: State, features: Features) -> str:
    """As `ensemble.apply`, for a two-sided model."""
    filled = graph.add("Where", graph.add("IsNaN", "statistics"), features.blanks, "statistics")
    scaled = graph.add("Div", graph.add("Sub", filled, member["mean"]), member["spread"])
    sides = graph.add("Clip", scaled, 0.0, ensemble.LIMIT), graph.add("Clip", scaled, -ensemble.LIMIT, 0.0)
    weights = member["weights"]
    return graph.add("Gemm", graph.add("Concat", *sides, axis=1), weights[1:] * 2**0.5, weights[0])


def _add_trees(graph: _Graph, member: State) -> str:
    """The mean of the folds' models is the sum of all their trees, each with a share of its weight."""
    boosters, lists, tree_number = ensemble.boosters_of(member), defaultdict[str, list[Any]](list), 0
    outputs = boosters[0].num_model_per_iteration()

    def append(prefix: str, **fields: Any) -> None:
        for name, value in fields.items():
            lists[f"{prefix}_{name}"].append(value)

    for booster in boosters:
        for tree in booster.dump_model()["tree_info"]:
            nodes = [tree["tree_structure"]]
            for number, node in enumerate(nodes):
                append("nodes", treeids=tree_number, nodeids=number, **_test_of(node, first_child=len(nodes)))
                if "leaf_value" in node:
                    output, weight = tree["tree_index"] % outputs, node["leaf_value"] / len(boosters)
                    append("target", treeids=tree_number, nodeids=number, ids=output, weights=weight)
                else:
                    nodes += [node["left_child"], node["right_child"]]
            tree_number += 1
    return graph.add("TreeEnsembleRegressor", "statistics", domain="ai.onnx.ml", n_targets=outputs, **lists)


def _test_of(node: dict[str, Any], first_child: int) -> dict[str, Any]:
    if "leaf_value" in node:
        mode, column, threshold, children, nan_goes_left = "LEAF", 0, 0.0, (0, 0), False
    else:
        mode, column, children = "BRANCH_LEQ", node["split_feature"], (first_child, first_child + 1)
        threshold = _float32_below(node["threshold"])
        # In a column that had no NaN in training, LightGBM reads one as 0.
        nan_goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
    return {
        "modes": mode,
        "featureids": column,
        "values": threshold,
        "truenodeids": children[0],
        "falsenodeids": children[1],
        "missing_value_tracks_true": int(nan_goes_left),
    }


def _float32_below(threshold: float) -> float:
    """The largest float32 that is not above it, which parts float32 values as it does."""
    near = np.float32(np.clip(threshold, -1e38, 1e38))
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-np.inf)))
