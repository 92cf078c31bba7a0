"""Micro-kernels for the ESP32-S3's vector unit (PIE). Layers that it cannot compute exactly get the ESP32's."""

from build_rules.compiler.graph import Layer
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.table import KernelSpec
from build_rules.compiler.kernels.vector_layers import vector_spec
from build_rules.compiler.micro_kernels import xtensa
from build_rules.compiler.micro_kernels.pie import add, multiply, pool
from build_rules.compiler.micro_kernels.pie.depthwise import MOST_TAPS, Depthwise
from build_rules.compiler.micro_kernels.pie.dot import Dot
from build_rules.compiler.micro_kernels.pie.scaling import scaling_for


def choose(geometry: Geometry, operands: Operands) -> type[MicroKernel]:
    if geometry.is_depthwise and geometry.channels == 1:
        if geometry.taps <= MOST_TAPS and scaling_for(operands, Depthwise.low_bits):
            return Depthwise
    elif Dot.is_worth_it(geometry) and (scaling := scaling_for(operands, Dot.low_bits)) and scaling.has_int8_weights:
        return Dot
    return xtensa.choose(geometry, operands)


def replacement(layer: Layer) -> KernelSpec | None:
    return vector_spec(layer, add.add_function, multiply.multiply_function, pool.window_function)
