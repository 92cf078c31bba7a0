"""Micro-kernels for a Cortex-M0 or M0+. Any other Cortex-M runs them too.

The instructions are those of the Armv6-M Architecture Reference Manual (DDI 0419), chapter A6. Most take only r0 to r7.
MULS overwrites an operand, and gives only the lower word of the product.
"""

from build_rules.compiler.kernels.banded.floats import Floats
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.cortex_m.portable import SmallTile
from build_rules.compiler.micro_kernels.cortex_m0.dot import Dot
from build_rules.compiler.micro_kernels.cortex_m0.products import MOST_UNROLLED_PRODUCTS, Products, Sliding


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    if operands.source == "float32":
        return Floats
    if operands.is_wide:
        return SmallTile
    if geometry.is_depthwise:
        return Sliding if geometry.taps <= MOST_UNROLLED_PRODUCTS else Products
    return Dot if Dot.suits(geometry, operands) else Products
