"""Finds which tensors of a float TFLite graph are stored as integers, and which of them share a grid."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from flatbuffers import flexbuffers

from build_rules.model.convert.tflite_detection import DETECTOR
from build_rules.model.quantise.network import MASKED, Bits, Grid
from build_rules.model.quantise.tflite.graph import Graph, Operator, Tensor, runner
from build_rules.model.samples.values import Array

_CURVES = {"ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "RELU_0_TO_1", "TANH"}


@dataclass(eq=False)
class Group:
    """Tensors that have one grid. See `network.Scale`."""

    makers: list[Operator]  # Those that take other values into the group.
    rounded: list[Tensor]
    heirs: list[Tensor] = field(default_factory=list)
    fixed: tuple[Grid, ...] = ()
    port: Literal["", "input", "output"] = ""

    @property
    def tensors(self) -> list[Tensor]:
        return self.rounded + self.heirs

    def readers(self, graph: Graph) -> list[Operator]:
        """The operators that take the values out of this group."""
        found = dict.fromkeys(reader for tensor in self.tensors for reader in graph.readers[tensor])
        return [reader for reader in found if reader.outputs[0] not in self.tensors]

    def only_join(self, graph: Graph) -> Operator | None:
        """Return a join that alone reads these values, so that they can be written straight on its grid."""
        readers = self.readers(graph)
        return readers[0] if len(readers) == len(self.rounded) == 1 and readers[0].rule.kind == "joins" else None

    def may_widen(self, graph: Graph) -> bool:
        users = [*self.makers, *(reader for tensor in self.tensors for reader in graph.readers[tensor])]
        return all(operator.rule.wide for operator in users if operator.is_quantised)


def find_groups(graph: Graph, floats: Collection[Tensor], *, shares_with_joins: bool) -> list[Group]:
    """`floats` are the inputs and outputs that stay float32."""
    groups: dict[Tensor, Group] = {}
    inputs, outputs = ([x for x in side if x not in floats] for side in (graph.inputs, graph.outputs))

    def start(maker: Operator | None, tensor: Tensor) -> None:
        if maker and maker.is_quantised:
            table = maker.operands[0].data if maker.rule.kind == "moves" else None
            # The samples may miss the rows of an embedding that have its largest values.
            fixed = maker.rule.fixed if table is None else (grid_for(table, 8),)
            groups[tensor] = Group([maker], [tensor], fixed=fixed)
        elif tensor in (*inputs, *outputs) or any(reader.is_quantised for reader in graph.readers[tensor]):
            groups[tensor] = Group([maker] if maker else [], [tensor], fixed=_whole_numbers(maker, tensor))

    for tensor in (each for each in graph.inputs if each.is_activation):
        start(None, tensor)
    for operator in graph.operators:
        for tensor in (each for each in operator.outputs if each.is_activation):
            keeps_grid = operator.is_quantised and operator.rule.kind in ("moves", "averages")
            if keeps_grid and (group := groups.get(operator.operands[0])):
                (group.heirs if operator.rule.kind == "moves" else group.rounded).append(tensor)
                groups[tensor] = group
            else:
                start(operator, tensor)
    for tensor in (each for each in (*outputs, *inputs) if each in groups):
        groups[tensor].port = "input" if tensor in inputs else "output"
    if shares_with_joins:
        _share_with_joins(graph, groups)
    return list(dict.fromkeys(groups.values()))


def _whole_numbers(maker: Operator | None, tensor: Tensor) -> tuple[Grid, ...]:
    """Return exact grids for a detector's classes and its count. Calibration may not have seen the greatest."""
    if not maker or maker.name != DETECTOR or tensor not in maker.outputs[1::2]:
        return ()
    options = flexbuffers.Loads(maker.options)
    most = options["num_classes"] - 1 if tensor is maker.outputs[1] else options["max_detections"]
    return (Grid(1, -128), Grid(1, 0, 16)) if most < 256 else ()


