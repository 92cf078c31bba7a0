"""Reads the calibration data, and warns of signs that it is scaled differently from the model's training data."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.progress import track
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.dataset import Sample, as_columns
from build_rules.model.samples.stored import StoredSamples
from build_rules.model.samples.values import Array, spread
from build_rules.model.shapes import settings_file
from build_rules.project.model import Preprocessing

_SAMPLES_TRIED = 32
_PIXEL_SIZED = 32  # No normalisation leaves values this large.
_RESCALINGS = {"255 times as large": 255.0, "255 times as small": 1 / 255}


def missing_calibration(what: str, preprocessing: Preprocessing) -> EdgeError:
    fix = f"set `calibration` under [data] in {settings_file(preprocessing.file)} to a hundred or so real samples"
    return EdgeError(what, where=preprocessing.file, fix=fix)


def read_calibration(reference_model: ReferenceModel, data: Path) -> StoredSamples:
    return StoredSamples(map(_finite, track(reference_model.calibration_samples(data), "calibration samples read")))


def _finite(sample: Sample) -> Sample:
    if not all(np.isfinite(array).all() for array in sample.inputs):
        raise EdgeError(
            "the sample holds NaN or infinity", where=sample.name, fix="remove it from the calibration data"
        )
    return sample


def calibration_warnings(
    reference_model: ReferenceModel, samples: StoredSamples, preprocessing: Preprocessing
) -> list[str]:
    return [*reference_model.reader.warnings, *range_warnings(reference_model, samples, preprocessing)]


def calibration_columns(
    reference_model: ReferenceModel, data: Path, preprocessing: Preprocessing
) -> tuple[list[Array], list[str]]:
    """For a vendor's quantiser, which takes all samples at once: return an array for each input, and warnings."""
    with read_calibration(reference_model, data) as samples:
        return list(map(np.array, samples.columns())), calibration_warnings(reference_model, samples, preprocessing)


def range_warnings(
    reference_model: ReferenceModel, samples: StoredSamples, preprocessing: Preprocessing
) -> Iterator[str]:
    check = f"check the data, and `range`, `mean` and `std` in {preprocessing.file}"
    ends = np.array([[(array.min(), array.max()) for array in sample] for sample in samples], np.float64)
    lows, highs = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
    for feed, low, high in zip(reference_model.reader.feeds, lows, highs, strict=True):
        spans = f'the calibration data for "{feed.tensor.name}" spans {low:.4g}..{high:.4g}'
        if low == high:
            yield f"{spans}, which tells nothing of real inputs; {check}"
            return
        if declared := feed.declared_range():
            width = declared[1] - declared[0]
            if low < declared[0] - width / 10 or high > declared[1] + width / 10 or high - low < width / 20:
                yield f"{spans}, but the declared range is {declared[0]:.4g}..{declared[1]:.4g}; {check}"
                return
    if reference_model.classifier and len(samples) >= 4 and samples[0][0].dtype.kind == "f":
        tried = [Sample("", samples[at], samples.true_classes[at]) for at in spread(len(samples), _SAMPLES_TRIED)]
        if sign := _better_rescaled(reference_model, tried):
            spans = f"{lows[0]:.4g}..{highs[0]:.4g}"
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
