"""Bounds on each channel of a quantised tensor, which hold for every input.

A kernel's rescaling never falls as its operand rises. So a bound is the kernel's own arithmetic, applied to a bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from build_rules.compiler import graph as ops
from build_rules.compiler.graph import Array, Clamp, Filters, Layer, Value
from build_rules.compiler.integers import Multiplier, limits, span
from build_rules.compiler.kernels.factors import CommonScale, product_factor
from build_rules.compiler.kernels.reductions import mean_factor
from build_rules.compiler.kernels.weights import centred_weights, multipliers_of
from build_rules.compiler.kernels.wide import WideRescaling
from build_rules.compiler.passes.channels import Link, groups_of, taps_inside, width

Bounds = Array  # [lowest or highest, channel], as int64.


class Filtered(NamedTuple):
    """What is known of a layer with filters. A "column" is the weights that its filters have for one channel."""

    bounds: Bounds
    steps: Bounds  # Of the input under each column, less its zero point. They include the padding.
    may_overflow: Array  # For each filter. If so, nothing is known of its output, and its bias must not change.


def unknown(value: Value) -> Bounds:
    """The bounds of a tensor that no layer has proved anything about."""
    if value.data is None:
        return np.tile(np.array(limits(value.dtype), np.int64)[:, None], width(value))
    return _hull(value.data.reshape(-1, width(value)))


def weighted(weights: Array, operands: Array) -> Array:
    """Each filter's sum, if all the taps of each column have one operand. This makes no int64 copy of the weights."""
    groups = operands.reshape(-1, weights.shape[3])
    by_group = weights.reshape(len(groups), -1, *weights.shape[1:])
    sums: Array = np.einsum("gfyxc,gc->gf", by_group, groups, dtype=np.int64)
    return sums.ravel()


