"""Fuse neighbouring layers into one kernel, so that the tensor between them needs no space in the arena."""

from collections import Counter
from dataclasses import replace

import numpy as np

from build_rules.compiler.graph import (
    Add,
    Conv,
    Dense,
    Fused,
    Graph,
    Layer,
    Lookup,
    Multiply,
    Pad,
    Reshape,
    Series,
    Value,
)
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.followers import FORMULAS, residuals
from build_rules.compiler.kernels.banded.micro_kernel import centred_weights
from build_rules.compiler.kernels.conv import INTEGERS
from build_rules.compiler.kernels.series import parts_of
from build_rules.compiler.kernels.table import spec_for, tilings_for
from build_rules.compiler.walk import changing, owners, unfused
from build_rules.project.schema import Preference


def read_once(graph: Graph) -> set[Value]:
    """The values that exactly one layer reads, and that are neither outputs of the model nor state."""
    readers = Counter(value for layer in graph.layers for value in layer.inputs)
    seen = {*graph.outputs, *(state.value for state in graph.state)}
    return {value for value, count in readers.items() if count == 1} - seen


def unstable_values(graph: Graph) -> set[Value]:
    """State, variables and their views. A later layer may overwrite these, so a read of them must not be moved."""
    found = changing(graph)
    return found | {view for view, owner in owners(graph).items() if owner in found}


def fuse_padding(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Remove each Pad that the convolution after it can do as its own padding."""
    if not isa.saves_ram:
        return graph
    private, unstable = read_once(graph), unstable_values(graph)
    pads = {
        layer.outputs[0]: layer
        for layer in graph.layers
        if isinstance(layer.operator, Pad) and layer.outputs[0] in private and layer.inputs[0] not in unstable
    }
    layers, absorbed = [], set()
    for layer in graph.layers:
        pad = pads.get(layer.inputs[0]) if layer.inputs else None
        joined = pad and _padded_conv(pad, layer)
        layers += joined or [layer]
        if pad and joined:
            absorbed.add(pad.outputs[0])
    return replace(graph, layers=tuple(layer for layer in layers if absorbed.isdisjoint(layer.outputs)))


def _padded_conv(pad: Layer, layer: Layer) -> list[Layer] | None:
    """Return the convolution with the Pad's work added, or None unless that pads only rows and columns."""
    conv, (source,), (wider,) = layer.operator, pad.inputs, pad.outputs
    assert isinstance(pad.operator, Pad)
    if not isinstance(conv, Conv) or conv.channels_first or len(source.shape) != 4 or layer.inputs != (wider,):
        return None
    if (source.dtype, source.zero_point) != (wider.dtype, wider.zero_point) or source.shape[::3] != wider.shape[::3]:
        return None
    (above, left), before = conv.window.padding, pad.operator.before
    padded = replace(conv, window=replace(conv.window, padding=(above + before[1], left + before[2])))
    if pad.operator.value == wider.zero_point:
        return [replace(layer, operator=padded, inputs=(source,))]

    # A convolution pads with its input's zero point. So the Pad's value becomes that, and the bias makes up for it.
    sizes = zip((0, 1), layer.outputs[0].shape[1:], wider.shape[1:], strict=False)
    if above or left or any(conv.window.reach(axis, count) > size for axis, count, size in sizes):
        return None  # Its own padding has another value.
    sums = centred_weights(conv.filters).sum(axis=(1, 2, 3), dtype=np.int64)
    bias = conv.filters.bias + (pad.operator.value - source.zero_point) * sums
    if source.element_bytes > 1 or np.abs(bias).max() >= 2**30:
        return None
    view = replace(source, zero_point=pad.operator.value, data=None)
    padded = replace(padded, filters=replace(conv.filters, bias=bias.astype(conv.filters.bias.dtype)))
    return [Layer(pad.name, Reshape(), (source,), (view,)), replace(layer, operator=padded, inputs=(view,))]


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
    return replace(graph, layers=tuple(layer for layer in done if unread.isdisjoint(layer.outputs)))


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
    return replace(graph, layers=tuple(layer for layer in layers if absorbed.isdisjoint(layer.outputs)))


def _is_elementwise(layer: Layer) -> bool:
    """Whether the layer is made of formulas on quantised tensors of one size."""
    values, result = (*layer.inputs, *layer.outputs), layer.outputs[:1]
    is_formula = type(layer.operator) in (*FORMULAS, Series)
    return is_formula and all(x.dtype in INTEGERS and x.elements == result[0].elements for x in values)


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
