"""Read a TFLite flatbuffer into plain records, and check that they are consistent. This module needs no TVM."""

import inspect
import math
import struct
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tflite

from build_rules.base import limits
from build_rules.base.text import printable
from build_rules.compiler.frontends.refusals import Malformed, damaged, node_label
from build_rules.compiler.frontends.tflite.compressed import densified, from_nibbles
from build_rules.compiler.graph import Array, Shape, Value
from build_rules.model.convert.tflite_file import operator_number

MOST_ELEMENTS = limits.ELEMENTS.most
_NUMBERS = {"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"}
_BODIES = {"WHILE": ("Cond", "Body"), "IF": ("Then", "Else")}
_DEEPEST = 8


def enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPERATORS = enum_names(tflite.BuiltinOperator)
_OPTIONS = enum_names(tflite.BuiltinOptions)
_TYPES = enum_names(tflite.TensorType)


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: Shape
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    channel_axis: int
    data: Array | None
    storage: str  # "state" for a variable, "opaque" for data that is not numbers, and otherwise empty.
    is_free: bool = False  # Whether the file leaves a dimension open. `shape` then has a placeholder for it.

    @property
    def is_quantised(self) -> bool:
        return bool(self.scales) and self.dtype in ("int8", "uint8", "int16")

    @cached_property
    def value(self) -> Value:
        """The tensor as a graph's Value. It is cached, because a graph compares its values by identity."""
        if self.dtype.startswith("float") or len(self.scales) != 1:
            return Value(self.name, self.dtype, self.shape, data=self.data)
        zero_point = self.zero_points[0] if self.zero_points else 0
        return Value(self.name, self.dtype, self.shape, self.scales[0], zero_point, self.data)


@dataclass(frozen=True)
class Node:
    index: int
    operator: str
    inputs: tuple[Tensor | None, ...]  # None for an optional input that is left out.
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]  # By the names of the schema's accessors, such as "StrideW".
    custom_options: bytes = b""  # Of a custom operator.
    bodies: tuple["Model", ...] = ()  # The condition and the body of a WHILE, or the two branches of an IF.
    subgraph: int = 0
    encoded: Any = None  # The operator's table in the file.

    @property
    def label(self) -> str:
        label = node_label(self.index, self.outputs[0].name if self.outputs else "")
        return f"{label} of subgraph {self.subgraph}" if self.subgraph else label

    @property
    def name(self) -> str:
        return f"{self.operator} at {self.label}"

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*filter(None, self.inputs), *self.outputs)


@dataclass(frozen=True)
class Model:
    """One subgraph of a file."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    setup: tuple[Node, ...] = ()  # The nodes that CALL_ONCE runs, from other subgraphs.

    def every_node(self) -> Iterator[Node]:
        """The nodes, and those in their bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.every_node()


def read_tflite(content: bytes) -> Model:
    if content[4:8] != b"TFL3":
        raise damaged("TFLite", 'it lacks the mark "TFL3"')
    try:
        root = tflite.Model.GetRootAs(content)
        model = _subgraph(root, 0, content, set())
        if not model.outputs:
            raise Malformed("it has no output")
        called = (node.options.get("InitSubgraphIndex", 0) for node in model.nodes if node.operator == "CALL_ONCE")
        setup = (node for index in called for node in _subgraph(root, index, content, set()).nodes)
        model = replace(model, setup=tuple(setup))
    except Malformed as fault:
        raise damaged("TFLite", fault) from None
    except (struct.error, IndexError, ValueError, TypeError, OverflowError):
        # The flatbuffers library has no verifier; these are how its accessors fail.
        raise damaged("TFLite", f"it points beyond its own {len(content):,} bytes") from None
    return model


def _subgraph(root: Any, number: int, content: bytes, callers: Set[int]) -> Model:
    if number in callers or len(callers) > _DEEPEST:
        raise Malformed(f"graph {number} calls itself, or lies within more than {_DEEPEST} others")
    if not 0 <= number < root.SubgraphsLength():
        raise Malformed(f"it lacks graph {number}")
    graph = root.Subgraphs(number)
    tensors = [_tensor(root, graph.Tensors(index), index, content) for index in range(graph.TensorsLength())]
    operators = [_operator(root.OperatorCodes(index)) for index in range(root.OperatorCodesLength())]

    def tensor(index: int) -> Tensor:
        if not 0 <= index < len(tensors):
            raise Malformed(f"it refers to tensor {index} of {len(tensors)}")
        return tensors[index]

    def node(index: int) -> Node:
        entry = graph.Operators(index)
        if entry.OpcodeIndex() >= len(operators):
            raise Malformed(f"node {index} has no operator")
        inputs = tuple(None if number == -1 else tensor(number) for number in _vector(entry.InputsAsNumpy()))
        outputs = tuple(map(tensor, _vector(entry.OutputsAsNumpy())))
        operator, options = operators[entry.OpcodeIndex()], _options(entry)
        called = (options.get(f"{role}SubgraphIndex", 0) for role in _BODIES.get(operator, ()))
        bodies = tuple(_subgraph(root, each, content, callers | {number}) for each in called)
        custom = entry.CustomOptionsAsNumpy().tobytes() if entry.CustomOptionsLength() else b""
        return Node(index, operator, inputs, outputs, options, custom, bodies, number, entry._tab)

    model = Model(
        inputs=tuple(map(tensor, _vector(graph.InputsAsNumpy()))),
        outputs=tuple(map(tensor, _vector(graph.OutputsAsNumpy()))),
        nodes=tuple(map(node, range(graph.OperatorsLength()))),
    )
    _check_order(model)
    return model


