"""Filters that are constant or unread go, and the results still equal TFLite Micro's."""

import msgspec
import numpy as np
import pytest

from build_rules.base.outline import OutlinedCode
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.isa import ISAS
from build_rules.compiler.passes import table
from build_rules.compiler.passes.dead_filters import remove_dead_filters
from build_rules.compiler.plan.program import build_program
from build_rules.compiler.plan.schedules import tunables
from tests.compiler.host import assert_exact, litert
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.onnx_models import assert_within_steps, quantise
from tests.tflite_models import Net

slow = pytest.mark.slow
LOWEST, HIGHEST = -(2**24), 2**24  # Biases that saturate a filter of these tests.


def with_biases(net, x, *biases, live=4, size=(1, 1), **settings):
    """A convolution that has a filter for each of these biases, and then ordinary ones."""
    scale = 256 if x.dtype == "int16" else 1
    bias = [*(each * scale for each in biases), *net.rng.integers(-999, 999, live)]
    return net.conv(x, len(bias), size, bias=bias, **settings)


def with_constants(net, x):
    """Four filters of zeros, whose outputs are neither saturated nor the zero point, and four ordinary ones."""
    weights = net.rng.integers(-127, 128, (8, 1, 1, x.shape[3])) * (np.arange(8) >= 4).reshape(8, 1, 1, 1)
    return net.conv(x, 8, (1, 1), weights=weights, bias=[1500, 2500, 4000, 5500, 0, 0, 0, 0])


def removed(net, folder, *outputs):
    """The channels that each layer's output has lost."""
    graph = remove_dead_filters(load_graph(net.save(folder, *outputs)), ISAS["xtensa"], "speed")
    return [layer.outputs[0].removed for layer in graph.layers]


def without_the_pass(monkeypatch):
    monkeypatch.setattr(table, "PASSES", tuple(each for each in table.PASSES if each.run is not remove_dead_filters))


@pytest.mark.parametrize("dtype", ["int8", pytest.param("int16", marks=slow), pytest.param("uint8", marks=slow)])
def test_a_saturated_filter_folds_into_the_next_bias(dtype, tmp_path):
    net = Net()
    net.conv(with_biases(net, net.input((1, 5, 5, 4), dtype), LOWEST, HIGHEST, HIGHEST, LOWEST), 3, (1, 1))
    model = assert_exact(net.save(tmp_path), tmp_path, against=litert if dtype == "uint8" else None)
    layers = msgspec.json.decode((tmp_path / "net.json").read_bytes(), type=OutlinedCode).layers
    figures = [(layer.macs, layer.removed_macs, layer.removed_channels) for layer in layers]
    assert figures == [(400, 400, ((0, 1, 2, 3),)), (300, 300, ((),))]
    assert model.summary.endswith("without dead filters, 700 fewer multiply-accumulates (50.0%)")


def _reduced(operator):
    def between(net, x):
        y = net.tensor((1, x.shape[3]), scale=x.scales[0] * (20 if operator == "SUM" else 0.8), zero_point=-9)
        return net.node(operator, [x, net.integers([1, 2])], y, "ReducerOptions")

    return between


def _joined(operator, scale):
    def between(net, x):
        y = net.tensor(x.shape, scale=scale, zero_point=5)
        return net.node(operator, [x, with_constants(net, net.inputs[0])], y, f"{operator.title()}Options")

    return between


def _padded_channels(net, x):
    return net.node("PAD", [x, net.integers([[0, 0]] * 3 + [[3, 1]])], net.like(x, (*x.shape[:3], 12)))


BETWEEN = {
    "depthwise": lambda net, x: net.depthwise(x, 2, padding="VALID"),
    "average": lambda net, x: net.pool("AVERAGE", x, (3, 3)),
    "maximum": lambda net, x: net.pool("MAX", x, (3, 3)),
    "mean": _reduced("MEAN"),
    "sum": _reduced("SUM"),
    "flatten": lambda net, x: net.reshape(x, (1, 200)),
    "table": lambda net, x: net.node("TANH", [x], net.tensor(x.shape, scale=1 / 128, zero_point=0)),
    "quantise": lambda net, x: net.quantize(x, scale=0.07, zero_point=3),
    "add": _joined("ADD", 0.1),
    "subtract": _joined("SUB", 0.1),
    "multiply": _joined("MUL", 0.05),
    "constant": lambda net, x: net.add(x, net.constant(np.arange(8, dtype=np.int8) * 9)),
    "concatenate": lambda net, x: net.concatenate([x, net.pool("MAX", x, stride=(1, 1))], 3),
    "pad": _padded_channels,
    "crop": lambda net, x: net.subscript(x, slice(None), slice(1, 4), slice(None), slice(None)),
}


@slow
@pytest.mark.parametrize("name", BETWEEN)
def test_a_constant_is_followed_to_the_layer_that_reads_it(name, tmp_path):
    net = Net(1)
    net.dense(BETWEEN[name](net, with_constants(net, net.input((1, 5, 5, 4)))), 6)
    assert removed(net, tmp_path)[0] == (0, 1, 2, 3)
    assert_exact(net.save(tmp_path), tmp_path)


@pytest.mark.parametrize(("padding", "gone"), [("SAME", (0, 1, 2, 3)), ("VALID", tuple(range(8)))])
def test_only_the_zero_point_is_constant_in_the_padding(padding, gone, tmp_path):
    net = Net(1)
    x = with_biases(net, net.input((1, 5, 5, 4)), *[LOWEST] * 4, *[HIGHEST] * 4, activation="RELU")
    net.conv(x, 3, padding=padding)
    assert removed(net, tmp_path)[0] == gone


