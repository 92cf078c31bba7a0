"""Cheap estimates of a layer's cycles, from its sizes alone, for choosing among plans.

The estimates that users see come from running the firmware instead: see platforms/timing/.
"""

import math

from build_rules.compiler import graph
from build_rules.compiler.graph import Filtering, Layer
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.cost import banded_cycles
from build_rules.compiler.kernels.conv import micro_kernel
from build_rules.compiler.kernels.table import tilings_for
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.macs import multiply_accumulates, weight_bytes
from build_rules.compiler.walk import unfused

# Rough counts of instructions: for a product without a micro-kernel, and for an element of a layer's largest tensor.
_FOR_A_PRODUCT = 4
_FOR_AN_ELEMENT: dict[type, int] = {graph.Reshape: 0, graph.Copy: 1, graph.Pad: 4, graph.Lookup: 6, graph.Reduce: 6}
_FOR_ANY_OTHER_ELEMENT = 20


def flash_cycles(size: int, isa: Isa) -> float:
    """The cycles that the CPU waits to read `size` bytes of weights that are not in the cache."""
    return isa.costs.flash_byte_cycles * size


def layer_cycles(layer: Layer, isa: Isa, tiling: Tiling | None) -> float:
    """The cycles of one call, with reading its weights from flash. A `tiling` of None stands for the default."""
    first, followers = unfused(layer)
    operator = first.operator
    instructions = sum(map(_instructions, followers))
    size = weight_bytes(layer)
    if isinstance(operator, graph.Conv | graph.Dense) and (tiling := tiling or tilings_for(layer, isa)[0]).band:
        micro = micro_kernel(first, isa, tiling)
        once = flash_cycles(size, isa) if size <= isa.cached_bytes else 0
        return micro.geometry.batch * banded_cycles(micro, size, isa) + once + isa.costs.loop_cycles * instructions
    return isa.costs.loop_cycles * (instructions + _instructions(first)) + flash_cycles(size, isa)


def _instructions(layer: Layer) -> int:
    operator, result = layer.operator, layer.outputs[0]
    if isinstance(operator, Filtering):
        return _FOR_A_PRODUCT * multiply_accumulates(layer) + _FOR_ANY_OTHER_ELEMENT * result.elements
    if isinstance(operator, graph.Pool):
        return result.elements * (_FOR_A_PRODUCT * math.prod(operator.window.size) + _FOR_ANY_OTHER_ELEMENT)
    elements = max(value.elements for value in (*layer.inputs, *layer.outputs))
    return elements * _FOR_AN_ELEMENT.get(type(operator), _FOR_ANY_OTHER_ELEMENT)
