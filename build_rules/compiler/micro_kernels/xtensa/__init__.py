"""Micro-kernels for the ESP32's Xtensa LX6, which has a MAC16 unit, an FPU and zero-overhead loops."""

from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels.xtensa.dot import Dot
from build_rules.compiler.micro_kernels.xtensa.fpu import FpuFloats
from build_rules.compiler.micro_kernels.xtensa.stream import Stream
from build_rules.compiler.micro_kernels.xtensa.window import Window


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    if operands.source == "float32":
        return FpuFloats
    if geometry.is_depthwise and not operands.is_wide:
        return Window
    is_dense = geometry.result == geometry.window.size == (1, 1)
    return Stream if is_dense and not operands.has_zero_points else Dot
