"""Compiles a PyTorch module with Cambricon PyTorch."""

from pathlib import Path

import numpy as np

from build_rules.backends.cambricon import build, interface, vendor
from build_rules.base.result import Result
from build_rules.model.convert import framework_process
from build_rules.model.convert.calibration import calibration_columns, missing_calibration
from build_rules.model.convert.local_imports import module_name, search_folders
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.project.linux import Mlu
from build_rules.project.model import Preprocessing, Recipe

_WEIGHTS, _SAMPLES = "_weights.npz", "_calibration.npz"


def compile_model(
    *,
    source: Path,
    exported: Path,
    script: Path,
    card: Mlu,
    cores: int | None,
    preprocessing: Preprocessing,
    recipe: Recipe,
    weights: Path | None = None,
    calibration: Path | None = None,
    labels: Path | None = None,
    **outputs: Path,
) -> Result:
    """`exported` is the ONNX file that the user's own PyTorch exported. It gives the inputs and outputs."""
    if calibration is None:
        raise missing_calibration("the MLU computes in 8 bits, which needs calibration data", preprocessing)
    original = ReferenceModel(exported, exported, preprocessing, labels)
    columns, warnings = calibration_columns(original, calibration, preprocessing)
    np.savez(_SAMPLES, *columns)
    framework_process.call(
        "torch", "pytorch:save_as_arrays", path=source, builder=recipe.function, weights=weights, arrays=_WEIGHTS
    )
    files = vendor.run_script(
        "from_torch.py.j2",
        script,
        card,
        cores,
        folders=[folder.as_posix() for folder in search_folders(source)],
        module=module_name(source),
        function=recipe.function,
        weights=_WEIGHTS,
        samples=_SAMPLES,
    )
    twins = build.checked_twins(files, card, cores, preprocessing.file)
    offline = interface.like_source(twins, original.signature.inputs, original.outputs)
    return Result(
        f"{build.publish(files, offline, **outputs)}\ncalibrated on {len(columns[0])} samples", tuple(warnings)
    )
