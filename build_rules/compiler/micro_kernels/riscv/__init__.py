"""Micro-kernels for RISC-V with the M extension. They suit any core with 32 registers and a fast multiply."""

from build_rules.compiler.kernels.banded.floats import Floats
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.riscv.tiles import Paired, Sliding, Tile


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    if operands.source == "float32":
        return Floats
    if geometry.is_depthwise and not operands.is_wide:
        return Sliding
    return Tile if geometry.result == (1, 1) or operands.has_zero_points or operands.source == "int16" else Paired
