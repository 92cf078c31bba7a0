"""TFLite operators that have integer weights. Cited paths are under tensorflow/lite/ in tflite-micro."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tflite

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    activation,
    check_factor,
    check_storage,
    check_symmetric,
    fused_clamp,
    layer,
    operand,
    optional,
    result,
    setting,
    shaped,
    window,
)
from build_rules.compiler.graph import QUANTISED, Array, Conv, Dense, Filters, Layer, TransposeConv
from build_rules.compiler.integers import Multiplier

_SOURCES = (*QUANTISED, "float32")
_TAKE_REAL_INTEGERS = ("DEQUANTIZE", "CAST", "IF", "WHILE", "custom")  # Their integers are not weights.
# The limits of the int64 MultiplyByQuantizedMultiplier in kernels/internal/common.cc.
_MOST_WIDE_FACTOR = 2**7
_MOST_WIDE_SUM = 2**47


class Weights(NamedTuple):
    data: Array
    scales: tuple[float, ...]
    zero_point: int


def with_byte_weights(node: Node) -> list[Layer] | None:
    """Translate a "dynamic-range" layer, whose activations are float32, so that its weights stay int8.

    Return None for any other node. LiteRT rounds the input of such a layer to 8 bits. These layers do not.
    """
    translate = {"CONV_2D": conv, "DEPTHWISE_CONV_2D": depthwise, "FULLY_CONNECTED": dense}.get(node.operator)
    if translate is None or [tensor and tensor.dtype for tensor in node.inputs[:2]] != ["float32", "int8"]:
        return None
    try:
        check_storage(node)
        return translate(node)
    except Unsupported:
        return None  # It may still run with its weights expanded to floats.


def with_signed_weights(node: Node) -> Node:
    """TensorFlow 1 wrote the int8 weights of a float layer under the type uint8. Give them their real type.

    Source: EvalHybrid in LiteRT's kernels/fully_connected.cc and kernels/conv.cc, which read such bytes as int8.
    """

    def signed(tensor: Tensor | None) -> Tensor | None:
        if tensor and tensor.dtype == "uint8" and tensor.is_quantised and tensor.data is not None:
            return replace(tensor, dtype="int8", data=tensor.data.view(np.int8), zero_points=())
        return tensor

    if node.operator.startswith(_TAKE_REAL_INTEGERS) or {y.dtype for y in node.outputs} != {"float32"}:
        return node
    return replace(node, inputs=tuple(map(signed, node.inputs)))


def conv(node: Node) -> list[Layer]:
    source = operand(node, 0, _SOURCES, rank=4)
    weights = weights_of(node, 1, source, rank=4)
    groups, rest = divmod(source.shape[3], weights.data.shape[3])
    if rest or len(weights.data) % groups:
        raise Malformed(f"has filters {list(weights.data.shape)} for an input of {source.shape[3]} channels")
    return _convolution(node, source, weights, groups)


def depthwise(node: Node) -> list[Layer]:
    source = operand(node, 0, _SOURCES, rank=4)
    weights = weights_of(node, 1, source, rank=4, channel_axis=3)
    shape = weights.data.shape
    if shape[0] != 1 or shape[3] != source.shape[3] * node.options.get("DepthMultiplier", 0):
        raise Malformed(f"has filters {list(shape)} that do not suit its input and depth multiplier")
    return _convolution(node, source, weights._replace(data=weights.data.transpose(3, 1, 2, 0)), source.shape[3])


def _convolution(node: Node, source: Tensor, weights: Weights, groups: int) -> list[Layer]:
    slide, size = window(node, source.shape, weights.data.shape[1:3])
    output = result(node, [source.dtype], (source.shape[0], *size, len(weights.data)))
    return layer(node, Conv(_filters(node, source, weights, output), slide, groups), source)


def transpose_conv(node: Node) -> list[Layer]:
    """Source: micro/kernels/transpose_conv.cc. The padding is that of the convolution from the output to the input."""
    source = operand(node, 2, rank=4)
    weights = weights_of(node, 1, source, rank=4)
    output = result(node, [source.dtype], tuple(setting(node, 0, "an output shape", count=4)))
    channels, height, width, depth = weights.data.shape
    if (source.shape[0], channels, depth) != (output.shape[0], output.shape[3], source.shape[3]):
        raise Malformed(f"cannot take {source.value} to {output.value} with filters {list(weights.data.shape)}")
    slide, _ = window(node, output.shape, (height, width))
    return layer(node, TransposeConv(_filters(node, source, weights, output, bias_position=3), slide), source)


def dense(node: Node) -> list[Layer]:
    source = operand(node, 0, _SOURCES)
    output, weights = result(node, [source.dtype]), weights_of(node, 1, source, rank=2)
    channels, depth = weights.data.shape
    if output.is_free:
        rows = source.shape[:-1] if node.options.get("KeepNumDims") else (math.prod(source.shape) // depth,)
        shaped(output, (*rows, channels))
    if output.shape[-1:] != (channels,) or math.prod(output.shape[:-1]) * depth != math.prod(source.shape):
        raise Malformed(f"cannot take {list(source.shape)} to {list(output.shape)} with weights {[channels, depth]}")
    filters = _filters(node, source, weights._replace(data=weights.data.reshape(channels, 1, 1, depth)), output)
    return layer(node, Dense(filters), source)


def weights_of(node: Node, position: int, source: Tensor, rank: int, channel_axis: int = 0) -> Weights:
    tensor = optional(node, position)
    if tensor is None or len(tensor.shape) != rank or 0 in tensor.shape:
        raise Malformed(f"has no weights of rank {rank}")
    if tensor.dtype != ("uint8" if source.dtype == "uint8" else "int8"):
        raise Unsupported(f"with {tensor.dtype} weights for {source.dtype} input")
    if tensor.data is None:
        raise Unsupported("with weights that are not constant")
    if tensor.dtype == "int8" and any(tensor.zero_points):
        raise Unsupported("with int8 weights whose zero point is not 0")
    if tensor.dtype == "uint8" and (len(tensor.scales) != 1 or not 0 <= tensor.value.zero_point <= 255):
        raise Unsupported("with uint8 weights that do not have one scale and one zero point from 0 to 255")
    per_channel = len(tensor.scales) == tensor.shape[channel_axis] and tensor.channel_axis == channel_axis
    if not (len(tensor.scales) == 1 or per_channel):
        raise Unsupported("with weights that have neither one scale nor one for each output channel")
    if not all(0 <= scale < math.inf for scale in tensor.scales):
        raise Malformed("has a weight scale that is negative or not finite")
    return Weights(tensor.data, tensor.scales, tensor.value.zero_point)


def bias_of(node: Node, position: int, channels: int, dtypes: Sequence[str] = ("int32",)) -> Array:
    """A bias that is left out is zeros of the first dtype."""
    bias = optional(node, position)
    if bias is None:
        return np.zeros(channels, dtypes[0])
    if bias.dtype not in dtypes or bias.data is None:
        raise Unsupported(f"with a bias that is not constant {' or '.join(dtypes)}")
    if bias.data.size != channels:
        raise Malformed(f"has {bias.data.size} biases for {channels} channels")
    return bias.data.ravel()


def _filters(node: Node, source: Tensor, weights: Weights, output: Tensor, bias_position: int = 2) -> Filters:
    if source.dtype == "float32":
        bias = bias_of(node, bias_position, len(weights.data), ["float32"])
        return Filters(weights.data, bias, activation(node), weights.scales)
    # Source: PopulateConvolutionQuantizationParams in kernels/kernel_util.cc. For a dense layer with one scale, that
    # file as of August 2026 rounds the product to single precision. The tflite-micro wheel that we require does not.
    products = [source.scales[0] * scale for scale in weights.scales]
    check_factor(max(products) / output.scales[0])
    # For uint8, LiteRT does round the product in a convolution. It scales a dense layer's sums in double precision.
    rounds_once = source.dtype == "uint8" and node.operator == "FULLY_CONNECTED"
    if source.dtype == "uint8" and not rounds_once:
        products = [float(np.float32(product)) for product in products]
    factors = tuple(product / output.scales[0] for product in products)
    if source.dtype == "int16":
        check_symmetric(node)
        bias = _bias_for_int16(node, bias_position, len(weights.data), factors)
    else:
        bias = bias_of(node, bias_position, len(weights.data))
    return Filters(weights.data, bias, fused_clamp(node, output), factors, (weights.zero_point,), rounds_once)


def _bias_for_int16(node: Node, position: int, channels: int, factors: Sequence[float]) -> Array:
    """The bias in the type of TFLite Micro's sums, which decides how they round. Source: each kernel in micro/kernels/.

    Its depthwise and transposed convolutions always have int64 sums.
    """
    if node.operator not in ("CONV_2D", "FULLY_CONNECTED"):
        bias = bias_of(node, position, channels, ("int64", "int32", "int16")).astype(np.int64)
    elif node.options.get("QuantizedBiasType") == tflite.TensorType.INT32:
        bias = bias_of(node, position, channels, ("int32", "int64"))
    else:
        bias = bias_of(node, position, channels, ("int64", "int32"))
    if bias.dtype == np.int64:
        if max(factors) >= _MOST_WIDE_FACTOR:
            raise Unsupported("with an output scale hundreds of times finer than its input's")
        pairs = zip(bias.tolist(), np.broadcast_to(factors, channels), strict=True)
        if any(abs(offset) >= _MOST_WIDE_SUM and Multiplier.of(factor).mantissa for offset, factor in pairs):
            raise Unsupported("with a bias of more than 48 bits")
    return bias
