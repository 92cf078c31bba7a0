"""What cannot be compiled gets one error that says why."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.corpus import corpus
from tests.tflite_layers import KINDS, side_by_side
from tests.tflite_models import Net

IMAGE = (1, 6, 6, 2)


def refusal(path, folder):
    with pytest.raises(EdgeError) as caught:
        generate(models={"net": path}, folder=folder, isa="xtensa")
    assert caught.value.where == str(path)
    assert caught.value.fix
    assert not list(folder.glob("net*"))
    return str(caught.value)


@pytest.mark.parametrize(("dtype", "builtin"), [("int8", "SKIP_GRAM"), ("float32", "SKIP_GRAM")])
def test_every_unsupported_tflite_operator_is_named_with_its_nodes(dtype, builtin, tmp_path):
    net = Net()
    x = net.conv(net.input(IMAGE, dtype), 2)
    for operator, name in ((builtin, "first"), ("Mystery", "second"), (builtin, "third")):
        x = net.node(operator, [x], net.like(x, name=name))
    assert refusal(net.save(tmp_path), tmp_path).splitlines()[1:3] == [
        f'  {builtin}: node 1 "first", node 3 "third"',
        '  custom operator "Mystery": node 2 "second"',
    ]


def test_every_unsupported_onnx_operator_is_named_with_its_nodes(tmp_path):
    nodes = [
        node("Det", "x", "a", name="first"),
        node("Relu", "a", "b"),
        node("Relu", "b", "c", domain="com.example"),
        node("NonZero", "c", "y"),
    ]
    assert refusal(save_onnx(tmp_path, nodes, {"x": (2, 2)}), tmp_path).splitlines()[1:4] == [
        '  Det: node 0 "first"',
        '  custom operator "com.example.Relu": node 2 "c"',
        '  NonZero: node 3 "y"',
    ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tflite-micro/person_detection/person_detect_vela.tflite", ['custom operator "ethos-u": node 0']),
        ("mlonmcu-models/lfs-pointer/resnet50-v2-7.onnx", ["git lfs pull"]),
    ],
)
def test_real_model_is_refused_by_name(name, words, tmp_path):
    message = refusal(corpus(name), tmp_path)
    assert [word for word in words if word not in message] == []


def dense_with(net, weights, bias=None):
    inputs = [net.input((1, 4)), weights, bias]
    return net.node("FULLY_CONNECTED", inputs, net.tensor((1, 3)), "FullyConnectedOptions")


def max_pool_into(net, output, **fields):
    fields = {"FilterHeight": 1, "FilterWidth": 1, "StrideH": 1, "StrideW": 1} | fields
    return net.node("MAX_POOL_2D", [net.input(IMAGE, scale=0.5, zero_point=0)], output, "Pool2DOptions", **fields)


def lstm_with(net, position, tensor):
    net.lstm(net.input((1, 2, 3)), 4)
    net.nodes[-1][1][position] = tensor


def on_image(net, operator, *settings, shape=IMAGE, dtype="int8", options=None, **fields):
    """A node whose output keeps its input's scale."""
    x = net.input(IMAGE, dtype)
    return net.node(operator, [x, *map(net.integers, settings)], net.like(x, shape), options, **fields)


def changing_variable(net):
    variable = net.variable("v")
    net.assign(variable, net.input((4,)))
    net.read(variable, net.inputs[0], (5,))


def computed_first_value(net):
    x = net.input((2,))
    variable = net.variable("v", np.int8([1, 2]), x)
    net.setup.dequantize(net.setup.tensors[-1])
    net.read(variable, x)


