"""Counts a model's multiply-accumulates: those of its convolutions, matrix products and recurrent layers."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from build_rules.model.convert.interpreters import onnx_values

Shape = Sequence[int]


def count_macs(model: Path) -> int:
    return _count_in_onnx(model) if model.suffix == ".onnx" else _count_in_tflite(model)


def tflite_macs(operator: str, inputs: Sequence[Shape], output: Shape) -> int:
    match operator:
        case "CONV_2D" | "FULLY_CONNECTED":
            return math.prod(output) * math.prod(inputs[1][1:])
        case "DEPTHWISE_CONV_2D":
            return math.prod(output) * math.prod(inputs[1][1:3])
        case "TRANSPOSE_CONV":
            return math.prod(inputs[2][:3]) * math.prod(inputs[1])
        case "BATCH_MATMUL":
            return math.prod(output) * math.prod(inputs[0][-2:]) // output[-2]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return math.prod(inputs[0][:2]) * sum(map(math.prod, inputs[1:9]))
    return 0


def onnx_macs(operator: str, inputs: Sequence[Shape], output: Shape) -> int:
    """Count a convolution or a matrix product. A recurrent layer may be one node or a Scan, so callers count that."""
    match operator:
        case "Conv" | "ConvInteger":
            return math.prod(output) * math.prod(inputs[1][1:])
        case "QLinearConv":
            return math.prod(output) * math.prod(inputs[3][1:])
        case "ConvTranspose":
            return math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "Gemm" | "QGemm":
            return math.prod(inputs[0]) * output[-1]
        case "MatMul" | "QLinearMatMul" | "MatMulInteger":
            return math.prod(output) * inputs[0][-1]
    return 0


def _count_in_tflite(path: Path) -> int:
    import tflite

    from build_rules.model.convert.tflite_watch import count_runs

    model, runs = tflite.Model.GetRootAs(path.read_bytes(), 0), [1]
    if model.SubgraphsLength() > 1:
        with contextlib.suppress(RuntimeError, ValueError):  # If LiteRT cannot run the model, its loops are left out.
            runs = count_runs(path)
    return sum(count * _count_in_subgraph(model, model.Subgraphs(number)) for number, count in enumerate(runs))


def _count_in_subgraph(model: Any, graph: Any) -> int:
    from build_rules.model.convert.tflite_file import operator_name

    total = 0

    def shape(index: int) -> Shape:
        return [graph.Tensors(index).Shape(axis) for axis in range(graph.Tensors(index).ShapeLength())]

    for node in map(graph.Operators, range(graph.OperatorsLength())):
        inputs = [shape(index) if index >= 0 else [0] for index in map(node.Inputs, range(node.InputsLength()))]
        output = shape(node.Outputs(0)) if node.OutputsLength() else []
        total += tflite_macs(operator_name(model.OperatorCodes(node.OpcodeIndex())), inputs, output)
    return total


def _count_in_onnx(path: Path) -> int:
    import onnx

    from build_rules.model.convert.onnx_file import signature

    # ONNX's shape inference does not know onnxruntime's own operators, so the shapes come from running the model.
    model = onnx.load(path)
    graph = model.graph
    zeros = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in signature(path).inputs}
    values = zeros | onnx_values(model, zeros, [name for node in graph.node for name in node.output if name])
    shapes: dict[str, Shape] = {tensor.name: tensor.dims for tensor in graph.initializer}
    shapes |= {name: array.shape for name, array in values.items()}
    total = 0
    for node in graph.node:
        inputs = [shapes.get(name, ()) for name in node.input]
        output = next((shapes[name] for name in node.output if name), ())
        total += onnx_macs(node.op_type, inputs, output)
        if node.op_type in ("LSTM", "GRU", "RNN"):
            total += math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    return total
