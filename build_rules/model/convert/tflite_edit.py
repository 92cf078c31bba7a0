"""Edits a TFLite file through the object API of its schema."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.samples.values import Array

_LAST_SHORT_CODE = 127  # PLACEHOLDER_FOR_GREATER_OP_CODES


@contextlib.contextmanager
def edit_tflite(path: Path) -> Iterator[schema.ModelT]:
    """Yield a file's contents as objects, and then write them back."""
    model = unpack(path.read_bytes())
    yield model
    path.write_bytes(pack(model))


def unpack(content: bytes) -> schema.ModelT:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # The data lies after the flatbuffer, at an offset that an edit would change.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def pack(model: schema.ModelT) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def builtin_of(code: schema.OperatorCodeT) -> int:
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def builtin_in(model: schema.ModelT, operator: schema.OperatorT) -> int:
    """Return the `BuiltinOperator` of one of a model's operators."""
    return builtin_of(model.operatorCodes[operator.opcodeIndex])


def operator_code(model: schema.ModelT, builtin: int, version: int = 1) -> int:
    """Return the index of this version of an operator in the model's table, adding it if it is missing."""
    codes = model.operatorCodes = model.operatorCodes or []
    for index, code in enumerate(codes):
        if (builtin_of(code), code.version) == (builtin, version):
            return index
    codes.append(schema.OperatorCodeT(min(builtin, _LAST_SHORT_CODE), None, version, builtin))
    return len(codes) - 1


def add_tensor(graph: schema.SubGraphT, tensor: schema.TensorT) -> int:
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def add_constant(model: schema.ModelT, graph: schema.SubGraphT, values: Array, name: bytes) -> int:
    model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
    kind = getattr(schema.TensorType, values.dtype.name.upper())
    return add_tensor(graph, schema.TensorT(list(values.shape), kind, len(model.buffers) - 1, name))


def widen_first(model: schema.ModelT, graph: schema.SubGraphT, narrow: int, version: int) -> int:
    """Put a DEQUANTIZE of a constant at the start of a subgraph, and return the index of its float32 result."""
    tensor = graph.tensors[narrow]
    name = (tensor.name or b"") + b"/float32"
    wide = add_tensor(graph, schema.TensorT(tensor.shape, schema.TensorType.FLOAT32, 0, name))
    code = operator_code(model, schema.BuiltinOperator.DEQUANTIZE, version)
    graph.operators.insert(0, schema.OperatorT(code, [narrow], [wide]))
    return wide


def replace_input(operator: schema.OperatorT, at: int, tensor: int) -> None:
    operator.inputs = [tensor if position == at else index for position, index in enumerate(operator.inputs)]


def indices(field: Iterable[int] | None) -> list[int]:
    """Return a field that lists tensors, such as an operator's inputs. It may be an array, a list or missing."""
    return [] if field is None else [int(index) for index in field]


def record_shapes(graph: schema.SubGraphT, interpreter: Any) -> None:
    """Give each operator's outputs the shapes that they have in a LiteRT interpreter that has run the graph."""
    found = {details["index"]: details["shape"] for details in interpreter.get_tensor_details()}
    for index in (index for operator in graph.operators or () for index in indices(operator.outputs)):
        graph.tensors[index].shape = found.get(index, graph.tensors[index].shape)


def new_operator(
    model: schema.ModelT, builtin: int, inputs: list[int], outputs: list[int], options: object = None, version: int = 1
) -> schema.OperatorT:
    """An operator that is in no subgraph yet. `options` is an object such as `schema.PackOptionsT`."""
    kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
    return schema.OperatorT(operator_code(model, builtin, version), inputs, outputs, kind, options)
