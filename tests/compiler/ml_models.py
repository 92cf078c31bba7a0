"""Build models of one operator of ai.onnx.ml, and the attributes of random tree ensembles."""

from collections import defaultdict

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

    def grow(tree, number, levels):
        """Node n has the children 2n + 1 and 2n + 2. One tree in ten is only a leaf."""
        is_leaf, feature = not levels or rng.random() < 0.1, int(rng.integers(features))
        row = {"treeids": tree, "nodeids": number, "featureids": feature}
        row |= {
            "modes": "LEAF" if is_leaf else str(rng.choice(modes)),
            "missing_value_tracks_true": int(rng.integers(2)),
        }
        row |= {"truenodeids": (2 * number + 1) * (not is_leaf), "falsenodeids": (2 * number + 2) * (not is_leaf)}
        for name, value in (row | {"values": float(threshold(feature) if threshold else quarters(rng))}).items():
            tables[f"nodes_{name}"].append(value)
        for column in columns[tree] if is_leaf else ():
            for name, value in {
                "treeids": tree,
                "nodeids": number,
                "ids": column,
                "weights": float(quarters(rng)),
            }.items():
                tables[f"{prefix}_{name}"].append(value)
        for child in () if is_leaf else (1, 2):
            grow(tree, 2 * number + child, levels - 1)

    for tree in range(len(columns)):
        grow(tree, 0, depth)
    return dict(tables)
