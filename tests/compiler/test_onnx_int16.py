"""ONNX models whose activations have 16 bits, or both widths. The oracle is onnxruntime."""

import numpy as np
import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Conv, Curve
from build_rules.compiler.isa import ISAS
from build_rules.compiler.kernels.table import kernel_for, tilings_for
from build_rules.model.convert.reference import read_signature
from tests.compiler.host import Compiled
from tests.compiler.onnx_models import normal
from tests.onnx_models import Qdq, as_written, assert_within_steps, layers_of

slow = pytest.mark.slow
EVERY_INT16 = np.arange(-(2**15), 2**15, dtype=np.int16)


def wide(reach, zero_point=0, dtype="int16"):
    return reach / 32767, zero_point, dtype


def narrow(low, high):
    return (high - low) / 255, round(-128 - 255 * low / (high - low)), "int8"


def source(net, grid, *shape):
    return net.dequantize(net.input(*shape, dtype=grid[2]), *grid)


def silu(net, x):
    return net("Mul", x, net("Sigmoid", x))


FUNCTIONS = {  # With the reach of the input, and the output's grid.
    "the SiLU of YOLOX's stem": (silu, 260, wide(200)),
    "the same to int8": (silu, 260, narrow(-0.28, 99)),
    "a SiLU that saturates": (silu, 260, narrow(-0.28, 2)),
    "a fine SiLU": (silu, 12, wide(8, -900)),
    "a hard swish": (
        lambda net, x: net("Mul", x, net("Div", net("Clip", net("Add", x, 3.0), 0.0, 6.0), 6.0)),
        40,
        wide(40),
    ),
    "a steep sigmoid": (lambda net, x: net("Sigmoid", x), 500, wide(1)),
    "a pole": (lambda net, x: net("Reciprocal", net("Add", x, 0.3)), 10, wide(50)),
    "a root": (lambda net, x: net("Sqrt", net("Abs", x)), 10, wide(4)),
    "a jump": (lambda net, x: net("Sign", net("Sub", x, 0.4)), 10, wide(2)),
}


