import numpy as np
import onnxruntime
import pytest

from build_rules.model.convert.reference import read_signature
from build_rules.tools.environments import TENSORFLOW
from tests.model.frameworks.conftest import (
    NHWC,
    assert_firmware_agrees,
    assert_same_bytes_elsewhere,
    project_around,
    python_of,
    trained,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    return trained(folder, "train_keras.py", *python_of(TENSORFLOW, folder))


@pytest.fixture
def make(files, tmp_path):
    return lambda source: project_around(files, tmp_path / "project", f'source = "../m/{source}"', NHWC)


def test_a_keras_model_reaches_the_emulator_in_float_and_in_int8(make):
    assert_firmware_agrees(make("net.keras"), "tensorflow")


@pytest.mark.parametrize(("source", "tasks"), [("net.keras", ["onnx:m", "int8:m"]), ("saved", ["tflite:m"])])
def test_every_conversion_gives_the_same_bytes_elsewhere(make, tmp_path, source, tasks):
    assert_same_bytes_elsewhere(make(source), tmp_path, *tasks)


def test_its_onnx_answers_as_keras_does(make):
    project = make("net.keras")
    project.doit("onnx:m")
    session = onnxruntime.InferenceSession(project / "build/models/m/m.onnx")
    (got,) = session.run(["output_0"], {"image": np.load(project / "m/x.npy")[7:8].transpose(0, 2, 3, 1)})
    np.testing.assert_allclose(got, np.load(project / "m/answers.npy")[7:8], atol=1e-5)


def test_several_inputs_and_outputs_keep_their_order_and_a_symbolic_length_must_be_pinned(make):
    project = make("forked.keras")
    project.write("models/m.toml", 'source = "../m/forked.keras"')
    assert 'the input "series" has a symbolic dimension: [?, ?, 2]\n' in project.fails("tflite:m")
    project.write("models/m.toml", 'source = "../m/forked.keras"\n[input.series]\nshape = [1, 6, 2]')
    project.doit("infer:float", "--input", "m/forked_inputs.npz", "--output", "y.npz")
    for got, wanted in zip(
        np.load(project / "y.npz").values(), np.load(project / "m/forked_answers.npz").values(), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("source", "message"),
    [("only.weights.h5", "holds weights, but not the network"), ("lambda.h5", "a Lambda layer holds Python bytecode")],
)
def test_files_that_cannot_be_loaded_or_not_safely_are_explained(make, source, message):
    assert message in make(source).fails("tflite:m")


def test_the_recurrent_layers_of_keras_2_are_unrolled(make):
    project = make("recurrent.h5")
    project.write("models/m.toml", 'source = "../m/recurrent.h5"')
    project.doit("tflite:m")
    operators = read_signature(project / "build/models/m/m.tflite").operators
    assert not {"WHILE", "REVERSE_V2", "UNIDIRECTIONAL_SEQUENCE_LSTM"} & set(operators)
