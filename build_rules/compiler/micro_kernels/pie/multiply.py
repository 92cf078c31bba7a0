"""The product of two int8 tensors. Eight products at a time are rescaled as a depthwise layer's sums are."""

import numpy as np

from build_rules.compiler.graph import Filters, Layer, Multiply
from build_rules.compiler.integers import integer_bounds
from build_rules.compiler.kernels.banded.vector import alignment_of
from build_rules.compiler.kernels.factors import product_factor
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.pie.listing import Constants, Listing
from build_rules.compiler.micro_kernels.pie.scaling import FOR_CONSTANTS, HIGH, LANES, LOW, SIGN, Scaling, scaling_of

_LOW_BITS = 15
_FACTORS = 4, 5  # The vector registers of the inputs, less their zero points.
_WIDEST_WEIGHT = 513  # Its products with an int8 span those of any two such inputs.


def multiply_function(layer: Layer) -> CFunction | None:
    """A function of both inputs, the output and their length. None if the factor is about 1/2 or more."""
    operator, (result,), values = layer.operator, layer.outputs, (*layer.inputs, *layer.outputs)
    assert isinstance(operator, Multiply)
    factor = product_factor(layer, operator.precision)
    filters = Filters(np.full((LANES, 1, 1, 1), _WIDEST_WEIGHT), np.zeros(LANES, np.int32), operator.clamp, (factor,))
    scaling = scaling_of(filters, 0, result.zero_point, integer_bounds(operator.clamp), _LOW_BITS)
    if not scaling or scaling.lift or any(alignment_of(value) % LANES for value in values):
        return None
    offsets = tuple(-source.zero_point for source in layer.inputs)
    constants = (-(2**15), *offsets, *scaling.table(1, LANES)[0, :, 0].tolist())
    form = {"constants": constants, "offsets": offsets, "shift": scaling.shift} | scaling.values()
    return CFunction.of("pie/multiply", form | _listing(scaling, len(constants) - 1), writes=(2,))


def _listing(scaling: Scaling, vectors: int) -> dict[str, tuple[str, ...]]:
    code = Listing()
    code.add("ee.vld.128.ip", SIGN, "w", 16)
    with code.loop("count"):
        constants = Constants(code, "w", vectors, FOR_CONSTANTS, back=vectors)
        for register, pointer in zip(_FACTORS, "ab", strict=True):
            code.add("ee.vld.l.64.ip", register, pointer, LANES)
            constants.prepare()
            code.add("ee.zero.q", HIGH)
            code.add("ee.vcmp.lt.s8", HIGH, register, HIGH)
            code.add("ee.vzip.8", register, HIGH)
            constants.apply("ee.vadds.s16", register, register)
        # Reading the high part shifts the low part out, so the product is made twice.
        for part, shift in ((HIGH, "fifteen"), (LOW, "zero")):
            code.add("ee.zero.qacc")
            code.add("ee.vmulas.s16.qacc", *_FACTORS)
            if part == LOW:
                code.add("ee.vmulas.s16.qacc", HIGH, SIGN)
            code.add("ee.srcmb.s16.qacc", part, shift)
        scaling.start(code, constants)
        scaling.finish(code, constants, LANES)
    return code.values()
