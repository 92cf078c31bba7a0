"""TFLite Micro's Signal operators, against TFLite Micro. The random graphs have more of their settings."""

import numpy as np
import pytest

from build_rules.model.convert.reference import open_reference
from tests.compiler.host import Compiled, assert_exact, tflite_micro
from tests.compiler.test_refusals import refusal
from tests.corpus import corpus
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


def test_micro_speechs_front_end_equals_tflite_micro_at_every_loudness(tmp_path):
    path = corpus("tflite-micro/micro_speech/audio_preprocessor_int8.tflite")
    model, rng = Compiled(path, tmp_path), np.random.default_rng(0)
    frames = [rng.integers(-(2**bits), 2**bits, (1, 480), np.int16) for bits in rng.integers(0, 16, 200)]
    frames += [np.full((1, 480), level, np.int16) for level in (0, -32768, 32767)]
    for _ in range(2):
        reference = tflite_micro(path)
        for frame in frames:
            np.testing.assert_array_equal(model(frame)[0], reference(frame)[0], strict=True)
        model.reset()
    assert "float" not in model.source

    judge = open_reference(path)
    assert (judge.name, judge.slack) == ("tflite-micro", (0,))
    for frame in frames[:3]:
        model.reset()
        np.testing.assert_array_equal(judge.run([frame])[0], model(frame)[0])


def test_auto_scale_forgets_the_lowest_sample_as_tflite_micro_does(tmp_path):
    net = Net()
    x = net.input((3,), "int16")
    path = net.save(tmp_path, *net.node("SignalFftAutoScale", [x], [net.like(x), net.tensor((), "int32")]))
    model, reference = assert_exact(path, tmp_path), tflite_micro(path, 2)
    for samples in np.int16([[-32768, 5, 1], [5, 1, -32768], [-32768, 0, 0], [0, 0, 0], [1, -2, 0]]):
        assert [y.tolist() for y in model(samples)] == [y.tolist() for y in reference(samples)]


def framer(net, width, size, step):
    x = net.input((2, width), "int16")
    outputs = [net.like(x, (2, width // step, size)), net.tensor((), "bool")]
    return net.node("SignalFramer", [x], outputs, frame_size=size, frame_step=step, prefill=False)


def stacker(net, left, right, step):
    x = net.input((3,), "int16")
    outputs = [net.like(x, (3 * (left + 1 + right),)), net.tensor((), "bool")]
    settings = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    return net.node("SignalStacker", [x], outputs, num_channels=3, **settings)


def test_a_result_that_is_not_valid_yet_is_zeros(tmp_path):
    net = Net()
    outputs = [y for each in ((4, 10, 4), (4, 9, 2), (3, 2, 3)) for y in framer(net, *each)]
    outputs += [y for each in ((1, 2, 1), (2, 1, 3), (0, 1, 2)) for y in stacker(net, *each)]
    path = net.save(tmp_path, *outputs)
    model, reference = Compiled(path, tmp_path), tflite_micro(path, len(outputs))
    for inputs in model.samples(9):
        ours, theirs = model(*inputs), reference(*inputs)
        for at in range(0, len(outputs), 2):
            assert ours[at + 1] == theirs[at + 1]
            np.testing.assert_array_equal(ours[at], theirs[at] * theirs[at + 1])
    model.reset()
    for ours, theirs in zip(model(*inputs), open_reference(path).run(inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_what_is_left_out_is_refused_by_name(tmp_path):
    net = Net()
    wide, narrow = net.input((8,), "int32"), net.input((10,), "int16")
    outputs = [
        net.node("SignalRfft", [wide], net.like(wide, (10,)), T=2, fft_length=8),
        net.node("SignalRfft", [narrow], net.like(narrow, (14,)), T=7, fft_length=12),
        net.node("SignalIrfft", [narrow], net.like(narrow, (8,)), T=7, fft_length=8),
        *framer(net, 4, 3, 2),
    ]
    message = refusal(net.save(tmp_path, *outputs), tmp_path)
    for words in ('Rfft" with int32 input', "of int16 with the length 12", 'SignalIrfft": node 2', "without `prefill`"):
        assert words in message


def test_a_filter_bank_cannot_read_beyond_its_input(tmp_path):
    net = Net()
    x = net.input((8,), "int16")
    energy = net.node("SignalEnergy", [x], net.tensor((4,), "uint32"), start_index=0, end_index=4)
    tables = [net.constant(np.int16(each)) for each in ([1] * 4, [1] * 4, [0, 3], [0, 2], [2, 2])]
    sums = net.node("SignalFilterBank", [energy, *tables], net.tensor((1,), "uint64"), num_channels=1)
    assert "a channel that reaches beyond its input" in refusal(net.save(tmp_path, sums), tmp_path)
