"""int16, attention, normalisation, detection and the other rarer operators, against TFLite Micro or LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.model.convert.reference import open_reference
from tests.compiler.host import Compiled, assert_exact, litert, tflite_micro
from tests.compiler.test_operators import assert_exact_on, every_byte
from tests.tflite_layers import activation
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

EVERY_INT16 = np.arange(-(2**15), 2**15).astype(np.int16)
# For each function: the largest input that is tried, the largest output for that input, and its options.
FUNCTIONS = {
    "ABS": (9, lambda x: x, {}),
    "ELU": (9, lambda x: x, {}),
    "EXP": (4, np.exp, {}),
    "GELU": (9, lambda x: x, {"options": "GeluOptions", "Approximate": False}),
    "GELU by tanh": (9, lambda x: x, {"options": "GeluOptions", "Approximate": True}),
    "LEAKY_RELU": (9, lambda x: x, {"options": "LeakyReluOptions", "Alpha": 0.3}),
    "LOG": (50, lambda x: 5, {}),
    "RELU": (9, lambda x: x, {}),
    "RELU6": (20, lambda x: x, {}),
    "RSQRT": (50, lambda x: 8 / x**0.5, {}),
    "SQRT": (50, np.sqrt, {}),
}
ONLY_IN_LITERT = ("EXP", "GELU", "GELU by tanh", "LOG", "RELU6", "SQRT")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "int8") for name in FUNCTIONS if "RELU" not in name),
        *((name, "int16") for name in FUNCTIONS if name not in ("ELU", "SQRT")),
    ],
)
def test_a_function_is_exact_for_every_input(name, dtype, tmp_path):
    net, (largest, bound, options), limits = Net(1), FUNCTIONS[name], np.iinfo(dtype)
    inputs, outputs = [], []
    for reach in largest * net.rng.uniform(0.1, 1, 4):
        zero_points = net.rng.integers(-128, 20, 2) * (dtype == "int8")
        values = np.arange(zero_points[0] if "SQRT" in name else limits.min, limits.max + 1).astype(dtype)
        x = net.input(values.shape, dtype, reach / (limits.max - zero_points[0]), zero_points[0])
        y = net.tensor(x.shape, dtype, bound(reach) * net.rng.uniform(0.7, 1.3) / limits.max, zero_points[1])
        inputs.append(values)
        outputs.append(net.node(name.split()[0], [x], y, **options))
    path = net.save(tmp_path, *outputs)
    if dtype == "int16" and name.startswith("GELU"):  # A rare entry of LiteRT's table depends on its libm.
        errors = np.concatenate(Compiled(path, tmp_path)(*inputs)) - np.concatenate(litert(path)(*inputs))
        assert np.abs(errors).max() <= 1
        assert np.mean(errors != 0) < 0.002
    else:
        assert_exact_on(path, litert if name in ONLY_IN_LITERT else None, *inputs)


@pytest.mark.parametrize("operator", ["LOGISTIC", "TANH"])
def test_an_s_curve_is_exact_for_every_int16(operator, tmp_path):
    net, scales = Net(), (2**-12, 2**-11, 1.0003 * 2**-12, 3.3e-6, 1.7e-4, 0.011, 3.0)
    outputs = [activation(operator, net, net.input(EVERY_INT16.shape, "int16", scale)) for scale in scales]
    assert_exact_on(net.save(tmp_path, *outputs), None, *[EVERY_INT16] * len(scales))


@pytest.mark.parametrize("operator", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("reference", ["tflite-micro", "litert"])
def test_an_s_curve_does_not_overflow_at_a_coarse_scale_and_verify_agrees(operator, reference, tmp_path):
    net, scales = Net(), (4.0, 5.33, 5.34, 9.0, 16.9, 1e9)
    outputs = [activation(operator, net, net.input(EVERY_INT16.shape, "int16", scale)) for scale in scales]
    extra = [net.constant(np.int64([1]))] if reference == "litert" else []  # TFLite Micro is not used with int64.
    path, sample = net.save(tmp_path, *outputs, *extra), [EVERY_INT16] * len(scales)
    judge, results = open_reference(path), Compiled(path, tmp_path)(*sample)
    assert judge.name == reference
    for scale, ours, theirs in zip(scales, results, judge.run(sample), strict=False):
        x = EVERY_INT16 * scale
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_allclose(
            ours / 2**15, np.tanh(x) if operator == "TANH" else (1 + np.tanh(x / 2)) / 2, 0, 1e-4
        )


@pytest.mark.parametrize(
    ("operator", "dtype", "units"),
    [
        ("SOFTMAX", "int16", ("int16", 2**-15, 0)),
        ("SOFTMAX", "int8", ("int16", 2**-16, -(2**15))),
        ("LOG_SOFTMAX", "int8", ("int8", 1 / 16, 127)),
        ("L2_NORMALIZATION", "int8", ("int8", 1 / 128, 0)),
    ],
)
def test_a_function_of_rows_is_exact_on_many_rows(operator, dtype, units, tmp_path):
    net, outputs = Net(), []
    options = {"SOFTMAX": {"options": "SoftmaxOptions", "Beta": 1.0}, "L2_NORMALIZATION": {"options": "L2NormOptions"}}
    for length, scale in ((1, 0.1), (2, 0.02), (3, 0.124), (9, 0.006), (70, 0.9), (4095, 0.001)):
        x = net.input((60_000 // length, length), dtype, scale / (256 if dtype == "int16" else 1))
        outputs.append(net.node(operator, [x], net.tensor(x.shape, *units), **options.get(operator, {})))
    assert_exact(net.save(tmp_path, *outputs), tmp_path, samples=3)


@pytest.mark.parametrize("operator", ["DIV", "SQUARED_DIFFERENCE", "GREATER", "EQUAL"])
def test_an_operator_is_exact_for_every_pair_of_bytes(operator, tmp_path):
    net = Net(3)
    a, b = net.input((256, 255), "int8", 0.0713, 20), net.input((1, 255), "int8", 0.0521, -7)
    scales = {"DIV": np.geomspace(0.002, 0.02, 12), "SQUARED_DIFFERENCE": np.geomspace(0.1, 2, 12)}.get(operator)
    outputs = [net.tensor(a.shape, "bool")] if scales is None else [net.tensor(a.shape, "int8", x) for x in scales]
    for y in outputs:
        net.node(operator, [a, b], y, "DivOptions" if operator == "DIV" else None)
    pair = every_byte("int8").repeat(255).reshape(a.shape), np.delete(every_byte("int8"), -7)[None]
    assert_exact_on(net.save(tmp_path, *outputs), None, *pair)


def test_a_division_by_zero_saturates_and_a_tiny_quotient_is_zero(tmp_path):
    net = Net()
    net.node("DIV", [net.input((4,), "int8", 1, 0), net.input((4,), "int8", 1, 0)], net.tensor((4,), "int8", 9, 3))
    (quotients,) = Compiled(net.save(tmp_path), tmp_path)(np.int8([1, -1, 0, 1]), np.int8([0, 0, 0, 120]))
    assert quotients.tolist() == [127, -128, 3, 3]


@pytest.mark.parametrize("constant", [False, True])
def test_a_matrix_product_has_every_bit_of_its_factor_right(constant, tmp_path):
    # So many sums are needed to tell a factor worked out in single precision from one in double.
    net = Net(2)
    a, outputs = net.input((4000, 3)), []
    for _ in range(4):
        b = net.constant(net.rng.integers(-128, 128, (3, 200), np.int8)) if constant else net.input((3, 200))
        y = net.tensor((4000, 200), "int8", a.scales[0] * b.scales[0] * net.rng.uniform(300, 500), 0)
        outputs.append(net.node("BATCH_MATMUL", [a, b], y, "BatchMatMulOptions"))
    model = assert_exact(net.save(tmp_path, *outputs), tmp_path, samples=3)
    assert ("void matmul_" in model.source) != constant


@pytest.mark.parametrize("memory", ["int8", "int16"])
def test_an_svdf_has_every_bit_of_its_factors_right(memory, tmp_path):
    net = Net(4)
    x = net.input((1500, 3))
    assert_exact(net.save(tmp_path, *(net.svdf(x, 60, 2, 3, memory) for _ in range(3))), tmp_path, samples=4)


def test_an_int16_matrix_product_whose_factor_vanishes_is_zero(tmp_path):
    net = Net()
    net.node("BATCH_MATMUL", [net.input((3, 3), "int16")] * 2, net.tensor((3, 3), "int16", 1e6), "BatchMatMulOptions")
    assert_exact(net.save(tmp_path), tmp_path, samples=3)


def test_a_running_sum_does_not_overflow_where_tflite_micro_does(tmp_path):
    net = Net()
    x = net.input((300,), "int8", 0.5, 0)
    net.node("CUMSUM", [x, net.integers(0)], net.tensor(x.shape, "int8", 100, -128), "CumsumOptions")
    (sums,) = Compiled(net.save(tmp_path), tmp_path)(np.full(300, 123, np.int8))
    np.testing.assert_array_equal(sums, np.floor(np.arange(1, 301) * 123 / 200 + 0.5) - 128)


@pytest.mark.parametrize("isa", ["xtensa", "generic"])
def test_a_dilated_convolution_of_a_sequence_is_one_layer(isa, tmp_path):
    net = Net()
    parts = net.blocks("SPACE_TO_BATCH_ND", net.input((2, 11, 3)), [4], [[8, 1]])
    filtered = net.conv(net.reshape(parts, (8, 1, 5, 3)), 6, (1, 3), padding="VALID")
    net.blocks("BATCH_TO_SPACE_ND", net.reshape(filtered, (8, 3, 6)), [4], [[0, 1]])
    model = assert_exact(net.save(tmp_path), tmp_path, against=litert, isa=isa)
    assert " 1 layer" in model.summary


def detector(folder, shapeless=False, **options):
    """Scores in whole steps have many ties, whose order must be the reference's too."""
    net = Net()
    offsets, scores = net.dequantize(net.input((1, 40, 4))), net.dequantize(net.input((1, 40, 4), "int8", 1 / 16, 100))
    outputs = net.detect(offsets, scores, classes=3, **options)
    for y in outputs * shapeless:
        net.tensors[y.index] = replace(y, shape=())
    return net.save(folder)


