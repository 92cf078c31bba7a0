"""The exponential as plain arithmetic, which LLVM can vectorise. Otherwise it calls `expf` once for each lane."""

import math
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from build_rules.compiler.kernels.kernel import Expr

_LEAST, _GREATEST = -104.0, 89.0  # Beyond these the result is 0 or infinite.
_LN2_HIGH = 355 / 512  # The top bits of ln 2. They are so few that its multiples are exact.
_DEGREE = 7  # Of the Taylor series, whose next term is under 1e-8 of the result.


def inline_exponentials(function: Any) -> Any:
    def replace(call: Any) -> Any:
        name = getattr(call.op, "name", "")
        if name not in ("tirx.exp", "tirx.sigmoid") or str(call.ty) != "float32":
            return call
        (x,) = call.args
        return _let(x, _exp) if name == "tirx.exp" else _float(1) / (_float(1) + _let(-x, _exp))

    return function.with_body(tvm_ffi.structural_map(function.body, [(tvm.ir.Call, replace)]))


def _exp(x: Expr) -> Expr:
    """e^x is 2^n * e^r, where r = x - n * ln 2 is small. A NaN is kept out of n, and passes through r."""
    capped = tirx.Select(x > _GREATEST, _float(_GREATEST), x)
    for_n = tirx.Select(x > _LEAST, capped, _float(_LEAST))
    for_r = tirx.Select(x < _LEAST, _float(_LEAST), capped)

    def with_n(n: Expr) -> Expr:
        whole = n.astype("float32")
        r = for_r - whole * _float(_LN2_HIGH) - whole * _float(math.log(2) - _LN2_HIGH)
        # In two steps, since 2^n itself may be too large or too small for a normal float.
        return _let(r, _series) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))

    # A cast drops the fraction, which rounds down only while the number is positive.
    return _let((for_n * _float(1 / math.log(2)) + _float(256.5)).astype("int32") - 256, with_n)


def _series(r: Expr) -> Expr:
    total = _float(1 / math.factorial(_DEGREE))
    for power in reversed(range(_DEGREE)):
        total = total * r + _float(1 / math.factorial(power))
    return total


def _power_of_two(n: Expr) -> Expr:
    return tirx.reinterpret("float32", (n + 127) << 23)


def _let(value: Expr, use: Callable[[Expr], Expr]) -> Expr:
    variable = tvm.ir.Var("shared", value.ty)
    return tirx.Let(variable, value, use(variable))


def _float(number: float) -> Expr:
    return tirx.const(number, "float32")
