"""Quantised ONNX as other tools write it: pairs in other places, integer interfaces, and what must be refused."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.frontends.onnx.pointwise import FUNCTIONS
from tests.compiler.host import Compiled
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.onnx_models import Qdq, as_written, assert_within_steps, layers_of

IMAGE = (1, 4, 6, 7)
BY_CHANNEL = np.float32([0.5, -1.5, 0, 2]).reshape(4, 1, 1)


def start(*shape):
    net = Qdq()
    return net, net.dequantize(net.input(*shape, dtype="int8"))


def refusal(path):
    with pytest.raises(EdgeError) as raised:
        load_graph(path)
    return str(raised.value)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_integer_interface_carries_its_scales(dtype, tmp_path):
    net = Qdq()
    pooled = net("MaxPool", net.input(*IMAGE, dtype=dtype), kernel_shape=[2, 2])
    sums = net("Conv", net.dequantize(pooled, 0.25, 100, dtype), net.weights(3, 4, 2, 2))
    path = net.save(tmp_path, net("Flatten", net.quantize(sums, 0.5, 77, dtype)))
    model = assert_within_steps(path, tmp_path, 1)
    described = [(t.dtype, t.shape, t.scale, t.zero_point) for t in (*model.code.inputs, *model.code.outputs)]
    assert described == [(dtype, IMAGE, 0.25, 100), (dtype, (1, 60), 0.5, 77)]
    assert "float" not in model.source


@pytest.mark.parametrize("own_pair", [False, True])
def test_a_clip_becomes_part_of_its_layer(own_pair, tmp_path):
    net, x = start(5, 12)
    sums = net("MatMul", x, net.weights(12, 9, axis=1))
    path = net.save(tmp_path, net.quantize(net("Clip", net.pair(sums) if own_pair else sums, -0.5, 1.0)))
    assert layers_of(path) == ["Dense"]
    assert_within_steps(path, tmp_path, 1)


def test_a_relu_leaves_its_input_alone_for_another_reader(tmp_path):
    net, x = start(5, 12)
    sums = net.quantize(net("MatMul", x, net.weights(12, 9, axis=1)))
    assert_within_steps(net.save(tmp_path, net.quantize(net("Relu", net.dequantize(sums))), sums), tmp_path, 1)


def test_a_linear_layer_takes_in_its_transposed_weights_and_its_bias(tmp_path):
    net, x = start(2, 3, 12)
    sums = net("Add", normal(9), net("MatMul", x, net("Transpose", net.weights(9, 12))))
    path = net.save(tmp_path, net.quantize(net("Relu", sums)))
    assert layers_of(path) == ["Dense"]
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.slow
def test_a_convolution_takes_in_a_batch_norm_with_gains_of_any_sign(tmp_path):
    net, x = start(*IMAGE)
    sums = net("Conv", x, net.weights(4, 4, 3, 3), normal(4))
    normed = net("BatchNormalization", sums, BY_CHANNEL.ravel(), normal(4), normal(4, seed=1), np.float32([1, 2, 3, 4]))
    path = net.save(tmp_path, net.quantize(net("MaxPool", net("Relu", normed), kernel_shape=[2, 2])))
    assert layers_of(path) == ["Transpose", "Conv", "Pool", "Transpose"]
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.slow
def test_float_constants_for_each_channel_come_to_one_layer(tmp_path):
    net, x = start(*IMAGE)
    path = net.save(tmp_path, net.quantize(net("Div", net("Sub", BY_CHANNEL, x), BY_CHANNEL + 3)))
    assert layers_of(path) == ["Transpose", "Conv", "Transpose"]
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.slow
def test_a_channels_last_model_needs_no_transposition(tmp_path):
    net, x = start(1, 6, 7, 4)
    sums = net.pair(net("Conv", net("Transpose", x, perm=[0, 3, 1, 2]), net.weights(5, 4, 3, 3)))
    both = net("Concat", sums, net.pair(net("PRelu", sums, normal(5, 1, 1) / 3)), axis=1)
    path = net.save(tmp_path, net.quantize(net("Transpose", both, perm=[0, 2, 3, 1])))
    assert layers_of(path) == ["Conv", "Prelu", "Concatenate"]
    assert_within_steps(path, tmp_path, 1)


def test_a_chain_of_functions_is_one_table_even_through_its_pairs(tmp_path):
    net, x = start(3, 300)
    swish = net("Mul", x, net.pair(net("Sigmoid", x), 1 / 256, -128))
    path = net.save(tmp_path, net.quantize(net("Tanh", net("Sub", 0.5, swish)), 1 / 128, 0))
    assert layers_of(path) == ["Lookup"]
    assert_within_steps(path, tmp_path, 0)


@pytest.mark.slow
def test_every_function_has_the_table_that_onnxruntime_computes(tmp_path):
    net, x = start(4, 256)
    operands = dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "PRelu", "Sub"), (0.7,))
    operands |= {"Clip": ("", 1.1), "Pow": (2.0,)}
    results = [net(name, x, *operands.get(name, ())) for name in FUNCTIONS]
    results += [net(name, x, alpha=0.3) for name in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish")]
    results.append(net("Gelu", x, approximate="tanh"))
    path = net.save(tmp_path, *(net.quantize(result, 0.01713, -9) for result in results), opset=24)
    assert set(layers_of(path)) == {"Lookup"}
    assert_within_steps(path, tmp_path, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "scale", "zero_point"), [(11, 1 / 255, -128), (13, 0.001, -100), (13, 0.02, 3)])
def test_softmax_may_have_any_output_scale(opset, scale, zero_point, tmp_path):
    net, x = start(6, 3, 4)
    path = net.save(tmp_path, net.quantize(net("Softmax", x, axis=1), scale, zero_point), opset=opset)
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.slow
def test_what_the_file_leaves_in_float_at_either_end_stays_float(tmp_path):
    net = Qdq()
    x = net("Div", net("Sub", net.input(2, 12), normal(12)), 2.0)
    scores = net.pair(net("Gemm", net.pair(x), net.weights(5, 12), transB=1))
    path = net.save(tmp_path, net("LogSoftmax", scores), net("ArgMax", scores, axis=1), scores, x)
    kinds = layers_of(path)
    assert kinds[:4] == ["Imported", "Convert", "Dense", "ArgExtreme"]
    assert set(kinds[4:]) == {"Convert", "Imported"}
    assert_within_steps(path, tmp_path, 0.01)


ISLANDS = {
    "layer norm": lambda net, x: net("LayerNormalization", x, normal(4)),
    "division by a tensor": lambda net, x: net("Div", x, net.pair(net("Exp", net("ReduceMax", x)), 0.1, -127)),
    "float weights": lambda net, x: net("MatMul", x, normal(4, 4)),
    "weights with a scale for each row": lambda net, x: net("MatMul", x, net.weights(4, 4, axis=0)),
    "an input that is not rounded": lambda net, x: net("MatMul", net("Tanh", x), net.weights(4, 4, axis=1)),
    "a scale for each channel": lambda net, x: net.pair(x, np.float32([0.011, 0.023, 0.037, 0.041]), [0, 1, 2, 3]),
}


@pytest.mark.slow
def test_what_integers_cannot_do_is_computed_in_float_between_integer_layers(tmp_path):
    net, x = start(50, 4)
    x = net.pair(net("Add", x, net.dequantize(net.input(50, 4, dtype="int8"))), 0.03)
    results = [net.pair(island(net, x), 0.0313) for island in ISLANDS.values()]
    path = net.save(tmp_path, *(net.quantize(net("Max", y, x), 0.0313) for y in results), opset=21)
    kinds = layers_of(path)
    assert (kinds[0], kinds.count("Extreme"), "Imported" in kinds) == ("Add", len(ISLANDS), True)
    assert_within_steps(path, tmp_path, 1)


def test_a_half_goes_to_the_even_step_in_sixteen_bits(tmp_path):
    net = Qdq()
    path = net.save(tmp_path, net.quantize(net.input(8), 0.5, 1, "int16"), opset=21)
    x = np.float32([0.25, 0.75, 1.25, -0.25, -0.75, 1e9, -1e9, 3])
    np.testing.assert_array_equal(Compiled(path, tmp_path)(x)[0], as_written(path)(x)[0], strict=True)


def test_two_computed_matrices_are_multiplied_in_integers(tmp_path):
    net, x = start(2, 3, 5, 7)
    keys, vector = (net.dequantize(net.input(*shape, dtype="int8"), 0.02, -9) for shape in ((3, 6, 7), (7,)))
    products = net("MatMul", x, net("Transpose", keys, perm=[0, 2, 1])), net("MatMul", x, vector)
    path = net.save(tmp_path, *(net.quantize(product, 0.2) for product in products))
    assert layers_of(path) == ["MatMul", "MatMul"]
    assert_within_steps(path, tmp_path, 1)


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_a_dynamically_quantised_model_keeps_one_byte_for_each_weight(weights, tmp_path):
    nodes = [node("Conv", "x w", "a", group=2, pads=[1, 0]), node("MatMul", "z v", "y")]
    constants = {"w": normal(40, 8, 3) + 1, "v": normal(30, 50) + 1}
    path = save_onnx(tmp_path, nodes, {"x": (1, 16, 9), "z": (2, 30)}, constants, "a y")
    quantization.quantize_dynamic(onnx.load(path), path, weight_type=quantization.QuantType[weights])
    assert {"ConvInteger", "MatMulInteger"} <= {each.op_type for each in onnx.load(path).graph.node}
    model, reference = Compiled(path, tmp_path), as_written(path)
    assert model.code.weight_bytes < 1.1 * sum(array.size for array in constants.values())
    for inputs in [*model.samples(2), [np.zeros(x.shape, np.float32) for x in model.code.inputs]]:
        for ours, theirs in zip(model(*inputs), reference(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("scale", [0.0, -1.0, float("nan")])
def test_a_senseless_scale_is_reported_as_damage(scale, tmp_path):
    net, x = start(3)
    assert "not a sound ONNX model: QuantizeLinear at node 1" in refusal(net.save(tmp_path, net.quantize(x, scale)))


@pytest.mark.slow
def test_a_damaged_file_is_read_or_refused_without_a_traceback(tmp_path):
    net, x = start(1, 2, 5, 5)
    x = net.pair(net("Conv", net("Pad", x, [0, 0, 1, 1] * 2), net.weights(2, 2, 1, 1), strides=[2, 1]))
    x = net.pair(net("AveragePool", net("Concat", x, net("Relu", x), axis=1), kernel_shape=[2, 2]))
    path = net.save(tmp_path, net.quantize(net("Softmax", net("Transpose", x, perm=[0, 2, 1, 3]), axis=1)))
    content, rng, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0), 0
    for _ in range(500):
        damaged = content.copy()
        damaged[rng.integers(len(content))] = rng.integers(rng.choice([8, 256]))
        path.write_bytes(damaged.tobytes())
        try:
            load_graph(path)
        except EdgeError:
            refused += 1
    assert 100 < refused < 500
