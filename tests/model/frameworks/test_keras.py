import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from build_rules.model.convert.macs import count_macs
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.tflite_edit import indices, unpack
from build_rules.model.samples.values import dequantise, quantise
from build_rules.tools.environments import TENSORFLOW
from tests.compiler.host import Compiled, tflite_micro
from tests.model.frameworks.conftest import (
    NHWC,
    assert_firmware_agrees,
    assert_same_bytes_elsewhere,
    project_around,
    python_of,
    trained,
)
from tests.model.quantise.tflite.trials import error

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
    outputs = [array for key, array in np.load(project / "y.npz").items() if key.startswith("output_")]
    for got, wanted in zip(outputs, np.load(project / "m/forked_answers.npz").values(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    project.doit("_unrolled:m")
    assert "WHILE" not in read_signature(project / "build/models/m/m.unrolled.tflite").operators


@pytest.mark.parametrize(
    ("source", "message"),
    [("only.weights.h5", "holds weights, but not the network"), ("lambda.h5", "a Lambda layer holds Python bytecode")],
)
def test_files_that_cannot_be_loaded_or_not_safely_are_explained(make, source, message):
    assert message in make(source).fails("tflite:m")


def test_recurrent_layers_stay_loops_and_keep_their_state_in_float_and_in_int8(make, tmp_path):
    project = make("loops.keras")
    project.write("models/m.toml", 'source = "../m/loops.keras"\n[data]\ncalibration = "../m/stream.npy"')
    project.doit("int8:m")
    stream, answers = np.load(project / "m/stream.npy"), list(np.load(project / "m/stream_answers.npz").values())
    for name, largest_error in (("m.tflite", 1e-5), ("m.firmware.tflite", 0.04)):
        path, folder = project / "build/models/m" / name, tmp_path / name
        folder.mkdir()
        signature, compiled = read_signature(path), Compiled(path, folder)
        assert signature.operators.count("WHILE") == 4
        inputs = quantise(stream, signature.inputs[0])
        for run in (compiled, tflite_micro(path, outputs=2)):
            columns = map(np.stack, zip(*map(run, inputs), strict=True))
            for got, tensor, wanted in zip(columns, signature.outputs, answers, strict=True):
                np.testing.assert_allclose(dequantise(got, tensor).reshape(wanted.shape), wanted, atol=largest_error)
        assert count_macs(path) == 6 * (2 * 12 * (3 + 4) + 16 * (8 + 4) + 3 * (4 + 3))
    # In int8, only states are float: no weights, and no sequences.
    graphs = unpack(path.read_bytes()).subgraphs
    read = [graph.tensors[at] for graph in graphs for node in graph.operators for at in indices(node.inputs) if at >= 0]
    assert max(np.prod(tensor.shape) for tensor in read if tensor.type == TensorType.FLOAT32) == 4


def test_sensors_of_different_sizes_are_normalised_in_float_before_a_loop(make):
    project = make("sensors.keras")
    settings = '[quantise]\nint16 = "auto"\ninputs = "auto"\noutputs = "float32"'
    project.write("models/m.toml", f'source = "../m/sensors.keras"\ndata.calibration = "../m/readings.npy"\n{settings}')
    assert "a model with loops, branches or state cannot have int16" in project.doit("int8:m")
    source, path = (project / "build/models/m" / name for name in ("m.tflite", "m.int8.tflite"))
    assert [x.dtype for x in (*read_signature(path).inputs, *read_signature(path).outputs)] == ["float32"] * 2
    assert error(source, path, np.load(project / "m/readings.npy")) < 0.05


@pytest.mark.parametrize("source", ["recurrent.h5", "recurrent"])
def test_an_lstm_of_keras_2_keeps_no_state_between_runs(make, source):
    project = make(source)
    project.write("models/m.toml", f'source = "../m/{source}"')
    project.doit("tflite:m")
    assert "WHILE" in read_signature(project / "build/models/m/m.tflite").operators
    run, sample = tflite_micro(project / "build/models/m/m.tflite"), np.ones((1, 2, 3), np.float32)
    np.testing.assert_array_equal(run(sample), run(sample))
