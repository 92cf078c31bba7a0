"""Recognise the nodes that cut a signal into frames, so that an FFT reads its samples from where they are.

Exporters write framing as pads, reshapes, a gather and a product with the window. Each would store all the frames,
which take more RAM than the signal. Their order varies, so this follows the index of each sample through them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Layer, Reshape, Shape, Spectrum, SpectrumPart, Value
from build_rules.model.samples.audio.fft import LARGEST_RADIX, RealFft


@dataclass(frozen=True)
class Step:
    """A node with one input that varies. It either moves elements and pads with zeros, or multiplies by `factors`."""

    shape: Shape  # Of that input.
    move: Callable[[Array], Array] = np.asarray
    factors: Array | float = 1.0


@dataclass(frozen=True)
class Frames:
    """As in `Spectrum`."""

    length: int
    taken: int
    starts: Array
    window: Array | None = None
    beyond: Literal["zeros", "mirror"] | None = None

    @classmethod
    def of_rows(cls, shape: Shape, length: int) -> "Frames":
        """Each row along the last axis is a frame, which is cut or padded to the length."""
        return cls(length, min(shape[-1], length), np.arange(0, math.prod(shape), shape[-1]))

    def layers(self, name: str, source: Value, parts: tuple[SpectrumPart, ...], result: Value) -> list[Layer]:
        if not RealFft(self.length).inner.is_supported:
            raise Unsupported(f"whose length, {self.length}, has a prime factor above {LARGEST_RADIX}")
        starts = Value("", "int32", (len(self.starts), 1), data=self.starts.astype(np.int32)[:, None])
        spectra = Value("", "float32", (len(self.starts), self.length // 2 + 1, len(parts)))
        operator = Spectrum(self.length, self.taken, self.window, parts, self.beyond)
        return [Layer(name, operator, (source, starts), (spectra,)), Layer(name, Reshape(), (spectra,), (result,))]


def recognise(steps: Sequence[Step], shape: Shape, length: int) -> tuple[Frames, int]:
    """Return the frames of an FFT along the last axis of `shape`, and how many of the last steps they include."""
    for count in range(len(steps), 0, -1):
        samples = math.prod(steps[-count].shape)
        # The samples are numbered from 1, so that 0 marks padding.
        numbers, factors = (x.reshape(steps[-count].shape) for x in (np.arange(1.0, samples + 1), np.ones(samples)))
        try:
            for step in steps[-count:]:
                numbers, factors = np.broadcast_arrays(step.move(numbers), step.move(factors) * step.factors)
        except (LookupError, RuntimeError, TypeError, ValueError):  # A malformed node is refused later, by name.
            continue
        if numbers.shape != shape:
            continue
        indices, factors = (x.reshape(-1, shape[-1])[:, :length] for x in (numbers.astype(int) - 1, factors))
        if frames := _frames(indices, factors, samples, length):
            return frames, count
    return Frames.of_rows(shape, length), 0


def _frames(indices: Array, factors: Array, samples: int, length: int) -> Frames | None:
    """None unless each frame has consecutive samples and the same window. An index of -1 stands for a zero."""
    taken = 1 + int(np.flatnonzero((indices >= 0).any(axis=0)).max(initial=0))
    indices, factors = indices[:, :taken], factors[:, :taken]
    is_sample = indices >= 0
    # A mirrored part runs backwards, so a frame's start follows from two samples that run forwards.
    column = (is_sample * (1 + (np.diff(indices, append=-1) == 1))).argmax(axis=1)
    starts = indices[np.arange(len(indices)), column] - column
    window = factors[is_sample.argmax(axis=0), np.arange(taken)]
    if not np.array_equal(factors, window * is_sample):
        return None
    straight = starts[:, None] + np.arange(taken)
    is_inside = (straight >= 0) & (straight < samples)
    mirrored = samples - 1 - np.abs(samples - 1 - np.abs(straight))
    weights = None if (window == 1).all() else window.astype(np.float32)
    if np.array_equal(indices, np.where(is_inside, straight, -1)):
        return Frames(length, taken, starts, weights, None if is_inside.all() else "zeros")
    if is_sample.all() and np.array_equal(indices, mirrored):
        return Frames(length, taken, starts, weights, "mirror")
    return None