@slow
def test_a_function_of_an_int16_is_one_small_table_that_is_close_at_every_input(tmp_path):
    net = Qdq()
    x = net.input(2**16, dtype="int16")
    reals = [function(net, net.dequantize(x, *wide(reach))) for function, reach, _ in FUNCTIONS.values()]
    unrounded = as_written(net.save(tmp_path, *reals, opset=21))(EVERY_INT16)
    grids = [grid for _, _, grid in FUNCTIONS.values()]
    path = net.save(tmp_path, *(net.quantize(y, *grid) for y, grid in zip(reals, grids, strict=True)), opset=21)
    assert layers_of(path) == ["Curve"] * len(FUNCTIONS)
    curves = [layer.operator for layer in load_graph(path).layers if isinstance(layer.operator, Curve)]
    assert max(curve.segments.nbytes + curve.knots.nbytes for curve in curves[:5]) < 3500

    results = Compiled(path, tmp_path)(EVERY_INT16)
    for name, ours, theirs, (scale, zero_point, dtype) in zip(FUNCTIONS, results, unrounded, grids, strict=True):
        steps = (theirs.astype(float) / np.float32(scale) + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        error = 0.03 if "stem" in name else 0.3 if dtype == "int16" else 0.017  # With that of onnxruntime's floats.
        assert np.abs(ours - steps).max() <= 0.5 + error, name


@pytest.mark.parametrize("isa", ["xtensa", "riscv32"])
def test_a_layer_from_int8_to_int16_has_the_micro_kernels_of_an_int8_layer(isa, tmp_path):
    def templates(grid):
        net = Qdq()
        sums = net("Conv", source(net, narrow(-4, 4), 1, 4, 8, 8), net.weights(6, 4, 3, 3))
        layers = load_graph(net.save(tmp_path, net.quantize(sums, *grid), opset=21)).layers
        (layer,) = (each for each in layers if isinstance(each.operator, Conv))
        kernel = kernel_for(layer, ISAS[isa], tilings_for(layer, ISAS[isa])[0])
        return max(layer.operator.filters.factors), kernel.c_functions[0].name, kernel.c_functions[1].template

    (_, *usual), (factor, *ours) = templates(narrow(-4, 4)), templates(wide(3.1))
    assert factor > 1
    assert ours == usual


def detector(folder, output):
    """A stem like YOLOX's, a residual and a concatenation of both widths, and a head."""
    net = Qdq()
    x = net.pair(net.input(1, 3, 12, 12), *wide(6))
    x = net.pair(silu(net, net.pair(net("Conv", x, net.weights(8, 3, 3, 3), normal(8)), *wide(12))), *narrow(-0.3, 4))
    y = net.pair(net("Relu", net("Conv", x, net.weights(8, 1, 3, 3), group=8, pads=[1] * 4)), *wide(8))
    y = net.pair(net("Add", net.pair(net("Conv", y, net.weights(8, 8, 1, 1)), *wide(8)), x), *wide(10))
    small = net.pair(net("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), *wide(10))
    both = net.pair(
        net("Concat", net("Resize", small, "", np.float32([1, 1, 2, 2]), mode="nearest"), x, axis=1), *wide(10)
    )
    return net.save(folder, net.pair(net("Conv", both, net.weights(5, 16, 1, 1)), *output), opset=21)


@slow
@pytest.mark.parametrize("isa", ["xtensa", "riscv32"])
def test_a_mixed_network_has_no_float_island_and_fusion_changes_no_result(isa, tmp_path):
    path = detector(tmp_path, narrow(-5, 5))
    assert "Imported" not in layers_of(path)
    assert "Rectify" not in layers_of(path)
    (tmp_path / "fused").mkdir(), (tmp_path / "plain").mkdir()
    fused, plain = Compiled(path, tmp_path / "fused", isa), Compiled(path, tmp_path / "plain", "generic")
    assert "conv_sigmoid_mul_" in fused.source
    for inputs in fused.samples(3):
        np.testing.assert_array_equal(fused(*inputs), plain(*inputs))
    assert_within_steps(path, tmp_path, 1)


def test_an_int16_interface_carries_its_scales(tmp_path):
    net = Qdq()
    sums = net("MatMul", source(net, (0.25, 3, "int16"), 2, 6), net.weights(6, 4, axis=1))
    path = net.save(tmp_path, net.quantize(sums, 0.5, -7, "int16"), opset=21)
    for each in (assert_within_steps(path, tmp_path, 1).code, read_signature(path)):
        ports = [(x.dtype, x.scale, x.zero_point) for x in (*each.inputs, *each.outputs)]
        assert ports == [("int16", 0.25, 3), ("int16", 0.5, -7)]


@slow
def test_extreme_layers_stay_in_integers(tmp_path):
    net = Qdq()
    long, image, byte = (
        source(net, wide(4), 2, 3000),
        source(net, wide(4), 1, 8, 60, 60),
        source(net, narrow(-3, 5), 9, 4),
    )
    high, low = (source(net, wide(1.5, end), 5, 5) for end in (-32768, 32767))
    weights, scales = np.int8(normal(4, 4) * 30), np.float32([0.005, 1e-12, 1e-8, 0.002])
    faint = net("DequantizeLinear", weights, scales, np.zeros(4, np.int8), axis=1)
    unsigned = net.pair(net("MatMul", byte, net.weights(4, 4, axis=1)), *wide(5, 30000, "uint16"))
    results = [
        (net("MatMul", long, net.weights(3000, 5, axis=1)), wide(9)),  # Its sums need 64 bits.
        *((net("Gemm", x, faint, normal(4)), wide(9)) for x in (byte, source(net, wide(4), 9, 4))),
        (net("GlobalAveragePool", image), wide(0.2)),
        (net("AveragePool", image, kernel_shape=[3, 3], strides=[9, 9]), wide(4.003)),
        (net("Softmax", long), wide(0.01)),
        (net("Softmax", byte), (1 / 65535, 0, "uint16")),
        (net("Resize", byte, "", np.float32([2, 1]), mode="linear"), wide(6)),
        (net("Tanh", unsigned), wide(9)),
        (net("Mul", high, low), wide(9)),
        (net("MatMul", high, low), wide(40)),
    ]
    path = net.save(tmp_path, *(net.pair(y, *grid) for y, grid in results), opset=21)
    assert "Imported" not in layers_of(path)
    assert_within_steps(path, tmp_path, 1.01)


@slow
def test_a_function_of_an_int16_that_no_table_suits_is_computed_in_float(tmp_path):
    net = Qdq()
    x = source(net, wide(9), 50, 4)
    unsigned = net.quantize(x, *wide(7, 30000, "uint16"))
    results = [
        net("LogSoftmax", net("Transpose", silu(net, x))),  # Its input is never rounded.
        net("Floor", net("Mul", x, 8.3)),  # It has 150 jumps.
        net("DequantizeLinear", unsigned, np.float32([1e-4, 2e-4, 1e-4, 3e-4]), np.uint16([30000] * 4)),
    ]
    path = net.save(tmp_path, *(net.pair(y, *wide(80)) for y in results), opset=21)
    assert "Curve" not in layers_of(path)
    assert_within_steps(path, tmp_path, 1.01)
