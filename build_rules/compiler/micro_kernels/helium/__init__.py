"""Micro-kernels for Helium, the vector unit of a Cortex-M55, M85 or M52. It has eight registers of 16 bytes.

The instructions' operands and ranges are those of the Armv8-M Architecture Reference Manual (DDI 0553), chapter C2.
"""

from build_rules.compiler.graph import Layer
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.table import KernelSpec
from build_rules.compiler.kernels.vector_layers import Pooling, vector_spec
from build_rules.compiler.micro_kernels import cortex_m
from build_rules.compiler.micro_kernels.helium.base import suits
from build_rules.compiler.micro_kernels.helium.dots import Dots
from build_rules.compiler.micro_kernels.helium.elementwise import adding_function, multiplying_function
from build_rules.compiler.micro_kernels.helium.lanes import Lanes
from build_rules.compiler.micro_kernels.helium.listing import LANES


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    """These cores also have the DSP extension, whose micro-kernels take the other layers."""
    if suits(operands) and not geometry.is_depthwise:
        return Dots
    if suits(operands) and geometry.channels == 1 and not geometry.channels_first:
        return Lanes
    return cortex_m.choose(geometry, operands)


def replacement(layer: Layer) -> KernelSpec | None:
    return vector_spec(layer, adding_function, multiplying_function, _window_function)


def _window_function(layer: Layer, pooling: Pooling) -> CFunction | None:
    return CFunction.of("helium/pool", pooling.values, writes=(1,)) if pooling.together >= LANES else None
