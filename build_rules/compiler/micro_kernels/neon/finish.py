"""How 8 sums become 8 outputs, rounded as kernels/fixed_point.py rounds them."""

from collections.abc import Sequence

import numpy as np

from build_rules.compiler.graph import Array, Clamp, Value
from build_rules.compiler.integers import Multiplier, as_int8
from build_rules.compiler.kernels.kernel import CFunction

# If an output does not saturate, its product can lie half way between two only with a mantissa that this divides.
_MANTISSA_FOR_A_TIE = 2**21


def scales_of(bias: Array, multipliers: Sequence[Multiplier], *, once: bool) -> Array:
    """A row for each channel, with the four fields of `Scales` in support.c.j2."""
    mantissas, exponents = np.array(multipliers).T
    left = np.maximum(exponents + once, 0)  # To round once, the shift to the right must do the rounding.
    return np.column_stack(np.broadcast_arrays(bias, mantissas, exponents - left, left)).astype(np.int32)


def form_of(multipliers: Sequence[Multiplier], *, once: bool, is_rectified: bool) -> str:
    """The flags for `rescaled` in support.c.j2. With a ReLU, it does not matter how negative sums round."""
    may_tie = not once or any(each.mantissa % _MANTISSA_FOR_A_TIE == 0 for each in multipliers if each.mantissa)
    flags = {
        "ONCE" if once else "TWICE": True,
        "LIFTED": any(each.exponent >= 0 for each in multipliers),
        "SIGNED": may_tie and not is_rectified,
    }
    return " | ".join(flag for flag, is_set in flags.items() if is_set)


def finishing_function(
    multipliers: Sequence[Multiplier], clamp: Clamp, result: Value, count: int, *, once: bool = False
) -> CFunction:
    """A function that stores the first `count` of its outputs."""
    values = {
        "form": form_of(multipliers, once=once, is_rectified=clamp[0] >= result.zero_point),
        "zero": as_int8(result.zero_point, result),
        "low": as_int8(clamp[0], result),
        "high": as_int8(clamp[1], result),
        "dtype": result.dtype,
        "count": count,
    }
    return CFunction.of("neon/finish", values, writes=())
