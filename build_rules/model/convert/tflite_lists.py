"""Replaces the Flex operators for tensor lists by built-in operators on plain tensors.

With a free batch size, TensorFlow's converter keeps the results of a recurrent layer in such a list. Source:
tensorflow/core/kernels/list_kernels.h.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import add_constant, add_tensor, indices, new_operator, pack, unpack

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
LIST_OPERATORS = frozenset({"FlexTensorListReserve", "FlexTensorListSetItem", "FlexTensorListStack"})


def without_lists(content: bytes) -> bytes:
    """Return the file with a tensor for each list. A file that has other lists, or any other Flex operator, is kept."""
    model = unpack(content)
    names = [(code.customCode or b"").decode(errors="replace") for code in model.operatorCodes or ()]
    if not (flex := {name for name in names if name.startswith("Flex")}) or not flex <= LIST_OPERATORS:
        return content
    main = model.subgraphs[0]
    batch = next((size for index in indices(main.inputs) for size in indices(main.tensors[index].shape)), 1)
    for graph in model.subgraphs:
        writer, operators = _Writer(model, graph), graph.operators or ()
        graph.operators = []
        for operator in operators:
            if (name := names[operator.opcodeIndex]) not in LIST_OPERATORS:
                graph.operators.append(operator)
            elif not writer.replace(name, indices(operator.inputs), indices(operator.outputs), batch):
                return content
        for tensor in (tensor for tensor in graph.tensors if tensor.type == _TYPE.VARIANT):
            tensor.type, tensor.shape, tensor.shapeSignature = _TYPE.FLOAT32, [1], [-1]
    for at in (at for at, name in enumerate(names) if name in flex):  # An interpreter looks up even an unused code.
        model.operatorCodes[at] = schema.OperatorCodeT(_OP.ADD, None, 1, _OP.ADD)
    return pack(model)


class _Writer:
    def __init__(self, model: schema.ModelT, graph: schema.SubGraphT) -> None:
        self._model, self._graph = model, graph

    def replace(self, name: str, inputs: list[int], outputs: list[int], batch: int) -> bool:
        """Write one operator anew. Return False if it is malformed, or its list is not a fixed number of float32."""
        if (len(inputs), len(outputs)) != (3 if name == "FlexTensorListSetItem" else 2, 1) or min(inputs) < 0:
            return False
        (output,) = outputs
        if name == "FlexTensorListReserve":
            item, length = map(self._numbers, inputs)
            if not (item and length) or min(*length, *item[1:], 1) < 1:
                return False
            # If an open first axis is not the batch after all, the RESHAPE of the first item fails.
            shape = self._constant(*length, batch if item[0] < 0 else item[0], *item[1:])
            self._add(_OP.FILL, [shape, add_constant(self._model, self._graph, np.array(0, np.float32), b"")], output)
        elif name == "FlexTensorListStack":
            self._add(_OP.RESHAPE, [inputs[0], self._shape_of(inputs[0], self._rank(output))], output)
        else:
            items, index, value = inputs
            if self._graph.tensors[value].type != _TYPE.FLOAT32:
                return False
            rank = self._rank(value)
            rest = [self._shape_of(items, rank + 1), self._constant(1), self._constant(rank)]
            shape = self._joined(self._constant(1), self._add(_OP.SLICE, rest, self._vector(rank)), rank + 1)
            first = self._add(_OP.RESHAPE, [index, self._constant(1)], self._vector(1))
            start = self._joined(first, self._constant(*[0] * rank), rank + 1)
            row = add_tensor(self._graph, schema.TensorT([1] * (rank + 1), shapeSignature=[-1] * (rank + 1)))
            self._add(_OP.DYNAMIC_UPDATE_SLICE, [items, self._add(_OP.RESHAPE, [value, shape], row), start], output)
        return True

    def _add(self, builtin: int, inputs: list[int], output: int, options: object = None) -> int:
        self._graph.operators.append(new_operator(self._model, builtin, inputs, [output], options))
        return output

    def _shape_of(self, tensor: int, rank: int) -> int:
        return self._add(_OP.SHAPE, [tensor], self._vector(rank), schema.ShapeOptionsT(_TYPE.INT32))

    def _joined(self, first: int, second: int, length: int) -> int:
        return self._add(_OP.CONCATENATION, [first, second], self._vector(length), schema.ConcatenationOptionsT())

    def _vector(self, length: int) -> int:
        return add_tensor(self._graph, schema.TensorT([length], _TYPE.INT32))

    def _constant(self, *numbers: int) -> int:
        return add_constant(self._model, self._graph, np.array(numbers, np.int32), b"")

    def _rank(self, tensor: int) -> int:
        return len(indices(self._graph.tensors[tensor].shape))

    def _numbers(self, index: int) -> list[int]:
        tensor = self._graph.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        return [] if data is None or tensor.type != _TYPE.INT32 else indices(np.frombuffer(data, np.int32))
