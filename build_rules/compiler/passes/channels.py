"""How channels pass through a quantised layer. A "channel" is a position along a tensor's last axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from build_rules.compiler import graph as ops
from build_rules.compiler.graph import QUANTISED, Array, Filters, Layer, Value, Window

_CHANNEL_BY_CHANNEL = ops.OfOneElement | ops.Broadcasting | ops.Pool | ops.ResizeNearest | ops.ResizeBilinear


class Link(NamedTuple):
    """Channel `starts[i]` of an input leads to channel `ends[i]` of the output, so neither can go without the other."""

    source: Value
    starts: Array
    ends: Array


def width(value: Value) -> int:
    return math.prod(value.shape[-1:])


def filters_of(layer: Layer) -> Filters | None:
    """The filters of an integer layer that is depthwise, or in which each filter reads every channel."""
    match layer.operator:
        case _ if not _is_quantised(layer):
            return None
        case ops.Conv(filters, _, groups, channels_first=False) if groups == 1 or filters.weights.shape[3] == 1:
            return filters
        case ops.TransposeConv(filters):
            return filters
        case ops.Dense(filters) if filters.weights.shape[3] % width(layer.inputs[0]) == 0:
            return filters if len(filters.weights) == width(layer.outputs[0]) else None
    return None


def groups_of(layer: Layer) -> int:
    return layer.operator.groups if isinstance(layer.operator, ops.Conv) else 1


def links_of(layer: Layer) -> list[Link]:
    """The links of a layer that keeps its channels apart. Any other has none, and neither has a broadcast channel."""
    if not _is_quantised(layer):
        return []
    source, result = layer.inputs[0], layer.outputs[0]
    last, own = len(source.shape) - 1, np.arange(width(source))
    match layer.operator:
        case ops.Conv(groups=groups) if groups > 1 and filters_of(layer):
            return [Link(source, own.repeat(width(result) // groups), np.arange(width(result)))]
        case ops.Pad(before) if before:
            return [Link(source, own, own + before[-1])]
        case ops.Concatenate(axis) if axis == len(result.shape) - 1:
            return _side_by_side(layer.inputs, result)
        case ops.Concatenate() if all(width(each) == width(result) for each in layer.inputs):
            return _in_order(layer.inputs, result)
        case ops.Reshape() if source.dtype == result.dtype:
            return _in_order([source], result)
        case ops.Transpose(order) if order[-1:] == (last,):
            return _in_order([source], result)
        case ops.Slice(start, step, count) if (*start[-1:], *step[-1:], *count[-1:]) == (0, 1, len(own)):
            return _in_order([source], result)
        case ops.Reduce(_, axes) if last not in axes:
            return _in_order([source], result)
        case operator if isinstance(operator, _CHANNEL_BY_CHANNEL):
            broadcasts = isinstance(operator, ops.Broadcasting)
            linked = [x for x in layer.inputs if not (broadcasts and width(x) == 1 and x.elements < result.elements)]
            return _in_order(linked, result)
    return []


def taps_inside(layer: Layer, window: Window) -> list[Array]:
    """For the rows and the columns: whether each [output, tap] lies in the image, and not in its padding."""
    found = []
    for axis in (0, 1):
        starts = np.arange(layer.outputs[0].shape[1 + axis]) * window.stride[axis] - window.padding[axis]
        positions = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        found.append((positions >= 0) & (positions < layer.inputs[0].shape[1 + axis]))
    return found


def _is_quantised(layer: Layer) -> bool:
    values = (*layer.inputs, *layer.outputs)
    return bool(layer.inputs and layer.outputs) and all(x.dtype in QUANTISED and x.elements for x in values)


def _in_order(sources: Sequence[Value], result: Value) -> list[Link]:
    """For elements that stay in order. Where one side is flattened, it repeats the channels of the other."""
    links = []
    for source in sources:
        narrow, wide = sorted((width(source), width(result)))
        if wide % narrow:
            return []
        links.append(Link(source, np.arange(wide) % width(source), np.arange(wide) % width(result)))
    return links


def _side_by_side(sources: Sequence[Value], result: Value) -> list[Link]:
    links, start = [], 0
    for source in sources:
        if source.elements // width(source) != result.elements // width(result):
            return []
        links.append(Link(source, np.arange(width(source)), start + np.arange(width(source))))
        start += width(source)
    return links