@pytest.mark.parametrize(
    ("options", "against"),
    [
        ({"most": 30}, tflite_micro),
        ({"most": 3, "nms_iou_threshold": 0.9}, tflite_micro),
        ({"most": 12, "use_regular_nms": True, "detections_per_class": 5, "nms_score_threshold": 0.0}, tflite_micro),
        ({"most": 50, "use_regular_nms": True}, tflite_micro),
        ({"most": 30, "rows_each": 2}, litert),
        ({"most": 30, "rows_each": 4}, litert),
    ],
    ids=["fast", "full", "regular", "regular with rows to spare", "two classes", "more rows than classes"],
)
def test_detections_equal_the_reference_and_unused_rows_are_zero(options, against, tmp_path):
    path = detector(tmp_path, **options)
    model, rows_each = Compiled(path, tmp_path), options.get("rows_each", 1)
    reference = litert(path) if against is litert else tflite_micro(path, 4)
    for inputs in model.samples(8)[: 8 if rows_each == 1 else 2]:  # LiteRT puts equal classes in any order.
        (*ours, count), (*theirs, wanted) = model(*inputs), reference(*inputs)
        assert count == wanted > 0
        row = np.arange(options["most"] * rows_each)
        used = (row < count * rows_each) & (row % rows_each < 3)
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(mine[0, used], other[0, used])
            assert not mine[0, ~used].any()


