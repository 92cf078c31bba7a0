"""Let a layer with filters read the int8 tensor from which its int16 input was made.

An int16 layer of TFLite reads only int16, so a mixed model has a QUANTIZE before it. Without that copy, the layer needs
less RAM, and takes the faster micro-kernel.
"""

import math
from dataclasses import replace

import numpy as np

from build_rules.compiler.graph import Convert, Filtering, Graph, Layer, Value
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.walk import unstable_values, with_layers
from build_rules.project.schema import Preference

_MOST_FACTOR = 2**13  # Of c/templates/micro/rescale_wide.c.j2, with room for the mantissa's rounding.


def read_narrow(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    unstable = unstable_values(graph)
    sources = {
        layer.outputs[0]: layer.inputs[0]
        for layer in graph.layers
        if isinstance(layer.operator, Convert) and _is_shift(*layer.inputs, *layer.outputs)
        if layer.inputs[0] not in unstable
    }
    layers = [_narrowed(layer, sources) or layer for layer in graph.layers]
    unread = sources.keys() - {*graph.outputs, *(value for layer in layers for value in layer.inputs)}
    return with_layers(graph, layers, without=unread)


def _is_shift(narrow: Value, wide: Value) -> bool:
    """Whether the conversion multiplies by a power of two, and neither rounds nor saturates."""
    if (narrow.dtype, wide.dtype, wide.zero_point) != ("int8", "int16", 0):
        return False
    gain, (low, high) = narrow.scale / wide.scale, (limit - narrow.zero_point for limit in limits("int8"))
    return math.frexp(gain)[0] == 0.5 and gain >= 1 and low * gain >= -(2**15) and high * gain < 2**15


def _narrowed(layer: Layer, sources: dict[Value, Value]) -> Layer | None:
    """The rescaling of an int64 bias rounds once. So the gain can move from the sums to the factor."""
    operator = layer.operator
    if not isinstance(operator, Filtering) or layer.inputs[0] not in sources:
        return None
    filters, source = operator.filters, sources[layer.inputs[0]]
    gain = round(source.scale / layer.inputs[0].scale)
    if filters.bias.dtype != np.int64 or (filters.bias % gain).any() or max(filters.factors) * gain >= _MOST_FACTOR:
        return None
    if filters.weights[0].size * 255**2 >= 2**31:  # The products of an int8 are added up in 32 bits.
        return None
    factors = tuple(factor * gain if Multiplier.of(factor).mantissa else 0.0 for factor in filters.factors)
    filters = replace(filters, bias=filters.bias // gain, factors=factors)
    return replace(layer, operator=replace(operator, filters=filters), inputs=(source,))
