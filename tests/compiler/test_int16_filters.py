"""Layers with weights that read or write int16. The oracle is TFLite Micro, or else Python's integers."""

import math

import numpy as np
import pytest
import tflite

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Conv, Filters, Graph, Layer, Value, Window
from build_rules.compiler.isa import ISAS
from build_rules.compiler.kernels.table import kernel_for, tilings_for
from build_rules.model.convert.reference import open_reference, read_signature
from tests.compiler.host import Compiled, assert_exact, tflite_micro
from tests.compiler.medleys import int16_extremes
from tests.tflite_models import Net

slow = pytest.mark.slow
SOME_ISAS = ["xtensa", pytest.param("riscv32", marks=slow), pytest.param("generic", marks=slow)]


@pytest.mark.parametrize("isa", SOME_ISAS)
def test_sums_at_the_limits_of_32_bits_are_exact(isa, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(int16_extremes())
    model = assert_exact(path, tmp_path, isa=isa)
    for end in (-(2**15), 2**15 - 1):
        inputs = [np.full(x.shape, end, np.int16) for x in model.code.inputs]
        for ours, theirs in zip(model(*inputs), tflite_micro(path, len(model.code.outputs))(*inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("taps", "sums"), [(511, "int32"), (512, "int64")])
def test_sums_have_64_bits_only_where_the_weights_need_them(taps, sums, tmp_path):
    net = Net()
    net.dense(net.input((1, taps), "int16"), 1, weights=np.full(taps, -128), bias=[2**40])
    (layer,), isa = load_graph(net.save(tmp_path)).layers, ISAS["xtensa"]
    stream = kernel_for(layer, isa, tilings_for(layer, isa)[0]).c_functions[0]
    assert (stream.template, stream.values["sums"]) == ("xtensa/stream", sums)


def test_the_type_of_the_bias_decides_the_rounding_as_in_tflite_micro(tmp_path):
    net = Net()
    x = net.input((1, 4, 5, 2), "int16")
    outputs = [net.depthwise(x, bias=False), net.transpose_conv(x, 2, (2, 2), (8, 10), stride=(2, 2), bias=False)]
    for layer in (net.conv, net.dense):
        outputs += [
            layer(x, 3, bias_dtype="int32", per_channel=False),
            layer(x, 3, bias=False),
            layer(x, 3, bias=False),
        ]
        net.nodes[-1][4]["QuantizedBiasType"] = tflite.TensorType.INT32
    assert_exact(net.save(tmp_path, *outputs), tmp_path)


def test_the_reference_is_tflite_micro_even_with_a_bias_that_it_would_misread(tmp_path):
    net = Net()
    x = net.depthwise(net.input((1, 4, 5, 2), "int16"), bias_dtype="int32")
    net.transpose_conv(x, 2, (2, 2), (8, 10), stride=(2, 2), bias_dtype="int32")
    reference = open_reference(path := net.save(tmp_path))
    assert (read_signature(path).precision, reference.name, reference.slack) == ("int8", "tflite-micro", (0,))
    assert_exact(path, tmp_path, samples=3, against=lambda _: lambda *inputs: reference.run(inputs))


@pytest.mark.parametrize(
    ("keywords", "message"), [({"factors": [200]}, "hundreds of times finer"), ({"bias": [2**50]}, "48 bits")]
)
def test_what_would_overflow_in_tflite_micro_is_refused(keywords, message, tmp_path):
    net = Net()
    net.dense(net.input((1, 3), "int16"), 1, **keywords)
    with pytest.raises(EdgeError, match=f"(?s)FULLY_CONNECTED.*{message}"):
        load_graph(net.save(tmp_path))


def mixed_layer(rng, source, result, shape, channels, *, groups=1, size=1, once=False, bias="int32", spread=1.0):
    """A convolution in which every tensor has a zero point. The sums have `spread` times the range of the output."""
    x, y = (
        Value("", dtype, (*shape[:3], depth), 1.0, int(rng.integers(-100, 100)) * (300 if dtype == "int16" else 1))
        for dtype, depth in ((source, shape[3]), (result, channels))
    )
    weights = rng.integers(-128, 128, (channels, size, size, shape[3] // groups), np.int8)
    typical = 2 * 74 * np.iinfo(source).max * math.sqrt(weights[0].size)
    factors = tuple(rng.uniform(0.5, 1, channels) * spread * np.iinfo(result).max / typical)
    clamp, offsets = (np.iinfo(result).min, np.iinfo(result).max), rng.uniform(-0.2, 0.2, channels) * typical
    filters = Filters(weights, offsets.astype(bias), clamp, factors, rounds_once=once)
    return Layer("mixed", Conv(filters, Window((size, size), padding=(size // 2, size // 2)), groups), (x,), (y,))


def mixed_graph():
    rng = np.random.default_rng(0)
    layers = (
        mixed_layer(rng, "int8", "int16", (1, 5, 6, 4), 3, size=3),
        mixed_layer(rng, "int8", "int16", (1, 3, 3, 2), 2, spread=12),  # Factors on both sides of 1.
        mixed_layer(rng, "int8", "int16", (1, 2, 3, 4), 5, bias="int64", spread=0.1),
        mixed_layer(rng, "int8", "int16", (1, 1, 1, 8), 40, spread=2**-17),  # A large zero point, shifted far.
        mixed_layer(rng, "int16", "int8", (1, 4, 5, 3), 3, groups=3, size=3),
        mixed_layer(rng, "int16", "int8", (1, 80, 12, 4), 6, size=3),  # Several bands, and more outputs than inputs.
        mixed_layer(rng, "int16", "int8", (1, 2, 3, 1500), 4),
        mixed_layer(rng, "int16", "int16", (1, 1, 1, 1500), 9, once=True),
        mixed_layer(rng, "int16", "int16", (1, 2, 3, 5), 9, spread=900),
    )
    return Graph(*(tuple(getattr(layer, side)[0] for layer in layers) for side in ("inputs", "outputs")), layers)


def rescaled(total, factor, filters):
    fraction, exponent = math.frexp(factor)
    mantissa = math.floor(fraction * 2**31 + 0.5)

    def away(number, bits):
        return (abs(number) + 2**bits // 2) // 2**bits * (1 if number > 0 else -1)

    if filters.rounds_once:
        return away(total * mantissa, 31 - exponent)
    if filters.bias.dtype == np.int64:
        return (total * min((mantissa + 2**15) >> 16, 2**15 - 1) + 2 ** (14 - exponent)) >> (15 - exponent)
    return away((total * 2 ** max(exponent, 0) * mantissa + 2**30) >> 31, max(-exponent, 0))


def exact_output(layer, x):
    conv, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
    filters, margin = conv.filters, conv.window.padding[0]
    framed = np.pad(x.astype(np.int64) - source.zero_point, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(framed, conv.window.size, (1, 2))
    patches = patches.reshape(*result.shape[:3], conv.groups, -1, *conv.window.size)
    banks = filters.weights.reshape(conv.groups, -1, *filters.weights.shape[1:])
    totals = np.einsum("nyxgdij,gcijd->nyxgc", patches, banks).reshape(result.shape) + filters.bias
    steps = np.frompyfunc(lambda total, factor: rescaled(int(total), factor, filters), 2, 1)(totals, filters.factors)
    return np.clip(steps + result.zero_point, *filters.clamp).astype(result.dtype)


@pytest.mark.parametrize("isa", SOME_ISAS)
def test_layers_between_int8_and_int16_are_exact(isa, tmp_path, monkeypatch):
    graph = mixed_graph()
    monkeypatch.setattr("build_rules.backends.tvm.models.load_graph", lambda path, **_: graph)
    model = Compiled(tmp_path / "unused.tflite", tmp_path, isa=isa)
    for inputs in model.samples(4):
        for layer, x, ours in zip(graph.layers, inputs, model(*inputs), strict=True):
            np.testing.assert_array_equal(ours, exact_output(layer, x), strict=True)
