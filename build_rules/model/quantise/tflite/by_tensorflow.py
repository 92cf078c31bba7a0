"""Quantises a model with TensorFlow's quantiser, which knows loops and state. It has no int16, and refits nothing."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.model.convert import canonical, framework_process
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.model.convert.tflite_file import has_loops
from build_rules.model.quantise.network import Sample
from build_rules.model.quantise.tflite import loops
from build_rules.model.quantise.tflite.carried import carry_integers, rescale_reversals


def quantise(source: Path, samples: Sequence[Sample], model: Path, deployed: Path) -> None:
    columns = [np.stack(column) for column in zip(*samples, strict=True)]
    if has_loops(source):
        calibrated = Path("_calibrated.tflite")
        kept = loops.calibrate(source, columns, calibrated)
        function = "from_tflite:quantise_calibrated"
        framework_process.call("tensorflow", function, source=calibrated, kept=kept, model=model)
        with edit_tflite(model) as tree:
            rescale_reversals(tree)
            carry_integers(tree)
    else:
        np.savez("_samples.npz", *columns)
        framework_process.call("tensorflow", "from_tflite:quantise", source=source, samples="_samples.npz", model=model)
    canonical.rewrite_tflite(model)
    shutil.copyfile(model, deployed)
