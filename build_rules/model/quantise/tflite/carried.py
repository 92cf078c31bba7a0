"""Mends the types in what TensorFlow's quantiser gives. Above all, it lets WHILE loops carry int8 values.

The quantiser leaves every carried value in float, so a body would quantise its whole input sequence in each
iteration, and would list its results in four times the memory.
"""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import (
    add_constant,
    add_tensor,
    builtin_in,
    indices,
    operator_code,
)
from build_rules.model.quantise.tflite.loops import Loop, loops_of
from build_rules.model.samples.values import Array

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_INT8_VERSION = 2  # Of QUANTIZE and DEQUANTIZE: see tflite/converter/tools/versioning/op_version.cc.
_MOVING = (_OP.RESHAPE, _OP.REVERSE_V2, _OP.STRIDED_SLICE, _OP.TRANSPOSE)  # What Keras puts after a loop.

Scaling = tuple[float, int]  # A scale and a zero point.


def rescale_reversals(model: schema.ModelT) -> None:
    """The quantiser may give a REVERSE_V2 another scale than its input's, though no interpreter rescales there.

    It does so before the concatenation of a bidirectional layer.
    """
    for number in range(len(model.subgraphs)):
        _Graph(model, number).rescale_reversals()


def use_floats(model: schema.ModelT, *, inputs: bool, outputs: bool) -> None:
    """Make the model's int8 inputs float32, or its outputs."""
    graph = _Graph(model, 0)
    taken = {x: graph.float_input(x) for x in dict.fromkeys(graph.inputs) if inputs and graph.scaling(x)}
    given = {y: graph.float_output(y) for y in dict.fromkeys(graph.outputs) if outputs and graph.scaling(y)}
    graph.inputs[:], graph.outputs[:] = (
        [taken.get(x, x) for x in graph.inputs],
        [given.get(y, y) for y in graph.outputs],
    )
    for signature in (each for each in model.signatureDefs or () if each.subgraphIndex == 0):
        for entries, new in ((signature.inputs, taken), (signature.outputs, given)):
            for entry in entries or ():
                entry.tensorIndex = new.get(entry.tensorIndex, entry.tensorIndex)
    graph.drop_unused()


def carry_integers(model: schema.ModelT) -> None:
    for loop in list(loops_of(model)):
        outer, test, body = (_Graph(model, number) for number in (loop.outer, loop.test, loop.body))
        is_shared = sum(bool({each.test, each.body} & {loop.test, loop.body}) for each in loops_of(model)) > 1
        loop.node.inputs, loop.node.outputs = indices(loop.node.inputs), indices(loop.node.outputs)
        for at, first in enumerate(loop.node.inputs):
            is_free = not is_shared and not test.readers(test.inputs[at])
            if is_free and (scaling := _scaling_to_carry(body, at, outer.constant(first))):
                _carry(loop, at, scaling, outer, test, body)
        body.drop_unused()
        outer.drop_unused()


def _scaling_to_carry(body: "_Graph", at: int, first: Array | None) -> Scaling | None:
    """Return None unless the body rounds this value to int8 anyway, wherever it reads or writes it."""
    current, following = body.inputs[at], body.outputs[at]
    if body.tensors[current].type != _TYPE.FLOAT32 or body.outputs.count(current) > (current == following):
        return None
    update = body.maker(following, _OP.DYNAMIC_UPDATE_SLICE)
    if update and (update.inputs[0] != current or body.readers(following) or body.outputs.count(following) > 1):
        return None
    written = body.maker(update.inputs[1] if update else following, _OP.DEQUANTIZE)
    readers = [node for node in body.readers(current) if node is not update]
    if any(body.builtin(node) != _OP.QUANTIZE for node in readers) or not (written or current == following):
        return None
    if readers:
        return body.scaling(readers[0].outputs[0])
    # Only zeros are sure to lie within the range of what the body writes.
    return body.scaling(written.inputs[0]) if written and first is not None and not first.any() else None


def _carry(loop: Loop, at: int, scaling: Scaling, outer: "_Graph", test: "_Graph", body: "_Graph") -> None:
    node, current, following = loop.node, body.inputs[at], body.outputs[at]
    node.inputs[at] = outer.quantised(node.inputs[at], scaling, before=node)
    node.outputs[at] = outer.behind(node.outputs[at], scaling, after=node)
    test.inputs[at] = test.like(test.inputs[at], scaling)
    body.inputs[at] = body.behind(current, scaling, after=None)
    if update := body.maker(following, _OP.DYNAMIC_UPDATE_SLICE):
        _, item, starts = update.inputs
        update.inputs = [body.inputs[at], body.quantised(item, scaling, before=update), starts]
        body.outputs[at] = body.like(following, scaling)
        update.outputs = [body.outputs[at]]
    else:
        body.outputs[at] = body.quantised(following, scaling, before=None)


