"""Prepares a float TFLite model for nncase, by adding the layer that normalises its input."""

import shutil
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.backends.nncase.source import NORMALISER, Normaliser, Source
from build_rules.model.convert.tflite_edit import add_constant, add_tensor, edit_tflite, operator_code
from build_rules.model.samples.values import Array


def prepare(exported: Path, folder: Path, normaliser: Normaliser | None = None) -> Source:
    """`exported` is from `tflite:M`, which has checked the file and fixed its shapes."""
    if normaliser is None:
        return Source(exported)
    path = shutil.copyfile(exported, folder / "model.tflite")
    with edit_tflite(path) as model:
        _prepend(model, normaliser)
    return Source(path)


def _prepend(model: schema.ModelT, normaliser: Normaliser) -> None:
    graph = model.subgraphs[0]
    (picture,) = graph.inputs
    shape = list(graph.tensors[picture].shape)

    def tensor(name: str, shape: list[int]) -> int:
        return add_tensor(graph, schema.TensorT(shape, schema.TensorType.FLOAT32, 0, name))

    def constant(name: str, values: Array) -> int:
        return add_constant(model, graph, values, f"{NORMALISER}/{name}".encode())

    def convolution(x: int, y: int) -> schema.OperatorT:
        gains = constant("gains", np.array(normaliser.gains, "<f4").reshape(1, 1, 1, -1))
        offsets = constant("offsets", np.array(normaliser.offsets, "<f4"))
        code = operator_code(model, schema.BuiltinOperator.DEPTHWISE_CONV_2D)
        options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
        return schema.OperatorT(code, [x, gains, offsets], [y], schema.BuiltinOptions.DepthwiseConv2DOptions, options)

    def transposition(x: int, y: int, order: tuple[int, ...]) -> schema.OperatorT:
        code = operator_code(model, schema.BuiltinOperator.TRANSPOSE)
        return schema.OperatorT(code, [x, constant("order", np.array(order, "<i4"))], [y])

    pixels = tensor(f"{NORMALISER}/pixels", shape)
    if normaliser.layout == "NHWC":
        graph.tensors[picture].name = NORMALISER  # nncase names a layer after its output.
        front = [convolution(pixels, picture)]
    else:
        interleaved = [shape[axis] for axis in (0, 2, 3, 1)]
        before, after = tensor(f"{NORMALISER}/interleaved", interleaved), tensor(NORMALISER, interleaved)
        front = [
            transposition(pixels, before, (0, 2, 3, 1)),
            convolution(before, after),
            transposition(after, picture, (0, 3, 1, 2)),
        ]
    graph.inputs, graph.operators = [pixels], [*front, *graph.operators]
