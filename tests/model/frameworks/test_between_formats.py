"""ONNX to TFLite and back, and int8 from a file that needs no framework to be read."""

import numpy as np
import onnx
import onnxruntime
import pytest

from build_rules.model.convert.interpreters import invoke_litert, litert_interpreter
from build_rules.model.convert.reference import read_signature
from tests.corpus import corpus
from tests.model.in_process import refusal
from tests.projects import Project

pytestmark = pytest.mark.slow

# The first output's axes are equally long, so only its values show their order.
PICTURES = """
<ir_version: 8, opset_import: ["": 17]> m (float[1, 3, 6, 6] x) => (float[1, 6, 6, 6] y, float[1, 6, 3, 6] z) {
    y = Conv<pads = [1, 1, 1, 1]>(x, w)
    z = MaxPool<kernel_shape = [2, 1], strides = [2, 1]>(y)
}
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_tflite_from_onnx_keeps_the_layout_of_inputs_and_outputs(project):
    dice = np.random.default_rng(0)
    model = onnx.parser.parse_model(PICTURES)
    model.graph.initializer.append(onnx.numpy_helper.from_array(dice.random((6, 3, 3, 3), np.float32), "w"))
    source = project.write("models/m.onnx", model.SerializeToString())
    project.doit("tflite:m")
    sample = dice.random((1, 3, 6, 6), np.float32)
    got = invoke_litert(litert_interpreter(project / "build/models/m/m.tflite"), [sample])
    for ours, theirs in zip(got, onnxruntime.InferenceSession(source).run(None, {"x": sample}), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert source.read_bytes() == model.SerializeToString()


def test_a_model_with_state_has_no_onnx_form(project):
    project.write("models/m.toml", f"source = '{corpus('tflite-micro/mnist_lstm/trained_lstm.tflite')}'")
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM keeps state between runs" in refusal(project, "onnx:m")


def test_an_opset_8_model_is_quantised(project):
    files = sorted(corpus("onnx2c/mnist-8").glob("*/input_0.pb"))
    project.write("models/m.toml", f"source = '{corpus('onnx2c/mnist-8/model.onnx')}'\n[data]\ncalibration = 'c.npy'")
    np.save(project / "models/c.npy", [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files])
    project.add_target("t", ["m"], 'precision = "int8"')
    project.doit("verify:t")
    row = project.json("build/t/verify.json")["models"]["m"]
    assert (row["top1_agreement"], row["min_cosine"] > 0.999) == (1, True)


def test_a_float_tflite_file_is_quantised_by_channel_and_its_divergence_can_be_traced(project):
    source, samples = corpus("mlperf-tiny/pretrainedResnet.tflite"), corpus("mlonmcu-models/resnet/input")
    data = f"[data]\ncalibration = 'dark.npy'\ntest = '{samples}'\n[verify]\nmin_cosine = 0.8"
    project.write("models/m.toml", f"source = '{source}'\n[input]\nrange = [0, 255]\n{data}")
    # Calibrated on dark pictures alone, the input's range clips the real ones.
    np.save(project / "models/dark.npy", np.random.default_rng(0).integers(0, 40, (4, 32, 32, 3), np.uint8))
    project.add_target("t", ["m"], 'precision = "int8"')
    assert "the first layer that diverges is the input" in project.fails("verify:t")
    model = project / "build/models/m/m.int8.tflite"
    assert [tensor.dtype for tensor in read_signature(model).inputs] == ["int8"]
    filters = [
        each for each in litert_interpreter(model).get_tensor_details() if each["shape"].tolist() == [16, 3, 3, 3]
    ]
    assert [len(set(each["quantization_parameters"]["scales"])) for each in filters] == [16]
