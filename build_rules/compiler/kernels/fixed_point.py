"""Multiplication by a real factor in integers, rounded exactly as TFLite Micro rounds it.

Here and in the other kernels, a source's path is relative to tensorflow/lite/ in the tflite-micro repository.
"""

from tvm import tirx

from build_rules.compiler.graph import Clamp, Value
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.kernels.kernel import Expr


def primitive(name: str, *arguments: Expr) -> Expr:
    """A call of one of the int32 functions that c/templates/support.c.j2 defines."""
    return tirx.call_pure_extern("int32", name, *arguments)


def scale_down(value: Expr, mantissa: Expr, right_shift: Expr) -> Expr:
    """A shorter `scale`, for the negative exponent `-right_shift`. Nearly every layer can use it."""
    return primitive("round_shift", primitive("multiply_q31", value, mantissa), right_shift)


def scale(value: Expr, mantissa: Expr, exponent: Expr) -> Expr:
    """Source: the double-rounding MultiplyByQuantizedMultiplier in kernels/internal/common.cc."""
    return primitive("rescale", value, mantissa, exponent)


def scale_once(value: Expr, mantissa: Expr, exponent: Expr) -> Expr:
    """Source: the uint8 FullyConnected in kernels/internal/reference/fully_connected.h, which rounds a double."""
    return primitive("rescale_once", value, mantissa, exponent)


def scale_by(value: Expr, factor: float | Multiplier) -> Expr:
    mantissa, exponent = factor if isinstance(factor, Multiplier) else Multiplier.of(factor)
    return scale_down(value, mantissa, -exponent) if exponent < 0 else scale(value, mantissa, exponent)


def saturate(value: Expr, zero_point: int, clamp: Clamp, dtype: str) -> Expr:
    """Add the zero point to an int32, and narrow it to the output's type."""
    return primitive("clamp", value + zero_point, int(clamp[0]), int(clamp[1])).astype(dtype)


def centred(element: Expr, source: Value) -> Expr:
    return element.astype("int32") - source.zero_point


def requantize(element: Expr, source: Value, result: Value, clamp: Clamp | None = None) -> Expr:
    """Source: kernels/internal/reference/requantize.h."""
    steps = centred(element, source)
    scaled = steps if source.scale == result.scale else scale_by(steps, source.scale / result.scale)
    return saturate(scaled, result.zero_point, clamp or limits(result.dtype), result.dtype)
