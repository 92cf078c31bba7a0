"""Fuse neighbouring layers into one kernel, so that the tensor between them needs no space in the arena."""

from collections import Counter
from dataclasses import replace

from build_rules.compiler.graph import (
    Add,
    Conv,
    Dense,
    Fused,
    Graph,
    Layer,
    Lookup,
    Pad,
    Reshape,
    Value,
    changing,
    owners,
    unfused,
)
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.table import spec_for, tilings_for
from build_rules.project.schema import Preference


def _read_once(graph: Graph) -> set[Value]:
    """The values that exactly one layer reads, and that are neither outputs of the model nor state."""
    readers = Counter(value for layer in graph.layers for value in layer.inputs)
    seen = {*graph.outputs, *(state.value for state in graph.state)}
    return {value for value, count in readers.items() if count == 1} - seen


def _unstable(graph: Graph) -> set[Value]:
    """State, variables and their views. A later layer may overwrite these, so a read of them must not be moved."""
    found = changing(graph)
    return found | {view for view, owner in owners(graph).items() if owner in found}


def fuse_padding(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Remove each Pad that the convolution after it can do as its own padding."""
    if not isa.saves_ram:
        return graph
    private, unstable = _read_once(graph), _unstable(graph)
    pads = {
        layer.outputs[0]: layer
        for layer in graph.layers
        if isinstance(layer.operator, Pad) and layer.outputs[0] in private and layer.inputs[0] not in unstable
    }
    layers, absorbed = [], set()
    for layer in graph.layers:
        pad = pads.get(layer.inputs[0]) if layer.inputs else None
        joined = pad and _padded_conv(pad, layer)
        layers.append(joined or layer)
        if pad and joined:
            absorbed.add(pad.outputs[0])
    return replace(graph, layers=tuple(layer for layer in layers if absorbed.isdisjoint(layer.outputs)))


def _padded_conv(pad: Layer, layer: Layer) -> Layer | None:
    """Return the convolution with the Pad's work added, or None unless that pads rows and columns with real zeros."""
    conv, (source,), (wider,) = layer.operator, pad.inputs, pad.outputs
    assert isinstance(pad.operator, Pad)
    if not isinstance(conv, Conv) or conv.channels_first or len(source.shape) != 4 or layer.inputs != (wider,):
        return None
    same_units = (source.dtype, source.zero_point) == (wider.dtype, wider.zero_point)
    if not same_units or pad.operator.value != wider.zero_point or source.shape[::3] != wider.shape[::3]:
        return None
    (above, left), before = conv.window.padding, pad.operator.before
    window = replace(conv.window, padding=(above + before[1], left + before[2]))
    return replace(layer, operator=replace(conv, window=window), inputs=(source,))


def fuse_followers(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Join each Add and Lookup to the convolution or dense layer that makes its input.

    The fused layer runs where its first part did, so the other input of an Add must exist by then.
    """
    if not isa.saves_ram:
        return graph
    private, unstable = _read_once(graph), _unstable(graph)
    done: list[Layer] = []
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
                views = [index for index in range(at + 1, len(done)) if at in map(made_at.get, done[index].outputs)]
                done[at] = joined
                for index in views:  # Nothing reads these views any more, but they need a valid input.
                    done[index] = replace(done[index], inputs=joined.outputs)
                made_at[joined.outputs[0]] = listed_at[joined.outputs[0]] = at
                continue
        made_at |= dict.fromkeys(layer.outputs, maker)
        listed_at |= dict.fromkeys(layer.outputs, len(done))
        done.append(layer)
    return replace(graph, layers=tuple(done))


def _as_follower(layer: Layer, made_at: dict[Value, int]) -> Layer | None:
    """Return the layer with its newest input first, or None unless it is an Add or Lookup on tensors of one size.

    That excludes a Lookup that gives floats. Written in place, those would overwrite bytes that are still unread.
    """
    if not isinstance(layer.operator, Add | Lookup) or any(x.bytes != layer.outputs[0].bytes for x in layer.inputs):
        return None
    inputs = sorted(layer.inputs, key=lambda value: -made_at.get(value, -1))
    return replace(layer, inputs=tuple(inputs)) if made_at.get(inputs[0], -1) >= 0 else None


def _followed(layer: Layer, follower: Layer, isa: Isa, prefer: Preference) -> Layer | None:
    first, earlier = unfused(layer)
    if follower.inputs[0].dtype != layer.outputs[0].dtype:
        return None  # A view between them changes the type, which the fused kernel would miss.
    if any(value.element_bytes > 1 for value in (*first.inputs, *follower.inputs)):
        return None  # Only layers of bytes have a fused kernel.
    if not isinstance(first.operator, Conv | Dense) or not tilings_for(first, isa, prefer)[0].band:
        return None  # Only a banded kernel can apply followers.
    spec_for(follower)  # Refuses dtypes that the follower's own kernel would refuse.
    operator = Fused(first, (*earlier, follower))
    return Layer(f"{layer.name}, {follower.name}", operator, (*layer.inputs, *follower.inputs[1:]), follower.outputs)
