"""Rewrites a TFLite model where an interpreter would otherwise not compute what the model's numbers stand for."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import (
    add_constant,
    add_tensor,
    builtin_in,
    indices,
    operator_code,
    pack,
    replace_input,
    unpack,
)

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_DEQUANTIZE_BY_CHANNEL = 5  # The version of that operator.
_TAKE_REAL_INTEGERS = {_OP.DEQUANTIZE, _OP.CAST, _OP.IF, _OP.WHILE, _OP.CUSTOM}  # Their integers are not weights.
# Which input is the bias, for the operators that TFLite Micro computes from int16 with an int64 bias only.
_WIDE_BIASES = {_OP.DEPTHWISE_CONV_2D: 2, _OP.TRANSPOSE_CONV: 3}
_NARROW_BIASES = {_TYPE.INT16: "<i2", _TYPE.INT32: "<i4"}
_COARSE_SCALE = 16 / 3  # From here on, an int16 times the multiplier of LOGISTIC or TANH may not fit in an int32.


def for_litert(content: bytes) -> bytes:
    """Return the model as LiteRT should run it, to judge compiled code. Most models need no change."""
    return _edited(content, _dequantise_weights, _widen_biases, _clamp_s_curves)


def for_micro(content: bytes) -> bytes:
    """Likewise for TFLite Micro. Its DEQUANTIZE knows only one scale, so a dynamic-range layer is left to LiteRT."""
    return _edited(content, _widen_biases, _clamp_s_curves, _clear_invalid_frames)


def _edited(content: bytes, *edits: Callable[[schema.ModelT, schema.SubGraphT], bool]) -> bytes:
    model = unpack(content)
    changes = [edit(model, graph) for graph in model.subgraphs for edit in edits]
    return pack(model) if any(changes) else content


def _dequantise_weights(model: schema.ModelT, graph: schema.SubGraphT) -> bool:
    """Put a DEQUANTIZE before the integer weights of each float layer.

    LiteRT would round the input of such a "dynamic-range" layer to 8 bits, which can move an output by several percent.
    """
    unpacked = {int(each.outputs[0]) for builtin, each in _operators(model, graph) if builtin == _OP.DENSIFY}
    widened: dict[int, int] = {}
    for builtin, operator in list(_operators(model, graph)):
        results = {graph.tensors[index].type for index in indices(operator.outputs)}
        if results != {_TYPE.FLOAT32} or builtin in _TAKE_REAL_INTEGERS:
            continue
        for at, index in enumerate(indices(operator.inputs)):
            tensor = graph.tensors[index]
            is_constant = index in unpacked or model.buffers[tensor.buffer].data is not None
            if index >= 0 and is_constant and _is_quantised(tensor):
                if index not in widened:
                    widened[index] = _dequantised_before(operator, model, graph, index)
                replace_input(operator, at, widened[index])
    return bool(widened)


def _dequantised_before(reader: schema.OperatorT, model: schema.ModelT, graph: schema.SubGraphT, index: int) -> int:
    """Insert the operators that turn a tensor of weights into floats, and return the index of their result."""

    def insert(builtin: int, version: int, source: int, **changes: object) -> int:
        result = copy.copy(graph.tensors[source])
        vars(result).update(changes, buffer=0, sparsity=None)
        operator = schema.OperatorT(operator_code(model, builtin, version), [source], [add_tensor(graph, result)])
        graph.operators.insert(graph.operators.index(reader), operator)
        return len(graph.tensors) - 1

    if graph.tensors[index].type == _TYPE.UINT8:  # TensorFlow 1 wrote signed weights under this type.
        scales = graph.tensors[index].quantization.scale
        index = add_tensor(graph, copy.copy(graph.tensors[index]))
        graph.tensors[index].type = _TYPE.INT8
        graph.tensors[index].quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
    if graph.tensors[index].sparsity:
        index = insert(_OP.DENSIFY, 1, index)
    return insert(_OP.DEQUANTIZE, _DEQUANTIZE_BY_CHANNEL, index, type=_TYPE.FLOAT32, quantization=None)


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


def _clamp_s_curves(model: schema.ModelT, graph: schema.SubGraphT) -> bool:
    """Clamp the input of an int16 LOGISTIC or TANH whose scale is so coarse that the interpreters overflow.

    No true result changes, because both curves are flat beyond 10.7.
    """
    count = len(graph.tensors)
    for builtin, operator in list(_operators(model, graph)):
        source = graph.tensors[operator.inputs[0]] if builtin in (_OP.LOGISTIC, _OP.TANH) else None
        if source and source.type == _TYPE.INT16 and (scale := _first_scale(source)) >= _COARSE_SCALE:
            units = schema.QuantizationParametersT(scale=[min(scale, 16.0)], zeroPoint=[0])
            for extreme, limit in ((_OP.MINIMUM, 2), (_OP.MAXIMUM, -2)):  # These ignore scales.
                inputs = [operator.inputs[0], add_constant(model, graph, np.array([limit], np.int16), b"")]
                graph.tensors[-1].quantization = units
                clamped = add_tensor(graph, copy.copy(source))
                vars(graph.tensors[clamped]).update(buffer=0, quantization=units)
                step = schema.OperatorT(operator_code(model, extreme), inputs, [clamped])
                graph.operators.insert(graph.operators.index(operator), step)
                replace_input(operator, 0, clamped)
    return len(graph.tensors) > count


def _clear_invalid_frames(model: schema.ModelT, graph: schema.SubGraphT) -> bool:
    """SignalFramer and SignalStacker leave a result that is not valid unwritten. Ours is zeros."""
    count = len(graph.tensors)
    for operator in list(graph.operators or ()):
        if model.operatorCodes[operator.opcodeIndex].customCode in (b"SignalFramer", b"SignalStacker"):
            result, is_valid = indices(operator.outputs)
            operator.outputs = [add_tensor(graph, copy.copy(graph.tensors[result])), is_valid]
            zeros = add_constant(model, graph, np.zeros(graph.tensors[result].shape, np.int16), b"")
            select = schema.OperatorT(
                operator_code(model, _OP.SELECT_V2), [is_valid, operator.outputs[0], zeros], [result]
            )
            graph.operators.insert(graph.operators.index(operator) + 1, select)
    return len(graph.tensors) > count


def _first_scale(tensor: schema.TensorT) -> float:
    scales = tensor.quantization.scale if tensor.quantization else None
    return 0.0 if scales is None or not len(scales) else float(scales[0])


def _operators(model: schema.ModelT, graph: schema.SubGraphT) -> Iterator[tuple[int, schema.OperatorT]]:
    return ((builtin_in(model, each), each) for each in graph.operators or ())


def _is_quantised(tensor: schema.TensorT) -> bool:
    has_scales = tensor.quantization is not None and tensor.quantization.scale is not None
    return has_scales and tensor.type in (_TYPE.INT8, _TYPE.UINT8, _TYPE.INT4)
