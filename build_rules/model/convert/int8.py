"""The action of `int8:M`, which quantises a float model and compares the result with it."""

import shutil
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.model.convert import canonical, framework_process, onnx_int8
from build_rules.model.convert.calibration_range import range_warnings
from build_rules.model.convert.divergence import first_divergence
from build_rules.model.convert.parity import cosine
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.convert.tflite_file import flex_operators
from build_rules.model.samples.dataset import as_columns
from build_rules.model.samples.values import Array, quantise, real_rows, spread
from build_rules.model.shapes import settings_file
from build_rules.project.model import Preprocessing

_LEAST_COSINE = 0.9  # Good quantisation gives about 0.99, so this catches only a broken model.
_SAMPLES_CHECKED = 100


def to_int8(
    source: Path,
    model: Path,
    deployed: Path,
    preprocessing: Preprocessing,
    min_cosine: float | None,
    calibration: Path | None = None,
    labels: Path | None = None,
    exported: Path | None = None,
) -> Result:
    """Write `model`, and `deployed`: the same model with integer inputs and outputs, which ONNX's QDQ form lacks.

    If `source` was converted from another file, `exported` is that file. The user knows the inputs by its names.
    """
    precision, file = read_signature(source).precision, preprocessing.file
    if precision == "int8":
        for copy in (model, deployed):
            shutil.copyfile(source, copy)
        return Result("the source is quantised already")
    if precision != "float32":
        what = f"the model's weights are quantised already ({precision}), so it cannot be calibrated"
        raise EdgeError(what, where=file, fix="give the float32 model that it was made from as the source")
    if source.suffix == ".tflite" and (operators := flex_operators(source)):
        what = f"a model with Flex operators cannot be calibrated: {', '.join(operators)}"
        raise EdgeError(what, where=file, fix='use precision = "dynamic" with backend litert; or replace them')
    if calibration is None:
        raise missing_calibration("a float model needs calibration data to become int8", preprocessing)

    reference_model = ReferenceModel(source, exported or source, preprocessing, labels)
    columns, warnings = calibration_columns(reference_model, calibration, preprocessing)

    if source.suffix == ".onnx":
        onnx_int8.quantise(source, columns, model)
        onnx_int8.with_integer_interface(model, deployed)
    else:
        np.savez("_samples.npz", *columns)
        framework_process.call("tensorflow", "from_tflite:quantise", source=source, samples="_samples.npz", model=model)
        canonical.rewrite_tflite(model)
        shutil.copyfile(model, deployed)

    checked = [column[spread(len(column), _SAMPLES_CHECKED)] for column in columns]
    least = least_cosine(min_cosine)
    summary, fault = _compare(reference_model, source, deployed, checked, least, file)
    return Result(f"calibrated on {len(columns[0])} samples; {summary}", tuple(warnings), fault)


def least_cosine(min_cosine: float | None) -> float:
    """Return the lowest cosine that a quantised model may have. The user's `min_cosine` can only lower it."""
    return _LEAST_COSINE if min_cosine is None else min(min_cosine, _LEAST_COSINE)


def missing_calibration(what: str, preprocessing: Preprocessing) -> EdgeError:
    fix = f"set `calibration` under [data] in {settings_file(preprocessing.file)} to a hundred or so real samples"
    return EdgeError(what, where=preprocessing.file, fix=fix)


def calibration_columns(
    reference_model: ReferenceModel, data: Path, preprocessing: Preprocessing
) -> tuple[list[Array], list[str]]:
    """Return the calibration samples, as one array for each input of a float model, and warnings about them."""
    samples = list(reference_model.calibration_samples(data))
    if invalid := [sample.name for sample in samples if not all(np.isfinite(array).all() for array in sample.inputs)]:
        raise EdgeError("the sample holds NaN or infinity", where=invalid[0], fix="remove it from the calibration data")
    return as_columns(samples), [
        *reference_model.reader.warnings,
        *range_warnings(reference_model, samples, preprocessing),
    ]


def _compare(
    reference_model: ReferenceModel, source: Path, model: Path, columns: list[Array], least: float, file: str
) -> tuple[str, str]:
    signature = read_signature(model)
    inputs = [quantise(column, tensor) for column, tensor in zip(columns, signature.inputs, strict=True)]
    ours = real_rows(open_reference(model).run_all(inputs), signature.outputs)
    theirs = real_rows(reference_model.reference.run_all(columns), reference_model.outputs)
    similarity = cosine(ours, theirs)
    errors = np.abs(ours - theirs).max(axis=1)
    summary = f"against the float model, cosine {similarity:.4f} and largest error {errors.max():.3g}"
    if similarity >= least:
        return summary, ""
    fault = EdgeError(
        f"in int8 this is another model: its cosine with the float model is {similarity:.3f}, below {least:g}",
        where=file,
        details=[first_divergence(source, model, [column[errors.argmax()] for column in columns])],
        fix='remove outliers from the calibration data, or use precision = "float32"; a lower min_cosine accepts it',
    )
    return summary, str(fault)
