"""Models with state, and the operators around them, through `doit infer` in the emulator against TFLite Micro."""

import numpy as np
import pytest
import tflite
from PIL import Image

from build_rules.model.convert.reference import read_signature
from tests.compiler.host import tflite_micro
from tests.corpus import corpus
from tests.projects import Project
from tests.tflite_layers import KINDS, LITERT_KINDS, add_layer
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


def ending_before_logistic(content):
    """A copy of a model whose output is the input of its LOGISTIC."""
    copy = bytearray(content)
    root = tflite.Model.GetRootAs(copy)
    graph = root.Subgraphs(0)
    nodes = map(graph.Operators, range(graph.OperatorsLength()))
    (last,) = (n for n in nodes if root.OperatorCodes(n.OpcodeIndex()).BuiltinCode() == tflite.BuiltinOperator.LOGISTIC)
    graph.OutputsAsNumpy()[0] = last.Inputs(0)
    return bytes(copy)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("streaming") / "project")
    wake_word = corpus("micro-wake-word/okay_nabu.tflite").read_bytes()
    project.write("models/wake.tflite", wake_word)
    project.write("models/logit.tflite", ending_before_logistic(wake_word))
    project.write("models/lstm.tflite", corpus("tflite-micro/mnist_lstm/trained_lstm_int8.tflite").read_bytes())
    project.add_target("t", ["wake", "logit", "lstm"])
    return project


def infer(project, model, samples, *flags):
    np.save(project / "x.npy", samples)
    project.doit("infer:t", "--model", model, "--input", "x.npy", "--output", "y.npz", *flags)
    return np.load(project / "y.npz")["output_0"]


def streamed(path, samples):
    run = tflite_micro(path)
    return np.concatenate([run(sample[None])[0] for sample in samples])


def afresh(path, samples):
    return np.concatenate([tflite_micro(path)(sample[None])[0] for sample in samples])


@pytest.fixture(scope="module")
def frames():
    """100 frames of a spectrogram that drifts, as speech does."""
    rng = np.random.default_rng(0)
    drift = np.cumsum(rng.normal(0, 12, (300, 40)), axis=0)
    return np.int8(np.abs(drift % 400 - 200) - 128).reshape(100, 3, 40)


@pytest.mark.parametrize(("model", "least_distinct"), [("wake", 1), ("logit", 20)])
def test_a_wake_word_model_equals_tflite_micro_over_100_frames(project, frames, model, least_distinct):
    expected = streamed(project / f"models/{model}.tflite", frames)
    assert len(np.unique(expected)) >= least_distinct
    np.testing.assert_array_equal(infer(project, model, frames, "--stream"), expected, strict=True)


def test_without_stream_each_frame_starts_afresh(project, frames):
    path, some = project / "models/logit.tflite", frames[:20]
    assert not np.array_equal(afresh(path, some), streamed(path, some))
    np.testing.assert_array_equal(infer(project, "logit", some), afresh(path, some), strict=True)


def test_the_mnist_lstm_equals_tflite_micro_on_its_samples(project):
    pictures = [Image.open(corpus(f"tflite-micro/mnist_lstm/sample{digit}.png")).convert("L") for digit in range(10)]
    path, digits = project / "models/lstm.tflite", np.int8(np.array(pictures, np.int16) - 128)
    scores = infer(project, "lstm", digits)
    np.testing.assert_array_equal(scores, afresh(path, digits), strict=True)
    assert (scores.argmax(axis=1) == np.arange(10)).sum() >= 9
    np.testing.assert_array_equal(infer(project, "lstm", digits, "--stream"), streamed(path, digits), strict=True)


def test_one_firmware_of_every_further_kind_of_layer_equals_tflite_micro(tmp_path):
    net = Net(7)
    outputs = [output for kind in KINDS if kind not in LITERT_KINDS for output in add_layer(net, kind)]
    project = Project(tmp_path / "project")
    path = project.write("models/layers.tflite", net.build(*outputs))
    project.add_target("t", ["layers"])
    inputs = [net.rng.integers(-128, 128, (3, *tensor.shape), np.int8) for tensor in read_signature(path).inputs]
    np.savez(project / "x.npz", *inputs)
    project.doit("infer:t", "--input", "x.npz", "--output", "y.npz", "--stream")

    run, answers = tflite_micro(path, len(outputs)), np.load(project / "y.npz")
    expected = zip(*(run(*(np.array(column[at]) for column in inputs)) for at in range(3)), strict=True)
    for index, column in enumerate(expected):
        np.testing.assert_array_equal(answers[f"output_{index}"].ravel(), np.ravel(column), strict=True)
