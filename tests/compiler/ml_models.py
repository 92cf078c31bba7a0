"""Build models of one operator of ai.onnx.ml, and the attributes of random tree ensembles."""

from collections import defaultdict
from itertools import count

import numpy as np
from onnx import helper

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GT", "BRANCH_GTE", "BRANCH_EQ", "BRANCH_NEQ")


def quarters(rng, *shape):
    return np.float32(rng.integers(-4, 5, shape) / 4)


def ml_model(operator, x, opset=13, **attributes):
    """The input is like `x`. The outputs have no declared types."""
    outputs = ["label", "y"] if operator.endswith("Classifier") else ["y"]
    attributes = {
        name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in attributes.items()
    }
    node = helper.make_node(operator, ["x"], outputs, domain="ai.onnx.ml", **attributes)
    source = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    graph = helper.make_graph([node], "test", [source], list(map(helper.make_empty_tensor_value_info, outputs)))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 4)]
    return helper.make_model(graph, opset_imports=imports, ir_version=9)


def ensemble(rng, prefix, columns, depth=3, features=4, modes=MODES[:4], threshold=None):
    """`columns` has, for each tree, the targets that its leaves name. `threshold` draws one, given the feature."""
    tables = defaultdict(list)

    def append(prefix, **row):
        for name, value in row.items():
            tables[f"{prefix}_{name}"].append(value)

    def grow(tree, numbers, levels):
        """Add a node and all below it, and return its number. One node in ten is a leaf early, be it the root."""
        is_leaf, feature = not levels or rng.random() < 0.1, int(rng.integers(features))
        number, position = next(numbers), len(tables["nodes_nodeids"])
        append("nodes", treeids=tree, nodeids=number, featureids=feature, truenodeids=0, falsenodeids=0)
        append("nodes", modes="LEAF" if is_leaf else str(rng.choice(modes)))
        append("nodes", values=float(threshold(feature) if threshold else quarters(rng)))
        append("nodes", missing_value_tracks_true=int(rng.integers(2)))
        for column in columns[tree] if is_leaf else ():
            append(prefix, treeids=tree, nodeids=number, ids=column, weights=float(quarters(rng)))
        for side in () if is_leaf else ("true", "false"):
            tables[f"nodes_{side}nodeids"][position] = grow(tree, numbers, levels - 1)
        return number

    for tree in range(len(columns)):
        grow(tree, count(), depth)
    return dict(tables)
