"""The factors by which quantised sums and products of tensors are rescaled.

The portable kernels, the vector units and the passes that repeat their arithmetic all take them from here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from build_rules.compiler.graph import Layer, Precision
from build_rules.compiler.integers import Multiplier

# An operand of an add is shifted left by this many bits before it is brought to the common scale.
ADD_FRACTION_BITS = 20
_INT16_FRACTION_BITS = 15


class CommonScale(NamedTuple):
    """Each input, less its zero point, is multiplied by its gain and then by its factor. It then has this scale."""

    gains: tuple[int, ...]
    factors: tuple[float, ...]
    scale: float

    @classmethod
    def of(cls, layer: Layer, bits: Sequence[int] = ()) -> "CommonScale":
        """`bits` has each input's left shift, by default that of an add. Source: micro/kernels/add_common.cc."""
        bits = bits or [_INT16_FRACTION_BITS if x.dtype == "int16" else ADD_FRACTION_BITS for x in layer.inputs]
        shifted = [x.scale / 2**shift for x, shift in zip(layer.inputs, bits, strict=True)]
        scale = 2 * max(shifted)
        return cls(tuple(2**shift for shift in bits), tuple(each / scale for each in shifted), scale)

    @property
    def multipliers(self) -> list[Multiplier]:
        return list(map(Multiplier.of, self.factors))


def product_factor(layer: Layer, precision: Precision) -> float:
    """The factor from the product of a layer's two inputs to its output."""
    first, second, result = np.array([value.scale for value in (*layer.inputs, *layer.outputs)], precision)
    return float(first * second / result)
