"""Other people's models, through `infer:T`, against TFLite Micro and their own test vectors."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from tflite_micro.python.tflite_micro import runtime

from tests.corpus import corpus
from tests.projects import Project

pytestmark = pytest.mark.slow

# Each model, with its budgets where it has any: instructions on the ESP32 and on the ESP32-C3, and the arena.
INT8_MODELS = {
    "mlperf-tiny/kws_ref_model.tflite": (6_500_000, 8_100_000, 19_400),
    "mlperf-tiny/vww_96_int8.tflite": (19_000_000, 24_300_000, 82_900),
    "mlperf-tiny/pretrainedResnet_quant.tflite": (21_000_000, 35_000_000, 44_700),
    "mlperf-tiny/ad01_int8.tflite": (900_000, 950_000, 3_984),
    "tflite-micro/person_detection/person_detect.tflite": None,
    "tflite-micro/micro_speech/micro_speech_quantized.tflite": None,
    "tflite-micro/hello_world/hello_world_int8.tflite": None,
}
MNIST = "onnx2c/mnist-8/model.onnx"


def target_of(name):
    return Path(name).stem


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A target for each model, and one for the ESP32-C3 where it has budgets. One run builds them all."""
    project = Project(tmp_path_factory.mktemp("real") / "project")
    for name in (*INT8_MODELS, MNIST):
        project.write(f"models/{target_of(name)}.toml", f"source = '{corpus(name)}'")
        project.add_target(target_of(name), [target_of(name)])
        if INT8_MODELS.get(name):
            project.write(f"targets/{target_of(name)}-c3.toml", f'board = "esp32c3"\nmodels = ["{target_of(name)}"]')
    budgeted = [f"verify:{target_of(name)}{end}" for name, each in INT8_MODELS.items() if each for end in ("", "-c3")]
    project.doit("build", f"verify:{target_of(MNIST)}", *budgeted)
    return project


def infer(project, target, samples):
    np.save(project / "x.npy", samples)
    project.doit(f"infer:{target}", "--input", "x.npy", "--output", "y.npz")
    return np.load(project / "y.npz")["output_0"]


def assert_equals_tflite_micro(project, model):
    oracle = runtime.Interpreter.from_file(str(model), arena_size=1 << 22)
    shape = oracle.get_input_details(0)["shape"]
    dice = np.random.default_rng(1)
    # Noise of several strengths, since a classifier answers full-scale noise with the same saturated scores.
    samples = np.stack([dice.integers(-spread, spread, shape) for spread in (128, 128, 40, 10, 3)]).astype(np.int8)
    expected = []
    for sample in samples:
        oracle.set_input(sample, 0)
        oracle.invoke()
        expected.append(oracle.get_output(0).copy())
    got = infer(project, model.stem, samples)
    assert got.dtype == expected[0].dtype
    np.testing.assert_array_equal(got.reshape(len(samples), -1), np.reshape(expected, (len(samples), -1)))


@pytest.mark.parametrize("name", INT8_MODELS)
def test_an_int8_model_equals_tflite_micro_within_its_budgets(project, name):
    assert_equals_tflite_micro(project, corpus(name))
    if budgets := INT8_MODELS[name]:
        for end, instructions in zip(("", "-c3"), budgets, strict=False):
            (row,) = project.json(f"build/{target_of(name)}{end}/verify.json")["models"].values()
            assert row["max_abs_error"] == 0
            assert row["instructions"] <= instructions
            assert row["arena_bytes"] <= budgets[2]
            assert row["code_bytes"] <= 64_000
            assert row["weight_bytes"] <= corpus(name).stat().st_size
            assert (row["top1_agreement"] is None) == ("ad01" in name)


def test_mnist_8_matches_its_own_test_vectors(project):
    def vectors(kind):
        files = sorted(corpus("onnx2c/mnist-8").glob(f"test_data_set_*/{kind}_0.pb"))
        return np.concatenate([onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files])

    np.testing.assert_allclose(infer(project, target_of(MNIST), vectors("input")), vectors("output"), rtol=1e-4)
    assert "of onnxruntime on 8 samples" in project.doit(f"verify:{target_of(MNIST)}")


def test_unsupported_operators_are_named_before_any_other_complaint(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.toml", f"source = '{corpus('tflite-micro/person_detection/person_detect_vela.tflite')}'")
    project.add_target("t", ["m"])
    output = project.fails("flash:t", "--port", "virtual")
    assert project.tasks_that("failed") == {"codegen:t"}
    assert 'custom operator "ethos-u"' in output
