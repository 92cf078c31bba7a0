"""Layers that run row by row give the same bytes as layers that run whole, and compute nothing twice."""

import numpy as np
import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Chain, PoolRows
from build_rules.compiler.macs import multiply_accumulates
from build_rules.compiler.plan.program import build_program
from tests.compiler.host import Compiled, litert, onnx_runtime, tflite_micro
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.compiler.plans import planned
from tests.tflite_models import Net

slow = pytest.mark.slow
ISAS = ("xtensa", "riscv32", "generic")


def tall_net(seed, dtype):
    """A network of six blocks on a tall image, which some seeds turn on its side or make one-dimensional."""
    net = Net(seed)
    rng = net.rng

    def number(low, high):
        return int(rng.integers(low, high, endpoint=True))

    is_wide = seed % 5 == 4

    def pair(along, across):
        return (1, along) if is_wide else (along, across)

    def sliding(x):
        size, length = number(1, 5), max(x.shape[1:3])
        padding = "VALID" if length > 3 * size and x.shape[2] > 3 and number(0, 2) == 0 else "SAME"
        stride = pair(number(1, 3) if length > 15 else 1, number(1, 2))
        return pair(size, number(1, 3)), {"stride": stride, "padding": padding}

    def conv(x):
        size, options = sliding(x)
        return net.conv(x, number(1, 9), size, dilation=pair(number(1, 2), 1), activation="RELU", **options)

    def depthwise(x):
        size, options = sliding(x)
        return net.depthwise(x, number(1, 2), size, **options)

    def pool(x):
        size, options = sliding(x)
        return net.pool(rng.choice(["MAX", "AVERAGE"]), x, size, **options)

    def residual(x):
        return net.add(net.conv(net.depthwise(net.conv(x, 8, (1, 1)), size=pair(3, 3)), x.shape[3], (1, 1)), x)

    def shortcut(x):
        stride = pair(2, 2)
        inner = net.conv(net.conv(x, 4, pair(3, 3), stride=stride), 6, pair(3, 3))
        return net.add(inner, net.conv(x, 6, (1, 1), stride=stride))

    def branches(x):
        return net.concatenate([net.pool("MAX", x, pair(3, 3), stride=(1, 1)), x], 3)

    def padded(x):
        before, after = pair(number(0, 3), 1), pair(number(1, 2), 1)
        margins = np.array([[0, 0], *zip(before, after, strict=True), [0, number(0, 2)]]) * [
            [1],
            [not is_wide],
            [1],
            [1],
        ]
        y = net.node("PAD", [x, net.integers(margins)], net.like(x, tuple(map(int, x.shape + margins.sum(axis=1)))))
        return net.pool("MAX", y, pair(2, 2), stride=(1, 1))

    def sliced(x):
        rows = slice(number(0, 1), None, 2)
        return net.subscript(x, slice(None), *((slice(None), rows) if is_wide else (rows, slice(None))), slice(None))

    def shifted(x):
        return net.add(x, net.input((1, 1, 1, x.shape[3]), dtype))

    blocks = [conv, depthwise, pool, residual, shortcut, branches, padded, sliced, shifted]
    x = net.input((1, *pair(number(30, 45), number(1, 9)), number(1, 5)), dtype)
    results = []
    for at in rng.permutation(len(blocks))[:6]:
        results.append(x := blocks[at](x))
    if seed % 2:
        x = net.pool(rng.choice(["MAX", "AVERAGE"]), x, x.shape[1:3], padding="VALID")
    else:
        x = net.node("MEAN", [x, net.integers([1, 2])], net.like(x, (1, x.shape[3])), "ReducerOptions", KeepDims=False)
    # A final pool hides most faults, so one tensor before it is an output too. A chain must then store that whole.
    return net, (x, results[-1 if seed % 3 else number(0, 4)])


