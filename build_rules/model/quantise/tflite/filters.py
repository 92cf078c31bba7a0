"""The weights and the geometry of TFLite's convolutions and dense layers, in the recipe's terms."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.quantise.network import Filters
from build_rules.model.quantise.tflite.graph import ACTIVATION, Operator, constant, runner
from build_rules.model.quantise.tflite.operators import CHANNEL_AXES
from build_rules.model.samples.values import Array


def weights_of(layer: Operator) -> tuple[Array, Array]:
    """Return the weights, with the output channels first, and the bias."""
    weights, bias = layer.inputs[1].data, layer.inputs[-1].data
    assert weights is not None
    assert bias is not None
    return weights.swapaxes(0, CHANNEL_AXES[layer.name]), bias.ravel()


def with_weights(layer: Operator, weights: Array, bias: Array) -> Operator:
    """The arrays are arranged as `weights_of` gives them."""
    arrays = weights.swapaxes(0, CHANNEL_AXES[layer.name]), bias
    return replace(layer, inputs=(layer.inputs[0], *(constant("", array.astype(np.float32)) for array in arrays)))


def filters_of(layer: Operator) -> Filters | None:
    if layer.name not in CHANNEL_AXES or layer.name == "TRANSPOSE_CONV" or layer.stays_float:
        return None
    weights, bias = weights_of(layer)
    plain = layer.with_options(fusedActivationFunction=ACTIVATION.NONE) if layer.activation else layer
    filters = Filters(weights, bias, lambda weights, bias: runner(with_weights(plain, weights, bias)))
    filters = replace(filters, mean_input=layer.mean_input)
    if layer.name == "FULLY_CONNECTED":
        channels, depth = weights.shape
        return replace(
            filters, view_input=lambda x: x.reshape(-1, depth), view_output=lambda y: y.reshape(-1, channels)
        )
    options, source, result = layer.options, layer.inputs[0].shape, layer.outputs[0].shape
    strides, dilations = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)

    def padding(axis: int) -> tuple[int, int]:
        """Source: TFLite's kernels/padding.h."""
        reach = (result[1 + axis] - 1) * strides[axis] + (weights.shape[1 + axis] - 1) * dilations[axis] + 1
        total = max(reach - source[1 + axis], 0) if options.padding == schema.Padding.SAME else 0
        return total // 2, total - total // 2

    groups = source[3] // weights.shape[3]
    return replace(filters, groups=groups, strides=strides, dilations=dilations, padding=(padding(0), padding(1)))
