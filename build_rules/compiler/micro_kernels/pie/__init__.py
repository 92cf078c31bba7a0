"""Micro-kernels for the ESP32-S3's vector unit (PIE)."""

from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.micro_kernels import xtensa


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    return xtensa.choose(geometry, operands)
