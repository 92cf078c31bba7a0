"""Restore the dilated convolutions that TensorFlow writes as SpaceToBatch, a plain convolution and BatchToSpace."""

from collections import Counter
from dataclasses import replace

from build_rules.compiler.graph import BatchToSpace, Conv, Graph, Layer, Reshape, SpaceToBatch, Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.walk import changing, owners
from build_rules.project.schema import Preference


def dilate(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Replace each such chain by one convolution, which needs neither copy."""
    readers = Counter([*(value for layer in graph.layers for value in layer.inputs), *graph.outputs])
    variables, owner = changing(graph), owners(graph)
    makers = {y: layer for layer in graph.layers for y in layer.outputs if readers[y] == 1 and y not in variables}

    def leading_to(layer: Layer) -> list[Layer]:
        """The Reshapes before a layer, and then the layer that computes its input. Nothing else reads their results."""
        maker = makers.get(layer.inputs[0]) if layer.inputs else None
        return [maker, *(leading_to(maker) if isinstance(maker.operator, Reshape) else ())] if maker else []

    replacements: dict[Value, Layer] = {}
    absorbed: set[Value] = set()
    for last in graph.layers:
        if (
            isinstance(last.operator, BatchToSpace)
            and (after := leading_to(last))
            and (before := leading_to(after[-1]))
        ):
            first = before[-1]
            joined = _dilated(first, after[-1], last)
            if joined and owner.get(first.inputs[0], first.inputs[0]) not in variables:
                replacements[last.outputs[0]] = joined
                absorbed.update(layer.outputs[0] for layer in (*before, *after))
    kept = (layer for layer in graph.layers if absorbed.isdisjoint(layer.outputs))
    layers = (replacements.get(layer.outputs[0], layer) if layer.outputs else layer for layer in kept)
    return replace(graph, layers=tuple(layers))


def _dilated(first: Layer, middle: Layer, last: Layer) -> Layer | None:
    split, conv, join = first.operator, middle.operator, last.operator
    if not (isinstance(split, SpaceToBatch) and isinstance(conv, Conv) and isinstance(join, BatchToSpace)):
        return None
    window, (parts,), (filtered,) = conv.window, middle.inputs, middle.outputs
    links = (first.outputs[0], parts), (last.inputs[0], filtered), (first.inputs[0], parts), (last.outputs[0], filtered)
    same_units = all((a.dtype, a.scale, a.zero_point) == (b.dtype, b.scale, b.zero_point) for a, b in links)
    same_shapes = all(a.shape == b.shape for a, b in links[:2])
    is_plain = (window.stride, window.dilation, window.padding) == ((1, 1), (1, 1), (0, 0)) and not conv.channels_first
    is_unpadded = all(window.reach(axis, filtered.shape[1 + axis]) == parts.shape[1 + axis] for axis in (0, 1))
    above, left = (pad - crop for pad, crop in zip(split.padding, join.cropping, strict=True))
    if (
        not (same_units and same_shapes and is_plain and is_unpadded)
        or split.block != join.block
        or min(above, left) < 0
    ):
        return None
    dilated = replace(conv, window=replace(window, dilation=split.block, padding=(above, left)))
    return Layer(middle.name, dilated, first.inputs, last.outputs)
