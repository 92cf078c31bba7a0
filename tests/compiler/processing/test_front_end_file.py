"""[audio] with a model file as its front end."""

import numpy as np
import pytest
import soundfile

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.convert.front_end import prepare
from build_rules.model.samples.dataset import Reader
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio
from tests.compiler.host import onnx_runtime, tflite_micro
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.compiler.processing.test_sensor import compiled, passing
from tests.compiler.processing.test_sound import assert_any_pieces_agree, fed
from tests.corpus import corpus
from tests.projects import Project
from tests.tflite_models import Net

SPEECH = "tflite-micro/micro_speech"
NOISE = np.int16(np.random.default_rng(0).normal(0, 3000, 1000))


def tables(front, **keys):
    """Check the file as the build does."""
    audio, checked = Audio(features=front.name, **keys), front.with_stem("checked")
    prepare(front, checked, audio, "net.toml")
    return {"audio": audio, "front_end": str(checked)}


def spectra(folder, samples=40, bins_first=False):
    """The log spectra of frames of 16 samples, 8 apart."""
    nodes = [
        node("STFT", "x step window", "s", onesided=1),
        node("ReduceL2", "s", "sizes", axes=[3], keepdims=0),
        node("Log", "sizes", "logs"),
        node("Transpose", "logs", "y", perm=[0, 2, 1] if bins_first else [0, 1, 2]),
    ]
    return save_onnx(folder, nodes, {"x": ("batch", samples, 1)}, {"step": 8, "window": normal(16)})


@pytest.mark.slow
def test_micro_speech_hears_yes_and_no_through_its_own_front_end(tmp_path):
    front, classifier = (corpus(f"{SPEECH}/{x}.tflite") for x in ("audio_preprocessor_int8", "micro_speech_quantized"))
    audio = Audio(features=front.name, step_ms=20)
    model, stream = compiled(classifier, tmp_path, audio=audio, front_end=str(front))
    for heard, word in ((2, "yes"), (3, "no"), (0, "silence")):
        samples, features = soundfile.read(corpus(f"{SPEECH}/{word}_1000ms.wav"), dtype="int16")[0], tflite_micro(front)
        rows = np.reshape([features(samples[None, at : at + 480])[0] for at in range(0, 49 * 320, 320)], (1, 1960))
        np.testing.assert_array_equal(stream.windows(samples), [rows])
        (scores,) = fed(model, stream, samples)
        np.testing.assert_array_equal(scores, tflite_micro(classifier)(rows)[0][0])
        assert scores.argmax() == heard
    assert "float" not in model.source


@pytest.mark.slow
def test_verify_judges_it_as_a_front_end_and_as_a_model(tmp_path):
    project, front = Project(tmp_path / "project"), corpus(f"{SPEECH}/audio_preprocessor_int8.tflite")
    source = f"source = '{corpus(f'{SPEECH}/micro_speech_quantized.tflite')}'"
    project.write("models/speech.toml", f"{source}\n[audio]\nfeatures = '{front}'\nstep_ms = 20")
    project.write("models/front.toml", f"source = '{front}'")
    project.add_target("t", ["speech", "front"], 'precision = "int8"')
    output = project.doit("verify:t")
    assert "the model is not quantised, since only TFLite Micro runs its Signal operators" in output
    assert "the features are bit for bit the host's" in output
    assert "front: equals tflite-micro bit for bit" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "shape", "keys"),
    [
        ("any", (1, 9, 5), {"window_ms": 1, "step_ms": 0.5, "run_every_ms": 1}),
        (40, (1, 4, 9, 1), {"full_scale": 32768}),
        (40, (1, 8, 9), {"step_ms": 2}),
    ],
)
def test_a_float_front_end_gives_a_frame_or_a_whole_input_or_some_frames(tmp_path, samples, shape, keys):
    front = spectra(tmp_path, samples)
    model, stream = compiled(passing(tmp_path, shape, "float32"), tmp_path, **tables(front, **keys))
    first = assert_any_pieces_agree(model, stream, NOISE)[0]
    sound = np.float32(NOISE[None, : stream.first, None] / 32768 * keys.get("full_scale", 1))
    (expected,) = onnx_runtime(spectra(tmp_path, stream.first, bins_first=shape[1] == 9))(sound)
    np.testing.assert_allclose(first.ravel(), expected.ravel(), atol=1e-5)


@pytest.mark.slow
def test_a_quantised_front_end_shares_no_name_with_the_models_kernels(tmp_path):
    net = Net()
    features = net.dense(net.quantize(net.input((1, 32), "float32"), "int8", 0.002, 3), 6)
    front = net.save(tmp_path, net.softmax(features)).rename(tmp_path / "front.tflite")
    net = Net()
    path = net.save(tmp_path, net.softmax(net.dense(net.input((1, 18), "int8", 1 / 128, -100), 6)))
    model, stream = compiled(path, tmp_path, isa="generic", **tables(front, step_ms=2))
    frames = np.float32(NOISE[:96].reshape(3, 1, 32) / 32768)
    real = (np.int32([tflite_micro(front)(frame)[0] for frame in frames]).reshape(1, 18) + 128) / 256
    expected = np.int8(np.floor(real * 128 + 0.5) - 100)
    np.testing.assert_array_equal(stream.windows(NOISE[:96]), [expected])
    np.testing.assert_array_equal(fed(model, stream, NOISE[:96]), tflite_micro(path)(expected)[0])


@pytest.mark.parametrize(
    ("samples", "shape", "keys", "words"),
    [
        (16, (1, 5, 8), {"step_ms": 1}, 'model.onnx gives [1, 1, 9], and the input "x" is [1, 5, 8]'),
        (40, (1, 9, 4), {}, 'gives [1, 4, 9], and the input "x" is [1, 9, 4]'),
        (16, (1, 5, 9), {}, "takes frames of 16 samples, and does not say how far apart they are"),
        (16, (1, 5, 9), {"step_ms": 2}, "takes 16 samples, and step_ms = 2 is 32"),
        (16, (1, 5, 9), {"window_ms": 30}, "takes 16 samples, and window_ms = 30 is 480 at 16000 Hz"),
        ("any", (1, 5, 9), {"step_ms": 1}, "takes any number of samples"),
    ],
)
def test_sizes_that_do_not_fit_are_both_named(tmp_path, samples, shape, keys, words):
    with pytest.raises(EdgeError) as caught:
        Reader(
            [Tensor("x", "float32", shape)], Preprocessing({}, "net.toml", **tables(spectra(tmp_path, samples), **keys))
        )
    assert words in str(caught.value)
    assert (caught.value.where, bool(caught.value.fix)) == ("net.toml", True)


def test_bytes_without_a_scale_are_not_taken_for_real_numbers():
    front = corpus(f"{SPEECH}/audio_preprocessor_int8.tflite")
    declared = Preprocessing({}, "net.toml", Audio(features=front.name, step_ms=20), front_end=str(front))
    with pytest.raises(EdgeError, match='gives int8 without a scale, and the input "x" is float32'):
        Reader([Tensor("x", "float32", (1, 1960))], declared)
