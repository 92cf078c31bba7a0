"""Translate a quantised ONNX model to a graph of integer operators.

From the first QuantizeLinear to the last DequantizeLinear everything is computed in integers, or refused. What the file
leaves in float before or after that goes to the front end for float models, and only that needs TVM.
"""

from collections.abc import Sequence
from dataclasses import replace

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder, Lazy
from build_rules.compiler.frontends.onnx.clamps import fuse_clamps
from build_rules.compiler.frontends.onnx.grids import SELECTIONS, Grid, input_grid, output_grid, plain, stored_shift
from build_rules.compiler.frontends.onnx.model import BYTES, QDQ, UNKNOWN, Model, Node, Tensor
from build_rules.compiler.frontends.onnx.operators import OPERATORS
from build_rules.compiler.frontends.refusals import Malformed, Refusals, Unsupported, damaged
from build_rules.compiler.graph import Graph, Value

_DYNAMIC = ("ConvInteger", "DynamicQuantize", "MatMulInteger", "MatMulNBits")
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FIX = (
    "quantise the input, weights and result of every layer to 8 bits, with the operators of docs/operators.md; "
    'or use the float model with precision = "float32"'
)


def is_quantised(model: Model) -> bool:
    constants = (tensor for node in model.nodes for tensor in node.inputs if tensor)
    return any(node.operator in QDQ for node in model.nodes) or any(tensor.codes for tensor in constants)


def refuse_dynamic(model: Model) -> None:
    """Refuse a model that computes the scales of its activations in each run, in floating point."""
    refusals = Refusals()
    for node in model.nodes:
        if node.proto.op_type.startswith(_DYNAMIC):
            refusals.add(node.proto.op_type, node.label)
    refusals.raise_any(
        what="this model has dynamic quantisation: 8-bit weights with float activations",
        fix='name the float model as the source, with calibration under [data] and precision = "int8"; '
        "or quantise it with onnxruntime's quantize_static",
    )


def int8_graph(model: Model) -> Graph:
    head, body, tail = _partition(model)
    builder, refusals = Builder(model), Refusals()
    _check_floats([*head, *tail], refusals)
    inputs = tuple(_interface(tensor, input_grid(model, tensor)) for tensor in model.inputs)
    builder.values |= zip(model.inputs, inputs, strict=True)
    builder.values |= {tensor: _interface(tensor, None) for node in head for tensor in node.outputs}

    for node in body:
        try:
            _translate(builder, node)
        except Unsupported as reason:
            refusals.add(node.written_as, node.label, str(reason))
            _skip_refused(builder, node)
        except Malformed as fault:
            raise damaged("ONNX", f"{node.name} {fault}") from None
    refusals.raise_any(_FIX)

    integer_layers, builder.layers = builder.layers, []
    _add_floats(builder, head)
    builder.layers += integer_layers
    builder.values |= {tensor: _interface(tensor, None) for node in tail for tensor in node.outputs}
    _add_floats(builder, tail)
    outputs = tuple(builder.view(builder.export(t), _interface(t, output_grid(model, t))) for t in model.outputs)
    return fuse_clamps(Graph(inputs, outputs, tuple(builder.layers)))


def _partition(model: Model) -> tuple[list[Node], list[Node], list[Node]]:
    """Split the nodes into the float ones at the start, the integer ones, and the float ones at the end."""
    rounded_later: set[Tensor] = set()
    for node in reversed(model.nodes):
        if node.operator in QDQ or rounded_later.intersection(node.outputs):
            rounded_later.update(node.variables)

    head: list[Node] = []
    body: list[Node] = []
    tail: list[Node] = []
    early = set(model.inputs)
    as_bytes = {tensor for tensor in model.inputs if tensor.dtype in BYTES}
    for node in model.nodes:
        keeps_bytes = node.result.dtype in BYTES and node.operator in ("Clip", "Concat", "Pad", "Relu", "Resize")
        is_exact = keeps_bytes or node.operator in (*SELECTIONS, "ArgMax", "ArgMin")
        if node.operator in QDQ or (is_exact and as_bytes.issuperset(node.variables)):
            part = body
        elif early.issuperset(node.variables):
            part = head
            early.update(node.outputs)
        else:
            part = body if rounded_later.intersection(node.outputs) else tail
        part.append(node)
        if part is body:
            as_bytes.update(tensor for tensor in node.outputs if tensor.dtype in (*BYTES, "float32"))
    return head, body, tail


def _translate(builder: Builder, node: Node) -> None:
    if node.result in builder.lazy:  # The node has been folded into the layer before it.
        return
    if node.operator not in OPERATORS:
        raise Unsupported
    if any(tensor.dtype == UNKNOWN for tensor in node.variables):  # The node that gives it has been refused.
        return
    if node.result.dtype == UNKNOWN:
        raise Unsupported("whose shape is not known before the run")
    if not all(tensor.elements for tensor in (*node.variables, *node.outputs)):
        raise Unsupported("with an empty tensor")
    OPERATORS[node.operator].translate(builder, node)


def _skip_refused(builder: Builder, node: Node) -> None:
    """Pretend that a refused node was translated, so that later nodes are refused only for their own faults."""
    for tensor in node.outputs:
        offsets, grid = layout.offsets_of(tensor.shape, layout.in_file_order(tensor.rank)), plain(tensor.dtype)
        builder.lazy[tensor] = Lazy.of(Value("", "int8", tensor.shape, *grid), offsets, grid)


def _check_floats(nodes: Sequence[Node], refusals: Refusals) -> None:
    if nodes:
        from build_rules.compiler.frontends.onnx.float import refuse_unsupported

        refuse_unsupported(nodes, refusals)
    for node in nodes:
        if node.operator in _WEIGHTED and any(tensor and tensor.codes for tensor in node.inputs):
            refusals.add(node.written_as, node.label, "with 8-bit weights, whose input or result is not quantised")


def _add_floats(builder: Builder, nodes: Sequence[Node]) -> None:
    if not nodes:
        return
    from build_rules.compiler.frontends.onnx.float import import_nodes

    model, made = builder.model, [tensor for node in nodes for tensor in node.outputs]
    read = dict.fromkeys(tensor for node in nodes for tensor in node.variables if tensor not in made)
    wanted = [t for t in made if t in model.outputs or any(reader not in nodes for reader in model.readers(t))]
    part = Model(tuple(read), tuple(wanted), tuple(nodes), model.opset)
    imported = import_nodes(part, [builder.export(tensor) for tensor in read])
    builder.layers += imported.layers
    for tensor, value in zip(wanted, imported.outputs, strict=True):
        builder.view(value, builder.values[tensor])


def _interface(tensor: Tensor, grid: Grid | None) -> Value:
    value = Value(tensor.name, tensor.dtype, tensor.shape)
    if grid is None or tensor.dtype not in BYTES:
        return value
    return replace(value, scale=grid.scale, zero_point=grid.zero_point - stored_shift(tensor.dtype))
