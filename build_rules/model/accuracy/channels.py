"""Judges each output, and each channel of it, by its own size, so that large values cannot hide a loss of small ones.

A file does not say which axis of an output holds its channels, so every axis is tried.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from build_rules.base.signature import Tensor
from build_rules.base.text import counted
from build_rules.model.accuracy.expected import Expected
from build_rules.model.samples.values import Array, dequantise

_MOST_ERROR = 0.5  # Of a channel's standard deviation. A channel that is rounded to one value has 1 or more.
_FEWEST_VALUES = 8  # A channel is judged only if it has this many values.
# A channel counts as constant if it varies by less than these shares of its own size, or of the widest channel's span.
_CONSTANT, _NEGLIGIBLE = 0.01, 1e-5
_FEW_CHANNELS = 1 / 16  # A feature vector has a few units that hardly ever fire. So small a share is no loss.
# Scores lie between 0 and 1, and most are rightly rounded to 0. Only those above _FAINT are judged, on that scale.
_FAINT, _MOST_SCORE_ERROR = 0.1, 0.15
_GIVE_SCORES = ("SIGMOID", "LOGISTIC", "SOFTMAX", "LOGSOFTMAX", "LOG_SOFTMAX")


class LostChannels(Struct, frozen=True):
    axis: int | None  # None if the output is one number.
    count: int
    worst: int  # Its index along the axis.
    error: float  # Its root-mean-square error, in real values.
    span: tuple[float, float]  # Its least and greatest value in the source.


class OutputError(Struct, frozen=True):
    name: str
    relative_error: float  # The root-mean-square error, as a share of the source's standard deviation.
    max_abs_error: float
    lost: LostChannels | None = None

    def loss(self) -> str:
        """Describe the lost channels, or return ""."""
        if not (lost := self.lost):
            return ""
        figures = f"is typically off by {lost.error:.3g}, in a range of {lost.span[0]:.3g} to {lost.span[1]:.3g}"
        if lost.axis is None:
            return f'the output "{self.name}" {figures}'
        channels = f"{counted(lost.count, 'channel')} along axis {lost.axis}"
        return f'the output "{self.name}" loses {channels}: channel {lost.worst} {figures}'


def output_errors(
    outputs: Sequence[Array], tensors: Sequence[Tensor], source: Expected, operators: Sequence[str]
) -> Iterator[OutputError]:
    """`operators` are the source's. Outputs that are no quantities, such as labels and indices, are left out."""
    has_scores = any(name.upper() in _GIVE_SCORES for name in operators)
    for got, tensor, wanted, original in zip(outputs, tensors, source.outputs, source.about.tensors, strict=True):
        if not wanted.size or not (original.scale or wanted.dtype.kind == "f"):
            continue
        theirs = dequantise(wanted, original)
        ours = dequantise(got, tensor).reshape(theirs.shape)
        # NaN and infinity have no size to judge by. `mismatches` and the gates find them.
        ours, theirs = (np.where(np.isfinite(ours) & np.isfinite(theirs), each, 0) for each in (ours, theirs))
        findings = (_lost(ours, theirs, axis, has_scores) for axis in _axes(theirs.shape[1:]))
        lost = next(filter(None, findings), None)
        errors, signal = np.abs(ours - theirs), theirs.std() or np.abs(theirs).max() or 1
        yield OutputError(original.name, float(np.sqrt(np.mean(errors**2)) / signal), float(errors.max()), lost)


def _axes(shape: Sequence[int]) -> Sequence[int | None]:
    """Return the axes that may hold channels, the shortest first."""
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=shape.__getitem__)
    return axes if axes else (None,)


def _lost(ours: Array, theirs: Array, axis: int | None, has_scores: bool) -> LostChannels | None:
    ours, theirs = (_by_channel(each, axis) for each in (ours, theirs))
    low, high = theirs.min(axis=1), theirs.max(axis=1)
    size, span = np.maximum(-low, high), high - low
    is_score = has_scores & (size <= 1) & ((low >= 0) | (high <= 0))  # The logarithms of likely scores are negative.
    is_judged = ~is_score[:, None] | (np.maximum(np.abs(ours), np.abs(theirs)) > _FAINT)
    counts = is_judged.sum(axis=1)
    errors = np.sqrt(np.sum((ours - theirs) ** 2, axis=1, where=is_judged) / counts.clip(1))
    varies = span > np.maximum(_CONSTANT * size, _NEGLIGIBLE * span.max())
    allowed = np.where(is_score, _MOST_SCORE_ERROR, _MOST_ERROR * theirs.std(axis=1))
    is_lost = varies & (counts >= _FEWEST_VALUES) & (errors > allowed)
    if np.mean(is_lost & ~is_score) < _FEW_CHANNELS:
        is_lost &= is_score
    if not is_lost.any():
        return None
    worst = int(np.divide(errors, allowed, out=np.zeros_like(errors), where=is_lost).argmax())
    return LostChannels(axis, int(is_lost.sum()), worst, float(errors[worst]), (float(low[worst]), float(high[worst])))


def _by_channel(values: Array, axis: int | None) -> Array:
    """Return a row for each channel. `values` has the samples along its first axis, which `axis` does not count."""
    return (
        values.reshape(1, -1) if axis is None else np.moveaxis(values, axis + 1, 0).reshape(values.shape[axis + 1], -1)
    )
