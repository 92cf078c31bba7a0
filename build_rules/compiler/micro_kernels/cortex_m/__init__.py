"""Micro-kernels for a Cortex-M with the DSP extension, whose SMLAD adds two products of int16 in one cycle.

The instructions' operands and ranges are those of the Armv7-M Architecture Reference Manual (DDI 0403), chapter A7.
"""

from build_rules.compiler.kernels.banded.floats import Floats
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.cortex_m.depthwise import Depthwise
from build_rules.compiler.micro_kernels.cortex_m.dual import Dual
from build_rules.compiler.micro_kernels.cortex_m.portable import SmallTile


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    if operands.source == "float32":
        return Floats
    if operands.is_wide:
        return SmallTile
    if geometry.is_depthwise:
        return Depthwise
    return SmallTile if operands.has_zero_points else Dual
