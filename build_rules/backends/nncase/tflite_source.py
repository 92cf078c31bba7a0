"""A float TFLite model for nncase."""

import shutil
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.backends.nncase.source import NORMALISER, Normaliser, Source
from build_rules.model.convert.tflite_edit import add_tensor, edit_tflite


def prepare(exported: Path, folder: Path, normaliser: Normaliser | None = None) -> Source:
    """`exported` is from `tflite:M`, which has refused what is no model, and shapes that are not static."""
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

    def tensor(name: str, shape: list[int], values: tuple[float, ...] = (), dtype: str = "float32") -> int:
        buffer, added = schema.BufferT(), schema.TensorT()
        buffer.data = np.array(values, dtype).view(np.uint8) if values else None
        added.name, added.shape, added.buffer = name, shape, len(model.buffers)
        added.type = getattr(schema.TensorType, dtype.upper())
        model.buffers.append(buffer)
        return add_tensor(graph, added)

    def operator(name: str, inputs: list[int], output: int) -> schema.OperatorT:
        code, added = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        added.opcodeIndex, added.inputs, added.outputs = len(model.operatorCodes), inputs, [output]
        model.operatorCodes.append(code)
        return added

    def convolution(x: int, y: int) -> schema.OperatorT:
        channels = len(normaliser.gains)
        gains = tensor(f"{NORMALISER}/gains", [1, 1, 1, channels], normaliser.gains)
        offsets = tensor(f"{NORMALISER}/offsets", [channels], normaliser.offsets)
        added, options = operator("DEPTHWISE_CONV_2D", [x, gains, offsets], y), schema.DepthwiseConv2DOptionsT()
        options.strideH = options.strideW = options.depthMultiplier = 1
        added.builtinOptionsType, added.builtinOptions = schema.BuiltinOptions.DepthwiseConv2DOptions, options
        return added

    def transposition(x: int, y: int, order: tuple[int, ...]) -> schema.OperatorT:
        return operator("TRANSPOSE", [x, tensor(f"{NORMALISER}/order", [4], order, "int32")], y)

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
