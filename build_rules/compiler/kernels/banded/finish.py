"""Turn a filter's sums into outputs.

The first of `tables` is the "bias" with which the micro-kernel starts each sum. If it has one block, that serves all.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from build_rules.compiler.graph import Array, Filters, Value
from build_rules.compiler.integers import Multiplier, clamp, integer_bounds, limits
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.fixed_point import saturate, scale, scale_once
from build_rules.compiler.kernels.kernel import CFunction, Expr
from build_rules.compiler.kernels.nest import Buffer, Nest, address
from build_rules.compiler.kernels.sums import clamp_float
from build_rules.compiler.kernels.weights import centred_weights, multipliers_of, padded, totals_by_sign, weight_scales
from build_rules.compiler.kernels.wide import WideRescaling, is_wide

# The "short form" of rescaling is c/templates/micro/finish.c.j2. Within these limits it cannot overflow.
_MOST_SUM = 2**29
_MOST_SHIFT = 21
_MOST_OFFSET = 2**30  # Only the zero point of an int16 can reach this.
# If a mantissa's trailing zero bits and the output's bits are fewer than this, no product lies exactly half way between
# two outputs.
_BITS_FOR_A_TIE = 29


class Strided(NamedTuple):
    buffer: Buffer
    start: Expr
    stride: int

    def at(self, index: Expr) -> Expr:
        return self.start + index * self.stride


def _by_block(rows: Array, micro: MicroKernel) -> Array:
    groups = rows.reshape(micro.geometry.groups, micro.geometry.channels, -1)
    return padded(groups, 1, micro.tiling.channels).reshape(-1, groups.shape[2])


class FloatFinish:
    """For int8 weights, each row of `scales` is a filter's scale and its bias, which is added after scaling."""

    def __init__(self, filters: Filters, micro: MicroKernel) -> None:
        self._clamp = filters.clamp
        bias = filters.bias.astype(np.float32)
        self.tables = {"bias": _by_block(bias, micro)}
        if filters.factors:
            scales = _by_block(np.column_stack([weight_scales(filters), bias]), micro)
            self.tables = {"bias": np.zeros(micro.tiling.channels, np.float32), "scales": scales}

    def emit(
        self, nest: Nest, count: Expr, sums: Strided, tables: Mapping[str, Buffer], row: Expr, target: Strided
    ) -> None:
        with nest.loop("i", count) as i:
            total = sums.buffer[sums.at(i)]
            if "scales" in tables:
                total = total * tables["scales"][2 * row] + tables["scales"][2 * row + 1]
            nest.store(target.buffer, target.at(i), clamp_float(total, self._clamp))


class IntegerFinish:
    """Each row of `scales` is a mantissa and an exponent, or their short form. If all rows are equal, one is stored."""

    def __init__(self, filters: Filters, micro: MicroKernel, source: Value, result: Value, staged_zero: int) -> None:
        self._filters, self._result, self._micro = filters, result, micro
        self._clamp = integer_bounds(filters.clamp)
        # With a ReLU, it does not matter how negative sums round.
        self._is_rectified = self._clamp[0] >= result.zero_point
        bias = filters.bias.astype(np.int64)
        multipliers = multipliers_of(filters)

        gains, losses = totals_by_sign(centred_weights(filters))
        low, high = (limit - source.zero_point for limit in limits(source.dtype))
        least, most = bias + gains * low + losses * high, bias + gains * high + losses * low
        # A factor of 1/2 or more, as from int8 to int16, has small sums. Shifting those left first changes no result.
        self._lift = max(0, *(each.exponent + 1 for each in multipliers)) if filters.rounds_once else 0
        bounds = zip(least.tolist(), most.tolist(), strict=True)
        short = [self._short_form(multiplier, *sums) for multiplier, sums in zip(multipliers, bounds, strict=True)]
        self._is_short = None not in short
        rows = np.array(short if self._is_short else multipliers, np.int32)

        first = bias - staged_zero * (gains + losses) - micro.bias_offset
        is_shared = (rows == rows[0]).all()
        self._row_size = 0 if is_shared else rows.shape[1]
        scales = rows[:1] if is_shared else _by_block(rows, micro)
        self.tables = {"bias": _by_block(first.astype(np.int32), micro), "scales": scales}

    def _short_form(self, multiplier: Multiplier, least: int, most: int) -> tuple[int, int] | None:
        """Return the mantissa and `zero point << 8 | shift`, or None if the filter needs the general form."""
        mantissa, shift, once = multiplier.mantissa, self._lift - multiplier.exponent, self._filters.rounds_once
        if shift < 1:
            return None
        zeros = _BITS_FOR_A_TIE - 8 * self._result.element_bytes
        may_tie = once and not self._is_rectified and mantissa and mantissa % 2**zeros == 0
        offset = (2 * abs(self._result.zero_point) + 1) << shift
        fits = shift <= _MOST_SHIFT and max(-least, most) << self._lift < _MOST_SUM and offset < _MOST_OFFSET
        if fits and not may_tie:
            return mantissa, self._result.zero_point << 8 | shift
        # Training leaves some filters with a huge bias and a tiny factor. They give one output whatever the input.
        low, high = (self._output(multiplier, total) for total in (least, most))
        return (0, low << 8 | 1) if low == high and max(-least, most) < 2**31 else None

    def _output(self, multiplier: Multiplier, total: int) -> int:
        steps = multiplier.rescale(total, once=self._filters.rounds_once)
        return clamp(steps + self._result.zero_point, self._clamp)

    def emit(
        self, nest: Nest, count: Expr, sums: Strided, tables: Mapping[str, Buffer], row: Expr, target: Strided
    ) -> None:
        scales, at = tables["scales"], row * self._row_size
        if self._is_short:
            arguments = address(sums.buffer, sums.start), address(scales, at), address(target.buffer, target.start)
            nest.call(self._function(sums.stride, target.stride), *arguments, count)
            return
        rescale = scale_once if self._filters.rounds_once else scale
        with nest.loop("i", count) as i:
            scaled = rescale(sums.buffer[sums.at(i)], scales[at], scales[at + 1])
            result = saturate(scaled, self._result.zero_point, self._clamp, self._result.dtype)
            nest.store(target.buffer, target.at(i), result)

    def _function(self, sums_stride: int, stride: int) -> CFunction:
        once = self._filters.rounds_once
        values = {
            "dtype": self._result.dtype,
            "low": self._clamp[0],
            "high": self._clamp[1],
            "once": once,
            "lift": self._lift,
            "signed": not once and not self._is_rectified,
            "sums_stride": sums_stride,
            "stride": stride,
        }
        return self._micro.finishing_function(values)


