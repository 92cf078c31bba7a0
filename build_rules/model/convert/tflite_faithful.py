"""Rewrites a TFLite model where an interpreter would otherwise not compute what the model's numbers stand for."""

from collections.abc import Callable, Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import (
    add_constant,
    builtin_of,
    indices,
    pack,
    replace_input,
    unpack,
    widen_first,
)

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_DEQUANTIZE_BY_CHANNEL = 5  # The version of that operator.
# Which input is the bias, for the operators that TFLite Micro computes from int16 with an int64 bias only.
_WIDE_BIASES = {_OP.DEPTHWISE_CONV_2D: 2, _OP.TRANSPOSE_CONV: 3}
_NARROW_BIASES = {_TYPE.INT16: "<i2", _TYPE.INT32: "<i4"}


def for_litert(content: bytes) -> bytes:
    """Return the model as LiteRT should run it, to judge compiled code. Most models need no change."""
    return _edited(content, _dequantise_weights, _widen_biases)


def for_micro(content: bytes) -> bytes:
    """Likewise for TFLite Micro. Its DEQUANTIZE knows only one scale, so a dynamic-range layer is left to LiteRT."""
    return _edited(content, _widen_biases)


def _edited(content: bytes, *edits: Callable[[schema.ModelT, schema.SubGraphT], bool]) -> bytes:
    model = unpack(content)
    changes = [edit(model, graph) for graph in model.subgraphs for edit in edits]
    return pack(model) if any(changes) else content


def _dequantise_weights(model: schema.ModelT, graph: schema.SubGraphT) -> bool:
    """Put a DEQUANTIZE before the integer weights of each float layer.

    LiteRT would round the input of such a "dynamic-range" layer to 8 bits, which can move an output by several percent.
    """
    widened: dict[int, int] = {}
    for builtin, operator in list(_operators(model, graph)):
        results = {graph.tensors[index].type for index in indices(operator.outputs)}
        if results == {_TYPE.FLOAT32} and builtin not in (_OP.DEQUANTIZE, _OP.CUSTOM):
            for at, index in enumerate(indices(operator.inputs)):
                if index >= 0 and _is_quantised_constant(model, graph.tensors[index]):
                    if index not in widened:
                        widened[index] = widen_first(model, graph, index, _DEQUANTIZE_BY_CHANNEL)
                    replace_input(operator, at, widened[index])
    return bool(widened)


def _widen_biases(model: schema.ModelT, graph: schema.SubGraphT) -> bool:
    """Give int16 layers an int64 bias where TFLite Micro would read the bytes of a narrower one as int64."""
    count = len(graph.tensors)
    for builtin, operator in _operators(model, graph):
        inputs, at = indices(operator.inputs), _WIDE_BIASES.get(builtin)
        if at and at < len(inputs) and inputs[at] >= 0 and graph.tensors[operator.outputs[0]].type == _TYPE.INT16:
            bias = graph.tensors[inputs[at]]
            if bias.type in _NARROW_BIASES and (data := model.buffers[bias.buffer].data) is not None:
                values = np.frombuffer(data.tobytes(), _NARROW_BIASES[bias.type]).astype("<i8")
                replace_input(operator, at, add_constant(model, graph, values, bias.name or b""))
                graph.tensors[-1].quantization = bias.quantization
                if builtin == _OP.TRANSPOSE_CONV:
                    operator.builtinOptions.quantizedBiasType = _TYPE.INT64
    return len(graph.tensors) > count


def _operators(model: schema.ModelT, graph: schema.SubGraphT) -> Iterator[tuple[int, schema.OperatorT]]:
    return ((builtin_of(model.operatorCodes[each.opcodeIndex]), each) for each in graph.operators or ())


def _is_quantised_constant(model: schema.ModelT, tensor: schema.TensorT) -> bool:
    has_scales = tensor.quantization is not None and tensor.quantization.scale is not None
    is_dense_constant = model.buffers[tensor.buffer].data is not None and not tensor.sparsity
    return tensor.type in (_TYPE.INT8, _TYPE.INT4) and has_scales and is_dense_constant