ONES = np.ones((3, 4), np.int8)
WRONG = {
    "with the fused activation TANH": lambda net: net.conv(net.input(IMAGE), 2, activation="TANH"),
    "with the fused activation SIGN_BIT": lambda net: net.conv(net.input(IMAGE, "float32"), 2, activation="SIGN_BIT"),
    "more than 4,095 classes": lambda net: net.softmax(net.input((1, 4096))),
    "other than scale 1/256": lambda net: net.node("SOFTMAX", [net.input((1, 4))], net.tensor((1, 4))),
    "zero point is not 0": lambda net: dense_with(net, net.constant(ONES, 0.1, 5)),
    "weights that are not constant": lambda net: dense_with(net, net.input((3, 4), zero_point=0)),
    "nor one for each output channel": lambda net: dense_with(net, net.constant(ONES, [0.1] * 4, 0, axis=1)),
    "bias that is not constant int32": lambda net: dense_with(net, net.constant(ONES, 1, 0), net.constant(ONES[0])),
    "millions of times finer": lambda net: net.dense(net.input((1, 4)), 1, factors=[1e7]),
    "2^19 times finer": lambda net: net.add(net.input((4,)), net.input((4,)), scale=1e-9),
    "change of scale": lambda net: max_pool_into(net, net.tensor(IMAGE, scale=0.25, zero_point=0)),
    "but its output has [1, 5, 6, 2]": lambda net: max_pool_into(net, net.tensor((1, 5, 6, 2))),
    "stride [0, 1]": lambda net: max_pool_into(net, net.tensor(IMAGE), StrideH=0),
    "scale 0 and zero point": lambda net: net.dequantize(net.input((4,), scale=0.0)),
    "is read, but has no value": lambda net: net.dequantize(net.tensor((4,))),
    "LSTM with peepholes": lambda net: lstm_with(net, 10, net.constant(np.ones(4, np.int16), 0.1)),
    "LSTM with a projection": lambda net: lstm_with(net, 16, net.constant(ONES)),
    "LSTM with layer normalisation": lambda net: lstm_with(net, 21, net.constant(np.ones(4, np.int16), 0.1)),
    "LSTM with coupled input and forget gates": lambda net: lstm_with(net, 1, None),
    "LSTM with a weight scale for each unit": lambda net: lstm_with(net, 2, net.constant(ONES.T, [0.1] * 4, 0)),
    "not held in variable tensors": lambda net: lstm_with(net, 18, net.input((1, 4))),
    "activation other than TANH": lambda net: net.lstm(net.input((1, 2, 3)), 4, activation="RELU"),
    "not a power of two": lambda net: net.lstm(net.input((1, 2, 3)), 4, cell_scale=0.001),
    "changes its type or size": changing_variable,
    "CALL_ONCE that runs DEQUANTIZE": computed_first_value,
    "MEAN with axes not known until run time": lambda net: net.node(
        "MEAN", [net.input((4,)), net.input((1,), "int32")], net.tensor(())
    ),
    "the axis 4 for a tensor of rank 4": lambda net: on_image(net, "MEAN", [4]),
    "the order [0, 1, 1, 3]": lambda net: on_image(net, "TRANSPOSE", [0, 1, 1, 3]),
    "the padding [-1, 1": lambda net: on_image(net, "PAD", [[-1, 1]] * 4),
    "cannot take [1, 6, 6, 2] from [0, 1": lambda net: on_image(net, "SLICE", [0, 1, 0, 0], IMAGE),
    "an end that counts from the start": lambda net: on_image(
        net, "STRIDED_SLICE", [0], [1], [1], options="StridedSliceOptions", Offset=True
    ),
    "RESIZE_BILINEAR with uint8": lambda net: on_image(net, "RESIZE_BILINEAR", [6, 6], dtype="uint8"),
    "both align_corners and half_pixel_centers": lambda net: on_image(
        net, "RESIZE_BILINEAR", [6, 6], options="ResizeBilinearOptions", AlignCorners=True, HalfPixelCenters=True
    ),
    "CONCATENATION with a fused activation": lambda net: on_image(
        net, "CONCATENATION", options="ConcatenationOptions", FusedActivationFunction=1
    ),
    "CONCATENATION with a change of scale": lambda net: net.concatenate([net.input((2,)), net.input((2,))], 0),
    "MAXIMUM with a change of scale": lambda net: net.node("MAXIMUM", [net.input((2,))] * 2, net.tensor((2,))),
    "TANH with an output other than scale 1/128": lambda net: on_image(net, "TANH"),
    "MUL with an output scale thousands": lambda net: net.node(
        "MUL", [net.input((2,), scale=1.0)] * 2, net.tensor((2,), scale=1e-5)
    ),
    "but has 12 bytes": lambda net: dense_with(net, net.tensor((3, 5), data=ONES)),
}


