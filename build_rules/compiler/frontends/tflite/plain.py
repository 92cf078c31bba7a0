"""The nodes of a TFLite model that work on floats or plain integers. TVM's importer translates each run of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite
from ai_edge_litert import schema_py_generated as schema
from tvm import relax
from tvm.relax.frontend.tflite import tflite_frontend

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.refusals import Malformed, Unsupported, first_line
from build_rules.compiler.frontends.relax_graph import check_size, graph_from_relax, import_failure
from build_rules.compiler.frontends.relax_layers import static_shape
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.importer import Importer
from build_rules.compiler.frontends.tflite.operands import activation, check_storage
from build_rules.compiler.graph import Layer, Shape, view_layer
from build_rules.model.convert.tflite_edit import operator_code, pack

_LEFT_OUT = {
    # These need other subgraphs, state, or shapes that are known only at run time.
    *("CALL", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    *("LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "UNIQUE", "WHERE"),
    # TVM has no ahead-of-time kernel for these.
    *("BITCAST", "CONV_3D_TRANSPOSE", "MATRIX_DIAG", "MATRIX_SET_DIAG", "SPARSE_TO_DENSE"),
}
# The other operators of StableHLO cannot be verified, because LiteRT lacks nearly all of them.
_STABLEHLO = {"STABLEHLO_ADD", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "STABLEHLO_MULTIPLY"}
_NO_ARITHMETIC = ("float16", "float64", "complex64", "string", "resource", "variant")


def _imported_operators() -> set[str]:
    root = tflite.Model.GetRootAs(_as_file((), {}, (), ()))
    names = Importer({}, root, root.Subgraphs(0), None, relax.BlockBuilder()).convert_map.keys() - _LEFT_OUT
    return {name for name in names if name in _STABLEHLO or not name.startswith("STABLEHLO")}


def check(node: Node) -> None:
    """Refuse a node that the importer lacks, or would get wrong without a word."""
    if node.operator not in IMPORTED or not hasattr(schema.BuiltinOperator, node.operator):
        raise Unsupported
    check_storage(node)
    activation(node)
    for tensor in node.tensors:
        if tensor.data is None and tensor.dtype in _NO_ARITHMETIC:
            raise Unsupported(f"on {tensor.dtype}")


def shapes_of(node: Node) -> list[Shape]:
    """Import one node by itself, to learn the shapes of its outputs or why it cannot be imported."""
    try:
        _, imported = _import([node], node.outputs)
    except (EdgeError, Malformed, Unsupported):
        raise
    except Exception as error:  # The importer fails with every kind of exception.
        raise Unsupported(f"in this form ({first_line(error)[:100]})") from None
    shapes = [static_shape(imported[tensor]) for tensor in node.outputs]
    if None in shapes:
        raise Unsupported("whose shape is not known before the run")
    return [shape for shape in shapes if shape is not None]


def check_alone(node: Node) -> None:
    """Refuse a node that TVM cannot compile even by itself."""
    shapes_of(node)
    try:
        layers_of([node], node.outputs)
    except EdgeError as error:
        raise Unsupported(f"in this form ({(*error.details, error.what)[0][:100]})") from None


def layers_of(nodes: Sequence[Node], wanted: Sequence[Tensor]) -> list[Layer]:
    """The layers that compute `wanted`. All the nodes' tensors must have their real shapes."""
    try:
        module, imported = _import(nodes, wanted)
    except EdgeError:
        raise
    except Exception as error:  # The importer fails with every kind of exception.
        raise import_failure("the model", error) from None
    for node in nodes:
        for tensor in filter(imported.__contains__, node.outputs):
            check_size(node.name, imported[tensor], tensor.shape)
    names = [(imported[tensor], node.name) for node in nodes for tensor in node.outputs[:1] if tensor in imported]
    results = [tensor.value for tensor in wanted]
    graph = graph_from_relax(module, [tensor.value for tensor in _inputs(nodes)], results, names)
    return [*graph.layers, *(view_layer(x, y) for x, y in zip(graph.outputs, results, strict=True))]


def _inputs(nodes: Sequence[Node]) -> list[Tensor]:
    made = {tensor for node in nodes for tensor in node.outputs}
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if x and x.data is None and x not in made))


def _import(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> tuple[Any, dict[Tensor, Any]]:
    """Return a Relax module, and the expression of each tensor."""
    numbers = {tensor: at for at, tensor in enumerate(dict.fromkeys(x for node in nodes for x in node.tensors))}
    root = tflite.Model.GetRootAs(_as_file(nodes, numbers, _inputs(nodes), outputs))
    expressions: dict[str, Any] = {}

    def converter(file: Any, subgraph: Any, table: Any, *rest: Any) -> Any:
        nonlocal expressions
        expressions = table.exprs
        return Importer({numbers[x]: node for node in nodes for x in node.outputs[:1]}, file, subgraph, table, *rest)

    module = tflite_frontend.from_tflite(root, op_converter=converter)
    return module, {tensor: expressions[f"t{at}"] for tensor, at in numbers.items() if f"t{at}" in expressions}


def _as_file(
    nodes: Sequence[Node], numbers: dict[Tensor, int], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bytes:
    """Write the nodes as a model of their own, with real shapes, folded constants, unique names and no scales."""

    def listed(tensors: Sequence[Tensor | None]) -> list[int]:
        return [numbers[tensor] if tensor else -1 for tensor in tensors]

    graph = schema.SubGraphT([], listed(inputs), listed(outputs), [])
    model = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()])
    for tensor, at in numbers.items():
        content = None if tensor.data is None else np.frombuffer(tensor.data.tobytes(), np.uint8)
        model.buffers.append(schema.BufferT(data=content))
        kind = getattr(schema.TensorType, tensor.dtype.upper())
        graph.tensors.append(schema.TensorT(list(tensor.shape), kind, at + 1, f"t{at}"))
    for node in nodes:
        entry = schema.OperatorT.InitFromBuf(node.encoded.Bytes, node.encoded.Pos)
        entry.opcodeIndex = operator_code(model, getattr(schema.BuiltinOperator, node.operator))
        entry.inputs, entry.outputs, entry.intermediates = listed(node.inputs), listed(node.outputs), None
        graph.operators.append(entry)
    return pack(model)


IMPORTED = _imported_operators()
