"""Quantised ONNX as other tools write it: pairs in other places, integer interfaces, and what must be refused."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.frontends.onnx.pointwise import FUNCTIONS
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.onnx_models import Qdq, assert_within_steps, layers_of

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


def test_everything_that_integers_cannot_do_is_named_in_one_error(tmp_path):
    net, x = start(4, 4)
    x = net.pair(net("MatMul", x, x, name="attention"))
    x = net.pair(net("LayerNormalization", x, normal(4), name="norm"))
    x = net.pair(net("MatMul", x, normal(4, 4), name="skipped"))
    x = net.pair(net("MatMul", x, net.weights(4, 4, axis=0), name="rows"))
    x = net.pair(net("MatMul", net("Tanh", x), net.weights(4, 4, axis=1), name="unrounded"))
    x = net.pair(net.pair(x, np.float32([1, 2, 3, 4]), [0] * 4))
    lines = refusal(net.save(tmp_path, net("MatMul", x, net.weights(4, 4, axis=1), name="last"))).splitlines()
    assert {(line.split(":")[0].strip(), line.split('"')[1]) for line in lines[1:-1]} == {
        ("MatMul with weights that are not constant", "attention"),
        ("LayerNormalization", "norm"),
        ("MatMul with float weights", "skipped"),
        ("MatMul with weights that have neither one scale nor one for each output channel", "rows"),
        ("MatMul whose input is not quantised", "unrounded"),
        ("QuantizeLinear with several scales for one activation", "t21_0"),
        ("DequantizeLinear with several scales for one activation", "t22_0"),
        ("MatMul with 8-bit weights, whose input or result is not quantised", "last"),
    }


def test_sixteen_bit_activations_are_refused(tmp_path):
    net = Qdq()
    path = net.save(tmp_path, net.pair(net.input(3), 0.1, 0, "int16"), opset=21)
    assert "QuantizeLinear between float32 and int16: node 0" in refusal(path)


def test_dynamic_quantisation_is_refused_with_the_way_out(tmp_path):
    path = save_onnx(tmp_path, [node("MatMul", "x w", "y")], {"x": (1, 8)}, {"w": normal(8, 4)})
    quantization.quantize_dynamic(onnx.load(path), path)
    message = refusal(path)
    assert [word for word in ("DynamicQuantizeLinear", "MatMulInteger", "calibration") if word not in message] == []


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