@pytest.mark.parametrize("words", WRONG)
def test_what_would_be_computed_wrongly_is_refused(words, tmp_path):
    net = Net()
    WRONG[words](net)
    assert words in refusal(net.save(tmp_path), tmp_path)


def test_doubles_are_refused(tmp_path):
    nodes = [
        node("Cast", "x", "wide", to=onnx.TensorProto.DOUBLE),
        node("Mul", "wide wide", "square"),
        node("Cast", "square", "y", to=onnx.TensorProto.FLOAT),
    ]
    assert "computes in float64" in refusal(save_onnx(tmp_path, nodes, {"x": (3,)}), tmp_path)


def test_a_symbolic_dimension_is_refused(tmp_path):
    path = save_onnx(tmp_path, [node("Relu", "x", "y")], {"x": (1, "height")})
    assert 'the input "x" has a dimension that is not fixed' in refusal(path, tmp_path)


def small_model(folder, kind):
    if kind == "onnx":
        nodes = [node("Conv", "x w", "c", strides=[2, 1]), node("Softmax", "c", "y")]
        return save_onnx(folder, nodes, {"x": (1, 2, 5, 5)}, {"w": normal(2, 2, 2, 2)})
    net = Net()
    net.softmax(net.dense(net.reshape(net.pool("MAX", net.conv(net.input(IMAGE, kind), 2)), (1, 18)), 3))
    return net.save(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_layer_is_read_or_refused_without_a_traceback(kind, tmp_path):
    path, content = tmp_path / "model.tflite", np.frombuffer(side_by_side(kind, 1), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(100):
        damaged = content.copy()
        damaged[rng.integers(len(content) // 4, size=2) * 4] = rng.integers(8, size=2)  # Small, plausible numbers.
        path.write_bytes(damaged.tobytes())
        try:
            load_graph(path)
        except EdgeError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("kind", ["int8", "onnx"])
def test_a_file_cut_short_is_refused(kind, tmp_path):
    path = small_model(tmp_path, kind)
    content = path.read_bytes()
    for length in range(1, len(content) - 8, 7):
        path.write_bytes(content[:length])
        with pytest.raises(EdgeError, match="not a sound"):
            load_graph(path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["int8", "float32", "onnx"])
def test_a_damaged_file_compiles_or_is_refused_without_a_traceback(kind, tmp_path):
    path = small_model(tmp_path, kind)
    content = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        damaged = content.copy()
        damaged[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged.tobytes())
        try:
            generate(models={"net": path}, folder=tmp_path, isa="xtensa")
        except EdgeError:
            refused += 1
    assert refused > 20


def test_an_int8_model_is_checked_without_importing_tvm(tmp_path):
    script = (
        "import pathlib, sys; from build_rules.compiler.frontends.load import load_graph;"
        "print(len(load_graph(pathlib.Path(sys.argv[1])).layers), 'tvm' in sys.modules)"
    )
    command = [sys.executable, "-c", script, small_model(tmp_path, "int8")]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == "5 False\n"


@pytest.mark.parametrize("names", [("a-b", "a.b"), ("kws", "KWS"), ("math",)])
def test_models_whose_c_names_clash_are_refused(names, tmp_path):
    with pytest.raises(EdgeError, match="clashes with"):
        generate(models=dict.fromkeys(names, small_model(tmp_path, "int8")), folder=tmp_path, isa="xtensa")