def test_a_filter_goes_when_only_dead_filters_read_it(tmp_path):
    net = Net()
    weights = net.rng.integers(1, 128, (8, 1, 1, 8))
    weights[4:, ..., :4] = 0
    first = net.conv(net.input((1, 5, 5, 4)), 8)
    net.dense(with_biases(net, first, *[HIGHEST] * 4, weights=weights), 3)
    assert removed(net, tmp_path) == [(0, 1, 2, 3), (0, 1, 2, 3), ()]


def test_the_bounds_of_one_layer_prove_the_next_constant(tmp_path):
    """The second layer's first filters only subtract, and their inputs are never negative."""
    net = Net(2)
    first = net.conv(net.input((1, 5, 5, 4)), 8, activation="RELU")
    assert first.zero_points[0] > -128
    weights = net.rng.integers(1, 128, (8, 1, 1, 8)) * np.where(np.arange(8) < 4, -1, 1).reshape(8, 1, 1, 1)
    net.dense(with_biases(net, first, 0, 0, 0, 0, weights=weights, activation="RELU"), 3)
    assert removed(net, tmp_path) == [(), (0, 1, 2, 3), ()]


@pytest.mark.parametrize("reader", ["output", "softmax", "groups", "state", "overflow"])
def test_a_channel_stays_while_any_reader_needs_it(reader, tmp_path):
    net = Net()
    x = with_biases(net, net.input((1, 5, 5, 4)), *[HIGHEST] * 4)
    others = {
        "output": lambda: [x],
        "softmax": lambda: [net.softmax(x)],
        "groups": lambda: [net.conv(x, 4, (1, 1), groups=2)],
        "state": lambda: net.assign(net.variable("v"), x) or [],
        "overflow": lambda: [with_biases(net, x, 2**31 - 9, weights=np.ones((5, 1, 1, 8)))],
    }[reader]()
    assert not any(removed(net, tmp_path, net.dense(x, 3), *others))


@slow
@pytest.mark.parametrize("last", ["GlobalAveragePool", "Identity"])
def test_an_onnx_model_loses_its_dead_filters_too(last, tmp_path):
    """Its channels come first, and its weights have zero points."""
    first = normal(8, 3, 3, 3) * np.float32([1, 0] * 4).reshape(8, 1, 1, 1)
    weights = {"w": first, "b": normal(8) * 5, "v": normal(8 if last == "GlobalAveragePool" else 128, 5) + 0.5}
    nodes = [node("Conv", "x w b", "c"), node("Relu", "c", "r"), node(last, "r", "p"), node("Flatten", "p", "f")]
    path = save_onnx(tmp_path, [*nodes, node("MatMul", "f v", "y")], {"x": (1, 3, 6, 6)}, weights)
    quantise(path, per_channel=False, everything=True, WeightSymmetric=False)
    assert "without dead filters" in assert_within_steps(path, tmp_path, 2).summary


def test_floats_are_left_alone(tmp_path):
    net = Net()
    net.dense(net.conv(net.input((1, 5, 5, 4), "float32"), 8), 3)
    net.nodes[0][1][1].data[:4] = 0
    assert not any(removed(net, tmp_path))


@slow
def test_a_layer_may_have_no_live_filter(tmp_path):
    net = Net()
    x = net.conv(net.input((1, 5, 5, 4)), 8)
    net.dense(net.depthwise(with_biases(net, x, *[HIGHEST, LOWEST] * 4, live=0), padding="VALID"), 3)
    assert [len(each) for each in removed(net, tmp_path)] == [6, 6, 6, 0]
    assert_exact(net.save(tmp_path), tmp_path)


def test_a_layer_goes_on_writing_over_its_input(tmp_path, monkeypatch):
    """With fewer channels in than out it could not, and the arena would nearly double."""
    net = Net()
    x = with_biases(net, net.input((1, 48, 48, 4)), *[HIGHEST] * 4, live=12)
    net.conv(x, 16, padding="VALID")
    graph = load_graph(net.save(tmp_path))
    size = build_program(graph, "xtensa").arena.size
    without_the_pass(monkeypatch)
    assert size <= build_program(graph, "xtensa").arena.size


def repeated_layers(live, between=lambda net, x: x):
    net = Net()
    x = net.input((1, 6, 6, 32))
    for count in live:
        x = between(net, with_biases(net, x, *[LOWEST] * (32 - count), live=count))
    net.conv(x, 32, (1, 1))
    return net


def test_alike_layers_stay_alike_unless_that_costs_much(tmp_path):
    assert {len(each) for each in removed(repeated_layers([15, 16, 16, 15, 16, 16]), tmp_path)[:-1]} == {16}


@slow
@pytest.mark.parametrize("isa", ["xtensa", "riscv32"])
def test_layers_that_now_differ_keep_their_keys_and_take_any_schedule_of_them(isa, tmp_path, monkeypatch):
    path = repeated_layers([18, 6], lambda net, x: net.depthwise(x, size=(1, 1))).save(tmp_path)
    pruned = tunables(load_graph(path), isa)
    assert len({layer.inputs[0].shape for layer in pruned[0].layers}) == 3
    with monkeypatch.context() as patch:
        without_the_pass(patch)
        whole = tunables(load_graph(path), isa)
    assert [(each.key, len(each.layers)) for each in pruned] == [(each.key, len(each.layers)) for each in whole]
    for at in (0, -1):
        (folder := tmp_path / str(at)).mkdir()
        assert_exact(path, folder, isa=isa, schedules={each.key: each.candidates[at] for each in whole})
