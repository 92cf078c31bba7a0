"""`nncase.Simulator` as a reference interpreter."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.signature import Signature
from build_rules.model.convert import foreign
from build_rules.model.convert.interpreters import Reference
from build_rules.model.convert.parity import load_columns
from build_rules.model.samples.values import Array
from build_rules.project.formats import CAFFE

# Firmware does the simulator's arithmetic in the simulator's order. Only `exp` and its like may round otherwise.
_FLOAT_BOUND = 1e-5


def open_simulator(kmodel: Path, signature: Signature) -> Reference:
    def run_many(columns: Sequence[Array]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            samples, answers = Path(folder, "samples.npz"), Path(folder, "answers.npz")
            np.savez(samples, *columns)
            foreign.call("nncase", "nncase_calls:simulate", kmodel=os.fspath(kmodel), samples=samples, answers=answers)
            return load_columns(answers)

    def run(inputs: Sequence[Array]) -> list[Array]:
        return [np.array(column[0]) for column in run_many([array[None] for array in inputs])]

    name = "nncase-unquantised" if kmodel.name.endswith(f".{CAFFE.exports}") else "nncase-simulator"
    return Reference(name, run, (0,) * len(signature.outputs), run_many, _FLOAT_BOUND)