class _Graph:
    def __init__(self, model: schema.ModelT, number: int) -> None:
        self._model, self._graph = model, model.subgraphs[number]
        graph = self._graph
        graph.inputs, graph.outputs, graph.operators = (
            indices(graph.inputs),
            indices(graph.outputs),
            graph.operators or [],
        )
        self.inputs, self.outputs, self.tensors, self._nodes = (
            graph.inputs,
            graph.outputs,
            graph.tensors,
            graph.operators,
        )

    def builtin(self, node: schema.OperatorT) -> int:
        return builtin_in(self._model, node)

    def readers(self, index: int) -> list[Any]:
        return [node for node in self._nodes if index in indices(node.inputs)]

    def maker(self, index: int, builtin: int) -> Any:
        return next((x for x in self._nodes if index in indices(x.outputs) and self.builtin(x) == builtin), None)

    def constant(self, index: int) -> Array | None:
        tensor = self.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        if tensor.type != _TYPE.FLOAT32 or data is None or not len(data):
            return None
        return np.frombuffer(data.tobytes(), "<f4").reshape(indices(tensor.shape))

    def scaling(self, index: int) -> Scaling | None:
        tensor = self.tensors[index]
        scales = tensor.quantization and tensor.quantization.scale
        if tensor.type != _TYPE.INT8 or scales is None or len(scales) != 1:
            return None
        return float(tensor.quantization.scale[0]), int(tensor.quantization.zeroPoint[0])

    def like(self, index: int, scaling: Scaling) -> int:
        """Add an int8 tensor of the same shape."""
        tensor = copy.copy(self.tensors[index])
        tensor.type, tensor.buffer, tensor.name = _TYPE.INT8, 0, (tensor.name or b"") + b"/int8"
        tensor.quantization = schema.QuantizationParametersT(scale=[scaling[0]], zeroPoint=[scaling[1]])
        return add_tensor(self._graph, tensor)

    def quantised(self, index: int, scaling: Scaling, *, before: schema.OperatorT | None) -> int:
        """Return a float tensor as int8. If that takes a node, it goes before the given one, or last."""
        if (values := self.constant(index)) is not None:
            integers = np.clip(np.round(values / scaling[0]) + scaling[1], -128, 127).astype(np.int8)
            result = add_constant(self._model, self._graph, integers, self.tensors[index].name or b"")
            self.tensors[result].quantization = schema.QuantizationParametersT(
                scale=[scaling[0]], zeroPoint=[scaling[1]]
            )
            return result
        if (maker := self.maker(index, _OP.DEQUANTIZE)) and self.scaling(maker.inputs[0]):
            index = int(maker.inputs[0])
        if self.scaling(index) == scaling:
            return index
        result = self.like(index, scaling)
        self._insert(self._nodes.index(before) if before else len(self._nodes), _OP.QUANTIZE, index, result)
        return result

    def behind(self, index: int, scaling: Scaling, *, after: schema.OperatorT | None) -> int:
        """Return a new int8 tensor from which a float one is now made, after the given node or first."""
        integers = self.like(index, scaling)
        for reader in (node for node in self.readers(index) if self.builtin(node) == _OP.QUANTIZE):
            reader.inputs, result = [integers], int(reader.outputs[0])
            if self.scaling(result) == scaling and result not in self.outputs:
                for node in self.readers(result):
                    node.inputs = [integers if each == result else each for each in indices(node.inputs)]
        for reader in (node for node in self.readers(index) if self.builtin(node) in _MOVING):
            reader.inputs = [integers, *reader.inputs[1:]]
            reader.outputs = [self.behind(int(reader.outputs[0]), scaling, after=reader)]
        self._insert(self._nodes.index(after) + 1 if after else 0, _OP.DEQUANTIZE, integers, index)
        return integers

    def float_input(self, index: int) -> int:
        """Return a new float tensor from which an input is now made. Float nodes read it without a rounding."""
        floats = self._float_twin(index)
        rounded = {node.outputs[0] for node in self.readers(index) if self.builtin(node) == _OP.DEQUANTIZE}
        for node in self._nodes:
            node.inputs = [floats if each in rounded else each for each in indices(node.inputs)]
        self._insert(0, _OP.QUANTIZE, floats, index)
        return floats

    def float_output(self, index: int) -> int:
        floats = self._float_twin(index)
        self._insert(len(self._nodes), _OP.DEQUANTIZE, index, floats)
        return floats

    def _float_twin(self, index: int) -> int:
        """Add a float tensor that takes over the name of an int8 one."""
        twin = copy.copy(self.tensors[index])
        twin.type, twin.quantization, self.tensors[index].name = _TYPE.FLOAT32, None, (twin.name or b"") + b"/int8"
        return add_tensor(self._graph, twin)

    def rescale_reversals(self) -> None:
        for node in [node for node in self._nodes if self.builtin(node) == _OP.REVERSE_V2]:
            result, scaling = int(node.outputs[0]), self.scaling(node.inputs[0])
            if scaling and scaling != self.scaling(result):
                node.outputs = [self.like(result, scaling)]
                self._insert(self._nodes.index(node) + 1, _OP.QUANTIZE, node.outputs[0], result)

    def drop_unused(self) -> None:
        """Remove the conversions that nothing reads."""
        for node in self._nodes[::-1]:
            is_conversion = self.builtin(node) in (_OP.QUANTIZE, _OP.DEQUANTIZE)
            if is_conversion and not self.readers(node.outputs[0]) and node.outputs[0] not in self.outputs:
                self._nodes.remove(node)

    def _insert(self, position: int, builtin: int, source: int, result: int) -> None:
        code = operator_code(self._model, builtin, _INT8_VERSION)
        self._nodes.insert(position, schema.OperatorT(code, [source], [result]))
