"""Seeded layers of odd shapes, cross-compiled and run in the emulator, against TFLite Micro."""

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from build_rules.model.convert.reference import read_signature
from tests.projects import Project
from tests.tflite_models import LAYER_KINDS, random_layer

pytestmark = pytest.mark.slow

LAYERS = {f"{kind}_{seed}": (kind, seed) for kind in LAYER_KINDS for seed in range(100, 104)}
ON_THE_C3 = list(LAYERS)[::2]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One firmware with all the layers."""
    project = Project(tmp_path_factory.mktemp("layers") / "project")
    for name, (kind, seed) in LAYERS.items():
        project.write(f"models/{name}.tflite", random_layer(kind, seed))
    project.add_target("t", list(LAYERS))
    project.write("targets/c3.toml", f'board = "esp32c3"\nmodels = {ON_THE_C3}')
    return project


@pytest.mark.parametrize(("target", "names"), [("t", LAYERS), ("c3", ON_THE_C3)])
def test_verify_finds_every_layer_equal(project, target, names):
    project.doit(f"verify:{target}")
    rows = project.json(f"build/{target}/verify.json")["models"]
    assert {name: row["max_abs_error"] for name, row in rows.items()} == dict.fromkeys(names, 0)


@pytest.mark.parametrize("name", [f"{kind}_100" for kind in LAYER_KINDS])
def test_infer_gives_tflite_micros_bytes(project, name):
    model = project / f"models/{name}.tflite"
    oracle = runtime.Interpreter.from_file(str(model), arena_size=1 << 20)
    dice = np.random.default_rng(3)
    inputs = [dice.integers(-128, 128, tensor.shape, np.int8) for tensor in read_signature(model).inputs]
    for index, array in enumerate(inputs):
        oracle.set_input(array, index)
    oracle.invoke()
    np.savez(project / "x.npz", *(array[None] for array in inputs))
    project.doit("infer:t", "--model", name, "--input", "x.npz", "--output", "y.npz")
    assert np.load(project / "y.npz")["output_0"].tobytes() == oracle.get_output(0).tobytes()
