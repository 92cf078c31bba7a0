"""Models that remember: resource variables, and the variable tensors of an LSTM."""

import ctypes

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import edit_tflite
from tests.compiler.host import Compiled, assert_close, assert_exact, litert, tflite_micro
from tests.corpus import corpus
from tests.tflite_models import Net

slow = pytest.mark.slow


def streaming(first):
    """A convolution over the last four frames, of which the model keeps three."""
    net = Net()
    frame = net.input((1, 1, 1, 5), zero_point=-7)
    past = net.variable("past", first, frame)
    frames = net.concatenate([net.read(past, frame, (1, 3, 1, 5)), frame], 1)
    net.assign(past, net.subscript(frames, slice(None), slice(1, None), slice(None), slice(None)))
    net.conv(frames, 6, (4, 1), padding="VALID")
    return net


def recurrent():
    net = Net()
    net.lstm(net.input((2, 3, 5)), 6)
    return net


MODELS = {
    "from a constant": lambda: streaming(np.arange(-70, 80, 10, np.int8).reshape(1, 3, 1, 5)),
    "from one value": lambda: streaming(np.full((1, 3, 1, 5), 33, np.int8)),
    "from the zero point": lambda: streaming(None),
    "in an LSTM": recurrent,
}


@pytest.mark.parametrize("name", MODELS)
def test_state_starts_unasked_lasts_between_runs_and_starts_again_on_reset(name, tmp_path):
    path = MODELS[name]().save(tmp_path)
    model = Compiled(path, tmp_path)
    frames = model.samples(8)
    reference = tflite_micro(path)
    expected = [reference(*frame) for frame in frames]
    assert not np.array_equal(expected[1], tflite_micro(path)(*frames[1]))

    np.testing.assert_array_equal([model(*frame) for frame in frames], expected)
    model.reset()
    np.testing.assert_array_equal([model(*frame) for frame in frames], expected)


def test_a_reset_leaves_inputs_and_outputs_alone(tmp_path):
    net = Net()
    x = net.input((4,))
    variable = net.variable("v", np.int8([1, 2, 3, 4]), x)
    net.assign(variable, x)
    model = Compiled(net.save(tmp_path, net.read(variable, x), x), tmp_path)
    model(np.int8([5, 6, 7, 8]))
    model.reset()
    assert [list(ctypes.string_at(model.library.net_output(index), 4)) for index in (0, 1)] == [[5, 6, 7, 8]] * 2


def test_a_value_that_was_read_keeps_when_its_variable_changes(tmp_path):
    net = Net()
    x = net.input((6,))
    a, b = (net.variable(name, net.rng.integers(-99, 99, 6, np.int8), x) for name in "ab")
    old_a, old_b = net.reshape(net.read(a, x), (2, 3)), net.read(b, x)
    net.assign(a, old_b)
    net.assign(b, x)
    net.add(old_a, net.reshape(net.read(a, x), (2, 3)))
    assert_exact(net.save(tmp_path), tmp_path)


def test_state_that_is_only_looked_at_is_not_copied(tmp_path):
    source = Compiled(streaming(None).save(tmp_path), tmp_path).source
    assert "concatenate_1(STATE(0), " in source


@slow
def test_a_float_variable_in_an_int8_model_is_exact(tmp_path):
    net = Net()
    x = net.input((7,))
    floats = net.tensor((7,), "float32", data=np.zeros(7, np.float32))
    total = net.variable("total", np.linspace(-2, 2, 7, dtype=np.float32), floats)
    y = net.add(x, net.quantize(net.read(total, floats)))
    net.assign(total, net.dequantize(y))
    assert_exact(net.save(tmp_path, y), tmp_path, against=litert)


@slow
@pytest.mark.parametrize(
    ("gain", "cell_scale", "clip"), [(1, 2**-12, 0.0), (8, 2**-15, 0.0), (8, 2**-9, 0.0), (3, 2**-11, 1.3)]
)
def test_an_lstm_stays_exact_over_a_long_sequence(gain, cell_scale, clip, tmp_path):
    # A gate that is off by one of its 65,536 steps seldom shows in an output, and the tables have 256 entries to meet.
    net = Net(gain)
    net.lstm(net.input((1, 2000, 8)), 48, gain=gain, cell_scale=cell_scale, clip=clip)
    model = assert_exact(net.save(tmp_path), tmp_path)
    assert len(np.unique(model(*model.samples(3)[0]))) > 100


@slow
def test_stacked_lstms_keep_their_own_state(tmp_path):
    net = Net()
    x = net.input((3, 4, 5))
    first = net.lstm(x, 7)
    assert_exact(net.save(tmp_path, net.dense(net.lstm(first, 3, time_major=True), 2), first, x), tmp_path)


def test_an_lstm_with_int16_activations_equals_tflite_micro(tmp_path):
    net = Net()
    net.lstm(net.input((2, 5, 7)), 6, clip=3.0)
    with edit_tflite(path := net.save(tmp_path)) as model:
        for tensor in model.subgraphs[0].tensors:
            buffer, units = model.buffers[tensor.buffer], tensor.quantization
            if tensor.type == schema.TensorType.INT32:
                tensor.type, units.scale = schema.TensorType.INT64, units.scale / 256
                buffer.data = (buffer.data.view(np.int32).astype(np.int64) * 256).view(np.uint8)
            elif tensor.type == schema.TensorType.INT8 and buffer.data is None:
                tensor.type, units.scale, units.zeroPoint = schema.TensorType.INT16, units.scale / 256, [0]
    assert_exact(path, tmp_path)


def test_a_real_float_lstm_is_close_to_tflite_micro(tmp_path):
    assert_close(corpus("tflite-micro/mnist_lstm/trained_lstm.tflite"), tmp_path)
