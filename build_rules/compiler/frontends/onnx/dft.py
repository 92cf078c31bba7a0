"""Write every form of DFT and STFT with one kind of transform: the one-sided FFT of real rows.

Source: ONNX's Operators.md.
"""

from collections.abc import Callable

import numpy as np

from build_rules.base import limits
from build_rules.compiler.frontends.onnx.model import Node, Tensor
from build_rules.compiler.frontends.onnx.results import constant
from build_rules.compiler.frontends.refusals import Malformed
from build_rules.compiler.graph import Array

FOURIER = ("DFT", "STFT")
REAL_FFT = "real FFT"  # An operator of our own, from [..., length] to [..., bin, real and imaginary].


def from_real_ffts(node: Node, add: Callable[..., Tensor], real_fft: Callable[[Tensor], Tensor]) -> Tensor | None:
    """Add the nodes that compute a node, and return their result. None if its type or its settings rule that out.

    `add` takes an operator, its inputs and its attributes.
    """
    settings = (node.optional(at) for at in ((1, 2) if node.operator == "DFT" else (1, 3)))
    if node.source.dtype != "float32" or any(tensor and tensor.data is None for tensor in settings):
        return None
    writer = _Writer(add, real_fft)
    return writer.dft(node) if node.operator == "DFT" else writer.stft(node)


class _Writer:
    """Its signals are [..., 1 or 2, sample]: the real parts, and the imaginary ones if there are any."""

    def __init__(self, add: Callable[..., Tensor], real_fft: Callable[[Tensor], Tensor]) -> None:
        self._add, self._real_fft = add, real_fft

    def stft(self, node: Node) -> Tensor:
        source, window = node.source, node.optional(2)
        if source.rank == 2:  # PyTorch's older exporter leaves out the last axis, and onnxruntime allows that.
            source = self._reshaped(source, *source.shape, 1)
        _, samples, _ = source.shape
        step, length = int(node.setting("frame_step", 1).item()), window.elements if window else samples
        length = int(np.asarray(node.setting("frame_length", 3, length)).item())
        if step < 1 or not 0 < length <= samples or (window and window.shape != (length,)):
            raise Malformed(f"it cannot cut {samples} samples into frames of {length}, {step} apart, for its window")
        starts = np.arange(0, samples - length + 1, step)
        limits.require_shape((len(starts), length), node.label)
        frames = self._add("Gather", source, _constant(starts[:, None] + np.arange(length)), axis=1)
        signal = self._ordered(frames, [0, 1, 3, 2])
        signal = self._add("Mul", signal, window) if window else signal
        return self._forward(signal, bool(node.attributes.get("onesided", 1)))

    def dft(self, node: Node) -> Tensor:
        source, is_inverse, is_onesided = node.source, *(node.attributes.get(x) for x in ("inverse", "onesided"))
        axis = int(np.asarray(node.setting("axis", 2, 1 if node.opset < 20 else -2)).item())
        if not -source.rank <= axis < source.rank or (axis := axis % source.rank) == source.rank - 1:
            raise Malformed(f"it has the axis {axis} for a tensor of rank {source.rank}")
        length = 2 * source.shape[axis] - 2 if is_inverse and is_onesided else source.shape[axis]
        if (length := int(np.asarray(node.setting("dft_length", 1, length)).item())) < 1:
            raise Malformed(f"it has the length {length}")
        others = [at for at in range(source.rank - 1) if at != axis]
        signal = self._ordered(source, [*others, source.rank - 1, axis])
        if is_inverse and is_onesided:
            result = self._real_inverse(self._resized(signal, length // 2 + 1), length)
        elif is_inverse:
            result = self._whole(self._resized(signal, length), -1, 1 / length)
        else:
            result = self._forward(self._resized(signal, length), bool(is_onesided))
        return self._ordered(result, np.argsort([*others, axis, source.rank - 1]).tolist())

    def _forward(self, signal: Tensor, is_onesided: bool) -> Tensor:
        if not is_onesided:
            return self._whole(signal, 1, 1)
        if signal.shape[-2] != 1:
            raise Malformed("it is one-sided, so its input must be real")
        return self._real_fft(self._reshaped(signal, *signal.shape[:-2], signal.shape[-1]))

    def _whole(self, signal: Tensor, direction: int, factor: float) -> Tensor:
        """All the bins. With the direction -1, bin k gets the value of bin -k, which makes the transform an inverse.

        The transform of a + ib is that of a, plus i times that of b.
        """
        *outer, count, length = signal.shape
        if count not in (1, 2):
            raise Malformed(f"its last axis has {count} elements, not 1 or 2")
        spectra = self._reshaped(self._real_fft(signal), *outer, -1)
        bins, signs = _mirrored(direction * np.arange(length) % length, length)
        real = self._picked(spectra, 2 * bins + [0, 1], factor * np.hstack([np.ones_like(signs), signs]))
        if count == 1:
            return real
        second = 2 * (bins + length // 2 + 1)
        turned = self._picked(spectra, second + np.array([1, 0]), factor * np.hstack([-signs, np.ones_like(signs)]))
        return self._add("Add", real, turned)

    def _real_inverse(self, half: Tensor, length: int) -> Tensor:
        """Bin -k of a real signal is the conjugate of bin k."""
        if half.shape[-2] != 2:
            raise Malformed("it is one-sided and inverse, so its input must be complex")
        bins, signs = _mirrored(np.arange(length), length)
        indices, factors = np.hstack([bins, bins + half.shape[-1]]), np.hstack([np.ones_like(signs), signs])
        signal = self._picked(self._reshaped(half, *half.shape[:-2], -1), indices.T, factors.T)
        return self._add("Gather", self._whole(signal, -1, 1 / length), _constant(np.array([0])), axis=-1)

    def _picked(self, x: Tensor, indices: Array, factors: Array) -> Tensor:
        return self._add("Mul", self._add("Gather", x, _constant(indices), axis=-1), _constant(factors, "float32"))

    def _resized(self, x: Tensor, length: int) -> Tensor:
        if length < x.shape[-1]:
            return self._add("Slice", x, *(_constant(np.array([bound])) for bound in (0, length, -1)))
        amounts = np.array([0] * (2 * x.rank - 1) + [length - x.shape[-1]])
        return self._add("Pad", x, _constant(amounts)) if amounts.any() else x

    def _ordered(self, x: Tensor, order: list[int]) -> Tensor:
        moved = [axis for axis in order if x.shape[axis] > 1]
        if moved != sorted(moved):
            return self._add("Transpose", x, perm=order)
        return self._reshaped(x, *(x.shape[axis] for axis in order))

    def _reshaped(self, x: Tensor, *shape: int) -> Tensor:
        return x if shape == x.shape else self._add("Reshape", x, _constant(np.array(shape)))


def _mirrored(bins: Array, length: int) -> tuple[Array, Array]:
    """Two columns: for each bin, the one in the first half with the same real part, and the sign of its imaginary."""
    is_stored = bins <= length // 2
    return np.where(is_stored, bins, length - bins)[:, None], np.where(is_stored, 1, -1)[:, None]


def _constant(array: Array, dtype: str = "int64") -> Tensor:
    return constant("", np.ascontiguousarray(array, dtype))
