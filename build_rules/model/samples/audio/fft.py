"""Plans the FFTs of compiler/c/templates/signal/, and computes the int16 one in NumPy.

The order of the stages and each rounding are those of KISS FFT with FIXED_POINT=16 (kiss_fft.c and kiss_fftr.c), which
TFLite Micro calls.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from build_rules.model.samples.values import Array

LARGEST_RADIX = 61  # A butterfly keeps its points on the stack, and takes time as the square of their number.


class Stage(NamedTuple):
    """Joins each `radix` neighbouring transforms of `size` points into one."""

    radix: int
    size: int


@dataclass(frozen=True)
class ComplexFft:
    """An FFT in place, by decimation in time."""

    points: int

    @property
    def stages(self) -> list[Stage]:
        radices, rest = [], self.points
        for radix in (4, 2, *range(3, self.points + 1, 2)):
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        radices.reverse()
        return [Stage(radix, math.prod(radices[:index])) for index, radix in enumerate(radices)]

    @property
    def is_supported(self) -> bool:
        return all(stage.radix <= LARGEST_RADIX for stage in self.stages)

    @property
    def order(self) -> Array:
        """Which point of the input belongs at each index, before the first stage."""
        return np.arange(self.points).reshape([stage.radix for stage in self.stages]).T.ravel()

    @property
    def twiddles(self) -> Array:
        return _unit_circle(np.arange(self.points) / self.points)

    @property
    def int16_twiddles(self) -> Array:
        return _as_q15(self.twiddles)


@dataclass(frozen=True)
class RealFft:
    """An even number of real samples is transformed as half as many complex points, and then split."""

    length: int

    @property
    def inner(self) -> ComplexFft:
        return ComplexFft(self.length if self.length % 2 else self.length // 2)

    @property
    def bins(self) -> int:
        return self.length // 2 + 1

    @property
    def room(self) -> int:
        """How many numbers the C function needs at `spectrum`. The bins come first, as pairs of real and imaginary."""
        return 2 * max(self.bins, self.inner.points)

    @property
    def twiddles(self) -> Array:
        """For the split, from bin 1 to the middle."""
        return _unit_circle(np.arange(1, self.length // 4 + 1) / self.length + 0.25)

    @property
    def int16_twiddles(self) -> Array:
        return _as_q15(self.twiddles)

    def of_int16(self, samples: Array) -> Array:
        """Transform rows whose length is a power of two. Return [part, row, bin], divided by the length."""
        inner, rows = self.inner, len(samples)
        x = samples.astype(np.int32).reshape(rows, -1, 2).T[:, inner.order]  # [part, point, row]
        for radix, size in inner.stages:
            x = _divide(x, radix).reshape(2, -1, radix, size, rows)
            steps = np.outer(np.arange(radix), np.arange(size)) * (inner.points // (radix * size))
            x = _multiply(x, np.moveaxis(inner.int16_twiddles[steps], -1, 0)[..., None])
            x = _wrap(np.stack(_butterfly(*np.moveaxis(x, 2, 0)), axis=2)).reshape(2, -1, rows)
        middle = inner.points // 2
        first, low, high = _divide(x[:, 0], 2), _divide(x[:, 1 : middle + 1], 2), x[:, : -middle - 1 : -1]
        high = _divide(_wrap(np.stack([high[0], -high[1]])), 2)
        even, odd = low + high, _wrap(_multiply(low - high, self.int16_twiddles.T[..., None]))
        spectrum = np.zeros((2, self.bins, rows), np.int32)
        spectrum[0, 0], spectrum[0, -1] = first[0] + first[1], first[0] - first[1]
        spectrum[:, 1 : middle + 1] = (even + odd) >> 1
        spectrum[:, -2 : -middle - 2 : -1] = np.stack([even[0] - odd[0], odd[1] - even[1]]) >> 1
        return spectrum.transpose(0, 2, 1)


def settled(table: Array) -> Array:
    """Round away a table's last bits, in which one CPU's sine or logarithm differs from another's."""
    rounded: Array = np.round(table, 9) + 0.0  # The sum turns -0.0 into 0.0.
    return rounded


def _unit_circle(turns: Array) -> Array:
    """exp(-2 pi i turns), as rows of the real and the imaginary part."""
    return settled(np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], axis=1))


def _as_q15(values: Array) -> Array:
    return np.floor(0.5 + 32767 * values).astype(np.int32)


def _wrap(x: Array) -> Array:
    return x.astype(np.int16).astype(np.int32)


def _divide(x: Array, divisor: int) -> Array:
    return (x * (32767 // divisor) + 0x4000) >> 15


def _multiply(x: Array, twiddle: Array) -> Array:
    return (np.stack([x[0] * twiddle[0] - x[1] * twiddle[1], x[0] * twiddle[1] + x[1] * twiddle[0]]) + 0x4000) >> 15


def _butterfly(*x: Array) -> list[Array]:
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    turned = np.stack([x[1][1] - x[3][1], x[3][0] - x[1][0]])  # -i (x1 - x3)
    return [x[0] + x[2] + x[1] + x[3], x[0] - x[2] + turned, x[0] + x[2] - x[1] - x[3], x[0] - x[2] - turned]
