"""`int8:M` on ONNX models, which needs no framework."""

import numpy as np
import onnx
import onnxruntime
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.convert.calibration import range_warnings
from build_rules.model.convert.divergence import first_divergence
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.int8.action import to_int8
from build_rules.model.samples.dataset import Sample
from build_rules.model.samples.stored import StoredSamples
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.corpus import corpus
from tests.model.in_process import refusal
from tests.projects import Project

pytestmark = pytest.mark.slow

NETWORK = """
<ir_version: 8, opset_import: ["": 17]> net (float[1, 8] x) => (float[1, 4] y) {
    first = Gemm<transB = 1>(x, w1, b1)
    second = Gemm<transB = 1>(first, w2, b2)
    y = Gemm<transB = 1>(second, w3, b3)
}
"""
SAMPLES = np.random.default_rng(0).random((64, 8), np.float32)


def network(path, spoilt=False):
    """Where it is `spoilt`, one unit of the second layer is huge and unused, and leaves the others no steps."""
    dice = np.random.default_rng(1)
    weights = {name: dice.normal(size=(rows, 8)) for name, rows in (("w1", 8), ("w2", 8), ("w3", 4))}
    weights["w1"][0] /= 100  # A scale for the whole tensor would lose this row.
    weights |= {"b1": -weights["w1"].sum(axis=1) / 2, "b2": np.zeros(8), "b3": np.zeros(4)}
    if spoilt:
        weights["b2"][0], weights["w3"][:, 0] = 1e4, 0
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), name) for name, v in weights.items())
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


@pytest.fixture
def quantise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def quantise(source, samples=SAMPLES, min_cosine=None, **spec):
        np.save(tmp_path / "c.npy", samples)
        outputs = tmp_path / f"int8{source.suffix}", tmp_path / f"deployed{source.suffix}"
        return to_int8(
            source, *outputs, Preprocessing({"": InputSpec(**spec)}, "m.toml"), min_cosine, tmp_path / "c.npy"
        )

    return quantise


def test_weights_get_a_scale_for_each_channel_and_the_firmware_an_integer_interface(quantise, tmp_path):
    source = network(tmp_path / "m.onnx")
    result = quantise(source, range=(0, 1))
    assert (result.warnings, result.fault) == ((), "")
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load("int8.onnx").graph.initializer}
    assert np.abs(constants["w1_quantized"]).max(axis=1).tolist() == [127] * 8

    def answer(model, sample):
        # As written: fused kernels saturate their sums on CPUs without VNNI.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model, options).run(None, {"x": sample[None]})[0]

    np.testing.assert_allclose(answer("int8.onnx", SAMPLES[0]), answer(source, SAMPLES[0]), atol=0.5)
    signature = read_signature(tmp_path / "deployed.onnx")
    (x,), (y,) = signature.inputs, signature.outputs
    integers = answer("deployed.onnx", np.int8(np.round(SAMPLES[0] / x.scale) + x.zero_point))
    np.testing.assert_allclose(
        (integers - np.float32(y.zero_point)) * y.scale, answer("int8.onnx", SAMPLES[0]), rtol=1e-6
    )


def test_a_quantisation_that_ruins_the_model_fails_unless_a_gate_accepts_it(quantise, tmp_path):
    source = network(tmp_path / "m.onnx", spoilt=True)
    assert "in int8 this is another model" in (fault := quantise(source).fault)
    assert 'the first layer that diverges is Gemm "second"' in fault
    assert not quantise(source, min_cosine=-1).fault


def test_a_sound_model_has_no_diverging_layer(quantise, tmp_path):
    quantise(network(tmp_path / "m.onnx"))
    assert first_divergence(tmp_path / "m.onnx", tmp_path / "deployed.onnx", [SAMPLES[:1]]).startswith("no layer")


@pytest.mark.parametrize(
    ("samples", "warning"),
    [
        (SAMPLES * 255, "but the declared range is 0..1"),
        (SAMPLES / 255, "but the declared range is 0..1"),
        (SAMPLES * 0, "spans 0..0, which tells nothing"),
    ],
    ids=["large", "small", "constant"],
)
def test_calibration_data_outside_the_declared_range_is_warned_of(quantise, tmp_path, samples, warning):
    assert warning in quantise(network(tmp_path / "m.onnx"), samples, range=(0, 1)).warnings[0]