def run_both_ways(path, folder, isa, seed):
    """The outputs of the chains, which must be those of whole layers, and their inputs."""
    (folder / "whole").mkdir()
    whole = Compiled(path, folder / "whole", isa, flags=["-O0"])
    with planned("chained", seed):
        model = Compiled(path, folder, isa)
    assert "chain_1();" in model.source
    for inputs in model.samples(3)[:2]:
        outputs = model(*inputs)
        for ours, theirs in zip(outputs, whole(*inputs), strict=True):
            assert ours.tobytes() == theirs.tobytes()
        yield inputs, outputs


CASES = [(seed, ("int8", "int16", "float32", "int8")[seed % 4]) for seed in range(12)]


@pytest.mark.parametrize(("seed", "dtype"), [CASES[0], *(pytest.param(*case, marks=slow) for case in CASES[1:])])
def test_chains_give_the_reference_s_answers(seed, dtype, tmp_path):
    net, outputs = tall_net(seed, dtype)
    path = net.save(tmp_path, *outputs)
    reference = litert(path) if dtype == "float32" else tflite_micro(path, len(outputs))
    for inputs, found in run_both_ways(path, tmp_path, ISAS[seed % 3], seed):
        for ours, theirs in zip(found, reference(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 if dtype == "float32" else 0)


@slow
def test_rows_of_an_odd_length_are_not_copied_by_words(tmp_path):
    """Two rows of 6 bytes fill three words, but need not start on one. The compiled code traps if they do not."""
    net = Net()
    x = net.subscript(net.input((1, 40, 6, 1)), slice(None), slice(1, None), slice(None), slice(None))
    net.node("PAD", [x, net.integers([[0, 0], [8, 3], [0, 0], [0, 0]])], net.like(x, (1, 50, 6, 1)))
    path = net.save(tmp_path)
    for seed in range(4):
        (folder := tmp_path / str(seed)).mkdir()
        for inputs, found in run_both_ways(path, folder, "generic", seed):
            np.testing.assert_array_equal(found[0], tflite_micro(path)(*inputs)[0])


def channels_first_net(folder, seed):
    """PyTorch's kind of float model: a stem, a pool, a residual block and a final pool."""
    nodes = [
        node("Conv", "x first", "stem", pads=[1] * 4, strides=[2, 2]),
        node("HardSwish", "stem", "active"),
        node("AveragePool", "active", "pooled", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=seed),
        node("Conv", "pooled second", "inner", pads=[2, 1, 2, 1], group=4),
        node("Add", "inner pooled", "sum"),
        node("MaxPool", "sum", "small", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
        node("Conv", "small third", "wide"),
        node("Sigmoid", "wide", "gate"),
        node("GlobalAveragePool", "gate", "y"),
    ]
    weights = {"first": normal(4, 3, 3, 3) / 4, "second": normal(4, 1, 5, 3) / 4, "third": normal(6, 4, 1, 1)}
    return save_onnx(folder, nodes, {"x": (1, 3, 41, 14)}, weights, "y small")


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_float_model_with_its_channels_first_runs_in_chains(seed, tmp_path):
    path = channels_first_net(tmp_path, seed)
    reference = onnx_runtime(path)
    for inputs, found in run_both_ways(path, tmp_path, ISAS[seed], seed):
        for ours, theirs in zip(found, reference(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@slow
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_no_inner_tensor_exists_whole_and_nothing_is_computed_twice(dtype, tmp_path):
    net = Net()
    x = net.conv(net.input((1, 96, 16, 1), dtype), 16)
    x = net.pool("MAX", net.add(net.conv(net.depthwise(x), 16, (1, 1)), x), (3, 3), stride=(1, 1))
    net.pool("AVERAGE", x, (96, 16), padding="VALID")
    graph = load_graph(net.save(tmp_path))
    program = build_program(graph, "xtensa", "ram")
    (call,) = program.calls
    assert isinstance(call.layer.operator, Chain)
    assert program.arena.size < 96 * 16 * 16 * np.dtype(dtype).itemsize / 4
    done = sum(count * multiply_accumulates(part.layer) for count, parts in call.turns for part in parts)
    assert done == sum(map(multiply_accumulates, graph.layers))
    assert dtype == "float32" or any(isinstance(part.layer.operator, PoolRows) for part in call.kernel_calls)
