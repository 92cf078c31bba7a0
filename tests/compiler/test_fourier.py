"""FFTs within a model, against NumPy and the interpreters. See also tests/model/frameworks/test_spectrograms.py."""

import json

import numpy as np
import pytest

from build_rules.model.convert.reference import open_reference
from tests.compiler.host import Compiled, assert_close
from tests.compiler.onnx_models import node, normal, save_cases, save_onnx
from tests.compiler.test_refusals import refusal
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


def kinds(folder):
    return [layer["kind"] for layer in json.loads((folder / "net.json").read_text())["layers"]]


def test_every_form_of_dft_equals_numpy(tmp_path):
    forms = [
        (np.fft.rfft, (2, 12, 3, 1), 1, None, {"onesided": 1}),
        (np.fft.rfft, (2, 3, 9, 1), -2, 15, {"onesided": 1}),
        (np.fft.fft, (7, 2, 1), 0, 5, {}),
        (np.fft.fft, (2, 6, 2), 1, None, {}),
        (np.fft.fft, (2, 1, 2), 1, None, {}),
        (np.fft.ifft, (2, 7, 2, 2), 1, 10, {"inverse": 1}),
        (np.fft.ifft, (2, 5, 1), 1, None, {"inverse": 1}),
        (np.fft.irfft, (2, 5, 2), 1, None, {"inverse": 1, "onesided": 1}),
        (np.fft.irfft, (2, 5, 3, 2), 1, 7, {"inverse": 1, "onesided": 1}),
    ]
    nodes, inputs, constants = [], {}, {}
    for at, (_, shape, axis, length, attributes) in enumerate(forms):
        nodes.append(node("DFT", f"x{at} {f'n{at}' * bool(length)} axis{at}", f"y{at}", **attributes))
        inputs[f"x{at}"] = shape
        constants |= {f"n{at}": length or 0, f"axis{at}": axis}
    path = save_onnx(tmp_path, nodes, inputs, constants, " ".join(each.output[0] for each in nodes), opset=20)
    model = Compiled(path, tmp_path)
    (samples,) = model.samples(1)
    for (transform, _, axis, length, _), x, y in zip(forms, samples, model(*samples), strict=True):
        expected = transform(
            x @ np.array([1, 1j])[: x.shape[-1]] if x.shape[-1] == 2 else x[..., 0], length, axis % x.ndim
        )
        np.testing.assert_allclose(y, np.stack([expected.real, expected.imag], -1)[..., : y.shape[-1]], atol=1e-5)


def stft(*after, shape=(1, 100, 1), mode="reflect", **constants):
    nodes = [
        node("Pad", "x pads", "padded", mode=mode),
        node("STFT", "padded step window", "s" if after else "y", onesided=1),
    ]
    pads = np.zeros((2, len(shape)), np.int64)
    pads[:, 1] = 10
    return [*nodes, *after], {"pads": pads.ravel(), "step": 7, "window": normal(20), **constants}, shape


TURN = node("Transpose", "s", "t", perm=[0, 2, 1, 3])


def test_an_stft_reads_its_frames_in_place_and_gives_only_what_is_read(tmp_path):
    square = node("Pow", "t two", "u")
    cases = {
        "complex": stft(mode="constant"),
        "magnitude": stft(node("ReduceL2", "s", "y", axes=[3])),
        "power": stft(
            TURN, node("ReduceL2", "t", "u", axes=[-1], keepdims=0), node("Pow", "u two", "y"), two=np.float32(2)
        ),
        "squares": stft(TURN, square, node("ReduceSum", "u last", "y"), two=np.float32(2), last=[-1]),
    }
    assert_close(save_cases(tmp_path, cases), tmp_path)
    assert sorted(kinds(tmp_path)) == ["spectrum"] * 4 + ["transpose"] * 2


def test_what_only_resembles_those_keeps_its_own_nodes(tmp_path):
    cases = {
        "two signals": stft(shape=(2, 50, 1)),
        "edge": stft(mode="edge"),
        "other axis": stft(node("ReduceL2", "s", "y", axes=[2])),
        "cubes": stft(
            TURN, node("Pow", "t three", "u"), node("ReduceSum", "u last", "y"), three=np.float32(3), last=[3]
        ),
        "read twice": stft(node("ReduceL2", "s", "t", axes=[3]), node("Add", "s t", "y")),
        "two-sided": ([node("STFT", "x step  size", "y", onesided=0)], {"step": 3, "size": 6}, (2, 14, 1)),
    }
    assert_close(save_cases(tmp_path, cases), tmp_path)


def test_frames_stream_through_a_filter_bank_when_ram_is_short(tmp_path):
    after = node("ReduceL2", "s", "t", axes=[3], keepdims=0), node("MatMul", "t bank", "y")
    nodes, constants, shape = stft(*after, shape=(1, 1000, 1), bank=normal(11, 2))
    model = assert_close(save_onnx(tmp_path, nodes, {"x": shape}, constants), tmp_path, prefer="ram")
    assert kinds(tmp_path) == ["chain"]
    assert model.code.arena_bytes < 6000


def test_a_cosine_transform_by_a_length_that_litert_lacks(tmp_path):
    """This is how tf.signal.dct computes."""
    net, turns = Net(), np.exp(-0.5j * np.pi * np.arange(11) / 10).astype(np.complex64)
    spectra = net.tensor((3, 1, 11), "complex64")
    net.node("RFFT2D", [net.input((3, 1, 10), "float32"), net.integers([1, 20])], spectra)
    turned = net.node("MUL", [spectra, net.constant(turns)], net.like(spectra), "MulOptions")
    parts = (net.node(name, [turned], net.tensor((3, 1, 11), "float32")) for name in ("REAL", "IMAG", "COMPLEX_ABS"))
    path, x = net.save(tmp_path, *parts), normal(3, 1, 10)
    expected = np.fft.rfft(x, 20) * turns
    for results in (Compiled(path, tmp_path)(x), open_reference(path).run([x])):
        np.testing.assert_allclose(results, [expected.real, expected.imag, np.abs(expected)], atol=1e-5)


def test_what_is_left_out_is_refused_by_name(tmp_path):
    net = Net()
    inputs = [net.input((4, 4), "float32"), net.integers([4, 4])]
    spectra = net.node("RFFT2D", inputs, net.tensor((4, 3), "complex64"))
    path = net.save(tmp_path, net.node("REAL", [spectra], net.tensor((4, 3), "float32")))
    assert refusal(path, tmp_path).splitlines()[1:-1] == ['  RFFT2D along two axes: node 0 "t2"']

    nodes = [node("DFT", "x", "a"), node("DFT", "x n", "b"), node("Size", "b", "y")]
    path = save_onnx(tmp_path, nodes, {"x": (1, 67, 1), "n": ()}, outputs="a y", types={"n": "int64"})
    message = refusal(path, tmp_path)
    assert 'DFT whose length, 67, has a prime factor above 61: node 0 "a"' in message
    assert "whose length, step or axis is computed: node 1" in message
