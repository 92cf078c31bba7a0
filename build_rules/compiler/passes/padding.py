"""Make a Pad part of the convolution after it, so that the padded tensor needs no space in the arena."""

from dataclasses import replace

import numpy as np

from build_rules.compiler.graph import (
    Conv,
    Graph,
    Layer,
    Pad,
    Reshape,
)
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.weights import centred_weights
from build_rules.compiler.walk import read_once, unstable_values, with_layers
from build_rules.project.schema import Preference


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
    return with_layers(graph, layers, without=absorbed)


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
