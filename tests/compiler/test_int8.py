"""Integer models equal TFLite Micro bit for bit."""

import re

import numpy as np
import pytest

from tests.compiler.host import Compiled, assert_exact, litert, tflite_micro
from tests.tflite_models import LAYER_KINDS, Net, random_layer

slow = pytest.mark.slow


def save(folder, content):
    path = folder / "model.tflite"
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 8))])
@pytest.mark.parametrize("kind", LAYER_KINDS)
def test_random_layer_is_exact(kind, seed, tmp_path):
    assert_exact(save(tmp_path, random_layer(kind, seed)), tmp_path)


@slow
@pytest.mark.parametrize("kind", ["conv", "grouped", "dense"])
def test_signed_weights_of_other_instruction_sets_are_exact(kind, tmp_path):
    model = assert_exact(save(tmp_path, random_layer(kind, 8)), tmp_path, isa="riscv32")
    assert "const int8_t *restrict weights" in model.source


def every_byte(net, dtype="int8", **quantization):
    """An input, and a sample of it that holds each possible value."""
    return net.input((256, 1), dtype, **quantization), np.arange(256).astype(dtype).reshape(256, 1)


def assert_all_exact_on(net, folder, outputs, *sample):
    """Several cases as the outputs of one model, which is compiled once. With no `outputs`, it is the last layer's."""
    path = net.save(folder, *outputs)
    found = Compiled(path, folder)(*sample)
    for ours, theirs in zip(found, tflite_micro(path, len(found))(*sample), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return found


def assert_exact_on(net, folder, *sample):
    (result,) = assert_all_exact_on(net, folder, [], *sample)
    return result


@pytest.mark.parametrize(
    "factors",
    [
        pytest.param([2**-1 - 1e-3, 2**-2, 2**-3, 2**-4, 3 / 16, 0.3], id="ties"),
        pytest.param([0.5, 0.75, 1.0, 1.5, 7.3, 0.01], id="above one"),
        pytest.param([1e-12, 0.0, 2**-32, 0.25, 1e-20, 0.1], id="flushed to zero"),
    ],
)
def test_rescaling_rounds_as_the_reference_does(factors, tmp_path):
    net = Net()
    x, sample = every_byte(net, scale=2**-4, zero_point=3)
    net.dense(x, 6, factors=factors, weights=np.ones(6), bias=np.arange(6))
    assert len(np.unique(assert_exact_on(net, tmp_path, sample))) > 30


@slow
@pytest.mark.parametrize("factor", [2**-3, 3 / 16, 0.3])
def test_rounding_once_takes_halves_away_from_zero(factor, tmp_path):
    net = Net()
    x, sample = every_byte(net, "uint8", scale=2**-4, zero_point=120)
    y = net.tensor((256, 1), "uint8", 2**-4, 128)
    weights, bias = net.constant(np.uint8([[101]]), factor, 100), net.constant(np.int32([0]), factor / 16)
    net.node("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnectedOptions")
    path = net.save(tmp_path)
    np.testing.assert_array_equal(Compiled(path, tmp_path)(sample)[0], litert(path)(sample)[0], strict=True)


def test_sums_near_the_limits_of_int32_are_exact(tmp_path):
    net = Net()
    x, sample = every_byte(net, zero_point=-128)
    bias = np.concatenate([[2**31 - 40_000, 40_000 - 2**31], net.rng.integers(-(2**30), 2**30, 38)])
    net.dense(x, 40, factors=2 ** net.rng.uniform(-32, -24, 40), bias=bias)
    assert len(np.unique(assert_exact_on(net, tmp_path, sample))) > 10


@slow
def test_a_sum_too_long_for_unsigned_weights_does_not_overflow(tmp_path):
    net = Net()
    net.dense(net.input((1, 40_000), zero_point=-128), 1, weights=np.full(40_000, 127), factors=[2**-26])
    assert_exact_on(net, tmp_path, np.full((1, 40_000), 127, np.int8))


@pytest.mark.parametrize("scales", [1, 64])
@pytest.mark.parametrize("layer", ["dense", pytest.param("conv", marks=slow), pytest.param("depthwise", marks=slow)])
def test_the_factor_from_sum_to_output_has_every_bit_right(layer, scales, tmp_path):
    # An error of one part in 10^8 shows, because the biases put the sums at the very edge of an output step.
    net = Net(1)
    x, sample = every_byte(net, zero_point=0)
    factor = 2**-24 * 0.77
    filters = {"factors": [factor] * scales, "weights": np.ones(64), "bias": (np.arange(-32, 32) * 2 + 0.5) / factor}
    getattr(net, layer)(net.reshape(x, (1, 16, 16, 1)), 64, *([] if layer == "dense" else [(1, 1)]), **filters)
    outputs = assert_exact_on(net, tmp_path, sample).reshape(256, 64)
    assert (outputs.min(axis=0) != outputs.max(axis=0)).sum() > 30


@slow
def test_adding_is_exact_for_every_pair_of_bytes(tmp_path):
    net, outputs = Net(), []
    for scales in ((0.05, 0.03, 0.07), (0.25, 0.125, 0.5), (1e-7, 0.3, 0.2), (0.4, 0.4, 1e-6)):
        a, sample = every_byte(net, scale=scales[0])
        outputs.append(net.add(a, net.input((256,), scale=scales[1]), scale=scales[2]))
    assert_all_exact_on(net, tmp_path, outputs, *(sample, sample.ravel()) * len(outputs))


@slow
@pytest.mark.parametrize(("source", "result"), [("int8", "int8"), ("int8", "uint8"), ("uint8", "int8")])
def test_requantising_is_exact(source, result, tmp_path):
    net = Net()
    x, sample = every_byte(net, source, scale=0.05)
    assert_all_exact_on(net, tmp_path, [net.quantize(x, result, scale) for scale in (0.05, 0.0173, 0.2)], sample)


def test_float_input_and_output_around_an_int8_core_are_exact(tmp_path):
    net = Net()
    net.dequantize(net.dense(net.quantize(net.input((3, 40), "float32"), scale=0.02), 7))
    assert_exact(net.save(tmp_path), tmp_path)


@slow
def test_conversions_that_tflite_micro_lacks_equal_litert(tmp_path):
    net = Net()
    net.dequantize(net.quantize(net.quantize(net.input((900,), "float32"), "uint8", 0.02, 120), "uint8", 0.031, 99))
    path, sample = net.save(tmp_path), np.linspace(-3, 3, 900, dtype=np.float32)
    np.testing.assert_array_equal(Compiled(path, tmp_path)(sample)[0], litert(path)(sample)[0], strict=True)


def test_quantising_rounds_halves_away_from_zero(tmp_path):
    net = Net()
    net.quantize(net.input((1200,), "float32"), scale=0.5, zero_point=5)
    assert_exact_on(net, tmp_path, np.arange(-600, 600, dtype=np.float32) / 8)


@slow
def test_quantising_saturates_floats_beyond_the_range_of_an_integer(tmp_path):
    net = Net()
    net.quantize(net.input((4,), "float32"))
    (result,) = Compiled(net.save(tmp_path), tmp_path)(np.float32([np.inf, 1e30, -1e30, -np.inf]))
    assert result.tolist() == [127, 127, -128, -128]


@slow
def test_softmax_is_exact_for_every_difference(tmp_path):
    net = Net()
    outputs = [net.softmax(net.input((65536, 3), scale=scale)) for scale in (1e-4, 0.004, 0.03, 0.11, 0.9, 40.0)]
    others = np.indices((256, 256)).reshape(2, -1) - 128
    sample = np.int8(np.stack([*others, np.full(65536, 127)], axis=1)).copy()
    assert_all_exact_on(net, tmp_path, outputs, *[sample] * len(outputs))


@slow
def test_softmax_of_many_equal_classes_is_zero(tmp_path):
    # TFLite Micro aborts here. Each probability is 1/1000, which is nearer to 0 than to 1/256.
    net = Net()
    net.softmax(net.input((1, 1000)))
    (result,) = Compiled(net.save(tmp_path), tmp_path)(np.zeros((1, 1000), np.int8))
    assert (result == -128).all()


def test_outputs_may_be_inputs_intermediates_and_views(tmp_path):
    net = Net()
    a, b = net.input((2, 5, 5, 3)), net.input((2, 5, 5, 4))
    first = net.conv(a, 4)
    flat = net.reshape(first, (2, 100))
    last = net.pool("MAX", net.add(net.depthwise(net.add(first, b)), first))
    assert_exact(net.save(tmp_path, last, a, first, flat, net.add(b, b)), tmp_path)


@slow
def test_equal_layers_share_one_kernel(tmp_path):
    net = Net()
    x = net.input((1, 6, 6, 4))
    twins = [net.conv(x, 5) for _ in range(3)]
    for twin in twins:
        object.__setattr__(twin, "zero_points", (7,))
    model = assert_exact(net.save(tmp_path, *twins), tmp_path)
    assert re.findall(r"KERNEL void ([a-z]+)", model.source) == ["dot", "finish", "conv"]
