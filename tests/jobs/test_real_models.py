"""Other people's models, through `infer:T`, against TFLite Micro and their own test vectors."""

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


def project_of(tmp_path, source):
    project = Project(tmp_path / "project")
    project.write("models/m.toml", f"source = '{source}'")
    project.add_target("t", ["m"])
    return project


def infer(project, samples, *flags):
    np.save(project / "x.npy", samples)
    project.doit("infer:t", "--input", "x.npy", "--output", "y.npz", *flags)
    return np.load(project / "y.npz")["output_0"]


def assert_equals_tflite_micro(project, model, *flags):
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
    got = infer(project, samples, *flags)
    assert got.dtype == expected[0].dtype
    np.testing.assert_array_equal(got.reshape(len(samples), -1), np.reshape(expected, (len(samples), -1)))


@pytest.mark.parametrize("name", INT8_MODELS)
def test_an_int8_model_equals_tflite_micro_within_its_budgets(tmp_path, name):
    project = project_of(tmp_path, corpus(name))
    assert_equals_tflite_micro(project, corpus(name))
    if budgets := INT8_MODELS[name]:
        project.write("targets/c3.toml", 'board = "esp32c3"\nmodels = ["m"]')
        project.doit("verify:t", "verify:c3")
        for target, instructions in zip(("t", "c3"), budgets, strict=False):
            row = project.json(f"build/{target}/verify.json")["models"]["m"]
            assert row["max_abs_error"] == 0
            assert row["instructions"] <= instructions
            assert row["arena_bytes"] <= budgets[2]
            assert row["code_bytes"] <= 64_000
            assert row["weight_bytes"] <= corpus(name).stat().st_size
            assert (row["top1_agreement"] is None) == ("ad01" in name)


def test_mnist_8_matches_its_own_test_vectors(tmp_path):
    def vectors(kind):
        files = sorted(corpus("onnx2c/mnist-8").glob(f"test_data_set_*/{kind}_0.pb"))
        return np.concatenate([onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files])

    project = project_of(tmp_path, corpus("onnx2c/mnist-8/model.onnx"))
    np.testing.assert_allclose(infer(project, vectors("input")), vectors("output"), rtol=1e-4)
    assert "of onnxruntime on 8 samples" in project.doit("verify:t")


def test_unsupported_operators_are_named_before_any_other_complaint(tmp_path):
    project = project_of(tmp_path, corpus("tflite-micro/micro_speech/audio_preprocessor_int8.tflite"))
    output = project.fails("flash:t", "--port", "virtual")
    assert project.tasks_that("failed") == {"codegen:t"}
    assert "SignalWindow" in output
    assert "SignalRfft" in output
