"""Rewrites what a TFLite model does with the result of an FFT, so that it needs no complex numbers and no Flex.

Afterwards only REAL, IMAG and COMPLEX_ABS read a complex tensor, and only RFFT2D writes one. tf.signal's MFCC, for one,
slices a spectrum with a Flex operator, and multiplies it by complex constants.
"""

import copy
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import tflite
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from build_rules.model.convert.tflite_edit import (
    add_constant,
    add_tensor,
    builtin_in,
    indices,
    new_operator,
    pack,
    unpack,
)
from build_rules.model.samples.values import Array

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_PARTS: dict[int, Callable[[Array], Array]] = {_OP.REAL: np.real, _OP.IMAG: np.imag, _OP.COMPLEX_ABS: np.abs}
_MOVES = (_OP.EXPAND_DIMS, _OP.RESHAPE, _OP.SLICE, _OP.SQUEEZE, _OP.STRIDED_SLICE, _OP.TRANSPOSE)
_SLICE, _CONJUGATE = b"FlexStridedSlice", b"FlexConj"
_MOST_SLICED_AXES = 5  # Of the built-in STRIDED_SLICE.


def in_real_numbers(content: bytes) -> bytes:
    """Return the rewritten file. One without an FFT is kept, as is one that uses complex numbers in another way."""
    return _rewritten(content, for_litert=False)


def with_ffts_for_litert(content: bytes) -> bytes:
    """LiteRT's RFFT2D takes only a power of two (lite/kernels/rfft2d.cc). Make any other a product with a matrix."""
    return _rewritten(content, for_litert=True)


def _has_fft(content: bytes) -> bool:
    """This is much quicker than unpacking the file."""
    model = tflite.Model.GetRootAs(content, 0)
    return any(model.OperatorCodes(at).BuiltinCode() == _OP.RFFT2D for at in range(model.OperatorCodesLength()))


def _rewritten(content: bytes, *, for_litert: bool) -> bytes:
    try:
        if not _has_fft(content):
            return content
        model = unpack(content)
        writers = [_Writer(model, graph, for_litert) for graph in model.subgraphs]
        for writer in writers:
            writer.rewrite()
    except (LookupError, TypeError, ValueError, struct.error, DecodeError):  # Its next reader will name the cause.
        return content
    if for_litert and not any(writer.has_matrices for writer in writers):
        return content
    used = {operator.opcodeIndex for graph in model.subgraphs for operator in graph.operators}
    for at in set(range(len(model.operatorCodes))) - used:  # An interpreter looks up even an unused code.
        model.operatorCodes[at] = schema.OperatorCodeT(_OP.ADD, None, 1, _OP.ADD)
    return pack(model)


