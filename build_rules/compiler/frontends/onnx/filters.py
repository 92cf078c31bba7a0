"""The layers of a quantised ONNX model that have weights: convolutions, matrix products and channel gains."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.grids import Grid
from build_rules.compiler.frontends.onnx.model import Codes, Node, Tensor
from build_rules.compiler.frontends.onnx.windows import NHWC, image_shape, window_of
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Array, Conv, Dense, Filters, TransposeConv, Value, Window
from build_rules.compiler.integers import span

_NEGLIGIBLE_STEPS = 2**-8


@dataclass(frozen=True)
class _Linear:
    """A layer in real numbers: each channel computes `scales * sum(steps * input) + bias`."""

    steps: Array  # Integer weights less their zero points, in the order of `Filters.weights`.
    scales: Array
    bias: Array

    def then(self, gain: Array | float, shift: Array | float) -> "_Linear":
        return _Linear(self.steps, self.scales * gain, self.bias * gain + shift)


def conv(builder: Builder, node: Node) -> None:
    weights, groups = node.operand(1), node.attributes.get("group", 1)
    shape, filters = image_shape(node.source), image_shape(weights)
    if groups < 1 or filters[1] * groups != shape[1] or filters[0] % groups:
        raise Malformed(f"has filters {list(weights.shape)} in {groups} groups for {shape[1]} channels")
    linear = _weights(Codes(*(array.reshape(filters).transpose(NHWC) for array in _codes(weights))))
    source = builder.operand(builder.read(node.source), NHWC, shape)
    linear, last = _absorb(builder, node, linear.then(1, _bias(node, len(linear.steps))), axis=1)
    grid = builder.output_grid(last.result)
    operator = Conv(_filters(linear, source, grid), window_of(node, weights.shape[2:])[0], groups)
    builder.compute(last, operator, [source], NHWC, grid, image_shape(node.result))


def conv_transpose(builder: Builder, node: Node) -> None:
    weights, groups = node.operand(1), node.attributes.get("group", 1)
    shape, filters = image_shape(node.source), image_shape(weights)
    window, _ = window_of(node, weights.shape[2:])
    if groups != 1 or window.dilation != (1, 1):
        raise Unsupported("with groups or dilation")
    if filters[0] != shape[1]:
        raise Malformed(f"has filters {list(weights.shape)} for {shape[1]} channels")
    linear = _weights(Codes(*(array.reshape(filters).transpose(1, 2, 3, 0) for array in _codes(weights))))
    source = builder.operand(builder.read(node.source), NHWC, shape)
    linear, last = _absorb(builder, node, linear.then(1, _bias(node, len(linear.steps))), axis=1)
    grid = builder.output_grid(last.result)
    operator = TransposeConv(_filters(linear, source, grid), window)
    builder.compute(last, operator, [source], NHWC, grid, image_shape(node.result))


def dense(builder: Builder, node: Node) -> None:
    """Gemm and MatMul."""
    attributes, weights = node.attributes, node.operand(1)
    codes = _codes(weights)
    if weights.rank != 2:
        raise Unsupported(f"with weights of rank {weights.rank}")
    linear = _weights(Codes(*((a if attributes.get("transB") else a.T)[:, None, None, :] for a in codes)))
    channels, _, _, depth = linear.steps.shape
    linear = linear.then(attributes.get("alpha", 1.0), attributes.get("beta", 1.0) * _bias(node, channels))

    lazy = builder.read(node.source)
    lazy = builder.transposed(lazy, (1, 0)) if attributes.get("transA") else lazy
    if lazy.offsets.shape[-1] != depth:
        raise Malformed(f"has weights {list(weights.shape)} for the input {list(node.source.shape)}")
    rows = lazy.offsets.reshape(-1, depth)
    columns = np.argsort(rows[0])
    if layout.is_sequential(rows[:, columns]):  # As after the Flatten of an image. Reorder the weights, not the input.
        lazy, linear = replace(lazy, offsets=rows[:, columns]), replace(linear, steps=linear.steps[..., columns])
    source = builder.operand(lazy, (0, 1), rows.shape)
    linear, last = _absorb(builder, node, linear, axis=node.result.rank - 1)
    grid = builder.output_grid(last.result)
    builder.compute(last, Dense(_filters(linear, source, grid)), [source], (0, 1), grid, (len(rows), channels))


def affine(builder: Builder, node: Node) -> None:
    """Compute `gain * x + shift` as a 1 by 1 depthwise convolution, so that the constants are not cut to 8 bits."""
    if (terms := _terms(node)) is None:
        raise Unsupported("by a tensor that is not constant" if node.operator == "Div" else "with these operands")
    gain, shift = terms
    last = node
    while (reader := builder.model.only_reader(last.result)) and (terms := _terms(reader)):
        gain, shift, last = gain * terms[0], shift * terms[0] + terms[1], reader
    gain, shift = np.broadcast_arrays(gain, shift)

    shape, lazy = node.result.shape, builder.read(node.variables[0])
    order = tuple(sorted(layout.cheapest_order(lazy.offsets.reshape(shape)), key=lambda axis: gain.shape[axis] > 1))
    gain, shift = gain.transpose(order).ravel(), shift.transpose(order).ravel()
    stored = builder.operand(lazy, order, shape)
    source = builder.view(stored, replace(stored, shape=(1, 1, stored.elements // len(gain), len(gain))))
    grid = builder.output_grid(last.result)
    # A weight of 127 makes the bias's scale as fine as it can be.
    filters = _filters(_Linear(np.full((len(gain), 1, 1, 1), 127), gain / 127, shift), source, grid)
    builder.compute(last, Conv(filters, Window(), len(gain)), [source], (0, 1, 2, 3), grid, source.shape)
    builder.lazy[last.result] = replace(builder.lazy[last.result], offsets=layout.offsets_of(shape, order))


def is_affine(node: Node) -> bool:
    return _terms(node) is not None


def _terms(node: Node) -> tuple[Array, Array] | None:
    """If a node computes `gain * x + shift` with constants, return those two in the rank of the result."""
    if node.operator not in ("Add", "BatchNormalization", "Div", "Mul", "Sub") or node.result.dtype != "float32":
        return None
    if len(node.variables) != 1 or node.variables[0].elements != node.result.elements or len(node.outputs) != 1:
        return None
    constants = [tensor.data.astype(np.float64) for tensor in node.inputs if tensor and tensor.data is not None]
    rank, comes_first = node.result.rank, node.variables[0] is node.source
    with np.errstate(all="ignore"):
        if node.operator == "BatchNormalization" and comes_first:
            gamma, beta, mean, variance = (array.reshape(-1, *[1] * (rank - 2)) for array in constants)
            gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
            terms = gain, beta - mean * gain
        elif node.operator == "Add":
            terms = 1, constants[0]
        elif node.operator == "Sub":
            terms = (1, -constants[0]) if comes_first else (-1, constants[0])
        elif node.operator == "Mul":
            terms = constants[0], 0
        elif node.operator == "Div" and comes_first:
            terms = 1 / constants[0], 0
        else:
            return None
    gain, shift = np.broadcast_arrays(*terms, np.empty((1,) * rank))[:2]
    return gain, shift


def _absorb(builder: Builder, node: Node, linear: _Linear, axis: int) -> tuple[_Linear, Node]:
    """Fold in each bias or batch norm that follows without rounding. The returned node has the last one's output."""
    last = node
    while (reader := builder.model.only_reader(last.result)) and (terms := _terms(reader)):
        if reader.result.shape != node.result.shape or terms[0].size != terms[0].shape[axis]:
            break
        linear, last = linear.then(terms[0].ravel(), terms[1].ravel()), reader
    return linear, replace(node, outputs=last.outputs)


