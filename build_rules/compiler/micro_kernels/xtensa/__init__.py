"""Micro-kernels for the ESP32's Xtensa LX6, which has a MAC16 unit, an FPU and zero-overhead loops."""

from build_rules.compiler.graph import Filters
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.xtensa.fpu import FpuFloats
from build_rules.compiler.micro_kernels.xtensa.mac16 import Dot, Stream, Window


def choose(geometry: Geometry, filters: Filters) -> type[MicroKernel]:
    if filters.weights.dtype == "float32":
        return FpuFloats
    if geometry.is_depthwise:
        return Window
    is_dense = geometry.result == geometry.window.size == (1, 1)
    return Stream if is_dense and not any(filters.zero_points) else Dot
