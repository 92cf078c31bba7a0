"""Unrolls ONNX's LSTM, GRU and RNN into plain layers, which every backend and the quantiser take.

The equations and the order of the gates are those of onnx/docs/Operators.md.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.model.convert.interpreters import onnx_values, varying_onnx_tensors
from build_rules.model.samples.values import Array

_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}
OPERATORS = frozenset(_ACTIVATIONS)
_ROLES = ("X", "W", "R", "B", "lengths", "h", "c", "peepholes")
_LEAST_OPSET = 10  # From which Slice takes its bounds as inputs.


def unroll(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> bool:
    """Unroll the layers that can be unrolled, and say whether there were any. `inputs` is any one sample."""
    graph = model.graph
    layers = [node for node in graph.node if node.op_type in OPERATORS and not node.domain]
    if not layers or any(each.version < _LEAST_OPSET for each in model.opset_import if not each.domain):
        return False
    # Exporters compute a layer's weights from other tensors, and need not record their shapes, so the model is run.
    values = onnx_values(model, inputs, sorted({name for node in layers for name in node.input if name}))
    varying = varying_onnx_tensors(graph, list(inputs))
    nodes, changed = [], False
    for node in graph.node:
        if node in layers and (layer := _Layer(graph, node, values, varying)).can_unroll():
            nodes += layer.unrolled()
            changed = True
        else:
            nodes.append(node)
    if changed:
        _keep_what_is_used(graph, nodes)
    return changed


def _keep_what_is_used(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    kept = onnx.GraphProto()
    # A subgraph may read any name, without listing it.
    everything = any(each.HasField("g") for node in nodes for each in node.attribute)
    used = {value.name for value in (*graph.input, *graph.output)}
    for node in reversed(nodes):
        if everything or used.intersection(filter(None, node.output)):
            kept.node.append(node)
            used.update((*node.input, *node.output))
    kept.node.reverse()
    kept.initializer.extend(each for each in graph.initializer if everything or each.name in used)
    kept.value_info.extend(each for each in graph.value_info if each.name in used)
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    graph.MergeFrom(kept)


class _Layer:
    def __init__(
        self, graph: onnx.GraphProto, node: onnx.NodeProto, values: dict[str, Array], varying: set[str]
    ) -> None:
        self._graph, self._node, self._varying = graph, node, varying
        self._names = {role: name for role, name in zip(_ROLES, node.input, strict=False) if name}
        self._values = {role: values[name] for role, name in self._names.items()}
        self._options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._steps, self._batch, self._features = self._values["X"].shape
        self._directions, _, self._hidden = self._values["R"].shape
        self._stem = next(filter(None, node.output))
        self._nodes: list[onnx.NodeProto] = []

    def can_unroll(self) -> bool:
        options, usual = self._options, _ACTIVATIONS[self._node.op_type] * self._directions
        return (
            self._values["X"].dtype == np.float32
            and not any(self._names.get(role) in self._varying for role in ("W", "R", "B", "lengths"))
            and not any(options.get(key) for key in ("clip", "input_forget", "layout"))
            and options.get("activations", usual) == usual
            and not np.any(self._values.get("peepholes", 0))
            and self._names.get("peepholes") not in self._varying
            and bool(np.all(self._values.get("lengths", self._steps) == self._steps))
        )

    def unrolled(self) -> list[onnx.NodeProto]:
        rows = self._reshape(self._names["X"], self._steps * self._batch, self._features)
        sequences, *states = zip(*(self._unroll_one(rows, each) for each in range(self._directions)), strict=True)
        state = [self._directions, self._batch, self._hidden]
        by_time = [name for step in zip(*sequences, strict=True) for name in step]
        results = [(by_time, [self._steps, *state]), *((list(parts), state) for parts in states)]
        for output, (parts, shape) in zip(self._node.output, results, strict=False):
            if output:
                self._reshape(parts[0] if len(parts) == 1 else self._add("Concat", *parts, axis=0), *shape)
                self._nodes[-1].output[0] = output
        return self._nodes

    def _unroll_one(self, rows: str, direction: int) -> tuple[list[str], str, str]:
        """Unroll one direction. Return the hidden state at each time, the last hidden state and the last cell state."""
        kind, hidden = self._node.op_type, self._hidden
        weights, recurrence = self._values["W"][direction], self._values["R"][direction]
        biases = self._values["B"][direction] if "B" in self._values else np.zeros(2 * len(weights), np.float32)
        bias, late_bias = biases.reshape(2, -1).copy()
        resets_late = bool(self._options.get("linear_before_reset"))
        early = 2 * hidden if resets_late else len(bias)
        bias[:early] += late_bias[:early]
        count = len(weights) // hidden
        from_input = [
            self._add("Gemm", rows, part, offset, transB=1)
            for part, offset in zip(np.split(weights, count), np.split(bias, count), strict=True)
        ]
        matrices = [self._constant(part.T) for part in np.split(recurrence, count)]

        def gate(index: int, activation: str, time: int, from_state: str) -> str:
            return self._add(activation, self._add("Add", self._rows(from_input[index], time), from_state))

        def recur(index: int, state: str) -> str:
            return self._add("MatMul", state, matrices[index])

        h, c = self._initial_state("h", direction), self._initial_state("c", direction)
        sequence = [""] * self._steps
        backwards = direction == 1 or self._options.get("direction") == b"reverse"
        for time in range(self._steps)[:: -1 if backwards else 1]:
            if kind == "LSTM":
                in_gate, out_gate, keep = (gate(index, "Sigmoid", time, recur(index, h)) for index in range(3))
                new = gate(3, "Tanh", time, recur(3, h))
                c = self._add("Add", self._add("Mul", keep, c), self._add("Mul", in_gate, new))
                h = self._add("Mul", out_gate, self._add("Tanh", c))
            elif kind == "GRU":
                keep, reset = (gate(index, "Sigmoid", time, recur(index, h)) for index in range(2))
                if resets_late:
                    from_state = self._add("Mul", reset, self._add("Add", recur(2, h), late_bias[early:]))
                else:
                    from_state = recur(2, self._add("Mul", reset, h))
                new = gate(2, "Tanh", time, from_state)
                h = self._add("Add", new, self._add("Mul", keep, self._add("Sub", h, new)))
            else:
                h = gate(0, "Tanh", time, recur(0, h))
            sequence[time] = h
        return sequence, h, c

    def _initial_state(self, role: str, direction: int) -> str:
        if self._names.get(role) in self._varying:
            return self._rows(self._reshape(self._names[role], self._directions * self._batch, self._hidden), direction)
        zeros = np.zeros((self._batch, self._hidden), np.float32)
        return self._constant(self._values[role][direction] if role in self._values else zeros)

    def _rows(self, matrix: str, index: int) -> str:
        bounds = (index * self._batch, (index + 1) * self._batch, 0)
        return self._add("Slice", matrix, *(np.array([bound], np.int64) for bound in bounds))

    def _reshape(self, name: str, *shape: int) -> str:
        return self._add("Reshape", name, np.array(shape, np.int64))

    def _constant(self, array: Array) -> str:
        name = f"{self._stem}/constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _add(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        name = f"{self._stem}/{operator}_{len(self._nodes)}"
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name
