"""Float ONNX models agree with onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from tests.compiler.host import Compiled, assert_close, onnx_runtime
from tests.compiler.onnx_models import in_groups, node, normal, save_cases, save_onnx
from tests.corpus import corpus

IMAGE = (2, 4, 7, 9)
W, B = normal(6, 4, 3, 2), normal(6)
VARIANCE = np.abs(normal(6, seed=1)) + 0.1

# Each case is its nodes, its constants and, unless that is IMAGE, the shape of x.
CASES = {
    "conv with uneven padding, stride and dilation": (
        [node("Conv", "x w b", "y", pads=[2, 0, 1, 3], strides=[2, 3], dilations=[2, 1])],
        {"w": W, "b": B},
    ),
    "conv SAME_LOWER": ([node("Conv", "x w", "y", auto_pad="SAME_LOWER")], {"w": W}),
    "conv SAME_UPPER with stride": ([node("Conv", "x w", "y", auto_pad="SAME_UPPER", strides=[2, 2])], {"w": W}),
    "conv SAME_LOWER with stride": ([node("Conv", "x w", "y", auto_pad="SAME_LOWER", strides=[2, 2])], {"w": W}),
    "conv padded beyond its filter": ([node("Conv", "x w", "y", pads=[0, 0, 2, 2])], {"w": normal(3, 4, 1, 1)}),
    "grouped conv": ([node("Conv", "x w", "y", group=2, pads=[1] * 4)], {"w": normal(6, 2, 3, 3)}),
    "depthwise conv": ([node("Conv", "x w", "y", group=4, pads=[1] * 4)], {"w": normal(8, 1, 3, 3)}),
    "1-d conv": ([node("Conv", "x w b", "y", pads=[3, 1], strides=[2])], {"w": normal(6, 4, 5), "b": B}, (2, 4, 19)),
    "conv, batch norm and clip": (
        [
            node("Conv", "x w b", "c"),
            node("BatchNormalization", "c gain b mean variance", "n"),
            node("Clip", "n low high", "y"),
        ],
        {"w": W, "b": B, "gain": -VARIANCE, "mean": B[::-1], "variance": VARIANCE}
        | {"low": np.float32(0), "high": np.float32(6)},
    ),
    "a ReLU6 between two convs": (
        [node("Conv", "x w", "c"), node("Clip", "c low high", "r"), node("Conv", "r v", "y")],
        {"w": W, "v": normal(3, 6, 1, 1), "low": np.float32(0), "high": np.float32(6)},
    ),
    "bias after an activation": (
        [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("Add", "r b", "y")],
        {"w": W, "b": normal(6, 1, 1)},
    ),
    "a constant less a conv": ([node("Conv", "x w", "c"), node("Sub", "b c", "y")], {"w": W, "b": normal(6, 1, 1)}),
    "a bias along the width": (
        [node("Conv", "x w", "c"), node("Add", "c b", "y")],
        {"w": normal(9, 4, 1, 1), "b": normal(9)},
    ),
    "a conv that is read twice": (
        [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("Mul", "r c", "y")],
        {"w": W},
    ),
    "transposed conv": ([node("ConvTranspose", "x w", "y", strides=[2, 2])], {"w": normal(4, 3, 3, 3)}),
    "gemm": (
        [node("Gemm", "x w b", "y", transB=1, alpha=0.5, beta=2.0)],
        {"w": normal(6, 13), "b": B},
        (5, 13),
    ),
    "matmul of a batch": ([node("MatMul", "x w", "y")], {"w": normal(9, 5)}),
    "matmul of a vector": ([node("MatMul", "x w", "y")], {"w": normal(9, 5)}, (9,)),
    "attention": (
        [
            node("Transpose", "x", "t", perm=[0, 1, 3, 2]),
            node("MatMul", "x t", "s"),
            node("Softmax", "s", "p"),
            node("MatMul", "p x", "y"),
        ],
        {},
    ),
    "max pool": ([node("MaxPool", "x", "y", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)], {}),
    "max pool SAME": ([node("MaxPool", "x", "y", kernel_shape=[2, 4], strides=[2, 2], auto_pad="SAME_UPPER")], {}),
    "max pool SAME_LOWER": (
        [node("MaxPool", "x", "y", kernel_shape=[3, 3], strides=[3, 2], auto_pad="SAME_LOWER")],
        {},
    ),
    "average pool": ([node("AveragePool", "x", "y", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)], {}),
    "average pool SAME": ([node("AveragePool", "x", "y", kernel_shape=[2, 3], auto_pad="SAME_LOWER")], {}),
    "global pool and flatten": ([node("GlobalAveragePool", "x", "p"), node("Flatten", "p", "y")], {}),
    "layer norm": ([node("LayerNormalization", "x g b", "y")], {"g": normal(9), "b": normal(9, seed=1)}),
    "split and concat": (
        [node("Split", "x sizes", "a b", axis=1), node("Concat", "b x a", "y", axis=1)],
        {"sizes": np.int64([1, 3])},
    ),
    "split with a part that nothing reads": ([node("Split", "x", "a y b", axis=-1)], {}),
    "slice backwards": (
        [node("Slice", "x start end axis step", "y")],
        {"start": np.int64([7]), "end": np.int64([0]), "axis": np.int64([3]), "step": np.int64([-2])},
    ),
    "gather": ([node("Gather", "x i", "y", axis=2)], {"i": np.int64([3, -1, 0])}),
    "reflecting pad": ([node("Pad", "x p", "y", mode="reflect")], {"p": np.int64([0, 0, 2, 1, 0, 0, 1, 2])}),
    "nearest resize": ([node("Resize", "x  s", "y")], {"s": np.float32([1, 1, 2, 2])}),
    "linear resize": ([node("Resize", "x  s", "y", mode="linear")], {"s": np.float32([1, 1, 2, 3])}),
    "resize by corners to one row": (
        [node("Resize", "x   s", "y", mode="linear", coordinate_transformation_mode="align_corners")],
        {"s": np.int64([2, 4, 1, 5])},
    ),
    "arg max": ([node("ArgMax", "x", "y", axis=1)], {}),
    "sum to a scalar": ([node("Abs", "x", "a"), node("ReduceSum", "a", "y", keepdims=0)], {}),
    "comparison": ([node("Greater", "x k", "y")], {"k": np.float32(0.25)}),
    "mask with infinity": (
        [node("Less", "x k", "m"), node("Where", "m fill x", "y")],
        {"k": np.float32(0), "fill": np.float32(-np.inf)},
    ),
    "power and root": ([node("Pow", "x k", "p"), node("Sqrt", "p", "r"), node("Log", "r", "y")], {"k": np.float32(2)}),
    "reshape by its own shape": (
        [
            node("Shape", "x", "s"),
            node("Gather", "s zero", "n"),
            node("Concat", "n rest", "shape", axis=0),
            node("Reshape", "x shape", "y"),
        ],
        {"zero": np.int64([0]), "rest": np.int64([-1])},
    ),
    "a constant node": ([node("Constant", "", "k", value=numpy_helper.from_array(B[:1])), node("Div", "x k", "y")], {}),
    "prelu": ([node("PRelu", "x a", "y")], {"a": normal(4, 1, 1)}),
    **{
        name: ([node(name, "x", "y")], {})
        for name in (
            *("Dropout", "Elu", "Erf", "Floor", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "LogSoftmax"),
            *("Neg", "ReduceMax", "Round", "Sigmoid", "Sign", "Softplus", "Tanh"),
        )
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("cases", in_groups({name: (*case, IMAGE)[:3] for name, case in CASES.items()}))
def test_operators_agree_with_onnxruntime(cases, tmp_path):
    assert_close(save_cases(tmp_path, cases), tmp_path)


def test_batch_norm_and_activation_become_part_of_their_convolution(tmp_path):
    nodes, constants = CASES["conv, batch norm and clip"]
    model = assert_close(save_onnx(tmp_path, nodes, {"x": IMAGE}, constants), tmp_path)
    assert "1 layer," in model.summary
    assert 'Conv at node 0 "c"' in model.source


@pytest.mark.slow
def test_operators_that_tvm_lacks_or_gets_wrong_agree_with_onnxruntime(tmp_path):
    nodes = [
        node("Resize", "x   sizes", "by_axes", axes=[3, 2], mode="linear"),
        node("Resize", "x  scales", "by_fractions"),
        node("ConvTranspose", "x w", "shaped", strides=[2, 2], output_shape=[14, 20]),
        node("Celu", "x", "celu", alpha=0.7),
        node("LpNormalization", "x", "unit", axis=1),
        node("Pow", "x three", "cube"),
        node("LayerNormalization", "x gain", "normed mean inverse"),
        node("GroupNormalization", "x four four", "grouped", num_groups=2),
        node("Attention", "x x x", "attended", is_causal=1),
        node("Round", "x", "ties"),
        node("TopK", "ties k", "best where", axis=2),
        node("OneHot", "ties depth pair", "hot", axis=1),
        node("Div", "x ties", "quotient"),
        node("IsInf", "quotient", "infinite", detect_negative=0),
    ]
    constants = {"sizes": np.int64([5, 6]), "scales": np.float32([1, 1, 2, 1.7]), "w": normal(4, 3, 3, 3)}
    constants |= {"three": np.int64(3), "gain": normal(9), "four": normal(4), "k": np.int64([3]), "pair": normal(2)}
    constants["depth"] = np.float32(3)
    outputs = "by_axes by_fractions shaped celu unit cube normed mean inverse attended best where hot infinite"
    nodes.append(node("Add", "x grouped", "y"))
    path = save_onnx(tmp_path, nodes, {"x": IMAGE}, constants, outputs, opset=23)
    model = onnx.load(path)
    model.graph.output.append(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, IMAGE))
    onnx.save(model, path)
    assert_close(path, tmp_path, samples=1)


def test_every_node_that_tvm_cannot_compile_is_named(tmp_path, capfd):
    nodes = [
        node("Resize", "x   k", "a", mode="linear", antialias=1),
        node("Dropout", "a  yes", "b"),
        node("Det", "b", "c"),
        node("Greater", "x x", "d"),
        node("ReduceMax", "d", "e"),  # This one is imported, and fails in a pass.
    ]
    constants = {"k": np.int64([2, 4, 3, 3]), "yes": np.True_}
    with pytest.raises(EdgeError) as raised:
        load_graph(save_onnx(tmp_path, nodes, {"x": IMAGE}, constants, "c e", opset=20))
    assert sorted(line.split('"')[-2] for line in raised.value.details) == ["a", "b", "c", "e"]
    assert not capfd.readouterr().out


def test_float_constants_keep_every_bit(tmp_path):
    factor = np.nextafter(np.float32(1 / 3), np.float32(1))
    model = Compiled(save_onnx(tmp_path, [node("Mul", "x k", "y")], {"x": (50,)}, {"k": factor}), tmp_path)
    x = normal(50)
    np.testing.assert_array_equal(model(x)[0], x * factor)


def test_outputs_may_be_inputs_intermediates_and_constants(tmp_path):
    nodes = [node("MatMul", "a w", "m"), node("Relu", "m", "r"), node("Add", "r b", "y"), node("Neg", "w", "k")]
    inputs = {"a": (3, 5), "unused": (2,), "b": (3, 7)}
    model = assert_close(save_onnx(tmp_path, nodes, inputs, {"w": normal(5, 7)}, outputs="y m a k"), tmp_path)
    assert [tensor.name for tensor in model.code.inputs] == ["a", "unused", "b"]
    assert [tensor.name for tensor in model.code.outputs] == ["y", "m", "a", "k"]


@pytest.mark.slow
def test_inputs_may_be_named_like_words_of_c(tmp_path):
    names = ["float", "int32_t", "expf", "max_float32", "9", "*/\n"]
    nodes = [node("Sum", " ".join(names), "s"), node("Relu", "s", "r"), node("Exp", "r", "y")]
    assert_close(save_onnx(tmp_path, nodes, dict.fromkeys(names, (2, 3))), tmp_path)


def test_mnist_matches_its_own_test_vectors(tmp_path):
    folder = corpus("onnx2c/mnist-8")
    model = Compiled(folder / "model.onnx", tmp_path)
    for index in range(3):
        x, y = (onnx.load_tensor(folder / f"test_data_set_{index}/{name}_0.pb") for name in ("input", "output"))
        np.testing.assert_allclose(model(numpy_helper.to_array(x))[0], numpy_helper.to_array(y), rtol=1e-4)


@pytest.mark.parametrize(
    ("operator", "indices", "outside"),
    [
        ("Gather", [0, 3], 3),
        ("Gather", [-4], -4),
        ("GatherElements", [[0, 1, 3]], 3),
        ("GatherND", [[2, 2], [0, 3]], 3),
        ("ScatterElements", [[0, 1, 3]], 3),
        ("ScatterND", [[0, 0], [1, 1], [3, 0]], 3),
    ],
)
def test_a_constant_index_outside_its_axis_is_refused(operator, indices, outside, tmp_path):
    constants = {"i": np.int64(indices)}
    if operator.startswith("Scatter"):
        constants["updates"] = normal(3) if operator == "ScatterND" else normal(1, 3)
    path = save_onnx(tmp_path, [node(operator, " ".join(["x", *constants]), "y")], {"x": (3, 3)}, constants)
    with pytest.raises(Exception, match=r"(?i)out of (data )?(bounds|range)|invalid ind"):
        onnx_runtime(path)(normal(3, 3))
    with pytest.raises(EdgeError, match=f"{operator} at node 0 .* has the index {outside} for an axis of length 3"):
        load_graph(path)


def test_a_part_of_a_split_can_be_padded(tmp_path):
    nodes = [node("Split", "x", "a b", axis=1), node("Pad", "b p", "y")]
    assert_close(save_onnx(tmp_path, nodes, {"x": IMAGE}, {"p": np.int64([0, 1, 0, 0, 0, 0, 2, 0])}), tmp_path)


def test_a_pool_with_ceil_mode_may_declare_the_shape_that_onnxruntime_gives(tmp_path):
    """A second window would start beyond the input. ONNX's own inference counts it before operator set 22."""
    pool = node("MaxPool", "x", "y", kernel_shape=[1, 2], strides=[1, 3], ceil_mode=1)
    path = save_onnx(tmp_path, [pool], {"x": (1, 2, 2, 3)})
    model = onnx.load(path)
    model.graph.ClearField("value_info")
    model.graph.output[0].type.tensor_type.shape.dim[3].dim_value = 1
    onnx.save(model, path)
    assert assert_close(path, tmp_path).code.outputs[0].shape == (1, 2, 2, 1)
