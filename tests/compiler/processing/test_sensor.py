"""P_feed for [sensor], and P_triggered, compiled for this machine."""

import ctypes

import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.events import rule_of
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec, Sensor, Trigger
from tests.compiler.host import STRICT, Compiled, run_tool, tflite_micro
from tests.tflite_models import Net

SCALE, ZERO = 0.03125, -7


def passing(folder, shape, dtype="int8", scale=SCALE, zero=ZERO):
    """A model whose output is its input."""
    net = Net()
    x = net.input(shape, dtype, *([] if dtype == "float32" else [scale, zero]))
    return net.save(folder, net.reshape(x, (1, int(np.prod(shape)))))


def compiled(path, folder, spec=None, isa="xtensa", **tables):
    declared = Preprocessing({"": spec} if spec else {}, "net.toml", **tables)
    model = Compiled(path, folder, isa, preprocessing={"net": declared})
    model.library.net_feed.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return model, Reader(model.code.inputs, declared).stream


def output_of(model):
    (tensor,) = model.code.outputs
    return np.frombuffer(ctypes.string_at(model.library.net_output(0), tensor.bytes), tensor.dtype)


def as_tflite_quantises(folder, real, dtype):
    net = Net()
    path = net.save(folder, net.quantize(net.input(real.shape, "float32"), dtype, SCALE, ZERO * (dtype == "int8")))
    return tflite_micro(path)(real)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "step"),
    [
        ((1, 8, 3), None, "int8", 3),
        ((1, 3, 8), None, "int8", 3),
        ((1, 24), None, "float32", None),
        ((1, 24), "NCHW", "int16", 1),
        ((1, 8, 3, 1), None, "int8", 13),
    ],
)
def test_each_window_has_the_rows_as_tflite_would_quantise_them(tmp_path, shape, layout, dtype, step):
    spec = InputSpec(layout=layout, mean=(0.5, 0, -1), std=(2, 1, 0.5))
    path = passing(tmp_path, shape, dtype, zero=ZERO * (dtype == "int8"))
    model, stream = compiled(path, tmp_path, spec, sensor=Sensor(("x", "y", "z"), step))
    rows = np.random.default_rng(0).normal(0, 3, (60, 3)).astype(np.float32)
    rows[:20, 1] = (np.arange(-10, 10) + 0.5) * SCALE  # Halves of a quantisation step.
    real = (rows - np.float32(spec.mean)) / np.float32(spec.std)
    values = real if dtype == "float32" else as_tflite_quantises(tmp_path, real, dtype)
    wanted = [values[start : start + 8] for start in range(0, 53, step or 8)]
    wanted = [(each.T if shape[1] == 3 or layout else each).ravel() for each in wanted]

    one_by_one = [output_of(model) for row in rows if model.library.net_feed(row.ctypes.data, 1)]
    np.testing.assert_array_equal(one_by_one, wanted, strict=True)
    np.testing.assert_array_equal(stream.windows(rows).reshape(len(wanted), -1), wanted, strict=True)
    model.library.net_restart()
    assert model.library.net_feed(rows.ctypes.data, 60) == len(wanted) == len(stream.ends(60))
    np.testing.assert_array_equal(output_of(model), wanted[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("keep_state", "is_afresh"), [(None, True), (True, False)])
def test_a_fused_lstm_starts_each_window_afresh(tmp_path, keep_state, is_afresh):
    net = Net()
    path = net.save(tmp_path, net.lstm(net.input((1, 4, 3), "int8", SCALE, 0), 5))
    model, stream = compiled(path, tmp_path, sensor=Sensor(("x", "y", "z"), keep_state=keep_state))
    rows = stream.noise(8)
    assert model.library.net_feed(rows.ctypes.data, 8) == 2
    first, second = stream.windows(rows)
    afresh, continuing = tflite_micro(path), tflite_micro(path)
    continuing(first)
    answers = [run(second)[0].ravel() for run in (continuing, afresh)]
    assert (answers[0] != answers[1]).any()
    np.testing.assert_array_equal(output_of(model), answers[is_afresh])


@pytest.mark.parametrize(
    ("shape", "columns", "words"),
    [
        ((1, 50, 6), 3, r"is \[1, 50, 6\], which is no window of 3 columns"),
        ((1, 100), 3, r"is \[1, 100\], which is no window of 3 columns"),
        ((1, 3, 3), 3, "either axis could be the columns"),
    ],
)
def test_a_table_that_does_not_suit_the_input_is_refused_with_both_sizes(tmp_path, shape, columns, words):
    with pytest.raises(EdgeError, match=words):
        compiled(passing(tmp_path, shape), tmp_path, sensor=Sensor(tuple("abc"[:columns])))


# Class 0 is the background. With a window of 2 and a pause of 2, the means of the other two are above 0.5 in runs
# 2, 3, 5, 8 and 11. Run 3 continues an event, run 5 comes too soon after it, and in run 11 the higher mean wins.
SCORES = [(1, 0, 0), (1, 0.5, 0), (0, 1, 0), (0, 0.5, 0), (0, 0.5, 0), (0, 1, 0), (0, 0, 0), (0, 0, 0.5), (0, 0, 1)]
SCORES += [(0, 0, 0), (0, 0.5, 0.5), (0, 0.75, 1)]
EVENTS = [(2, 1), (8, 2), (11, 2)]


@pytest.mark.parametrize("dtype", ["int8", pytest.param("float32", marks=pytest.mark.slow)])
def test_an_event_needs_a_mean_above_the_threshold_and_a_pause(tmp_path, dtype):
    labels = ("_silence_", "go */ left", "stop")
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    table = Trigger(threshold=0.5, window=2)
    declared = Preprocessing({}, "net.toml", trigger=table, labels=str(tmp_path / "labels.txt"))
    model = Compiled(passing(tmp_path, (1, 3), dtype), tmp_path, preprocessing={"net": declared})
    model.library.net_triggered.restype = ctypes.c_bool
    scores = (np.array(SCORES) / SCALE + ZERO if dtype == "int8" else np.array(SCORES)).astype(dtype)[:, None]
    for _ in range(2):
        events = []
        for at, row in enumerate(scores):
            model(row)
            events += [(at, model.library.net_trigger_class())] if model.library.net_triggered() else []
        assert events == EVENTS == rule_of(table, model.code.outputs, labels, False, "").events(scores)
        model.library.net_restart()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (Trigger(97), "the threshold is 97, and the model's scores go from -3.781 to 4.188"),
        (Trigger(0.5, classes=(3,)), "names class 3, and the model has scores for 0 to 2"),
        (Trigger(0.5, classes=("yes",)), "there are no labels"),
    ],
)
def test_a_trigger_that_could_never_work_is_refused(tmp_path, table, words):
    with pytest.raises(EdgeError, match=words):
        compiled(passing(tmp_path, (1, 3)), tmp_path, trigger=table)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stream", "sensor", "trigger"])
def test_no_name_of_a_model_clashes_with_the_code_around_it(tmp_path, name):
    declared = Preprocessing({}, "net.toml", sensor=Sensor((1, 2, 3)), trigger=Trigger(0.5))
    generate(models={name: passing(tmp_path, (1, 3))}, folder=tmp_path, isa="generic", preprocessing={name: declared})
    assert run_tool("cc", *STRICT, "-fsyntax-only", f"{name}.c", cwd=tmp_path) == ""
