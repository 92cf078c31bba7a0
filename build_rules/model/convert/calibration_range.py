"""Warns of signs that the calibration data is scaled differently from the model's training data."""

from collections.abc import Iterator, Sequence

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.dataset import Sample, as_columns
from build_rules.model.samples.values import Array, spread
from build_rules.project.model import Preprocessing

_SAMPLES_TRIED = 32
_PIXEL_SIZED = 32  # No normalisation leaves values this large.
_RESCALINGS = {"255 times as large": 255.0, "255 times as small": 1 / 255}


def range_warnings(
    reference_model: ReferenceModel, samples: Sequence[Sample], preprocessing: Preprocessing
) -> Iterator[str]:
    check = f"check the data, and `range`, `mean` and `std` in {preprocessing.file}"
    columns = as_columns(samples)
    for feed, column in zip(reference_model.reader.feeds, columns, strict=True):
        low, high = float(column.min()), float(column.max())
        spans = f'the calibration data for "{feed.tensor.name}" spans {low:.4g}..{high:.4g}'
        if low == high:
            yield f"{spans}, which tells nothing of real inputs; {check}"
            return
        if declared := feed.declared_range():
            width = declared[1] - declared[0]
            if low < declared[0] - width / 10 or high > declared[1] + width / 10 or high - low < width / 20:
                yield f"{spans}, but the declared range is {declared[0]:.4g}..{declared[1]:.4g}; {check}"
                return
    if reference_model.classifier and len(samples) >= 4 and columns[0].dtype.kind == "f":
        tried = [samples[index] for index in spread(len(samples), _SAMPLES_TRIED)]
        if sign := _better_rescaled(reference_model, tried):
            spans = f"{columns[0].min():.4g}..{columns[0].max():.4g}"
            yield f"the calibration data's range, {spans}, does not seem to suit the model: {sign}; {check}"


def _better_rescaled(reference_model: ReferenceModel, samples: Sequence[Sample]) -> str:
    """Return evidence that the samples suit a classifier better when multiplied or divided by 255, or "".

    At the wrong scale, a classifier is often wrong, or gives one answer to everything, or saturates.
    """
    first, *others = as_columns(samples)
    truths = np.array([-1 if sample.true_class is None else sample.true_class for sample in samples])

    def scores(factor: float) -> Array:
        outputs = reference_model.reference.run_all([(first * factor).astype(first.dtype), *others])
        return np.asarray(outputs[0].reshape(len(samples), -1))

    def certain(scores: Array) -> int:
        return int(np.sum(np.abs(scores.max(axis=1) - 1) < 1e-3))

    given = scores(1)
    for words, factor in _RESCALINGS.items():
        try:
            rescaled = scores(factor)
        except (EdgeError, RuntimeError):  # The values are indices. LiteRT raises RuntimeError.
            return ""
        right, right_rescaled = (int(np.sum(each.argmax(axis=1) == truths)) for each in (given, rescaled))
        classes, classes_rescaled = (len(set(each.argmax(axis=1))) for each in (given, rescaled))
        if right_rescaled - right > len(samples) / 4:
            return f"it gets {right} of {len(samples)} samples right, and {right_rescaled} with values {words}"
        if right <= right_rescaled and classes == 1 < classes_rescaled and certain(rescaled) < len(samples) / 2:
            return f"it puts all {len(samples)} samples in one class, but not with values {words}"
        saturates = np.abs(first).max() > _PIXEL_SIZED and certain(given) - certain(rescaled) >= len(samples) / 2
        if right <= right_rescaled and classes_rescaled >= classes and saturates:
            return f"its scores saturate on {certain(given)} of {len(samples)} samples, but not with values {words}"
    return ""