def _codes(weights: Tensor) -> Codes:
    if weights.codes is None:
        raise Unsupported("with weights that are not constant" if weights.data is None else "with float weights")
    return weights.codes


def _weights(codes: Codes) -> _Linear:
    scales = codes.scales.reshape(len(codes.scales), -1).astype(np.float64)
    if (scales != scales[:, :1]).any():
        raise Unsupported("with weights that have neither one scale nor one for each output channel")
    return _Linear(codes.integers - codes.zero_points, scales[:, 0], np.zeros(len(scales)))


def _bias(node: Node, channels: int) -> Array:
    if (bias := node.optional(2)) is None:
        return np.zeros(channels)
    if bias.data is None or bias.elements not in (1, channels) or bias.elements != (1, *bias.shape)[-1]:
        raise Unsupported("with a bias that is not one constant for each channel")
    if codes := bias.codes:
        return np.ravel((codes.integers - codes.zero_points) * codes.scales.astype(np.float64))
    return bias.data.astype(np.float64).ravel()


def _filters(linear: _Linear, source: Value, grid: Grid) -> Filters:
    """Convert a layer for the kernels, which sum integers and then scale by a positive factor."""
    if not (np.isfinite(linear.scales).all() and np.isfinite(linear.bias).all()):
        raise Unsupported("with a constant that is not finite")
    steps = linear.steps.reshape(len(linear.steps), -1) * np.sign(linear.scales).astype(int)[:, None]
    factors, is_wide = np.abs(linear.scales) * source.scale / grid.scale, "int16" in (source.dtype, grid.dtype)
    if is_wide:  # A filter that cannot move its output would still force a slow rescaling on the whole layer.
        steps[span(source) * np.abs(steps).sum(axis=1) * factors < _NEGLIGIBLE_STEPS] = 0
    factors = np.where(steps.any(axis=1), factors, 2.0**-10)
    reach = float(span(source)) * np.abs(steps).sum(axis=1)
    saturating = reach + 2 * (grid.limits[1] - grid.limits[0] + 1) / factors
    bias = np.clip(linear.bias / grid.scale / factors, -saturating, saturating)
    most = reach + np.abs(bias)
    if reach.max() >= (2**45 if source.dtype == "int16" else 2**29):
        raise Unsupported("whose sums may overflow")
    if factors.max() >= 2**14 if is_wide else (most * factors).max() >= 2**29:
        raise Unsupported("whose rescaling may overflow")

    # Training can leave a channel with weights so small that its bias, at their scale, has too many bits. A coarser
    # scale makes room for the sum. The error that it adds is a tiny part of a quantisation step.
    excess = np.maximum(np.abs(bias) / 2**46, 2**-31 / factors) if is_wide else np.abs(bias) / 2**30
    coarser = np.maximum(np.ceil(excess), 1)
    bias_type = np.int64 if is_wide and (most * np.maximum(2 * factors, 1)).max() >= 2**31 - 1 else np.int32
    steps, bias, factors = np.rint(steps / coarser[:, None]), np.rint(bias / coarser), factors * coarser

    low, high = steps.min(axis=1), steps.max(axis=1)
    if (high - low > 255).any():
        raise Unsupported("with weights of more than 8 bits")
    zero_points = np.clip(0, -128 - low, 127 - high).astype(int)
    weights = (steps + zero_points[:, None]).astype(np.int8).reshape(linear.steps.shape)
    # onnxruntime rounds once. TFLite's second rounding would change a few results in each thousand by 1.
    return Filters(
        weights, bias.astype(bias_type), grid.limits, _one_or_all(factors), _one_or_all(zero_points), rounds_once=True
    )


def _one_or_all(numbers: Array) -> tuple[Any, ...]:
    return tuple((numbers[:1] if (numbers == numbers[0]).all() else numbers).tolist())
