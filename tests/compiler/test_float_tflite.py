"""Float TFLite models agree with TFLite Micro."""

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from tests.compiler.host import Compiled, assert_close
from tests.tflite_layers import position_of
from tests.tflite_models import LAYER_KINDS, Net, add_random_layer

SHAPE = (1, 4, 6, 4)
OTHER = np.random.default_rng(0).uniform(0.5, 2, 4).astype(np.float32)
MARGINS = np.int32([[0, 0], [1, 2], [2, 0], [0, 0]])

# Each operator's constant inputs, the shape of its output, and its options.
OPERATORS = {
    **dict.fromkeys(["ABS", "ELU", "HARD_SWISH", "LOGISTIC", "RELU6", "TANH"], ([], SHAPE, None, {})),
    **dict.fromkeys(["MAXIMUM", "SQUARED_DIFFERENCE"], ([OTHER], SHAPE, None, {})),
    "CONCATENATION": ([np.ones(SHAPE, np.float32)], (1, 4, 12, 4), "ConcatenationOptions", {"Axis": 2}),
    "DEPTH_TO_SPACE": ([], (1, 8, 12, 1), "DepthToSpaceOptions", {"BlockSize": 2}),
    "DIV": ([OTHER], SHAPE, "DivOptions", {}),
    "L2_NORMALIZATION": ([], SHAPE, "L2NormOptions", {}),
    "LEAKY_RELU": ([], SHAPE, "LeakyReluOptions", {"Alpha": 0.3}),
    "MEAN": ([np.int32([1, 2])], (1, 4), "ReducerOptions", {}),
    "MIRROR_PAD": ([MARGINS], (1, 7, 8, 4), "MirrorPadOptions", {}),
    "MUL": ([OTHER], SHAPE, "MulOptions", {"FusedActivationFunction": 1}),
    "PAD": ([MARGINS], (1, 7, 8, 4), None, {}),
    "PRELU": ([OTHER.reshape(1, 1, 4)], SHAPE, None, {}),
    "STRIDED_SLICE": (
        [np.int32([0, 1, 5, 0]), np.int32([1, 3, 0, 4]), np.int32([1, 1, -2, 1])],
        (1, 2, 3, 4),
        "StridedSliceOptions",
        {},
    ),
    "SUB": ([OTHER], SHAPE, "SubOptions", {}),
    "TRANSPOSE": ([np.int32([0, 3, 1, 2])], (1, 4, 4, 6), None, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAYER_KINDS)
def test_random_layers_are_close(kind, tmp_path):
    net = Net()
    outputs = [add_random_layer(net, kind, seed, "float32") for seed in range(1, 5)]
    assert_close(net.save(tmp_path, *outputs), tmp_path)


@pytest.mark.slow
def test_operators_are_close(tmp_path):
    net, outputs = Net(), []
    for operator, (constants, shape, options, fields) in OPERATORS.items():
        inputs = [net.input(SHAPE, "float32"), *map(net.constant, constants)]
        outputs.append(net.node(operator, inputs, net.tensor(shape, "float32", name=operator), options, **fields))
    assert_close(net.save(tmp_path, *outputs), tmp_path)


@pytest.mark.slow
def test_resizing_samples_where_the_reference_does(tmp_path):
    net = Net()
    inputs = [net.input(SHAPE, "float32"), net.constant(np.int32([7, 4]))]
    outputs = [
        net.node(operator, inputs, net.tensor((1, 7, 4, 4), "float32"), f"Resize{kind}Options", **fields)
        for operator, kind in (("RESIZE_BILINEAR", "Bilinear"), ("RESIZE_NEAREST_NEIGHBOR", "NearestNeighbor"))
        for fields in ({"AlignCorners": True}, {"HalfPixelCenters": True}, {})
    ]
    assert_close(net.save(tmp_path, *outputs), tmp_path)


@pytest.mark.slow
def test_float16_weights_are_widened_at_build_time(tmp_path):
    net = Net()
    x, weights = net.input((2, 5), "float32"), net.rng.normal(size=(3, 5)).astype(np.float16)
    inputs = [x, net.dequantize(net.constant(weights)), None]
    net.node("FULLY_CONNECTED", inputs, net.tensor((2, 3), "float32"), "FullyConnectedOptions")
    model = Compiled(net.save(tmp_path), tmp_path)
    ((sample,),) = model.samples(1)
    np.testing.assert_allclose(model(sample)[0], sample @ np.float32(weights).T, rtol=1e-5)


def test_tensors_of_the_same_name_stay_apart(tmp_path):
    net = Net()
    a, b = (net.input((1, 5, 5, 3), "float32", name="same") for _ in range(2))
    first = net.conv(a, 3, activation="RELU6", name="same")
    last = net.add(net.depthwise(b, name="same"), first, name="same")
    model = assert_close(net.save(tmp_path, last, first, b), tmp_path)
    assert "3 layers," in model.summary


def test_what_tvms_own_importer_gets_wrong_is_corrected(tmp_path):
    net = Net()
    x = net.input(SHAPE, "float32")
    parts = [net.like(x, (1, 4, size, 4)) for size in (2, 4)]
    split = [x, net.integers([-1, 4]), net.integers(2)]
    outputs = [
        *net.node("SPLIT_V", split, parts, "SplitVOptions", NumSplits=2),
        net.node("EXPAND_DIMS", [x, net.integers(-2)], net.like(x, (1, 4, 6, 1, 4))),
        net.node("SQUEEZE", [x], net.like(x, SHAPE[1:]), "SqueezeOptions"),
        net.node("SUM", [x, net.integers([1, -3])], net.like(x, (1, 6, 4)), "ReducerOptions"),
        net.subscript(x, slice(None), slice(9, -9, -2), slice(-9, 9, 2), slice(None, None, -1)),
        net.node(
            "RESIZE_BILINEAR",
            [x, net.integers([3, 1])],
            net.like(x, (1, 3, 1, 4)),
            "ResizeBilinearOptions",
            AlignCorners=True,
        ),
        position_of("ARG_MAX", net, x, 2, "int32"),
        net.transpose_conv(x, 3, (3, 4), (7, 18), stride=(2, 3), activation="RELU", bias=False),
        net.transpose_conv(x, 2, (2, 3), (9, 8), stride=(2, 1), padding="VALID"),
    ]
    assert_close(net.save(tmp_path, *outputs), tmp_path)


@pytest.mark.parametrize("index", [6, -1])
def test_a_constant_index_outside_its_axis_is_refused(index, tmp_path):
    net = Net()
    inputs = [net.input(SHAPE, "float32"), net.integers([0, index])]
    net.node("GATHER", inputs, net.tensor((1, 4, 2, 4), "float32"), "GatherOptions", Axis=2)
    with pytest.raises(EdgeError, match=f"GATHER at node 0 .* has the index {index} for an axis of length 6"):
        load_graph(net.save(tmp_path))
