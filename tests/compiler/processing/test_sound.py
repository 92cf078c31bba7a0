"""P_feed for [audio], compiled for this machine, and the same stream in NumPy."""

import itertools
import re

import msgspec
import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio, InputSpec
from tests.compiler.host import STRICT, run_tool, tflite_micro
from tests.compiler.processing.sound_answers import CASES, FILE
from tests.compiler.processing.test_sensor import compiled, output_of, passing
from tests.corpus import corpus

ANSWERS = np.load(FILE)
MEL = {"like": "tensorflow", "window_ms": 25, "step_ms": 10, "bands": 8}


def stream_of(shape, dtype="float32", scale=0.0, spec=None, operators=(), **keys):
    declared = Preprocessing({"": spec} if spec else {}, "net.toml", msgspec.convert(keys, Audio))
    return Reader([Tensor("x", dtype, shape, scale)], declared, operators=operators).stream


def fed(model, stream, samples):
    """The output of each run, from pieces that end at the runs."""
    model.library.net_restart()
    outputs = []
    for start, end in itertools.pairwise([0, *stream.ends(len(samples))]):
        assert model.library.net_feed(samples[start:].ctypes.data, end - start - 1) == 0
        assert model.library.net_feed(samples[end - 1 :].ctypes.data, 1) == 1
        outputs.append(output_of(model))
    return np.array(outputs)


def assert_any_pieces_agree(model, stream, samples):
    """Return the windows, which C and NumPy agree on."""
    outputs, windows = fed(model, stream, samples), stream.windows(samples)
    assert len(outputs) > 1
    np.testing.assert_allclose(outputs, windows.reshape(outputs.shape), rtol=0, atol=stream.tolerance(windows))
    for size in (1, 4000):
        model.library.net_restart()
        pieces = (samples[start : start + size] for start in range(0, len(samples), size))
        assert sum(model.library.net_feed(piece.ctypes.data, len(piece)) for piece in pieces) == len(outputs)
        np.testing.assert_array_equal(output_of(model), outputs[-1])
    return windows


@pytest.mark.slow
@pytest.mark.parametrize(("like", "index"), [(like, index) for like in CASES for index in range(6)])
def test_mel_and_mfcc_equal_the_librarys(tmp_path, like, index):
    keys, expected = CASES[like][index][0], ANSWERS[f"{like}{index}"]
    audio = Audio(features="mfcc" if "coefficients" in keys else "mel", like=like, run_every_ms=40, **keys)
    model, stream = compiled(passing(tmp_path, (1, *expected.shape), "float32"), tmp_path, audio=audio)
    clip = stream.clip(ANSWERS["short"])
    for (ours,) in (stream.windows(clip), fed(model, stream, clip)):
        np.testing.assert_allclose(ours.ravel(), expected.ravel(), rtol=0, atol=np.abs(expected).max() / 1000)
    tone = np.int16(np.sin(np.arange(8000) * np.pi / 8) * 30000)  # It leaves only rounding errors in most bands.
    assert_any_pieces_agree(model, stream, np.concatenate([ANSWERS["short"], tone]))


def test_micro_equals_pymicro_features():
    stream = stream_of((1, 1, 40), "int16", features="micro")
    np.testing.assert_array_equal(stream.windows(ANSWERS["long"]).reshape(-1, 40), ANSWERS["micro"], strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "scaling", "expected"),
    [
        ("int16", 1 / 25.6, 0, None, lambda x: x),
        ("int8", 0.102, -128, "micro_speech", lambda x: np.minimum((x * 256 + 333) // 666 - 128, 127)),
        ("uint8", 0.1234, 3, None, lambda x: np.minimum(np.round(x / 25.6 / np.float32(0.1234)) + 3, 255)),
        ("float32", 0, 0, None, lambda x: x * 0.0390625),
    ],
)
def test_micro_in_c_equals_pymicro_features(tmp_path, dtype, scale, zero, scaling, expected):
    audio = Audio(features="micro", scaling=scaling)
    model, stream = compiled(passing(tmp_path, (1, 4, 40), dtype, scale, zero), tmp_path, audio=audio)
    windows = assert_any_pieces_agree(model, stream, ANSWERS["long"])
    np.testing.assert_array_equal(windows.reshape(-1, 40), expected(ANSWERS["micro"].astype(int)))
    code = re.sub(r"/\*.*?\*/", "", model.source, flags=re.DOTALL)
    assert dtype == "float32" or not re.search(r"\b(float|double|math\.h)\b", code)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "spec", "keys"),
    [
        ((1, 9, 5), "int8", None, {"features": "micro", "bands": 9, "window_ms": 10, "step_ms": 10}),
        ((1, 400), "int8", None, {"features": "micro", "bands": 100, "rate": 44100, "run_every_ms": 10}),
        ((1, 2, 8), "int8", InputSpec(mean=tuple(range(8)), std=4), {"features": "micro", "bands": 8, "window_ms": 2}),
        ((1, 8, 12, 1), "int16", InputSpec(mean=-3, std=tuple(range(1, 9))), MEL),
        ((1, 96), "uint8", InputSpec(mean=-9), MEL | {"like": "librosa", "first_axis": "bands"}),
    ],
)
def test_c_and_numpy_agree_on_other_shapes_and_settings(tmp_path, shape, dtype, spec, keys):
    audio = Audio(**{"step_ms": min(keys.get("window_ms", 10), 10)} | keys)
    model, stream = compiled(passing(tmp_path, shape, dtype, 0.11, 0), tmp_path, spec, audio=audio)
    assert len(np.unique(assert_any_pieces_agree(model, stream, ANSWERS["long"]))) >= 10


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 0), ("int8", 1 / 128), ("int16", 1 / 32768)])
def test_raw_samples_go_from_minus_one_to_one(tmp_path, dtype, scale):
    audio, samples = Audio(features="raw", run_every_ms=25), ANSWERS["long"][12000:18000]
    model, stream = compiled(passing(tmp_path, (1, 1000, 1), dtype, scale, 0), tmp_path, audio=audio)
    steps = np.array([samples[start : start + 1000] for start in range(0, 5001, 400)]) / 32768 / (scale or 1)
    expected = np.minimum(np.trunc(steps + np.copysign(0.5, steps)), 1 / scale - 1) if scale else steps
    np.testing.assert_array_equal(assert_any_pieces_agree(model, stream, samples).reshape(-1, 1000), expected)


