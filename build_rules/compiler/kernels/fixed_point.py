"""Multiplication by a real factor in integers, rounded exactly as TFLite Micro rounds it.

Here and in the other kernels, a source's path is relative to tensorflow/lite/ in the tflite-micro repository. As of
August 2026, many of those files divide scales in single precision. The tflite-micro wheel that we require uses doubles.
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


def scale_wide(value: Expr, factor: float) -> Expr:
    """Scale an int64 below 2^47 to an int32. The factor must be below 2^14, and keeps only 15 bits.

    Source: the 64-bit MultiplyByQuantizedMultiplier in kernels/internal/common.cc.
    """
    mantissa, exponent = Multiplier.of(factor)
    short, bits = min((mantissa + 2**15) >> 16, 2**15 - 1), 15 - exponent
    if not mantissa:  # TVM would fold a product with 0, and then miss the stage that computes `value`.
        short, bits = 1, 62
    return narrowed((value * wide(short) + wide(1 << (bits - 1))) >> wide(bits))


def wide(number: int) -> Expr:
    return tirx.const(number, "int64")


def narrowed(value: Expr) -> Expr:
    """An int64 as an int32. It saturates early enough that a zero point can still be added."""
    return tirx.max(tirx.min(value, wide(2**30)), wide(-(2**30))).astype("int32")


def round_shift_wide(value: Expr, bits: int) -> Expr:
    """`round_shift` for an int64."""
    return (value + (value >> wide(63)) + wide(1 << (bits - 1))) >> wide(bits) if bits else value


def over_root(value: Expr, square: Expr, mantissa: Expr, fraction_bits: int) -> Expr:
    """`value / sqrt(square)`, given the mantissa that the primitive `inverse_root` finds for `square`.

    Source: GetInvSqrtQuantizedMultiplierExp in kernels/internal/common.h.
    """
    pairs = (primitive("leading_zeros", tirx.max(square, 1)) - 1) >> 1
    return scale(value, mantissa, tirx.min(pairs - 12, 0) + fraction_bits)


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
