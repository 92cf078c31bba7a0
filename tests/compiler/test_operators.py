"""The integer operators beyond convolutions and pooling: int8 equals TFLite Micro, and uint8 equals LiteRT."""

import numpy as np
import pytest

from build_rules.compiler.integers import Multiplier
from tests.compiler.host import Compiled, assert_exact, litert, oracle
from tests.tflite_layers import FUNCTIONS, KINDS, LITERT_KINDS, activation, position_of, side_by_side
from tests.tflite_models import BYTES, LAYER_KINDS, Net, random_layer

slow = pytest.mark.slow
LARGE = ("lstm", "transpose_conv")  # These take the longest to compile.


def assert_layers_exact(content, folder, against=None, **options):
    path = folder / "model.tflite"
    path.write_bytes(content)
    return assert_exact(path, folder, against=against, **options)


def assert_exact_on(path, against, *inputs):
    model = Compiled(path, path.parent)
    reference = against(path) if against else oracle(path, model)
    outputs = model(*inputs)
    for ours, theirs in zip(outputs, reference(*inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return outputs


def every_byte(dtype):
    return np.arange(256).astype(dtype)


@pytest.mark.parametrize("count", [1, pytest.param(16, marks=slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_random_int8_layers_are_exact(kind, count, tmp_path):
    assert_layers_exact(side_by_side(kind, count, seed=count), tmp_path, litert if kind in LITERT_KINDS else None)


@slow
@pytest.mark.parametrize("kind", sorted({*KINDS} - {"lstm", "resize_bilinear"}))
def test_random_uint8_layers_equal_litert(kind, tmp_path):
    assert_layers_exact(side_by_side(kind, 4 if kind in LARGE else 8, dtype="uint8"), tmp_path, litert)


@slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", LAYER_KINDS)
def test_uint8_weights_and_pooling_equal_litert(kind, seed, tmp_path):
    isa = "xtensa" if seed else "riscv32"
    assert_layers_exact(random_layer(kind, seed, "uint8"), tmp_path, litert, isa=isa)


@slow
@pytest.mark.parametrize("factor", [2**-1, 2**-3, 0.3, 0.013, 0.75, 1.5])
def test_a_uint8_dense_layer_rounds_once_as_litert_does(factor, tmp_path):
    net = Net()
    net.dense(
        net.input((256, 1), "uint8", 2**-4, 128), 9, factors=[factor], weights=np.arange(-4, 5), bias=np.arange(9)
    )
    assert_exact_on(net.save(tmp_path), litert, every_byte("uint8")[:, None])


@slow
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [("conv", "uint8"), ("depthwise", "uint8"), ("transpose_conv", "uint8"), ("transpose_conv", "int8")],
)
def test_the_factor_from_sum_to_output_has_every_bit_right(layer, dtype, tmp_path):
    # An error of one part in 10^8 shows, because the biases put the sums at the very edge of an output step.
    net, factor = Net(1), 2**-24 * 0.77
    x = net.input((1, 16, 16, 1), dtype, zero_point=np.iinfo(dtype).min + 128)
    filters = {"factors": [factor], "weights": np.ones(64), "bias": (np.arange(-32, 32) * 2 + 0.5) / factor}
    upsampling = {"result": (16, 16), "stride": (1, 1)} if layer == "transpose_conv" else {}
    getattr(net, layer)(x, 64, (1, 1), **upsampling, **filters)
    against = litert if dtype == "uint8" else None
    (outputs,) = assert_exact_on(net.save(tmp_path), against, every_byte(dtype).reshape(x.shape))
    assert (np.ptp(outputs.reshape(256, 64), axis=0) > 0).sum() > 30


@slow
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("operator", FUNCTIONS)
def test_an_activation_is_exact_for_every_byte_at_many_scales(operator, dtype, tmp_path):
    net = Net(2)
    outputs = []
    for scale in np.geomspace(1e-3, 4, 40):
        x, output_scale = net.input((256,), dtype, scale), scale * 10 ** net.rng.uniform(-1, 0.5)
        outputs.append(activation(operator, net, x, alpha=net.rng.uniform(-1, 2), scale=output_scale))
    against = litert if dtype == "uint8" or operator == "RELU6" else None
    assert_exact_on(net.save(tmp_path, *outputs), against, *[every_byte(dtype)] * len(outputs))


def assert_exact_on_every_pair(net, folder, outputs):
    """The net's inputs are pairs of a square and a row."""
    dtype = net.inputs[0].dtype
    pair = every_byte(dtype).repeat(256).reshape(256, 256), every_byte(dtype)[None]
    assert_exact_on(net.save(folder, *outputs), litert if dtype == "uint8" else None, *pair * (len(net.inputs) // 2))


@slow
@pytest.mark.parametrize("dtype", BYTES)
def test_subtracting_is_exact_for_every_pair_of_bytes(dtype, tmp_path):
    # So many scales are needed to tell a factor worked out in single precision from one in double.
    net = Net(1)
    a, b = net.input((256, 256), dtype), net.input((1, 256), dtype)
    outputs = [net.node("SUB", [a, b], net.tensor(a.shape, dtype), "SubOptions") for _ in range(40)]
    assert_exact_on_every_pair(net, tmp_path, outputs)


def telling_scales(rng):
    """Scales of two operands and their product, for which some result depends on the precision of the factor."""
    products = np.unique(np.outer(np.arange(-128, 0), np.arange(-128, 128)))
    while True:
        a, b = np.float32(rng.uniform(0.01, 0.1, 2))
        y = np.float32(a * b * rng.uniform(130, 200))
        factors = float(a) * float(b) / float(y), float(a * b) / float(y), float(a * b / y)
        double, *singles = (Multiplier.of(factor).times(products) for factor in factors)
        if all((double != single).any() for single in singles):
            return a, b, y


@slow
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("operator", ["MUL", "PRELU"])
def test_products_are_exact_for_every_pair_of_bytes(operator, dtype, tmp_path):
    net, middle = Net(1), np.iinfo(dtype).min + 128
    outputs = []
    for _ in range(4):
        scales = telling_scales(net.rng)
        a, b = net.input((256, 256), dtype, scales[0], middle), net.input((1, 256), dtype, scales[1], middle)
        y = net.tensor(a.shape, dtype, scales[2], middle)
        outputs.append(net.node(operator, [a, b], y, "MulOptions" if operator == "MUL" else None))
    assert_exact_on_every_pair(net, tmp_path, outputs)


@slow
@pytest.mark.parametrize("dtype", BYTES)
def test_global_average_pooling_is_exact(dtype, tmp_path):
    # Interpreters may have a path of their own for a mean over height and width.
    net = Net()
    x = net.input((2, 7, 7, 96), dtype, zero_point=np.iinfo(dtype).min + 120)
    outputs = []
    for shape in ((2, 1, 1, 96), (2, 96)):
        for y in (net.like(x, shape), net.tensor(shape, dtype, x.scales[0] / 3.3, *x.zero_points)):
            outputs.append(net.node("MEAN", [x, net.integers([1, 2])], y, "ReducerOptions", KeepDims=len(shape) == 4))
    assert_exact(net.save(tmp_path, *outputs), tmp_path, against=litert if dtype == "uint8" else None)


@pytest.mark.parametrize(("operator", "function"), [("ARG_MAX", np.argmax), ("ARG_MIN", np.argmin)])
def test_an_int64_position_is_that_of_the_first_extreme(operator, function, tmp_path):
    net = Net()
    position_of(operator, net, net.input((5, 9, 4)), 1, "int64")
    ties = net.rng.integers(-2, 2, (5, 9, 4), np.int8)
    (positions,) = assert_exact_on(net.save(tmp_path), litert, ties)
    np.testing.assert_array_equal(positions, function(ties, 1))


def test_slices_with_an_ellipsis_or_new_axes_equal_numpy(tmp_path):
    net, at = Net(), np.s_
    x = net.input((3, 4, 5, 6))
    indices = [at[..., 1], at[None, 1:, ..., ::-2], at[-1, None, :2], at[1, ..., 2:4, None], at[:, :, :, :, ...]]
    model = Compiled(net.save(tmp_path, *(net.subscript(x, *index) for index in indices)), tmp_path)
    (sample,) = model.samples(3)[0]
    for output, index in zip(model(sample), indices, strict=True):
        np.testing.assert_array_equal(output, sample[index], strict=True)


@slow
def test_floats_and_positions_are_moved_whole(tmp_path):
    net = Net()
    x = net.input((3, 4, 5), "float32")
    turned = net.node("TRANSPOSE", [x, net.integers([2, 0, 1])], net.like(x, (5, 3, 4)))
    quantized = net.quantize(net.subscript(turned, slice(None, None, -2)))
    positions = [position_of("ARG_MAX", net, quantized, axis, "int64") for axis in (0, 1)]
    net.subscript(net.concatenate(positions, 1), slice(1, 3), slice(None, None, 3))
    assert_exact(net.save(tmp_path), tmp_path, against=litert)


def with_free_batch(net, x, *sizes):
    """The shape (batch of x, *sizes), computed as the converter computes it."""
    shape = net.node("SHAPE", [x], net.tensor((len(x.shape),), "int32"), "ShapeOptions", OutType=2)
    parts = [net.subscript(shape, 0), *map(net.integers, sizes)]
    return net.node("PACK", parts, net.tensor((len(parts),), "int32"), "PackOptions", ValuesCount=len(parts))


def test_shape_arithmetic_and_fills_leave_no_code(tmp_path):
    net = Net()
    x = net.input((2, 3, 4))
    flat = net.node("RESHAPE", [x, with_free_batch(net, x, 12)], net.like(x, (2, 12)))
    start = net.node(
        "FILL", [with_free_batch(net, flat, 1), net.like(x, (), data=np.array(9, np.int8))], net.like(x, (2, 1))
    )
    net.add(flat, start)
    model = assert_exact(net.save(tmp_path), tmp_path, against=litert)
    assert model.source.count("KERNEL void") == 1


def test_shapes_that_the_file_leaves_free_are_worked_out(tmp_path):
    net = Net()
    x = net.input((1, 3, 4, 2))
    wide = net.node("EXPAND_DIMS", [x, net.integers(3)], net.like(x, (1, 3, 4, 1, 2)))
    tiled = net.node("TILE", [wide, net.integers([1, 1, 1, 2, 1])], net.like(x, (1, 3, 4, 2, 2)))
    image = net.node("RESHAPE", [tiled, with_free_batch(net, x, 3, -1, 2)], net.like(x, (1, 3, 8, 2)))
    filtered = net.conv(image, 3)
    joined = net.concatenate([filtered, filtered], 2)
    flat = net.node("RESHAPE", [joined, with_free_batch(net, joined, -1)], net.like(joined, (1, 144)))
    net.leave_free(wide, tiled, image, filtered, joined, flat)
    model = assert_exact(net.save(tmp_path), tmp_path, against=litert)
    assert model.code.outputs[0].shape == (1, 144)
