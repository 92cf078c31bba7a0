"""Quantises a model with TensorFlow's quantiser, which knows loops and state. It has no int16, and refits nothing."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.convert import canonical, framework_process
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.model.convert.tflite_file import has_loops
from build_rules.model.quantise.network import Sample
from build_rules.model.quantise.outcome import Outcome
from build_rules.model.quantise.tflite import loops
from build_rules.model.quantise.tflite.carried import carry_integers, rescale_reversals
from build_rules.project.schema import Quantise


def quantise(
    source: Path, samples: Sequence[Sample], settings: Quantise, model: Path, deployed: Path, where: str, reason: str
) -> Outcome:
    """`reason` names what the model has that only TensorFlow's quantiser takes."""
    no_int16 = f"a model with {reason} cannot have int16 activations"
    if settings.int16 not in ("none", "auto", ()) or "int16" in (settings.inputs, settings.outputs):
        fix = 'ask for no int16 under [quantise]; or use precision = "float32"; or set unroll=True in a recurrent layer'
        raise EdgeError(no_int16, where=where, fix=fix)
    types = ["float32" if kind == "float32" else "int8" for kind in (settings.inputs, settings.outputs)]
    columns = [np.stack(column) for column in zip(*samples, strict=True)]
    if has_loops(source):
        calibrated = Path("_calibrated.tflite")
        kept = loops.calibrate(source, columns, calibrated)
        function = "from_tflite:quantise_calibrated"
        framework_process.call("tensorflow", function, source=calibrated, kept=kept, model=model, types=types)
        with edit_tflite(model) as tree:
            rescale_reversals(tree)
            carry_integers(tree)
    else:
        np.savez("_samples.npz", *columns)
        framework_process.call(
            "tensorflow", "from_tflite:quantise", source=source, samples="_samples.npz", model=model, types=types
        )
    canonical.rewrite_tflite(model)
    shutil.copyfile(model, deployed)
    return Outcome(warnings=(no_int16,) if settings.int16 == "auto" else ())
