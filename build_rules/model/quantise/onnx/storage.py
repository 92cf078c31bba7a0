"""Decides which tensors of an ONNX graph are stored as integers, and which of those share a scale."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

import numpy as np
import onnx

from build_rules.model.quantise.network import MASKED, Grid, Scale
from build_rules.model.quantise.onnx.view import CLAMPS, MOVES, View, attribute, result_of, squeezed
from build_rules.model.quantise.ranges import grid_for, widened

_ACTIVATIONS = (
    *(*CLAMPS, "Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Selu", "Sigmoid"),
    *("Softplus", "Softsign", "Tanh", "Add", "Div", "Max", "Min", "Mul", "Sub"),
)
# The float operands and results of these are rounded. Any other node is float, unless it lies between two of these.
# An input or an output is an integer if it is rounded, so a change to this list changes the interface of users' models.
_QUANTISED = (
    *_ACTIVATIONS,
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "ArgMax", "CumSum", "Softmax", "TopK", "Where"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("Concat", "Flatten", "Gather", "GatherElements", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze", "BatchNormalization", "EmbedLayerNormalization", "InstanceNormalization"),
    "LayerNormalization",
)
# With constants that are single numbers, any chain of these is one table.
_FUNCTIONS = (*_ACTIVATIONS, "Abs", "Cos", "Erf", "Exp", "Log", "Neg", "Pow", "Reciprocal", "Sin", "Sqrt", "Swish")
_SELECTIONS = (*MOVES, "Expand", "GatherElements", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Tile", "TopK")
_SOFTMAX = Grid(float(np.float32(1 / 255)), -128), Grid(float(np.float32(1 / 32767)), 0, 16)


@dataclass(frozen=True)
class Storage:
    scales: tuple[Scale, ...]
    rounded: Mapping[str, str]  # The name of the scale of each tensor that gets a QuantizeLinear.
    quantised: frozenset[str]  # The results of the nodes that compute in integers.
    tables: Mapping[str, str]  # For each function of one rounded tensor, that tensor.


def storage_of(view: View, kept: Set[str], forced: Set[str] = frozenset(), grids: Mapping[str, Grid] = {}) -> Storage:
    """`kept` has the results of nodes that stay float. Tensors in `forced` are rounded, and `grids` are prescribed."""
    marked, quantised = set(forced), set[str]()
    for node in view.graph.node:
        # A clamp of floats stays float.
        is_wanted = node.op_type in _QUANTISED and (node.op_type not in CLAMPS or node.input[0] in marked)
        if is_wanted and result_of(node) not in kept:
            data = node.input[:1] if node.op_type in ("Clip", "Pad", "Resize") else node.input
            marked.update(view.floats.keys() & {*data, *node.output})
            quantised.add(result_of(node))
    fused = _fused_clamps(view, marked, quantised, kept)
    tables = _tables(view, marked - fused.keys(), {*kept, *fused.values()})
    rounded = marked - fused.keys() - _within_layers(view, marked, tables, quantised) - grids.keys() | grids.keys()

    scales: dict[str, Scale] = {}
    owners: dict[str, str] = {}
    makers = {clamped: view.makers[raw] for raw, clamped in fused.items()}
    for name in (name for name in (*(value.name for value in view.graph.input), *view.makers) if name in rounded):
        maker = view.makers.get(name)
        if maker and result_of(maker) not in kept and (owner := _owner(view, maker, owners)):
            if maker.op_type == "Resize" and attribute(maker, "mode", "nearest") != "nearest":
                scales[owner] = replace(scales[owner], tensors=(*scales[owner].tensors, name))
            else:
                scales[owner] = replace(scales[owner], heirs=(*scales[owner].heirs, name))
        else:
            layer = makers.get(name, maker)
            owner = layer.name if layer and layer.name and layer.name not in scales else name
            fixed = (grids[name],) if name in grids else _fixed_grids(view, maker)
            heirs = (maker.input[0],) if maker and name in makers else ()
            scales[owner] = Scale(
                owner, layer.op_type if layer else "input", (name,), heirs, fixed, is_masked=_is_masked(view, name)
            )
        owners[name] = owner
    return Storage(tuple(scales.values()), owners, frozenset(quantised), tables)


def _owner(view: View, node: onnx.NodeProto, owners: Mapping[str, str]) -> str | None:
    """Return the scale that a node's results inherit, if they do."""
    if node.op_type == "Concat":
        found = {owners.get(name) for name in node.input}
        return found.pop() if len(found) == 1 else None
    is_zero = not any(node.input[2:3]) or ((value := view.constant(node, 2)) is not None and not value.any())
    inherits = node.op_type in (*_SELECTIONS, "Resize") or (node.op_type == "Pad" and is_zero)
    return owners.get(node.input[0]) if inherits else None