def _vector(array: Array | int) -> tuple[Any, ...]:
    """The accessors give 0 for a vector that is absent."""
    return () if isinstance(array, int) else tuple(array.tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _operator(code: Any) -> str:
    number = operator_number(code)
    if number == tflite.BuiltinOperator.CUSTOM:
        return f'custom operator "{printable(_text(code.CustomCode()))}"'
    return _OPERATORS.get(number, f"operator number {number}")


def _options(entry: Any) -> dict[str, Any]:
    table, kind = entry.BuiltinOptions(), getattr(tflite, _OPTIONS.get(entry.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    return {
        name: accessor(options)
        for name, accessor in vars(kind).items()
        if inspect.isfunction(accessor) and accessor.__code__.co_argcount == 1
    }


def _tensor(root: Any, entry: Any, index: int, content: bytes) -> Tensor:
    dtype = _TYPES.get(entry.Type(), f"type {entry.Type()}").lower()
    if entry.ShapeLength() > limits.AXES.most:
        raise Malformed(f"tensor {index} has {entry.ShapeLength():,} axes")
    shape = _vector(entry.ShapeAsNumpy())
    if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
        raise Malformed(f"tensor {index} has the shape {list(shape)}")
    if entry.Buffer() >= max(root.BuffersLength(), 1):
        raise Malformed(f"tensor {index} refers to buffer {entry.Buffer()} of {root.BuffersLength()}")

    raw = _buffer(root.Buffers(entry.Buffer()), content) if root.BuffersLength() else b""
    data, storage = None, ""
    if entry.IsVariable():
        storage = "state"
    elif entry.Sparsity() is not None and dtype in _NUMBERS:
        data = densified(entry.Sparsity(), np.frombuffer(raw, np.dtype(dtype).newbyteorder("<")), shape)
    elif raw and dtype == "int4":
        data, dtype = from_nibbles(np.frombuffer(raw, np.int8), shape), "int8"
    elif raw and dtype not in _NUMBERS:
        storage = "opaque"
    elif raw or (dtype in _NUMBERS and math.prod(shape) == 0):
        layout = np.dtype(dtype).newbyteorder("<")
        if len(raw) != math.prod(shape) * layout.itemsize:
            raise Malformed(f"tensor {index} is {dtype}{list(shape)}, but has {len(raw):,} bytes")
        data = np.frombuffer(raw, layout).reshape(shape)

    quantization = entry.Quantization()
    scales = _vector(quantization.ScaleAsNumpy()) if quantization else ()
    zero_points = _vector(quantization.ZeroPointAsNumpy()) if quantization else ()
    axis = quantization.QuantizedDimension() if quantization else 0
    is_free = -1 in _vector(entry.ShapeSignatureAsNumpy())
    return Tensor(index, _text(entry.Name()), dtype, shape, scales, zero_points, axis, data, storage, is_free)


def _buffer(buffer: Any, content: bytes) -> memoryview:
    """Return a view and not a copy, because any number of tensors may share a buffer."""
    if buffer.Offset() > 1:  # The data follows the flatbuffer. Source: table Buffer in schema/schema.fbs.
        return memoryview(content)[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")


def _check_order(model: Model) -> None:
    """Every tensor must get its value once, and before it is read."""
    written: set[Tensor] = set()

    def write(tensor: Tensor) -> None:
        if tensor in written or (tensor.data is not None and tensor.data.size):
            raise Malformed(f"tensor {tensor.index} gets its value twice")
        written.add(tensor)

    def read(tensor: Tensor) -> None:
        if tensor not in written and tensor.data is None and not tensor.storage:
            raise Malformed(f"tensor {tensor.index} is read, but has no value")

    for tensor in model.inputs:
        write(tensor)
    for node in model.nodes:
        # A custom operator may take working memory as an input, as Ethos-U's does. It is refused later, by name.
        for tensor in () if node.operator.startswith("custom") else filter(None, node.inputs):
            read(tensor)
        for tensor in node.outputs:
            write(tensor)
    for tensor in model.outputs:
        read(tensor)