@pytest.mark.parametrize(
    ("model", "samples", "dtype", "right", "wrong"),
    [("pretrainedResnet", "resnet", np.uint8, 1, 1 / 255), ("vww_96_float", "vww", np.float32, 1, 255)],
)
def test_a_real_model_shows_that_its_data_is_scaled_wrongly(model, samples, dtype, right, wrong):
    source, preprocessing = corpus(f"mlperf-tiny/{model}.tflite"), Preprocessing({}, "m.toml")
    reference_model = ReferenceModel(source, source, preprocessing, None)
    shape = reference_model.signature.inputs[0].shape
    arrays = [np.fromfile(file, dtype).reshape(shape) for file in corpus(f"mlonmcu-models/{samples}/input").iterdir()]
    for factor, count in ((right, 0), (wrong, 1)):
        with StoredSamples(Sample("", (np.float32(array) * np.float32(factor),)) for array in arrays) as scaled:
            assert len(list(range_warnings(reference_model, scaled, preprocessing))) == count


def test_calibration_data_whose_classes_alternate_gets_no_warning(quantise, tmp_path):
    """Sample i is of class i % 4, and the model is right on all. Scaled down, the bias splits class 0 in two."""
    text = '<ir_version: 8, opset_import: ["": 17]> m (float[1, 8] x) => (float[1, 4] y) { y = Gemm(x, w, b) }'
    model, weights = onnx.parser.parse_model(text), np.eye(8, 4, dtype=np.float32) * 5
    constants = {"w": weights, "b": np.float32([0, 0.015, 0, 0])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, tmp_path / "m.onnx")
    samples = np.float32(np.eye(8)[np.arange(128) % 4] * np.random.default_rng(0).uniform(0.5, 1, (128, 1)))
    assert quantise(tmp_path / "m.onnx", samples).warnings == ()
    assert "all 32 samples in one class" in quantise(tmp_path / "m.onnx", samples[::4]).warnings[0]


def test_a_dynamic_range_model_cannot_be_calibrated(quantise):
    with pytest.raises(EdgeError, match=r"quantised already \(dynamic\).*\n  fix: give the float32 model"):
        quantise(corpus("mlperf-tiny/kws_ref_model_float32.tflite"))


def test_missing_empty_and_misshapen_calibration_data_are_explained(tmp_path):
    project = Project(tmp_path / "project")
    network(project / "models/m.onnx")
    assert "a float model needs calibration data to become int8\n  fix: set `calibration`" in project.fails("int8:m")
    project.write("models/m.toml", 'source = "m.onnx"\n[data]\ncalibration = "calib"')
    assert "models/m.toml:3: models/calib does not exist" in refusal(project, "int8:m")
    project.write("models/calib/.DS_Store", "")
    assert "models/calib: the folder holds no samples" in refusal(project, "int8:m")
    np.save(project / "models/calib/a.npy", np.zeros((5, 7)))
    assert 'models/calib/a.npy: the samples are [5, 7], and the input "x" is [1, 8]' in refusal(project, "int8:m")


def test_verify_names_the_first_layer_that_diverges_when_a_gate_is_missed(tmp_path):
    project = Project(tmp_path / "project")
    network(project / "models/m.onnx", spoilt=True)
    np.save(project / "models/c.npy", SAMPLES)
    gates = "[verify]\nmin_cosine = -1\nmin_top1_agreement = 0.9"
    project.write("models/m.toml", f'source = "m.onnx"\n[data]\ncalibration = "c.npy"\n{gates}')
    project.add_target("t", ["m"], 'precision = "int8"')
    output = project.fails("verify:t")
    assert "m misses its [verify] gates\n  min_top1_agreement is 0.9, and the firmware reaches" in output
    assert 'the first layer that diverges is Gemm "second"' in output


def test_a_hundred_samples_of_a_large_calibration_file_stand_in_for_test_data(tmp_path):
    model = network(tmp_path / "m.onnx")
    np.save(tmp_path / "c.npy", np.zeros((1000, 8), np.float32))
    reference_model = ReferenceModel(model, model, Preprocessing({}, "m.toml"), None)
    names = [sample.name for sample in reference_model.test_samples(None, tmp_path / "c.npy")]
    picked = [int(name.removeprefix("c.npy[").removesuffix("]")) for name in names]
    assert [index // 10 for index in picked] == list(range(100))
    assert {index % 10 for index in picked} == set(range(10))  # Ten classes that alternate would all be there.
    assert len(list(reference_model.test_samples(tmp_path / "c.npy", None))) == 1000
