"""Writes conv2d.onnx, the example for `doit tune:conv2d`: one float convolution with random weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

weights = np.random.default_rng(0).uniform(-1, 1, (6, 3, 5, 5)).astype(np.float32)
graph = helper.make_graph(
    [helper.make_node("Conv", ["data", "weights"], ["result"], name="conv2d", pads=[2, 2, 2, 2])],
    "conv2d",
    [helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, 3, 10, 10])],
    [helper.make_tensor_value_info("result", TensorProto.FLOAT, [1, 6, 10, 10])],
    [numpy_helper.from_array(weights, "weights")],
)
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
onnx.save(model, Path(__file__).with_name("conv2d.onnx"))