def _fixed_grids(view: View, node: onnx.NodeProto | None) -> tuple[Grid, ...]:
    if node and node.op_type in _SELECTIONS and (table := view.constant(node, 0)) is not None:
        ends = widened((0, 0), table)  # Calibration may not have picked every row of an embedding.
        return grid_for(ends), grid_for(ends, 16)
    return _SOFTMAX if node and node.op_type == "Softmax" else ()


def _is_masked(view: View, name: str) -> bool:
    maker, reader = view.makers.get(name), view.only_reader(name)
    if not (maker and reader and maker.op_type in ("Add", "Where") and reader.op_type == "Softmax"):
        return False
    return any((x := view.constant(maker, at)) is not None and (x < MASKED).any() for at in range(len(maker.input)))


def _fused_clamps(view: View, marked: Set[str], quantised: Set[str], kept: Set[str]) -> dict[str, str]:
    """Return the result of each clamp that is part of the layer before it, by the name of that layer's own result."""
    return {
        name: reader.output[0]
        for name, maker in view.makers.items()
        if name in marked and result_of(maker) not in kept
        if (reader := view.only_reader(name)) and view.is_clamp(reader) and result_of(reader) in quantised
        if not (_is_function(view, maker) and len({*view.variables(maker)}) == 1)
        if maker.op_type not in (*_SELECTIONS, "Pad", "Resize", "Softmax")
    }


def _is_function(view: View, node: onnx.NodeProto) -> bool:
    are_numbers = all(set(tensor.dims) <= {1} for tensor in view.constants_of(node))
    return node.op_type in _FUNCTIONS and not node.domain and are_numbers and node.output[0] in view.floats


def _tables(view: View, marked: Set[str], excluded: Set[str]) -> dict[str, str]:
    tables: dict[str, str] = {}
    for node in view.graph.node:
        if _is_function(view, node) and result_of(node) not in excluded:
            sources = {tables.get(name, name) for name in view.variables(node)}
            if len(sources) == 1 and sources <= marked:
                tables[node.output[0]] = sources.pop()
    return tables


def _within_layers(view: View, marked: Set[str], tables: Mapping[str, str], quantised: Set[str]) -> set[str]:
    """Return the tensors inside a table, or inside a run of gains and shifts by channel. Neither is ever stored."""
    in_tables, in_runs = set[str](), set[str]()
    for name in (name for name in reversed([*tables]) if name not in view.outputs):
        results = [result_of(reader) for reader in view.readers[name]]
        if all(tables.get(each) == tables[name] and (each in marked or each in in_tables) for each in results):
            in_tables.add(name)
    for node in (node for node in view.graph.node if result_of(node) in quantised):
        reader = view.only_reader(node.output[0])
        if reader and result_of(reader) in quantised and (terms := view.terms(node)) and view.terms(reader):
            is_by_channel = any(squeezed(each).size > 1 for each in terms)
            if is_by_channel or in_runs.intersection(node.input):
                in_runs.add(node.output[0])
    return in_tables | in_runs


def table_of(view: View, storage: Storage, scale: Scale) -> tuple[list[onnx.NodeProto], str] | None:
    """If all that is made of a scale's tensors goes through one table, return the table's nodes and what they read."""
    own = {name for name in (*scale.tensors, *scale.heirs) if name in storage.rounded}
    chain = [name for name, source in storage.tables.items() if source in own]
    results = {result_of(reader) for name in own for reader in view.readers[name]}
    if not chain or not results <= {*own, *chain} or len({storage.tables[name] for name in chain}) > 1:
        return None
    if any(name in storage.rounded or name in view.outputs for name in chain[:-1]):
        return None
    return [view.makers[name] for name in chain], storage.tables[chain[0]]
