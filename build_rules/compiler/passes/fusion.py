"""Fuse element-wise layers into the kernel before them, so that the tensor between needs no space in the arena."""

from dataclasses import replace

from build_rules.compiler.graph import (
    QUANTISED,
    Add,
    Conv,
    Dense,
    Fused,
    Graph,
    Layer,
    Lookup,
    Multiply,
    Reshape,
    Series,
    Value,
)
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.followers import FORMULAS, residuals
from build_rules.compiler.kernels.series import parts_of
from build_rules.compiler.kernels.table import spec_for, tilings_for
from build_rules.compiler.walk import read_once, unfused, unstable_values, with_layers
from build_rules.project.schema import Preference


def fuse_followers(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Join each element-wise layer to the layer that makes its input.

    The fused layer runs where its first part did, so any other input of a follower must exist by then.
    """
    if not isa.saves_ram:
        return graph
    graph = _with_gates(graph)
    private, unstable = read_once(graph), unstable_values(graph)
    done: list[Layer] = []
    unread: set[Value] = set()  # The views of tensors that no longer exist.
    made_at: dict[Value, int] = {}  # The index in `done` of the layer that writes each value's bytes.
    listed_at = dict.fromkeys(graph.inputs, -1)  # The index in `done` of the layer or Reshape that defines each value.
    for layer in graph.layers:
        maker = len(done)
        if isinstance(layer.operator, Reshape):
            maker = made_at.get(layer.inputs[0], -1)
            if layer.inputs[0] not in private:
                private.discard(layer.outputs[0])
        elif follower := _as_follower(layer, made_at):
            first, *others = follower.inputs
            at = made_at[first]
            ready = all((listed_at.get(x, at) < at or x.data is not None) and x not in unstable for x in others)
            if ready and first in private and (joined := _followed(done[at], follower, isa, prefer)):
                unread.update(view for each in done[at + 1 :] for view in each.outputs if made_at[view] == at)
                done[at] = joined
                made_at[joined.outputs[0]] = listed_at[joined.outputs[0]] = at
                continue
        made_at |= dict.fromkeys(layer.outputs, maker)
        listed_at |= dict.fromkeys(layer.outputs, len(done))
        done.append(layer)
    return with_layers(graph, done, without=unread)


def _with_gates(graph: Graph) -> Graph:
    """Make one layer of each `x * f(x)` in int16, such as SiLU. Then x has one reader, which can follow its maker."""
    private, unstable = read_once(graph), unstable_values(graph)
    functions = {
        layer.outputs[0]: layer
        for layer in graph.layers
        if _is_elementwise(layer) and len(layer.inputs) == 1 and _has_int16(layer) and layer.outputs[0] in private
    }
    layers, absorbed = [], set()
    for layer in graph.layers:
        orders = (layer.inputs, layer.inputs[::-1]) if isinstance(layer.operator, Multiply) else ()
        for gate, x in orders:
            if gate in functions and functions[gate].inputs == (x,) and x not in unstable:
                layers.append(_fused(functions[gate], replace(layer, inputs=(gate, x))))
                absorbed.add(gate)
                break
        else:
            layers.append(layer)
    return with_layers(graph, layers, without=absorbed)


def _is_elementwise(layer: Layer) -> bool:
    """Whether the layer is made of formulas on quantised tensors of one size."""
    values, result = (*layer.inputs, *layer.outputs), layer.outputs[:1]
    is_formula = type(layer.operator) in (*FORMULAS, Series)
    return is_formula and all(x.dtype in QUANTISED and x.elements == result[0].elements for x in values)


def _has_int16(layer: Layer) -> bool:
    return any(value.dtype == "int16" for value in (*layer.inputs, *layer.outputs))


def _as_follower(layer: Layer, made_at: dict[Value, int]) -> Layer | None:
    """Return the layer with its newest input first, or None if it cannot follow another."""
    if not _is_elementwise(layer) or not (isinstance(layer.operator, Add | Lookup) or _has_int16(layer)):
        return None
    inputs = sorted(layer.inputs, key=lambda value: -made_at.get(value, -1))  # Add and Multiply commute.
    return replace(layer, inputs=tuple(inputs)) if made_at.get(inputs[0], -1) >= 0 else None


def _followed(layer: Layer, follower: Layer, isa: Isa, prefer: Preference) -> Layer | None:
    first, between = unfused(layer)[0], layer.outputs[0]
    if follower.inputs[0].dtype != between.dtype:
        return None  # A view between them changes the type, which the fused kernel would miss.
    if isinstance(first.operator, Conv | Dense):
        if not tilings_for(first, isa, prefer)[0].band:
            return None  # Only a banded kernel can apply followers.
        if follower.outputs[0].bytes > between.bytes < first.inputs[0].bytes:
            return None  # The wider result would meet the larger input, and raise the peak of RAM.
    elif not _is_elementwise(layer) or between.dtype != "int16":
        return None
    elif any(value.dtype == "uint8" for value in (*layer.inputs, *follower.inputs, *follower.outputs)):
        return None  # No format computes in both uint8 and int16.
    return _fused(layer, follower)


def _fused(layer: Layer, follower: Layer) -> Layer:
    spec_for(follower)  # Refuses dtypes that the follower's own kernel would refuse.
    (first, earlier), name = unfused(layer), f"{layer.name}, {follower.name}"
    is_filter = isinstance(first.operator, Conv | Dense)
    parts = (*(earlier if is_filter else parts_of(layer)), *parts_of(follower))
    operator = Fused(first, parts) if is_filter else Series(parts)
    return Layer(name, operator, (layer.inputs[0], *residuals(parts)), follower.outputs)