def _share_with_joins(graph: Graph, groups: dict[Tensor, Group]) -> None:
    """Put a skip connection in the group of the concatenation that it ends in. A conversion would need a copy of it."""
    for join in graph.operators:
        operands = join.operands if join.is_quantised and join.rule.kind == "joins" else []
        for operand in (each for each in operands if each.data is None and len(operands) > 1):
            pair = part, whole = groups[operand], groups[join.outputs[0]]
            if part is not whole and not part.only_join(graph) and not any(x.fixed or x.port for x in pair):
                merged = Group(part.makers + whole.makers, part.rounded + whole.rounded, part.heirs + whole.heirs)
                groups |= dict.fromkeys(merged.tensors, merged)


def grid_for(values: Array, bits: Bits, *, symmetric: bool = False) -> Grid:
    """Return the finest grid that holds zero and these constants."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if bits == 16 or symmetric:
        return Grid(float(np.float32(max(-low, high) / (2 ** (bits - 1) - 1))) or 2**-15, 0, bits)
    scale = float(np.float32((high - low) / 255)) or 2**-8
    return Grid(scale, round(-128 - low / scale))


def has_mask(operator: Operator, graph: Graph) -> bool:
    """Whether it gives some inputs of a softmax a value that stands for minus infinity, as attention does."""
    reader = graph.only_reader(operator.outputs[0])
    if operator.name not in ("ADD", "SELECT", "SELECT_V2") or not reader or reader.name != "SOFTMAX":
        return False
    return any(tensor.data is not None and (tensor.data < MASKED).any() for tensor in operator.operands)


def seen_through(group: Group, graph: Graph) -> Callable[[Array], Array] | None:
    """Return the activation function, if there is one, through which the rest of the model sees these values."""
    if group.port == "output" or len(group.rounded) > 1:
        return None
    match group.readers(graph):
        case [curve] if curve.name in _CURVES:
            return lambda values: _apply(curve, values)
        case [curve, product] if curve.name == "LOGISTIC" and product.name == "MUL" and not product.activation:
            if set(product.inputs) == {*curve.inputs, *curve.outputs} and graph.only_reader(curve.outputs[0]):
                return lambda values: values * _apply(curve, values)  # SiLU.
    return None


def _apply(curve: Operator, values: Array) -> Array:
    source, result = Tensor("x", (values.size,)), Tensor("y", (values.size,))
    run = runner(Operator(curve.name, (source,), (result,), curve.options, curve.version))
    return run([values.astype(np.float32).ravel()])[0].reshape(values.shape)


def settle(graph: Graph, chosen: Mapping[Group, Grid]) -> dict[Tensor, Grid]:
    """Return each tensor's grid. It is the chosen one, unless that would only add a conversion and a rounding."""
    grids = {tensor: grid for group, grid in chosen.items() for tensor in group.tensors}
    for group, own in reversed([entry for entry in chosen.items() if not entry[0].port]):
        is_read_wide = {runs_wide(reader, grids) for reader in group.readers(graph)} == {True}
        if group.fixed and len(group.tensors) == 1 and is_read_wide:
            grids[group.rounded[0]] = group.fixed[-1]  # Such as the sigmoid of a SiLU whose product is int16.
        elif not group.fixed and (join := group.only_join(graph)) and grids[join.outputs[0]].bits <= own.bits:
            grids |= dict.fromkeys(group.tensors, grids[join.outputs[0]])
    return grids


def runs_wide(operator: Operator, grids: Mapping[Tensor, Grid]) -> bool:
    """TFLite's operators have one width for all their data, so that is 16 bits if any of it has them."""
    tensors = (*operator.outputs, *(operator.operands if operator.rule.kind == "free" else ()))
    is_wide = any(grids[tensor].bits == 16 for tensor in tensors if tensor in grids)
    return is_wide and operator.is_quantised and bool(operator.rule.wide)