class WideFinish:
    """Adds the bias, which takes 64 bits, only as it rescales. So a huge bias does not widen the sums."""

    def __init__(self, filters: Filters, micro: MicroKernel, result: Value, staged_zero: int) -> None:
        self._result, self._rescale = result, WideRescaling(filters)
        self._clamp = integer_bounds(filters.clamp)
        bias = self._rescale.bias - staged_zero * centred_weights(filters).sum(axis=(1, 2, 3), dtype=np.int64)
        multipliers = np.broadcast_to(self._rescale.multipliers, (len(bias), 2))
        # A mantissa of 0 gives the same outputs with any exponent.
        mantissas, exponents = multipliers[:, 0], np.where(multipliers[:, 0], multipliers[:, 1], -2)
        self._lift = lift = int(max(exponents.max() + 2, 0))  # As in IntegerFinish.
        largest = int(np.abs(centred_weights(filters)).sum(axis=(1, 2, 3), dtype=np.int64).max())
        largest *= 2**15 if micro.operands.source == "int16" else 2**8
        fits = not lift or (largest << lift < 2**31 and exponents.min() - lift >= -31)
        self._is_short = self._rescale.rounding == "short" and not micro.operands.is_wide and fits

        self.tables = {"bias": np.full(micro.tiling.channels, -micro.bias_offset).astype(np.int32)}
        if self._is_short:
            rows = list(map(self._short_form, bias.tolist(), mantissas.tolist(), exponents.tolist()))
            self.tables["scales"] = _by_block(np.array(rows, np.int32), micro)
        else:
            self.tables |= {"scales": _by_block(multipliers.astype(np.int32), micro), "offsets": _by_block(bias, micro)}

    def _short_form(self, bias: int, mantissa: int, exponent: int) -> tuple[int, int, int, int]:
        """The four words that c/templates/micro/finish_wide.c.j2 reads."""
        shift = 15 - exponent + self._lift
        whole, fraction = divmod((bias << self._lift) * mantissa + 2 ** (shift - 1), 2**shift)
        whole = clamp(whole + self._result.zero_point, (-(2**30), 2**30))  # Beyond that, every output saturates.
        return mantissa << 16 | fraction & 0xFFFF, fraction >> 16, whole, shift - 16

    def emit(
        self, nest: Nest, count: Expr, sums: Strided, tables: Mapping[str, Buffer], row: Expr, target: Strided
    ) -> None:
        scales, (low, high), dtype = tables["scales"], self._clamp, self._result.dtype
        if self._is_short:
            values = {"dtype": dtype, "low": low, "high": high, "sums_stride": sums.stride, "stride": target.stride}
            values["lift"] = self._lift
            arguments = address(sums.buffer, sums.start), address(scales, 4 * row), address(target.buffer, target.start)
            nest.call(CFunction.of("micro/finish_wide", values, writes=(2,)), *arguments, count)
            return
        nest.need(self._rescale.function)
        with nest.loop("i", count) as i:
            total = sums.buffer[sums.at(i)].astype("int64") + tables["offsets"][row]
            scaled = self._rescale(total, scales[2 * row], scales[2 * row + 1])
            nest.store(target.buffer, target.at(i), saturate(scaled, self._result.zero_point, self._clamp, dtype))


def finish_for(
    filters: Filters, micro: MicroKernel, source: Value, result: Value, staged_zero: int
) -> FloatFinish | IntegerFinish | WideFinish:
    if source.dtype == "float32":
        return FloatFinish(filters, micro)
    if is_wide(filters, source):
        return WideFinish(filters, micro, result, staged_zero)
    return IntegerFinish(filters, micro, source, result, staged_zero)
