"""`nncase.Simulator` as a reference interpreter."""

from functools import partial
from pathlib import Path

from build_rules.base.signature import Signature
from build_rules.model.convert import framework_process
from build_rules.model.convert.interpreters import Reference, one_at_a_time
from build_rules.project.formats import CAFFE

# Firmware does the same arithmetic as the simulator, in the same order. Only functions such as `exp` may differ.
_FLOAT_BOUND = 1e-5


def open_simulator(kmodel: Path, signature: Signature) -> Reference:
    run_many = partial(framework_process.run_samples, "nncase", "nncase_calls:simulate", kmodel=kmodel)
    name = "nncase-unquantised" if kmodel.name.endswith(f".{CAFFE.exports}") else "nncase-simulator"
    return Reference(name, one_at_a_time(run_many), (0,) * len(signature.outputs), run_many, _FLOAT_BOUND)
