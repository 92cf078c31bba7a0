"""Opens a float ONNX model as a `Network`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import onnx

from build_rules.base.errors import EdgeError, ToolError
from build_rules.model.convert.canonical import strip_notes
from build_rules.model.convert.interpreters import onnx_values
from build_rules.model.convert.onnx_walk import operands
from build_rules.model.quantise import ranges
from build_rules.model.quantise.network import Choice, Grid, Network, Node, Sample, Scale
from build_rules.model.quantise.normalisation import narrowest_type
from build_rules.model.quantise.onnx import scans
from build_rules.model.quantise.onnx.float_parts import exact_tensors, kept_in_float, normalisations_by_channel
from build_rules.model.quantise.onnx.front import Front
from build_rules.model.quantise.onnx.nodes import Runner, filters_of, node_of
from build_rules.model.quantise.onnx.qdq import write_qdq
from build_rules.model.quantise.onnx.simplify import in_opset, plain_layers, simplified
from build_rules.model.quantise.onnx.storage import storage_of, table_of
from build_rules.model.quantise.onnx.view import View, drop_unused_constants, result_of
from build_rules.model.samples.values import Array
from build_rules.project.schema import Quantise

_INT16_OPSET = 21
_INTEGERS = ("int8", "int16")
_BYTES = {onnx.TensorProto.INT8: Grid(1, 0), onnx.TensorProto.UINT8: Grid(1, -128)}


def open_network(source: Path, samples: Sequence[Sample], settings: Quantise, where: str) -> Network:
    try:
        return _Model(onnx.load(source), samples, settings, where).network()
    except (EdgeError, OSError):
        raise
    except Exception as error:  # onnxruntime has no common error type.
        details, fix = str(error).strip().splitlines()[:3], 'check the calibration data, or use precision = "float32"'
        raise ToolError("onnxruntime cannot calibrate this model", where=where, details=details, fix=fix) from error


class _Model:
    def __init__(self, original: onnx.ModelProto, samples: Sequence[Sample], settings: Quantise, where: str) -> None:
        self._samples, self._settings = samples, settings
        scaled = {node.output[0] for node in original.graph.node if node.op_type == "Scaler"}
        self._model = simplified(original)
        graph = self._model.graph
        self._inputs = [value.name for value in graph.input]
        scans.prepare_scans(graph)

        view = self._look()
        forced = self._forced_inputs(view, where)
        self._better_inputs = self._standardised_inputs(view, scaled)
        if settings.inputs == "auto":
            forced, self._better_inputs = set(self._better_inputs), {}
        kept = kept_in_float(view, scaled, forced)
        self._layers = plain_layers(view, kept)
        self._front = self._fold_normalisations(kept)
        drop_unused_constants(graph)
        _name_nodes(graph)

        self._view = view = self._look()
        if settings.inputs == "float32":
            kept = kept.union(*(normalisations_by_channel(view, name) for name in self._inputs))
        if settings.outputs in _INTEGERS:
            forced |= view.outputs.intersection(view.floats, view.makers)
        elif settings.outputs == "float32":
            kept |= _last_joins(view)
        self._storage = storage_of(view, kept, forced, self._front.grids)
        self._ports = self._integer_ports(forced, where)
        self._body_ranges = scans.measure_bodies(self._model, samples)

    def _look(self) -> View:
        """Run a sample, since ONNX cannot infer every type and shape."""
        graph, values = self._model.graph, dict(zip(self._inputs, map(np.asarray, self._samples[0]), strict=True))
        values |= onnx_values(self._model, values, [name for node in graph.node for name in node.output if name])
        return View(graph, {name: array.shape for name, array in values.items() if array.dtype == np.float32})

    def _forced_inputs(self, view: View, where: str) -> set[str]:
        forced = {name for name in self._inputs if name in view.floats and self._settings.inputs in _INTEGERS}
        if exact := sorted(forced & exact_tensors(view)):
            what = f'the input "{exact[0]}" cannot be {self._settings.inputs}: it holds categories, indices or NaN'
            raise EdgeError(what, where=where, fix='set inputs = "auto" under [quantise]')
        return forced - view.outputs

    def _standardised_inputs(self, view: View, scaled: set[str]) -> dict[str, str]:
        """Return the inputs that are float only for their normalisation, with an integer type that would serve."""
        kept, found = kept_in_float(view, scaled), dict[str, str]()
        rounded = storage_of(view, kept).rounded if kept and self._settings.inputs in (None, "auto") else view.floats
        for position, name in enumerate(self._inputs):
            if name in view.floats and name not in rounded and name not in view.outputs:
                can_round = name in storage_of(view, kept_in_float(view, scaled, {name})).rounded
                if can_round and (kind := narrowest_type(self._samples, position)) != "float32":
                    found[name] = kind
        return found

    def _fold_normalisations(self, kept: set[str]) -> Front:
        view = self._look()
        front = Front(self._model, view, self._layers, kept)
        for position, value in enumerate(view.graph.input):
            cast, kind = view.only_reader(value.name), value.type.tensor_type.elem_type
            if value.name in view.floats:
                front.fold(value.name, partial(self._input_grid, position))
            elif kind in _BYTES and cast and cast.op_type == "Cast" and cast.output[0] in view.floats:
                front.fold(cast.output[0], partial(_BYTES.__getitem__, kind))
        return front

    def _input_grid(self, position: int) -> Grid:
        arrays = (np.asarray(sample[position]) for sample in self._samples)
        return ranges.grid_for(reduce(ranges.widened, arrays, (0.0, 0.0)))

    def _integer_ports(self, forced: set[str], where: str) -> set[str]:
        """An input that a branch or a loop reads from within stays float, unless the settings say otherwise."""
        view, settings, rounded = self._view, self._settings, self._storage.rounded
        within = {name for node in view.graph.node for name in operands(node).difference(node.input)} - forced
        inputs = {name for name in self._inputs if name in rounded and settings.inputs != "float32"} - within
        outputs = {name for name in view.outputs if name in rounded and settings.outputs != "float32"}
        if (settings.inputs == "int16") != (settings.outputs == "int16"):
            for name in sorted(name for name in outputs if rounded[name] in map(rounded.get, inputs)):
                what = f'the output "{name}" only rearranges an input, so it cannot have another type'
                raise EdgeError(what, where=where, fix="give `inputs` and `outputs` under [quantise] the same type")
        return inputs ^ outputs

    def network(self) -> Network:
        graph = self._model.graph
        return Network(
            tuple(self._inputs),
            tuple(value.name for value in graph.output),
            tuple(map(self._node, graph.node)),
            tuple(map(self._described, self._storage.scales)),
            self._write,
            bool(self._front.means),
            tuple(self._better_inputs.items()),
        )

    def _node(self, node: onnx.NodeProto) -> Node:
        if (result := result_of(node)) not in self._layers:
            return node_of(self._model, self._view, node)
        filters = replace(filters_of(self._model, self._view, node), mean_input=self._front.means.get(result))
        return replace(node_of(self._model, self._view, node), filters=filters)

    def _described(self, scale: Scale) -> Scale:
        if ports := self._ports.intersection((*scale.tensors, *scale.heirs)):
            scale = replace(scale, port="output" if ports.isdisjoint(self._inputs) else "input")
        table = table_of(self._view, self._storage, scale)
        return replace(scale, seen_through=self._function(*table)) if table else scale

    def _function(self, nodes: Sequence[onnx.NodeProto], source: str) -> Callable[[Array], Array]:
        run = Runner(self._model, nodes, [x for node in nodes for x in self._view.constants_of(node)], [source])
        return lambda values: run([values])[0].reshape(values.shape)

    def _write(self, choice: Choice, model: Path, deployed: Path) -> None:
        grids = {scale.name: choice.grid(scale.name) for scale in self._storage.scales}
        nodes = self._model.graph.node
        weights = {node.output[0]: choice.weights[node.name] for node in nodes if node.name in choice.weights}
        wide = {name for name, scale in self._storage.rounded.items() if scale in choice.widened}
        wide_bodies = scans.bodies_giving(
            self._model.graph, self._view.makers if self._settings.int16 == "all" else wide
        )
        for path, ports in ((model, set()), (deployed, self._ports)):
            proto = in_opset(self._model, _INT16_OPSET if wide or wide_bodies else 0)
            write_qdq(View(proto.graph, self._view.floats), self._storage, grids, weights, ports)
            scans.quantise_bodies(proto.graph, self._body_ranges, wide_bodies)
            strip_notes(proto)
            path.write_bytes(proto.SerializeToString(deterministic=True))


def _name_nodes(graph: onnx.GraphProto) -> None:
    """Give each node a name that no other node has, and no tensor but its own result."""
    taken = {value.name for value in graph.input}.union(*(node.output for node in graph.node))
    for node in graph.node:
        if not node.name or node.name in taken:
            node.name = result_of(node)
        taken.add(node.name)


def _last_joins(view: View) -> set[str]:
    """Return the results of the concatenations that end in outputs, and of the moves after them."""
    tail: list[onnx.NodeProto] = []
    for node in reversed(view.graph.node):
        results = {result_of(reader) for name in node.output for reader in view.readers[name]}
        if (node.op_type == "Concat" or view.is_move(node)) and results <= {*map(result_of, tail)}:
            tail.append(node)
    joined: set[str] = set()
    for node in reversed(tail):
        if node.op_type == "Concat" or joined.intersection(node.input):
            joined.update(node.output)
    return joined