def through_filters(layer: Layer, filters: Filters, bounds: Bounds) -> Filtered:
    (source,), (result,), weights = layer.inputs, layer.outputs, centred_weights(filters)
    steps = np.tile(bounds - source.zero_point, weights.shape[3] * groups_of(layer) // width(source))
    if _has_padding(layer):
        steps = _including(steps, 0)
    sizes = np.abs(weights)
    middle, spread = weighted(weights, steps[0] + steps[1]), weighted(sizes, steps[1] - steps[0])
    sums = filters.bias + np.array([middle - spread, middle + spread]) // 2

    # This bounds every partial sum, in any order, and also with any of the columns folded into the bias.
    longest = max(abs(limit - source.zero_point) for limit in limits(source.dtype))
    largest = np.abs(filters.bias.astype(float)) + longest * sizes.sum(axis=(1, 2, 3), dtype=np.int64)
    may_overflow = (largest >= (2**47 if filters.bias.dtype == np.int64 else 2**31)) | (
        largest * filters.factors >= 2**30
    )
    scaled = np.where(may_overflow, [[-(2**30)], [2**30]], _rescaled(np.where(may_overflow, 0, sums), filters))
    return Filtered(_saturated(scaled, result, filters.clamp), steps, may_overflow)


def _has_padding(layer: Layer) -> bool:
    if isinstance(layer.operator, ops.Conv):
        return not all(inside.all() for inside in taps_inside(layer, layer.operator.window))
    return isinstance(layer.operator, ops.TransposeConv)  # Each of its outputs has only some of the taps.


def _rescaled(sums: Bounds, filters: Filters) -> Bounds:
    """As IntegerSums in kernels/sums.py."""
    if filters.bias.dtype == np.int64 and not filters.rounds_once:
        mantissas, exponents = WideRescaling(filters).multipliers.T
        short: Bounds = ((sums * mantissas >> 14 - exponents) + 1) >> 1
        return short
    multipliers, once = multipliers_of(filters), filters.rounds_once
    return np.array(
        [[by.rescale(x, once=once) for by, x in zip(multipliers, row, strict=True)] for row in sums.tolist()]
    )


def through_links(layer: Layer, links: list[Link], bounds_of: Callable[[Value], Bounds]) -> Bounds:
    """The bounds of the output of a layer that has links and no filters."""
    source, result = layer.inputs[0], layer.outputs[0]

    def arriving(*sources: Value) -> Bounds:
        """The bounds of these inputs, at the channels that they lead to. At any other, the lowest is the greater."""
        found = np.tile([[2**30], [-(2**30)]], width(result))
        for link in links:
            if link.source in sources:
                np.minimum.at(found[0], link.ends, bounds_of(link.source)[0, link.starts])
                np.maximum.at(found[1], link.ends, bounds_of(link.source)[1, link.starts])
        return found

    def steps(value: Value) -> Bounds:
        is_linked = any(link.source is value for link in links)
        return (arriving(value) if is_linked else np.tile(bounds_of(value), width(result))) - value.zero_point

    match layer.operator:
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.ResizeNearest() | ops.ResizeBilinear():
            return arriving(source)
        case ops.Concatenate() if all(each.has_units_of(result) for each in layer.inputs):
            return arriving(*layer.inputs)
        case ops.Pad(_, value):
            found, pads_pixels = arriving(source), source.shape[:-1] != result.shape[:-1]
            return np.where(pads_pixels | (found[0] > found[1]), _including(found, value), found)
        case ops.Lookup(_, table):
            spans, which = np.unique(arriving(source) - limits(source.dtype)[0], axis=1, return_inverse=True)
            return np.hstack([_hull(table[low : high + 1, None]) for low, high in spans.T])[:, which.ravel()]
        case ops.Convert() | ops.Reduce("max" | "min"):
            return _requantised(steps(source), source, result)
        case ops.Reduce(kind):
            count = source.elements // result.elements
            factor = mean_factor(source.scale / result.scale, count if kind == "mean" else 1)
            return _saturated(_times(steps(source) * count, factor), result)
        case ops.Pool() as pool:
            return _pooled(pool, layer, steps(source))
        case ops.Add(clamp) | ops.Subtract(clamp):
            common = CommonScale.of(layer)
            terms = zip(layer.inputs, common.gains, common.multipliers, strict=True)
            a, b = (_times(steps(each) * gain, by) for each, gain, by in terms)
            total = a + b if isinstance(layer.operator, ops.Add) else a - b[::-1]
            return _saturated(_times(total, Multiplier.of(common.scale / result.scale)), result, clamp)
        case ops.Multiply(clamp, precision) if math.prod(map(span, layer.inputs)) < 2**31:
            a, b = map(steps, layer.inputs)
            factor = Multiplier.of(product_factor(layer, precision))
            return _saturated(_times(_hull(np.vstack([a * b, a * b[::-1]])), factor), result, clamp)
    return unknown(result)


def _pooled(pool: ops.Pool, layer: Layer, steps: Bounds) -> Bounds:
    (source,), (result,) = layer.inputs, layer.outputs
    if not all(inside.any(axis=1).all() for inside in taps_inside(layer, pool.window)):
        return unknown(result)  # Some window holds only padding.
    if pool.kind == "max":
        return _requantised(steps, source, result, pool.clamp)
    steps = _including(steps, 0) if any(pool.counted_padding) else steps
    # An average that changes the scale still keeps the sign.
    return _saturated(steps if source.has_units_of(result) else _including(steps << 16, 0), result, pool.clamp)


def _requantised(steps: Bounds, source: Value, result: Value, clamp: Clamp | None = None) -> Bounds:
    return _saturated(_times(steps, Multiplier.of(source.scale / result.scale)), result, clamp)


def _times(steps: Bounds, factor: Multiplier) -> Bounds:
    """Python's integers do the work, so nothing overflows."""
    return np.array([[min(max(factor.times(each), -(2**40)), 2**40) for each in row] for row in steps.tolist()])


def _saturated(steps: Bounds, result: Value, clamp: Clamp | None = None) -> Bounds:
    low, high = np.clip(clamp or limits(result.dtype), *limits(result.dtype)).astype(np.int64)
    bounds: Bounds = np.clip(steps + result.zero_point, low, high)
    return bounds


def _including(bounds: Bounds, value: int) -> Bounds:
    return np.array([np.minimum(bounds[0], value), np.maximum(bounds[1], value)])


def _hull(rows: Array) -> Bounds:
    return np.array([rows.min(axis=0), rows.max(axis=0)], np.int64)
