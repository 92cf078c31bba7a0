"""The action of `int8:M`, which quantises a float model and compares the result with it."""

import shutil
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.result import Result
from build_rules.model.convert import onnx_int8
from build_rules.model.convert.calibration_range import range_warnings
from build_rules.model.convert.divergence import first_divergence
from build_rules.model.convert.parity import cosine, cosine_fault
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.convert.tflite_file import flex_operators, has_loops, variable_flags
from build_rules.model.quantise.tflite import by_tensorflow
from build_rules.model.quantise.tflite.indices import require_exact_indices
from build_rules.model.samples.dataset import as_columns
from build_rules.model.samples.values import Array, quantise, real_rows, spread
from build_rules.model.shapes import settings_file
from build_rules.project.model import Preprocessing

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
    original, file = read_signature(source), preprocessing.file
    precision, has_trees = original.precision, any(name.startswith("TreeEnsemble") for name in original.operators)
    if precision == "int8" or has_trees:
        for copy in (model, deployed):
            shutil.copyfile(source, copy)
        if has_trees:
            return Result(warnings=("the model stays float32, since rounding would change the branches of its trees",))
        return Result("the source is quantised already")
    if precision != "float32":
        what = f"the model's weights are quantised already ({precision}), so it cannot be calibrated"
        raise EdgeError(what, where=file, fix="give the float32 model that it was made from as the source")
    if source.suffix == ".tflite" and (operators := flex_operators(source)):
        what = f"a model with Flex operators cannot be calibrated: {', '.join(operators)}"
        raise EdgeError(what, where=file, fix='use precision = "dynamic" with backend litert; or replace them')
    if source.suffix == ".tflite" and has_loops(source) and variable_flags(source):
        what = "a model with both a WHILE and a fused LSTM or SVDF cannot be calibrated"
        raise EdgeError(what, where=file, fix='give its Keras file as the source, or use precision = "float32"')
    if calibration is None:
        raise missing_calibration("a float model needs calibration data to become int8", preprocessing)

    reference_model = ReferenceModel(source, exported or source, preprocessing, labels)
    columns, warnings = calibration_columns(reference_model, calibration, preprocessing)
    checked = [column[spread(len(column), _SAMPLES_CHECKED)] for column in columns]
    answers = reference_model.reference.run_all(checked)
    _quantise(source, columns, model, deployed)

    signature = read_signature(deployed)
    if source.suffix == ".tflite":
        require_exact_indices(source, signature.inputs, columns, file)
    inputs = [quantise(column, tensor) for column, tensor in zip(checked, signature.inputs, strict=True)]
    scores = slice(reference_model.gives_label, None)  # A label is no quantity, and a large one would hide the scores.
    ours = real_rows(open_reference(deployed).run_all(inputs)[scores], signature.outputs[scores])
    theirs = real_rows(answers[scores], reference_model.outputs[scores])
    similarity, errors = cosine(ours, theirs), np.abs(ours - theirs).max(axis=1)
    closeness = f"against the float model, cosine {similarity:.4f} and largest error {errors.max():.3g}"
    if fault := cosine_fault("in int8", similarity, min_cosine):
        details = [first_divergence(source, deployed, [column[errors.argmax()] for column in checked])]
        fix = 'remove outliers from the calibration data, or use precision = "float32"; a lower min_cosine accepts it'
        fault = str(EdgeError(fault, where=file, details=details, fix=fix))
    return Result(f"calibrated on {len(columns[0])} samples; {closeness}", tuple(warnings), fault)


def _quantise(source: Path, columns: list[Array], model: Path, deployed: Path) -> None:
    if source.suffix == ".onnx":
        try:
            onnx_int8.quantise(source, columns, model)
        except (EdgeError, OSError):
            raise
        except Exception as error:  # onnxruntime has no common error type.
            details = str(error).strip().splitlines()[:3]
            fix = 'check the calibration data, or use precision = "float32"'
            raise ToolError("onnxruntime cannot quantise this model", details=details, fix=fix) from error
        onnx_int8.with_integer_interface(model, deployed)
        return
    by_tensorflow.quantise(source, list(zip(*columns, strict=True)), model, deployed)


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
    warnings = [*reference_model.reader.warnings, *range_warnings(reference_model, samples, preprocessing)]
    return as_columns(samples), warnings