def test_mean_std_and_the_order_of_the_axes_apply():
    plain = stream_of((1, 5, 8), **MEL).windows(ANSWERS["short"])
    turned = stream_of((1, 40), spec=InputSpec(mean=tuple(range(8)), std=3), first_axis="bands", **MEL)
    expected = ((plain - np.arange(8)) / 3).swapaxes(2, 3).reshape(-1, 1, 40)
    np.testing.assert_allclose(turned.windows(ANSWERS["short"]), expected, atol=1e-5)


def test_a_model_with_state_sees_each_frame_once():
    assert stream_of((1, 30, 8), **MEL).step == 1600
    assert stream_of((1, 30, 8), operators=["VAR_HANDLE"], **MEL).step == 4800


@pytest.mark.parametrize("length", [1, 3000, 4800, 4959, 20000])
@pytest.mark.parametrize("like", ["tensorflow", "librosa", "torchaudio"])
def test_a_clip_of_any_length_runs_the_model_once(like, length):
    stream = stream_of((1, 31, 8), **MEL | {"like": like})
    clip = stream.clip(ANSWERS["long"][:length])
    assert list(stream.ends(len(clip))) == [len(clip)]
    assert stream.windows(clip).shape == (1, 1, 31, 8)
    assert len(stream.windows(clip[:-1])) == 0


@pytest.mark.parametrize(
    ("model", "keys", "classes"),
    [
        ("tflite-micro/micro_speech/micro_speech_quantized.tflite", {"features": "micro", "step_ms": 20}, [2, 3]),
        (
            "mlperf-tiny/kws_ref_model.tflite",
            CASES["tensorflow"][3][0] | {"features": "mfcc", "like": "tensorflow"},
            [9, 1],  # This "no" sounds like "go" to it, on tf.signal's own features too.
        ),
    ],
)
def test_public_models_hear_yes_and_no(model, keys, classes):
    reader = Reader(read_signature(corpus(model)).inputs, Preprocessing({}, "net.toml", Audio(**keys)))
    for word, expected in zip(("yes", "no"), classes, strict=True):
        clip = reader.stream.clip(reader.stream.read(corpus(f"tflite-micro/micro_speech/{word}_1000ms.wav")))
        assert tflite_micro(corpus(model))(*reader.stream.windows(clip))[0].argmax() == expected


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ((1, 49, 10, 1), {"features": "mfcc", "coefficients": 7}, r"is \[1, 49, 10, 1\].* frames of 7 coefficients"),
        ((1, 1961), {}, r"is \[1, 1961\].* frames of 8 bands"),
        ((1, 2, 500), {"features": "raw"}, r"is \[1, 2, 500\], and raw sound has 1 axis"),
        ((1, 8, 8), {"like": "librosa"}, "could have time or the bands first"),
        ((1, 8, 9), {"first_axis": "time"}, 'its first axis is not "time"'),
        ((1, 9, 8), {"run_every_ms": 100}, "between 10 and 90"),
        ((1, 9, 8), {"band_hz": (0, 9000)}, "ends below 8000"),
        ((1, 9, 8), {"features": "micro", "rate": 8000}, "from 125 to 7500 Hz"),
        ((1, 9, 8), {"rate": 22050, "window_ms": 30}, "29.97732 for 661 or 30.02268 for 662"),
        ((1, 9, 8), {"step_ms": 26}, "416 samples, which is more than the window's 400"),
        ((1, 9, 8), {"window_ms": 0.025}, "0.4 samples"),
        ((1, 9, 8), {"fft_length": 256}, "shorter than the window's 400"),
        ((1, 9, 8), {"fft_length": 401}, "large prime factor"),
        ((1, 9, 8), {"spec": InputSpec(mean=(1, 2))}, "mean has 2 values, and a frame has 8"),
        ((1, 9, 8), {"dtype": "int8"}, "does not say what its values stand for"),
        ((1, 9, 8), {"dtype": "int32"}, "cannot fill"),
        ((1, 9, 8), {"features": "micro", "scaling": "micro_speech"}, "gives int8"),
        ((1, 900), {"features": "raw", "dtype": "int16", "scale": 1.0}, "needs 3.051757812e-05"),
    ],
)
def test_a_table_that_does_not_fit_the_model_is_refused(shape, more, message):
    with pytest.raises(EdgeError, match=f"(?s)^net.toml: .*{message}"):
        stream_of(shape, **MEL | more)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [MEL, {"features": "micro", "bands": 8}])
def test_a_model_may_be_called_sound(tmp_path, keys):
    declared = Preprocessing({}, "sound.toml", Audio(**keys))
    models = {"sound": passing(tmp_path, (1, 5, 8))}
    generate(models=models, folder=tmp_path, isa="generic", preprocessing={"sound": declared})
    run_tool("cc", *STRICT, "-fsyntax-only", "sound.c", cwd=tmp_path)