class _Writer:
    """Holds back each operator with a complex result, and writes it again for each part of that which is read."""

    def __init__(self, model: schema.ModelT, graph: schema.SubGraphT, for_litert: bool) -> None:
        self._model, self._graph, self._for_litert = model, graph, for_litert
        self._makers: dict[int, schema.OperatorT] = {}
        self._part = cache(self._new_part)
        self.has_matrices = False

    def rewrite(self) -> None:
        operators, self._graph.operators = self._graph.operators or (), []
        if any(map(self._is_complex, indices(self._graph.outputs))):
            raise ValueError
        for operator in map(self._with_builtin_slice, operators):
            builtin, inputs, outputs = self._builtin(operator), indices(operator.inputs), indices(operator.outputs)
            if builtin in _PARTS:
                self._write_part(inputs[0], builtin, outputs[0])
            elif any(map(self._is_complex, outputs)):
                self._makers[outputs[0]] = operator
                self._graph.operators += [operator] * (builtin == _OP.RFFT2D and not self._needs_matrix(operator))
            elif builtin == _OP.SHAPE and self._is_complex(inputs[0]):
                self._repeat(operator, self._part(inputs[0], _OP.REAL), outputs[0])
            elif any(map(self._is_complex, inputs)):
                raise ValueError
            else:
                self._graph.operators.append(operator)

    def _new_part(self, tensor: int, part: int) -> int:
        if (data := self._model.buffers[self._graph.tensors[tensor].buffer].data) is None:
            return self._write_part(tensor, part, self._real_like(tensor))
        values = np.frombuffer(data.tobytes(), "<c8").reshape(indices(self._graph.tensors[tensor].shape))
        return add_constant(self._model, self._graph, np.array(_PARTS[part](values)), b"")

    def _write_part(self, tensor: int, part: int, result: int) -> int:
        maker = self._makers[tensor]
        builtin, (first, *others) = self._builtin(maker), indices(maker.inputs)
        if builtin == _OP.RFFT2D:
            return (
                self._by_matrix(maker, part, result) if self._needs_matrix(maker) else self._add(part, [tensor], result)
            )
        if builtin in _MOVES:
            return self._repeat(maker, self._part(first, part), result)
        if self._model.operatorCodes[maker.opcodeIndex].customCode == _CONJUGATE:
            if part == _OP.IMAG:
                return self._add(_OP.NEG, [self._part(first, part)], result)
            return self._write_part(first, part, result)
        if builtin != _OP.MUL:
            raise ValueError

        def product(left: int, right: int, into: int) -> int:
            return self._add(_OP.MUL, [self._part(first, left), self._part(others[0], right)], into)

        if part == _OP.COMPLEX_ABS:
            return product(part, part, result)
        other = _OP.IMAG if part == _OP.REAL else _OP.REAL
        terms = [product(_OP.REAL, part, self._real_like(tensor)), product(_OP.IMAG, other, self._real_like(tensor))]
        return self._add(_OP.SUB if part == _OP.REAL else _OP.ADD, terms, result)

    def _needs_matrix(self, fft: schema.OperatorT) -> bool:
        height, length = self._lengths(fft) if self._for_litert else (1, 1)
        return height == 1 and length.bit_count() > 1

    def _lengths(self, fft: schema.OperatorT) -> list[int]:
        return indices(np.frombuffer(self._model.buffers[self._graph.tensors[fft.inputs[1]].buffer].data, "<i4"))

    def _by_matrix(self, fft: schema.OperatorT, part: int, result: int) -> int:
        self.has_matrices = True
        if part == _OP.COMPLEX_ABS:
            sides = (self._part(int(fft.outputs[0]), each) for each in (_OP.REAL, _OP.IMAG))
            squares = [self._add(_OP.SQUARE, [side], self._real_like(result)) for side in sides]
            return self._add(_OP.SQRT, [self._add(_OP.ADD, squares, self._real_like(result))], result)
        source, length = self._graph.tensors[fft.inputs[0]], self._lengths(fft)[1]
        is_free = indices(source.shapeSignature)[-1:] == [-1]  # TensorFlow has then padded it to the length.
        matrix = _PARTS[part](np.fft.rfft(np.eye(length if is_free else source.shape[-1]), length)).T
        weights = add_constant(self._model, self._graph, matrix.astype("<f4"), b"")
        options = schema.FullyConnectedOptionsT(keepNumDims=True)
        return self._add(_OP.FULLY_CONNECTED, [fft.inputs[0], weights, -1], result, options)

    def _with_builtin_slice(self, operator: schema.OperatorT) -> schema.OperatorT:
        """The converter also leaves `x[..., None]` to Flex if the frames' shape is free."""
        sides = indices(operator.inputs), indices(operator.outputs)
        if self._model.operatorCodes[operator.opcodeIndex].customCode != _SLICE:
            return operator
        if any(len(indices(self._graph.tensors[side[0]].shape)) > _MOST_SLICED_AXES for side in sides):
            return operator
        found = _integer_attributes(bytes(operator.customOptions))
        masks = (found.get(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
        return new_operator(self._model, _OP.STRIDED_SLICE, *sides, schema.StridedSliceOptionsT(*masks))

    def _repeat(self, operator: schema.OperatorT, first_input: int, result: int) -> int:
        self._graph.operators.append(again := copy.copy(operator))
        again.inputs, again.outputs = [first_input, *indices(operator.inputs)[1:]], [result]
        return result

    def _add(self, builtin: int, inputs: list[int], result: int, options: object = None) -> int:
        self._graph.operators.append(new_operator(self._model, builtin, inputs, [result], options))
        return result

    def _real_like(self, index: int) -> int:
        tensor = copy.copy(self._graph.tensors[index])
        tensor.type, tensor.name = _TYPE.FLOAT32, b"%s/%d" % (tensor.name or b"", len(self._graph.tensors))
        return add_tensor(self._graph, tensor)

    def _builtin(self, operator: schema.OperatorT) -> int:
        return builtin_in(self._model, operator)

    def _is_complex(self, index: int) -> bool:
        return index >= 0 and self._graph.tensors[index].type == _TYPE.COMPLEX64


def _integer_attributes(options: bytes) -> dict[str, int]:
    """A Flex operator's options are its name and a NodeDef.

    Source: `attr` is field 5 in TensorFlow's node_def.proto, and `i` is field 3 in attr_value.proto.
    """
    node = flexbuffers.GetRoot(options).AsVector[1].AsStringBytes
    entries = (_fields(entry.data) for entry in UnknownFieldSet(Empty.FromString(node)) if entry.field_number == 5)
    return {entry[1].decode(): _fields(entry[2]).get(3, 0) for entry in entries}


def _fields(message: bytes) -> dict[int, Any]:
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}