@pytest.mark.parametrize("most", [3, 12, 50])
def test_a_uint8_detector_orders_equal_scores_as_litert_does(most, tmp_path):
    net = Net()
    offsets, scores = net.input((1, 40, 4), "uint8", 1 / 64, 128), net.input((1, 40, 5), "uint8", 1 / 256, 0)
    net.detect(offsets, scores, classes=4, most=most, use_regular_nms=True, detections_per_class=5)
    model, reference = Compiled(path := net.save(tmp_path), tmp_path), open_reference(path)
    for inputs in model.samples(8):
        inputs[1] &= 0xE0
        for ours, theirs in zip(model(*inputs), reference.run(inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "tflite-micro"), ({"shapeless": True}, "tflite-micro"), ({"rows_each": 2, "shapeless": True}, "litert")],
)
def test_verify_expects_zeros_in_the_rows_that_an_interpreter_leaves_unwritten(options, name, tmp_path):
    path = detector(tmp_path, most=30, **options)
    model, reference = Compiled(path, tmp_path), open_reference(path)
    assert reference.name == name
    for inputs in model.samples(4)[:2]:
        for ours, theirs in zip(model(*inputs), reference.run(inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_verify_turns_to_litert_for_a_dtype_that_tflite_micro_refuses_only_in_use(tmp_path):
    net = Net()
    net.node("SQRT", [net.input((256,), "int8", 1.5, -128)], net.tensor((256,), "int8", 0.1, -128))
    model, reference = Compiled(net.save(tmp_path), tmp_path), open_reference(net.save(tmp_path))
    np.testing.assert_array_equal(model(every_byte("int8")), reference.run([every_byte("int8")]))


def test_a_comparison_with_a_scale_above_1_is_right_and_verify_agrees(tmp_path):
    net, pixels = Net(), every_byte("int8")
    x, threshold = net.input((256,), "int8", 3.0, -128), net.constant(np.int8([127]), 0.7, -128)
    net.node("GREATER", [x, threshold], net.tensor(x.shape, "bool"))
    model, reference = Compiled(net.save(tmp_path), tmp_path), open_reference(net.save(tmp_path))
    for (above,) in (model(pixels), reference.run([pixels])):
        np.testing.assert_array_equal(above, (pixels + 128.0) * 3 > 255 * 0.7)


def on_image(net, operator, dtype="int8", *settings, zero_point=0, **fields):
    x = net.input((1, 1, 2, 2), dtype, 0.1, zero_point)
    return net.node(operator, [x, *map(net.integers, settings)], net.like(x), **fields)


def detector_inputs(net):
    return net.input((1, 9, 4), "float32"), net.input((1, 9, 2), "float32")


REFUSED = {
    "RELU on int16 that has no scale, or a zero point": lambda net: on_image(net, "RELU", "int16", zero_point=5),
    "input scale of 2^-40 or less": lambda net: activation("TANH", net, net.input((2,), "int16", 1e-20)),
    "near the limits of float32": lambda net: net.node(
        "GELU", [net.input((2,), "int16", 1e37)], net.tensor((2,), "int16")
    ),
    "HARD_SWISH with int16 input": lambda net: on_image(net, "HARD_SWISH", "int16"),
    "subtracts once too often": lambda net: on_image(net, "CUMSUM", "int8", 3, zero_point=5),
    "skips the rest of the model": lambda net: on_image(net, "CIRCULAR_BUFFER", cycles_max=2),
    "other than scale 1/16 and zero point 127": lambda net: on_image(net, "LOG_SOFTMAX"),
    "GATHER with a change of scale": lambda net: net.node(
        "GATHER", [net.input((2,)), net.integers([1])], net.tensor((1,))
    ),
    "cannot multiply [2, 3] by [2, 3]": lambda net: net.node(
        "BATCH_MATMUL", [net.input((2, 3))] * 2, net.tensor((2, 2))
    ),
    "cannot cut [1, 3] into blocks": lambda net: net.blocks("SPACE_TO_BATCH_ND", net.input((1, 3, 2)), [2], [[0, 0]]),
    "has 0.0 for its option nms_iou_threshold": lambda net: net.detect(*detector_inputs(net), nms_iou_threshold=0.0),
    "for 7 classes": lambda net: net.detect(*detector_inputs(net), classes=7),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_form_that_would_be_wrong_is_refused(words, tmp_path):
    net = Net()
    REFUSED[words](net)
    with pytest.raises(EdgeError) as refusal:
        load_graph(net.save(tmp_path))
    assert words in str(refusal.value)
