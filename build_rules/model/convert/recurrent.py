"""Rewrites ONNX's LSTM, GRU and RNN as loops of plain nodes, or unrolls them for a backend that has no loops."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
from onnx import helper

from build_rules.model.convert.interpreters import onnx_values, varying_onnx_tensors
from build_rules.model.convert.onnx_walk import names_read, operands
from build_rules.model.convert.recurrent_cells import USUAL_ACTIVATIONS, Cell, Nodes, read_activations
from build_rules.model.samples.values import Array

OPERATORS = frozenset(USUAL_ACTIVATIONS)
_ROLES = ("X", "W", "R", "B", "lengths", "h", "c", "P")
_WEIGHTS = ("W", "R", "B", "P")
_LEAST_OPSET = 10  # From which Slice takes its bounds as inputs.


def as_scans(model: onnx.ModelProto) -> onnx.ModelProto:
    """Make a Scan of each direction of each layer in the main graph. The model's inputs must have fixed shapes.

    A layer stays if it is not float32, if its weights vary, or if a sequence may end early. A model in which nothing
    changes is returned itself, here and in `unrolled`.
    """
    return _rewritten(model, _Layer.scan)


def unrolled(model: onnx.ModelProto) -> onnx.ModelProto:
    """Write out every time step of the layers that `as_scans` would rewrite."""
    return _rewritten(model, _Layer.unroll)


def time_major(model: onnx.ModelProto) -> onnx.ModelProto:
    """Put transposes around each layer that has the batch first, since onnxruntime refuses `layout = 1`."""
    if not any(map(_has_batch_first, model.graph.node)):
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    del result.graph.node[:]
    for node in model.graph.node:
        result.graph.node.extend(_transposed(node) if _has_batch_first(node) else [node])
    return result


def _is_recurrent(node: onnx.NodeProto) -> bool:
    return node.op_type in OPERATORS and node.domain in ("", "ai.onnx") and any(node.output)


def _has_batch_first(node: onnx.NodeProto) -> bool:
    return _is_recurrent(node) and any(each.name == "layout" and each.i for each in node.attribute)


def _transposed(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    before = Nodes(f"{next(filter(None, node.output))}/time_major")
    inputs = [
        before.add("Transpose", name, perm=[1, 0, 2]) if name and role in ("X", "h", "c") else name
        for role, name in zip(_ROLES, node.input, strict=False)
    ]
    layer = helper.make_node(node.op_type, inputs, [name and f"{name}/time_major" for name in node.output], node.name)
    layer.attribute.extend(each for each in node.attribute if each.name != "layout")
    yield from (*before.nodes, layer)
    for at, name in enumerate(node.output):
        if name:
            yield helper.make_node("Transpose", [layer.output[at]], [name], perm=[1, 0, 2] if at else [2, 0, 1, 3])


def _rewritten(original: onnx.ModelProto, rewrite: Callable[["_Layer", int], list[str]]) -> onnx.ModelProto:
    is_old = any(each.version < _LEAST_OPSET for each in original.opset_import if each.domain in ("", "ai.onnx"))
    if is_old or not any(map(_is_recurrent, original.graph.node)):
        return original
    model = onnx.ModelProto()
    model.CopyFrom(time_major(original))
    model.ir_version = max(model.ir_version, 4)  # Before that, each new constant would have to be an input too.
    graph = model.graph
    needed = {name for node in graph.node if _is_recurrent(node) for name in node.input if name}
    try:
        # Exporters compute a layer's weights from other tensors, and need not record shapes, so the model is run.
        zeros = _zeros(graph)
        values = onnx_values(model, zeros, sorted(needed))
    except Exception:  # onnxruntime has no common error type. The build step that runs the model reports it.
        return original
    varying, read = varying_onnx_tensors(graph, list(zeros)), names_read(graph)
    nodes, changed = [], False
    for node in graph.node:
        if _is_recurrent(node) and (layer := _Layer(node, values, varying, read)).is_plain():
            layer.join([rewrite(layer, direction) for direction in range(layer.directions)])
            nodes += layer.new.nodes
            graph.initializer.extend(layer.new.constants)
            changed = True
        else:
            nodes.append(node)
    if not changed:
        return original
    _keep_what_is_used(graph, nodes)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def _zeros(graph: onnx.GraphProto) -> dict[str, Array]:
    weights = {tensor.name for tensor in graph.initializer}
    types = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    return {
        name: np.zeros([dim.dim_value for dim in each.shape.dim], helper.tensor_dtype_to_np_dtype(each.elem_type))
        for name, each in types.items()
    }


def _keep_what_is_used(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    kept = onnx.GraphProto()
    used = {value.name for value in (*graph.input, *graph.output)}
    for node in reversed(nodes):
        if used.intersection(filter(None, node.output)):
            kept.node.append(node)
            used.update(operands(node), node.output)
    kept.node.reverse()
    kept.initializer.extend(each for each in graph.initializer if each.name in used)
    kept.value_info.extend(each for each in graph.value_info if each.name in used)
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    graph.MergeFrom(kept)


class _Layer:
    """`scan` and `unroll` write one direction. They give its hidden state at every time, and then its last states."""

    def __init__(self, node: onnx.NodeProto, values: Mapping[str, Array], varying: set[str], read: set[str]) -> None:
        self._node, self._varying = node, varying
        self._outputs = [name if name in read else "" for name in node.output]
        self._names = {role: name for role, name in zip(_ROLES, node.input, strict=False) if name}
        self._values = {role: values[name] for role, name in self._names.items()}
        self._options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._steps, self._batch, self._features = self._values["X"].shape
        self.directions, _, self._hidden = self._values["R"].shape
        self._activations = read_activations(node.op_type, self._options, self.directions) or []
        self.new = Nodes(next(filter(None, node.output)))

    def is_plain(self) -> bool:
        return (
            self._values["X"].dtype == np.float32
            and bool(self._activations)
            and not any(self._names.get(role) in self._varying for role in (*_WEIGHTS, "lengths"))
            and bool(np.all(self._values.get("lengths", self._steps) == self._steps))
        )

    def scan(self, direction: int) -> list[str]:
        body = Nodes(f"{self.new.stem}/step_{direction}")
        cell, initial = self._cell(body, direction), self._initial_states(direction)
        item, states = f"{body.stem}/x", [f"{body.stem}/{role}" for role in "hc"[: len(initial)]]
        results = cell.step(cell.project(item), *states)
        stacked = [body.add("Identity", results[0])] if self._outputs[0] else []

        def rows(name: str) -> onnx.ValueInfoProto:
            shape = self._batch, self._features if name == item else self._hidden
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        ports = [list(map(rows, names)) for names in ([*states, item], [*results, *stacked])]
        graph = helper.make_graph(body.nodes, body.stem, ports[0], ports[1], body.constants)
        _keep_what_is_used(graph, body.nodes)
        order = [int(self._is_backwards(direction))]
        orders = {"scan_input_directions": order} | ({"scan_output_directions": order} if stacked else {})
        name = self.new.add("Scan", *initial, self._names["X"], body=graph, num_scan_inputs=1, **orders)
        self.new.nodes[-1].output[:] = outputs = [f"{name}/{at}" for at in range(len(graph.output))]
        return [outputs[-1] if stacked else "", *outputs[: len(states)]]

    def unroll(self, direction: int) -> list[str]:
        cell, states = self._cell(self.new, direction), self._initial_states(direction)
        from_input = cell.project(self.new.reshape(self._names["X"], self._steps * self._batch, self._features))
        sequence = [""] * self._steps
        for time in range(self._steps)[:: -1 if self._is_backwards(direction) else 1]:
            states = cell.step([self._rows(each, time) for each in from_input], *states)
            sequence[time] = states[0]
        return [self.new.concat(sequence, 0), *states]

    def join(self, directions: list[list[str]]) -> None:
        """Write the layer's outputs from the results of its directions."""
        state = self._batch, self._hidden
        for at, (output, *parts) in enumerate(zip(self._outputs, *directions, strict=False)):
            if output:
                times = () if at else (self._steps,)
                self.new.concat([self.new.reshape(part, *times, 1, *state) for part in parts], len(times))
                self.new.nodes[-1].output[0] = output

    def _cell(self, nodes: Nodes, direction: int) -> Cell:
        weights = {role: self._values[role][direction] for role in _WEIGHTS if role in self._values}
        count = len(self._activations) // self.directions
        return Cell(nodes, self._node.op_type, self._options, weights, self._activations[direction * count :][:count])

    def _is_backwards(self, direction: int) -> bool:
        return direction == 1 or self._options.get("direction") == b"reverse"

    def _initial_states(self, direction: int) -> list[str]:
        return [self._initial_state(role, direction) for role in ("hc" if self._node.op_type == "LSTM" else "h")]

    def _initial_state(self, role: str, direction: int) -> str:
        if self._names.get(role) in self._varying:
            rows = self.new.reshape(self._names[role], self.directions * self._batch, self._hidden)
            return rows if self.directions == 1 else self._rows(rows, direction)
        zeros = np.zeros((self._batch, self._hidden), np.float32)
        return self.new.constant(self._values[role][direction] if role in self._values else zeros)

    def _rows(self, matrix: str, index: int) -> str:
        bounds = (index * self._batch, (index + 1) * self._batch, 0)
        return self.new.add("Slice", matrix, *(np.array([bound], np.int64) for bound in bounds))
