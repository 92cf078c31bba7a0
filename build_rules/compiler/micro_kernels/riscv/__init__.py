"""Micro-kernels for RISC-V with the M extension. They suit any core with 32 registers and a fast multiply."""

from build_rules.compiler.graph import Filters
from build_rules.compiler.kernels.banded.floats import Floats
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.riscv.tiles import Paired, Sliding, Tile


def choose(geometry: Geometry, filters: Filters) -> type[MicroKernel]:
    if filters.weights.dtype == "float32":
        return Floats
    if geometry.is_depthwise:
        return Sliding
    return Tile if geometry.result == (1, 1) or any(filters.zero_points) else Paired
