"""ONNX models for the Linux backends' tests."""

import numpy as np
import onnx

from tests.compiler.onnx_models import node, normal, save_onnx
from tests.compiler.test_onnx import CASES, IMAGE

# TVM writes these by hand, with loops of their own.
IRREGULAR = {
    "scatter": ([node("ScatterND", "x i u", "y", reduction="add")], {"i": np.int64([[1, 2]]), "u": normal(1, 7, 9)}),
    "scatter elements": (
        [node("ScatterElements", "x i u", "y", axis=1)],
        {"i": np.ones((2, 1, 7, 9), np.int64), "u": normal(2, 1, 7, 9)},
    ),
}
ANGLES = [node("Atan", "x", "a"), node("Tan", "a", "t"), node("Asinh", "t", "s"), node("Cos", "s", "y")]
OPERATORS = CASES | IRREGULAR | {"angles": (ANGLES, {})}


def side_by_side(folder, names):
    """One model with an output for each case. An image comes out of a convolution, and so has its channels last."""
    nodes, inputs, constants = [], {}, {"mix": normal(4, 4, 1, 1) / 2}
    stems = [name.replace(" ", "_") for name in names]
    for name, stem in zip(names, stems, strict=True):
        case, own, *shape = OPERATORS[name]
        if shape:
            inputs[f"{stem}.x"] = shape[0]
        else:
            inputs[f"{stem}.image"] = IMAGE
            nodes.append(node("Conv", f"{stem}.image mix", f"{stem}.x"))
        for original in case:
            nodes.append(onnx.NodeProto.FromString(original.SerializeToString()))
            for tensors in (nodes[-1].input, nodes[-1].output):
                tensors[:] = [tensor and f"{stem}.{tensor}" for tensor in tensors]
        constants |= {f"{stem}.{key}": array for key, array in own.items()}
    return save_onnx(folder, nodes, inputs, constants, outputs=" ".join(f"{stem}.y" for stem in stems))


def residual_network(folder):
    """Large enough for its layers to be shared among threads."""
    nodes = [
        node("Conv", "x stem", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "p", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", "p depthwise", "d", pads=[1] * 4, group=24),
        node("Conv", "d pointwise", "e"),
        node("Add", "e p", "a"),
        node("GlobalAveragePool", "a", "g"),
        node("Flatten", "g", "f"),
        node("MatMul", "f dense", "y"),
    ]
    shapes = {"stem": (24, 3, 3, 3), "depthwise": (24, 1, 3, 3), "pointwise": (24, 24, 1, 1), "dense": (24, 10)}
    return save_onnx(folder, nodes, {"x": (1, 3, 75, 70)}, {name: normal(*shape) / 4 for name, shape in shapes.items()})


def one_convolution(folder, seed=0):
    """No tile divides its pixels or its channels."""
    weights = {"w": normal(19, 8, 3, 3, seed=seed)}
    return save_onnx(folder, [node("Conv", "x w", "y", pads=[1] * 4)], {"x": (1, 8, 7, 11)}, weights)
