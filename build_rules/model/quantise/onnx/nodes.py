"""Runs the nodes of an ONNX graph one at a time, each in an onnxruntime session of its own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.base.errors import ToolError
from build_rules.model.convert.interpreters import onnx_session, run_onnx_session
from build_rules.model.convert.macs import onnx_macs
from build_rules.model.convert.onnx_walk import Shape, operands, subgraphs
from build_rules.model.quantise.network import Filters, Node, Run
from build_rules.model.quantise.onnx.view import View, attribute
from build_rules.model.samples.values import Array


class Runner:
    """Runs some nodes. The session starts on the first call, which tells the types of the inputs."""

    def __init__(
        self,
        model: onnx.ModelProto,
        nodes: Sequence[onnx.NodeProto],
        constants: Sequence[onnx.TensorProto],
        inputs: Sequence[str],
    ) -> None:
        self._model, self._nodes, self._constants, self._inputs = model, nodes, constants, inputs
        self._session: Any = None

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = dict(zip(self._inputs, inputs, strict=True))
        if self._session is None:
            sources = [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()]
            results = [helper.make_empty_tensor_value_info(name) for name in self._nodes[-1].output if name]
            constants = {tensor.name: tensor for tensor in self._constants}.values()
            graph = helper.make_graph(self._nodes, "part", sources, results, list(constants))
            model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
            try:
                self._session, self._constants = onnx_session(model), ()
            except Exception as error:  # onnxruntime has no common error type.
                what = (
                    f'onnxruntime cannot run {self._nodes[-1].op_type} "{self._nodes[-1].name}" alone, to calibrate it'
                )
                raise ToolError(what, details=str(error).splitlines()[:3], fix='use precision = "float32"') from error
        return run_onnx_session(self._session, feeds)


def _type_of(value: Array | list[Array]) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else np.zeros(0, np.float32)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


def node_of(model: onnx.ModelProto, view: View, node: onnx.NodeProto) -> Node:
    constants, outer = view.constants_of(node), {*view.makers, *(value.name for value in view.graph.input)}
    inputs = (*view.variables(node), *sorted(operands(node).intersection(outer).difference(node.input)))
    is_float = view.floats.keys() >= {*node.output}
    is_join = node.op_type == "Concat" and not constants
    return Node(
        node.name,
        node.op_type,
        inputs,
        tuple(filter(None, node.output)),
        Runner(model, [node], constants, inputs),
        "other" if not is_float else "join" if is_join else "move" if view.is_move(node) else "other",
        _macs(view, node),
    )


def filters_of(model: onnx.ModelProto, view: View, node: onnx.NodeProto) -> Filters:
    """Describe a node that `plain_layers` has rewritten."""
    weights, bias = (np.asarray(view.constant(node, position)) for position in (1, 2))

    def run_with(weights: Array, bias: Array) -> Run:
        constants = map(numpy_helper.from_array, (channels_first(weights), bias), node.input[1:])
        return Runner(model, [node], list(constants), node.input[:1])

    if node.op_type == "Gemm":
        return Filters(weights, bias, run_with, view_input=np.transpose if attribute(node, "transA") else np.asarray)
    kernel = weights.shape[2:]
    strides, dilations = (tuple(attribute(node, name, [1] * len(kernel))) for name in ("strides", "dilations"))
    padding = _padding(node, (view.floats[node.input[0]] or ())[2:], kernel, strides, dilations)
    groups = attribute(node, "group", 1)
    return Filters(
        channels_last(weights), bias, run_with, groups, strides, dilations, padding, channels_last, channels_last
    )


def channels_last(array: Array) -> Array:
    return np.moveaxis(array, 1, -1)


def channels_first(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 1))


def _padding(
    node: onnx.NodeProto, image: Shape, kernel: Shape, strides: Shape, dilations: Shape
) -> tuple[tuple[int, int], ...]:
    """Source: Conv in ONNX's Operators.md."""
    if not (mode := attribute(node, "auto_pad", "")).startswith("SAME"):
        pads = attribute(node, "pads", [0] * 2 * len(kernel))
        return tuple(zip(pads[: len(kernel)], pads[len(kernel) :], strict=True))
    axes = zip(image, kernel, strides, dilations, strict=True)
    totals = [max((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0) for size, taps, stride, gap in axes]
    halves = [(total // 2, total - total // 2) for total in totals]
    return tuple(halves if mode == "SAME_UPPER" else [(after, before) for before, after in halves])


def _macs(view: View, node: onnx.NodeProto) -> int:
    shapes = {tensor.name: tuple(tensor.dims) for tensor in view.constants_of(node)}
    inputs = [shapes.get(name) or view.floats.get(name) or (0,) for name in node.input]
    if node.op_type == "Scan":  # A recurrent layer applies each matrix of its body to each row of its sequence.
        matrices = (tensor.dims for tensor in subgraphs(node)[0].initializer if len(tensor.dims) == 2)
        return math.prod(inputs[-1][:-1]) * sum(map(math.prod, matrices))
    return onnx_macs(node.op_type, inputs, view.floats.get(node.output[0]) or (0,))
