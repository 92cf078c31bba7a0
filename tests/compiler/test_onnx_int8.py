"""What onnxruntime's quantiser writes is computed in integers, and agrees with onnxruntime."""

import numpy as np
import onnx
import pytest

from tests.compiler.onnx_models import in_groups, node, normal, save_cases, save_onnx
from tests.onnx_models import assert_within_steps, layers_of, quantise

IMAGE = (2, 4, 7, 9)
W, B = normal(6, 4, 3, 2), normal(6)
POOL = {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 1, 1]}


def ints(**lists):
    return {name: np.int64(numbers) for name, numbers in lists.items()}


def one(operator, constants=None, shape=IMAGE, **attributes):
    return [node(operator, " ".join(["x", *(constants or {})]), "y", **attributes)], constants or {}, shape


def resize(scales, shape=IMAGE, **attributes):
    return [node("Resize", "x  s", "y", **attributes)], {"s": np.float32(scales)}, shape


def with_mean(operator):
    return [node("ReduceMean", "x", "m", axes=[2, 3]), node(operator, "m x", "y")], {}, IMAGE


# Each case is its nodes, its constants and the shape of x.
ROUNDED = {
    "conv": one("Conv", {"w": W, "b": B}, pads=[2, 0, 1, 3], strides=[2, 3], dilations=[2, 1]),
    "conv SAME_LOWER": one("Conv", {"w": W}, auto_pad="SAME_LOWER", strides=[2, 2]),
    "grouped conv": one("Conv", {"w": normal(6, 2, 3, 3)}, group=2, auto_pad="SAME_UPPER", strides=[2, 1]),
    "depthwise conv": one("Conv", {"w": normal(8, 1, 3, 3)}, group=4, pads=[1] * 4),
    "1-d conv": one("Conv", {"w": normal(6, 4, 5), "b": B}, (2, 4, 19), pads=[3, 1], strides=[2]),
    "conv with a dead channel": one("Conv", {"w": W * np.float32([1, 1e-9, 1, 0, 1, 1])[:, None, None, None], "b": B}),
    "transposed conv": one(
        "ConvTranspose", {"w": normal(4, 6, 3, 4), "b": B}, strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 0]
    ),
    "transposed conv SAME": one("ConvTranspose", {"w": normal(4, 3, 3, 3)}, strides=[2, 2], auto_pad="SAME_UPPER"),
    "1-d transposed conv": one("ConvTranspose", {"w": normal(4, 3, 4)}, (1, 4, 9), strides=[2], pads=[1, 1]),
    "gemm": one("Gemm", {"w": normal(6, 13), "b": B}, (5, 13), transB=1, alpha=0.5),
    "gemm of a transposed input": one("Gemm", {"w": normal(13, 6), "b": B}, (13, 5), transA=1),
    "matmul of a batch": one("MatMul", {"w": normal(9, 5)}),
    "matmul of a vector": one("MatMul", {"w": normal(9, 5)}, (9,)),
    "average pool": one("AveragePool", **POOL),
    "average pool that counts padding": one("AveragePool", **POOL, count_include_pad=1),
    "average pool with ceil_mode": one("AveragePool", kernel_shape=[2, 4], strides=[2, 2], ceil_mode=1),
    "average pool with both": one("AveragePool", None, (1, 2, 8, 10), **POOL, ceil_mode=1, count_include_pad=1),
    "1-d average pool": one("AveragePool", None, (2, 4, 19), kernel_shape=[4], strides=[3], auto_pad="SAME_UPPER"),
    "global average pool": one("GlobalAveragePool"),
    "mean over channels": one("ReduceMean", axes=[1], keepdims=0),
    "mean over axes that lie apart": one("ReduceMean", axes=[0, 3]),
    "sum": one("ReduceSum", ints(axes=[-1, 0])),
    "add of a constant": one("Add", {"k": normal(9)}),
    "mul by a constant": one("Mul", {"k": normal(4, 1, 1)}),
    "div by a constant": one("Div", {"k": np.float32([2, -3, 1, 5]).reshape(4, 1, 1)}),
    "broadcast add": with_mean("Add"),
    "broadcast sub": with_mean("Sub"),
    "broadcast mul": with_mean("Mul"),
    "broadcast max": with_mean("Max"),
    "prelu": one("PRelu", {"k": normal(4, 1, 1) / 3}),
    "batch norm": one("BatchNormalization", {"g": B[:4], "b": B[2:], "m": B[1:5], "v": np.abs(B[:4]) + 0.1}),
    "softmax": one("Softmax"),
    "softmax over channels": one("Softmax", axis=1),
    "linear resize": resize([1, 1, 2, 1.5], mode="linear"),
    "linear resize by corners": resize([1, 1, 0.6, 2], mode="linear", coordinate_transformation_mode="align_corners"),
    "1-d linear resize": resize([1, 1, 3], (2, 4, 9), mode="linear"),
}
EXACT = {
    "max pool": one("MaxPool", **POOL),
    "max pool with ceil_mode": one("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "max pool whose last window would start in the padding": (
        [
            node("MaxPool", "x", "p", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
            node("ReduceMin", "p", "y", axes=[2, 3]),
        ],
        {},
        IMAGE,
    ),
    "dilated 1-d max pool": one("MaxPool", None, (2, 4, 19), kernel_shape=[3], dilations=[2]),
    "greatest of each row": one("ReduceMax", axes=[2], keepdims=0),
    "arg max": one("ArgMax", axis=1),
    "transpose": one("Transpose", perm=[3, 0, 2, 1]),
    "slice": one("Slice", ints(start=[7, 1], end=[-99, 99], axes=[3, -3], step=[-2, 1])),
    "gather": one("Gather", ints(i=[3, -1, 0, 0]), axis=2),
    "pad": one("Pad", ints(p=[0, 1, 2, -1, 0, 0, 1, 2]) | {"k": np.float32(0.7)}),
    "reflecting pad": one("Pad", ints(p=[0, 0, 2, 1, 0, 0, 1, 3]), mode="reflect"),
    "edge pad": one("Pad", ints(p=[0, 0, 2, 0, 0, 0, 1, 3]), mode="edge"),
    "depth to space": one("DepthToSpace", None, (1, 8, 3, 5), blocksize=2),
    "pixel shuffle": one("DepthToSpace", None, (1, 8, 3, 5), blocksize=2, mode="CRD"),
    "space to depth": one("SpaceToDepth", None, (1, 3, 4, 6), blocksize=2),
    "nearest resize": resize([1, 1, 2, 1.7]),
    "PyTorch's nearest resize": resize(
        [1, 1, 3, 0.5], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "split and concat": (
        [node("Split", "x n", "a b", axis=1), node("Exp", "a", "e"), node("Concat", "b x e", "y", axis=1)],
        ints(n=[1, 3]),
        IMAGE,
    ),
    "transpositions that no single one can do": (
        [node("Transpose", "x", "t"), node("Reshape", "t s", "r"), node("Transpose", "r", "y")],
        ints(s=[8, 63]),
        IMAGE,
    ),
}
QOPERATOR = {
    "QLinearConv": ROUNDED["conv"],
    "QLinearMatMul": ROUNDED["matmul of a batch"],
    "QGemm": one("Gemm", {"w": normal(6, 13), "b": B}, (5, 13), transB=1),
    "QLinearAdd": ROUNDED["add of a constant"],
    "QLinearMul": ROUNDED["mul by a constant"],
    "QLinearAveragePool": ROUNDED["average pool that counts padding"],
    "QLinearGlobalAveragePool": ([node("Sigmoid", "x", "s"), node("GlobalAveragePool", "s", "y")], {}, IMAGE),
    "QLinearSoftmax": ROUNDED["softmax over channels"],
    "QLinearSigmoid": one("Sigmoid"),
    "QLinearLeakyRelu": one("LeakyRelu", alpha=0.2),
    "QLinearConcat": ([node("Sigmoid", "x", "s"), node("Concat", "s x s", "y", axis=2)], {}, IMAGE),
    "MaxPool": EXACT["max pool"],
}


@pytest.mark.slow
@pytest.mark.parametrize("cases", in_groups(ROUNDED, 12) + in_groups(EXACT, 12))
def test_qdq_operators_agree_with_onnxruntime(cases, tmp_path):
    path = quantise(save_cases(tmp_path, cases), everything=True)
    assert "Imported" not in layers_of(path)
    assert_within_steps(path, tmp_path, 1 if cases.keys() <= ROUNDED.keys() else 0)


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["int8", "uint8"])
def test_qoperators_agree_with_onnxruntime(activations, tmp_path):
    # Weights with a scale for each channel are always int8, and onnxruntime's uint8 by int8 saturates on AVX2.
    path = quantise(save_cases(tmp_path, QOPERATOR), "QOperator", activations, activations, activations == "int8")
    assert set(QOPERATOR) <= {each.op_type for each in onnx.load(path).graph.node}
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_weights_may_have_zero_points(dtype, per_channel, tmp_path):
    case = one("Conv", {"w": W + np.float32(1), "b": B}, pads=[1] * 4)
    path = quantise(save_cases(tmp_path, {"conv": case}), "QDQ", dtype, dtype, per_channel, WeightSymmetric=False)
    assert_within_steps(path, tmp_path, 1)


def small_cnn(folder, channels):
    nodes = [
        node("Conv", "x w", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("Conv", "r v", "d", pads=[1] * 4),
        node("Add", "d r", "a"),
        node("MaxPool", "a", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Shape", "p", "s"),
        node("Gather", "s zero", "n"),
        node("Concat", "n rest", "shape", axis=0),
        node("Reshape", "p shape", "f"),
        node("Gemm", "f u", "y", transB=1),
    ]
    weights = {"w": normal(8, channels, 3, 3), "v": normal(8, 8, 3, 3) / 8, "u": normal(40, 8 * 4 * 5)}
    return save_onnx(folder, nodes, {"x": (1, channels, 8, 10)}, weights | ints(zero=[0], rest=[-1]))


@pytest.mark.parametrize(("channels", "at_the_border"), [(1, []), (3, ["Transpose"])])
def test_an_image_is_transposed_only_where_it_comes_in(channels, at_the_border, tmp_path):
    path = quantise(small_cnn(tmp_path, channels))
    assert layers_of(path) == ["Convert", *at_the_border, "Conv", "Conv", "Add", "Pool", "Dense", "Convert"]


def test_a_network_keeps_its_interface_and_one_byte_for_each_weight(tmp_path):
    model = assert_within_steps(quantise(small_cnn(tmp_path, 3)), tmp_path, 2)
    assert [(t.dtype, t.shape) for t in model.code.inputs] == [("float32", (1, 3, 8, 10))]
    weights, channels = 8 * 27 + 8 * 72 + 40 * 160, 8 + 8 + 40
    assert weights <= model.code.weight_bytes <= weights + 16 * channels
