"""Plans the FFTs of compiler/c/templates/signal/, and computes them in NumPy with the same roundings.

In int16, the order of the stages and each rounding are those of KISS FFT with FIXED_POINT=16 (kiss_fft.c and
kiss_fftr.c), which TFLite Micro calls. In float32 the roundings matter too: they are all that a pure tone leaves in
most bins, and a logarithm magnifies them.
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

    def transform(self, points: Array) -> Array:
        """Transform int32 (with values of int16) or float32, as [real or imaginary part, point, row]."""
        x, is_float = points[:, self.order], points.dtype == np.float32
        twiddles = self.twiddles.astype(np.float32) if is_float else self.int16_twiddles
        for radix, size in self.stages:
            x = (x if is_float else _divide(x, radix)).reshape(2, -1, radix, size, points.shape[-1])
            steps = np.outer(np.arange(radix), np.arange(size)) * (self.points // (radix * size))
            turned = list(np.moveaxis(_multiply(x, twiddles.T[:, steps, None]), 2, 0))
            joined = _odd_butterfly(turned, twiddles[:: self.points // radix]) if radix % 2 else _butterfly(turned)
            x = np.stack(joined, axis=2).reshape(points.shape)
            x = x if is_float else _wrap(x)
        return x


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
        x = self.inner.transform(samples.astype(np.int32).reshape(len(samples), -1, 2).T)
        first, low, high = (_divide(_wrap(each), 2) for each in self._halves(x))
        even, odd = low + high, _wrap(_multiply(low - high, self.int16_twiddles.T[..., None]))
        return self._bins(first, (even + odd) >> 1, _conjugate(even - odd) >> 1)

    def of_float32(self, samples: Array) -> Array:
        """Transform rows, and return [part, row, bin]."""
        if self.length % 2:
            x = self.inner.transform(np.stack([samples.T, np.zeros_like(samples.T)]))
            return x[:, : self.bins].transpose(0, 2, 1)
        first, low, high = self._halves(self.inner.transform(samples.reshape(len(samples), -1, 2).T))
        even, odd = low + high, _multiply(low - high, self.twiddles.astype(np.float32).T[..., None])
        return self._bins(first, (even + odd) / 2, _conjugate(even - odd) / 2)

    def _halves(self, x: Array) -> tuple[Array, Array, Array]:
        """The first point, those up to the middle, and the conjugates of their mirror images."""
        middle = self.length // 4
        return x[:, 0], x[:, 1 : middle + 1], _conjugate(x[:, : -middle - 1 : -1])

    def _bins(self, first: Array, low: Array, high: Array) -> Array:
        middle, spectrum = self.length // 4, np.zeros((2, self.bins, first.shape[-1]), first.dtype)
        spectrum[0, 0], spectrum[0, -1] = first[0] + first[1], first[0] - first[1]
        spectrum[:, 1 : middle + 1], spectrum[:, -2 : -middle - 2 : -1] = low, high
        return spectrum.transpose(0, 2, 1)


def settled(table: Array) -> Array:
    """Round away a table's last bits, in which one CPU's sine or logarithm differs from another's."""
    rounded: Array = np.round(table, 9) + 0.0  # The sum turns -0.0 into 0.0.
    return rounded


def _unit_circle(turns: Array) -> Array:
    """exp(-2 pi i turns), as rows of the real and the imaginary part."""
    return settled(np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], axis=1))


def _as_q15(values: Array) -> Array:
    rounded: Array = np.floor(0.5 + 32767 * values).astype(np.int32)
    return rounded


def _wrap(x: Array) -> Array:
    return x.astype(np.int16).astype(np.int32)


def _divide(x: Array, divisor: int) -> Array:
    quotient: Array = (x * (32767 // divisor) + 0x4000) >> 15
    return quotient


def _multiply(x: Array, twiddle: Array) -> Array:
    product = np.stack([x[0] * twiddle[0] - x[1] * twiddle[1], x[0] * twiddle[1] + x[1] * twiddle[0]])
    rounded: Array = product if x.dtype == np.float32 else (product + 0x4000) >> 15
    return rounded


def _conjugate(x: Array) -> Array:
    return np.stack([x[0], -x[1]])


def _butterfly(x: list[Array]) -> list[Array]:
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    a, b, c, d = x[0] + x[2], x[0] - x[2], x[1] + x[3], _conjugate((x[1] - x[3])[::-1])  # d is times -i.
    return [a + c, b + d, a - c, b - d]


def _odd_butterfly(x: list[Array], roots: Array) -> list[Array]:
    radix, half = len(x), range(1, len(x) // 2 + 1)
    joined = [sum((x[q] + x[-q] for q in half), x[0])] * radix
    for u in half:
        a = sum(((x[q] + x[-q]) * roots[q * u % radix, 0] for q in half), x[0])
        b = _conjugate(sum(((x[q] - x[-q]) * roots[q * u % radix, 1] for q in half), np.zeros_like(a))[::-1])
        joined[u], joined[-u] = a - b, a + b
    return joined
