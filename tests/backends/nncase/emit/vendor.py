"""nncase's compiler and simulator, called by none of the product's code."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from build_rules.tools.environments import NNCASE


@functools.cache
def _python():
    with tempfile.TemporaryDirectory() as folder:
        return NNCASE.prepare(Path(folder, "install.log"), print)[0]


def _run(*words):
    done = subprocess.run([_python(), Path(__file__).with_name("vendor_main.py"), *words], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-2000:]


def compile_onnx(source, calibration=None):
    """Without `calibration`, which has an array of samples for each input, all stays on the CPU."""
    kmodel, samples = source.with_suffix(".kmodel"), source.with_suffix(".npz")
    np.savez(samples, *calibration or [])
    _run("compile", source, kmodel, *[samples] * bool(calibration))
    return kmodel.read_bytes()


def simulate(kmodel, columns):
    """An array of samples for each output."""
    with tempfile.TemporaryDirectory() as folder:
        model, samples, answers = (Path(folder, name) for name in ("m.kmodel", "x.npz", "y.npz"))
        model.write_bytes(kmodel)
        np.savez(samples, *columns)
        _run("simulate", model, samples, answers)
        return list(np.load(answers).values())
