"""Walk an ONNX graph once, to give each tensor its shape and to compute whatever does not depend on the inputs.

On the way, an If on a constant gives way to its branch, a recurrent layer becomes a Scan, and a DFT or an STFT becomes
real FFTs. Each Scan is brought to one form: it runs along the first axis of all its sequences, and through all of them
in the same direction.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler.frontends.onnx import file
from build_rules.compiler.frontends.onnx.compound import COMPOUND, expansion
from build_rules.compiler.frontends.onnx.dft import FOURIER, REAL_FFT, from_real_ffts
from build_rules.compiler.frontends.onnx.model import UNKNOWN, Model, Node, Tensor
from build_rules.compiler.frontends.onnx.qoperator import as_qdq, is_quantising
from build_rules.compiler.frontends.onnx.results import constant, results_of
from build_rules.compiler.frontends.onnx.subgraphs import loop_steps
from build_rules.compiler.frontends.refusals import Malformed, damaged, first_line
from build_rules.model.convert.onnx_file import fed_inputs
from build_rules.model.convert.onnx_opsets import opset_of

_OWN_OPSET = 14  # Of the nodes that are made here.

Scope = dict[str, Tensor]


def fold(proto: onnx.ModelProto) -> Model:
    graph, walk = proto.graph, _Walk()
    inputs = [Tensor(x.name, x.dtype, x.shape) for x in map(file.fixed_input, fed_inputs(graph))]
    outputs = walk.graph(graph, inputs, {}, opset_of(proto), None)
    return Model.of(inputs, list(map(_as_declared, outputs, graph.output)), walk.nodes)


class _Walk:
    """Collects the nodes of the main graph, or of one body."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def graph(
        self, graph: onnx.GraphProto, inputs: Sequence[Tensor], outer: Scope, opset: int, owner: Node | None
    ) -> list[Tensor]:
        """Add a graph's nodes, and return its outputs. `owner` is the node that holds it or that it stands for."""
        try:
            scope = outer | {x.name: constant(x.name, numpy_helper.to_array(x)) for x in graph.initializer}
        except (KeyError, TypeError, ValueError) as error:
            raise damaged("ONNX", f"a constant cannot be read: {first_line(error)}") from None
        scope |= zip((entry.name for entry in fed_inputs(graph)), inputs, strict=True)
        for written_as, label, written in file.labelled_nodes(graph):
            written_as = written.op_type if is_quantising(written) else written_as
            if owner and owner.written_as in COMPOUND:  # The file's author knows nothing of these nodes.
                written_as, label = owner.written_as, owner.label
            elif owner:
                label = f"{label} in {owner.label}"
            try:
                parts, version = as_qdq(written, scope) if is_quantising(written) else ([written], opset)
                for part in parts:
                    operands = tuple(scope[name] if name else None for name in part.input)
                    operator, attributes = file.operator_of(part), file.attributes_of(part)
                    node = Node(operator, written_as, label, operands, (), attributes, version, part)
                    scope |= zip(filter(None, part.output), self._node(node, scope), strict=True)
            except EdgeError:
                raise
            except Exception as error:  # ONNX's inference and evaluation fail with every kind of exception.
                raise damaged("ONNX", f"{written_as} at {label}: {first_line(error)}") from None
        return [scope[entry.name] for entry in graph.output]

    def _node(self, node: Node, scope: Scope) -> Sequence[Tensor]:
        """Add a node, and return those of its outputs that have names."""
        rewrite = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(node.operator)
        if all(tensor.dtype != UNKNOWN for tensor in node.variables):
            if rewrite and (node.operator != "Scan" or node.opset > 8):  # The first Scan had a batch axis.
                return [y for name, y in zip(node.proto.output, rewrite(node, scope), strict=True) if name]
            if node.operator in FOURIER and node.variables and (result := self._fourier(node)):
                return [result]
            if node.operator in COMPOUND and node.variables and (graph := expansion(node)):
                return self.graph(graph, node.variables, {}, node.opset, node)
        return self._add(node, list(results_of(node)))

    def _add(self, node: Node, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self.nodes.append(replace(node, outputs=tuple(outputs)))
        return outputs

    def _fourier(self, node: Node) -> Tensor | None:
        def real_fft(rows: Tensor) -> Tensor:
            spectrum = Tensor("", rows.dtype, (*rows.shape[:-1], rows.shape[-1] // 2 + 1, 2))
            return self._add(replace(node, operator=REAL_FFT, inputs=(rows,)), [spectrum])[0]

        return from_real_ffts(node, partial(self._helper, node), real_fft)

    def _branch(self, node: Node, scope: Scope) -> Sequence[Tensor]:
        graphs = node.attributes["then_branch"], node.attributes["else_branch"]
        _check_scalar(node.source, "bool")
        if node.source.data is not None:
            return self.graph(graphs[0 if node.source.data.item() else 1], (), scope, node.opset, node)
        then, otherwise = (_body(node, graph, (), scope) for graph in graphs)
        outputs = map(_like, then.outputs) if _agree(then.outputs, otherwise.outputs) else _unknown(node)
        return self._add(replace(node, bodies=(then, otherwise)), list(outputs))

    def _loop(self, node: Node, scope: Scope) -> Sequence[Tensor]:
        graph, initial = node.attributes["body"], [node.operand(at) for at in range(2, len(node.inputs))]
        for tensor, dtype in zip(node.inputs, ("int64", "bool"), strict=False):
            _check_scalar(tensor, dtype)
        # As in onnxruntime, these are scalars unless the body declares an axis. Within it, the condition is true.
        counter, condition = ((1,) * len(entry.type.tensor_type.shape.dim) for entry in graph.input[:2])
        inputs = [Tensor("", "int64", counter), constant("", np.ones(condition, bool)), *map(_like, initial)]
        body = _body(node, graph, inputs, scope)
        node, carried = replace(node, bodies=(body,)), body.outputs[1 : 1 + len(initial)]
        items, steps = body.outputs[1 + len(initial) :], loop_steps(node)
        if not _agree(initial, carried) or not _agree(body.outputs, body.outputs) or (items and not steps):
            return self._add(node, _unknown(node))
        _check_scalar(body.outputs[0], "bool")
        return self._add(node, [*map(_like, initial), *(_stack(item, steps or 0) for item in items)])

    def _scan(self, node: Node, scope: Scope) -> Sequence[Tensor]:
        operands = [node.operand(at) for at in range(len(node.inputs))]
        count = len(operands) - node.attributes["num_scan_inputs"]
        initial, sequences = operands[:count], operands[count:]

        def settings(side: str, tensors: Sequence[Tensor]) -> list[tuple[Tensor, int, int]]:
            lists = (node.attributes.get(f"scan_{side}_{x}") or [0] * len(tensors) for x in ("axes", "directions"))
            return list(zip(tensors, *lists, strict=True))

        backwards = settings("input", sequences)[0][2]
        for at, (x, axis, direction) in enumerate(settings("input", sequences)):
            x = self._moved(node, x, axis, 0)
            sequences[at] = x if direction == backwards else self._reversed(node, x)
        steps = sequences[0].shape[0]
        if any(x.shape[0] != steps for x in sequences):
            raise Malformed("its sequences differ in length")
        inputs = [*map(_like, initial), *(Tensor("", x.dtype, x.shape[1:]) for x in sequences)]
        body = _body(node, node.attributes["body"], inputs, scope)
        loop = replace(node, inputs=(*initial, *sequences), attributes={"backwards": backwards}, bodies=(body,))
        if not _agree(initial, body.outputs[:count]) or not _agree(body.outputs, body.outputs):
            return self._add(loop, _unknown(node))
        outputs = list(self._add(loop, [*map(_like, initial), *(_stack(y, steps) for y in body.outputs[count:])]))
        for at, (y, axis, direction) in enumerate(settings("output", outputs[count:]), count):
            outputs[at] = self._moved(node, y if direction == backwards else self._reversed(node, y), 0, axis)
        return outputs

    def _moved(self, node: Node, tensor: Tensor, axis: int, to: int) -> Tensor:
        order = list(range(tensor.rank))
        order.insert(range(tensor.rank)[to], order.pop(axis))
        return tensor if order == sorted(order) else self._helper(node, "Transpose", tensor, perm=order)

    def _reversed(self, node: Node, tensor: Tensor) -> Tensor:
        bounds = (constant("", np.array([bound], np.int64)) for bound in (-1, -tensor.shape[0] - 1, 0, -1))
        return self._helper(node, "Slice", tensor, *bounds)

    def _helper(self, node: Node, operator: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        """Add a node that does a part of the work of `node`."""
        proto = helper.make_node(operator, [f"x{at}" for at in range(len(inputs))], ["y"], **attributes)
        part = Node(operator, node.written_as, node.label, inputs, (), attributes, _OWN_OPSET, proto)
        return self._node(part, {})[0]


def _body(node: Node, graph: onnx.GraphProto, inputs: Sequence[Tensor], scope: Scope) -> Model:
    walk = _Walk()
    return Model.of(inputs, walk.graph(graph, inputs, scope, node.opset, node), walk.nodes)


def _check_scalar(tensor: Tensor | None, dtype: str) -> None:
    if tensor and (tensor.dtype, tensor.elements) != (dtype, 1):
        raise Malformed(f"it takes {tensor.as_value()} for one {dtype}")


def _agree(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether the types and shapes are known, and the same in both lists."""
    return all(x.dtype == y.dtype != UNKNOWN and x.shape == y.shape for x, y in zip(first, second, strict=True))


def _like(tensor: Tensor) -> Tensor:
    return Tensor("", tensor.dtype, tensor.shape)


def _unknown(node: Node) -> list[Tensor]:
    return [Tensor(name, UNKNOWN, ()) for name in node.proto.output]


def _stack(item: Tensor, steps: int) -> Tensor:
    limits.require_shape((steps, *item.shape), str(item.name))
    return Tensor("", item.dtype, (steps, *item.shape))


def _as_declared(tensor: Tensor, entry: onnx.ValueInfoProto) -> Tensor:
    value = file.declared(entry)
    same_size = min(value.shape, default=0) < 1 or value.elements == tensor.elements
    if tensor.dtype != UNKNOWN and not (value.dtype == tensor.dtype and same_size):
        found = replace(value, dtype=tensor.dtype, shape=tensor.shape)
        raise damaged("ONNX", f'the output "{printable(value.name)}" is declared as {value}, but comes to {found}')
    return tensor
