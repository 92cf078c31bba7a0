"""The operators of TFLite that work on floats, plain integers and bools, with the options that importers forget."""

import numpy as np
import pytest

from build_rules.model.convert.reference import open_reference
from tests.compiler.host import Compiled, assert_close, tflite_micro
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

F, INT = "float32", "int32"
BLOCKS = np.int32([2, 3]), np.int32([[1, 1], [0, 1]])
STRIDES_3D = {"StrideD": 2, "StrideH": 1, "StrideW": 2}


def case(operator, inputs, shape, dtype=F, options=None, **fields):
    """Each input is a constant array, a shape of floats, or a dtype and a shape."""
    label = " ".join([operator, dtype, str(list(shape)), *(f"{name}={value}" for name, value in fields.items())])
    return pytest.param(operator, inputs, shape, dtype, options, fields, id=label)


def ints(*values):
    return np.array(values, np.int32)


CASES = [
    case("ADD_N", [(2, 3)] * 3, (2, 3)),
    *(case(name, [(INT, (2, 3)), ints(-3, 2, 5)], (2, 3), INT) for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM")),
    *(case(name, [(INT, (2, 3)), ints(-3, 2, 5)], (2, 3), INT, f"{name.title()}Options") for name in ("ADD", "DIV")),
    case("MUL", [(INT, (2, 3))] * 2, (2, 3), INT, "MulOptions", FusedActivationFunction=3),
    *(case(name, [(4, 3), np.float32([-0.3, 0.7, 2])], (4, 3)) for name in ("FLOOR_DIV", "FLOOR_MOD")),
    case("POW", [(4, 3), np.float32([2, 3, 1])], (4, 3)),
    case("BATCH_MATMUL", [(2, 1, 4, 3), (3, 5, 4)], (2, 3, 3, 5), F, "BatchMatMulOptions", AdjX=True, AdjY=True),
    case("BATCH_MATMUL", [(2, 3, 4), np.eye(4, 5, 1, F)], (2, 3, 5), F, "BatchMatMulOptions"),
    case("FULLY_CONNECTED", [(2, 3, 4), (5, 4), None], (6, 5), F, "FullyConnectedOptions"),
    case("FULLY_CONNECTED", [(1, 2, 2, 3), np.eye(5, 12, 3, F), np.ones(5, F)], (1, 5), F, "FullyConnectedOptions"),
    case("FULLY_CONNECTED", [(2, 3, 4), (5, 4), (5,)], (2, 3, 5), F, "FullyConnectedOptions", KeepNumDims=True),
    case("CAST", [(8,)], (8,), INT, "CastOptions"),
    *(case(name, [(20,)], (20,)) for name in ("ROUND", "SIGN", "RELU_0_TO_1", "RELU_N1_TO_1")),
    *(case(name, [(9,), (9,)], (9,)) for name in ("ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY")),
    *(case(name, [(9,), (9,)], (9,)) for name in ("STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")),
    *(case(name, [(INT, (20,))] * 2, (20,), INT) for name in ("BITWISE_XOR", "RIGHT_SHIFT")),
    case("FAKE_QUANT", [(20,)], (20,), F, "FakeQuantOptions", Min=-1.0, Max=1.0, NumBits=8),
    case("BUCKETIZE", [(INT, (20,))], (20,), INT, "BucketizeOptions", Boundaries=np.float32([-3, 0, 1.5, 4])),
    case("DILATE", [(2, 3), ints(2, 3), np.array(1.5, F)], (3, 7)),
    case("CONV_3D", [(1, 4, 3, 5, 2), (3, 2, 2, 2, 3), (3,)], (1, 2, 3, 3, 3), F, "Conv3DOptions", **STRIDES_3D),
    case("REVERSE_SEQUENCE", [(2, 4, 3), ("index", (4,))], (2, 4, 3), F, "ReverseSequenceOptions", BatchDim=1),
    case("SEGMENT_SUM", [(4, 2), ints(0, 0, 1, 2)], (3, 2)),
    *(
        case(f"UNSORTED_SEGMENT_{kind}", [(4, 3, 2), (INT, (4, 3)), np.array(8, INT)], (8, 2))
        for kind in ("SUM", "PROD", "MAX", "MIN")
    ),
    case("SPACE_TO_BATCH_ND", [(2, 4, 5, 3), *BLOCKS], (12, 3, 2, 3)),
    case("BATCH_TO_SPACE_ND", [(12, 3, 2, 3), *BLOCKS], (2, 4, 5, 3)),
    case("SPACE_TO_BATCH_ND", [(1, 7, 2), ints(4), ints([1, 0])], (4, 2, 2)),
    case("BATCH_TO_SPACE_ND", [(4, 2, 2), ints(4), ints([0, 1])], (1, 7, 2)),
    case("BROADCAST_TO", [(3, 1), ints(2, 3, 4)], (2, 3, 4)),
    *(case("CAST", [(9,)], (9,), dtype) for dtype in (INT, "bool", "int16", "int64")),
    *(case("CAST", [(dtype, (at + 3,))], (at + 3,)) for at, dtype in enumerate((INT, "bool", "int16"))),
    *(
        case("CUMSUM", [(2, 5, 3), np.array(-2, INT)], (2, 5, 3), F, "CumsumOptions", Exclusive=a, Reverse=b)
        for a, b in ((False, False), (True, False), (True, True))
    ),
    *(
        case(name, [(INT, (4, 3)), (INT, (3,))], (4, 3), "bool")
        for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
    ),
    *(case(name, [("bool", (4, 3)), ("bool", (3,))], (4, 3), "bool") for name in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", [("bool", (7,))], (7,), "bool"),
    *(case(name, [("bool", (9, 2)), ints(1)], (9,), "bool", "ReducerOptions") for name in ("REDUCE_ALL", "REDUCE_ANY")),
    case("SELECT_V2", [("bool", (3, 1)), (2, 3, 4), (4,)], (2, 3, 4)),
    case("SELECT", [("bool", (3,)), (3, 3), (3, 3)], (3, 3)),
    case("EMBEDDING_LOOKUP", [("index", (4,)), (3, 5)], (4, 5)),
    case("GATHER", [(2, 3, 4), ("index", (2, 5))], (2, 2, 5, 4), F, "GatherOptions", Axis=1),
    case("GATHER", [(2, 4, 3, 2), ("index", (2, 5))], (2, 4, 5, 2), F, "GatherOptions", Axis=2, BatchDims=1),
    case("GATHER_ND", [(3, 4, 2), ("index", (5, 2))], (5, 2)),
    case(
        "ONE_HOT",
        [("index", (4,)), np.array(3, INT), *map(np.array, np.float32([2, -1]))],
        (4, 3),
        F,
        "OneHotOptions",
        Axis=-1,
    ),
    case("FILL", [ints(2, 3), ()], (2, 3)),
    case(
        "L2_POOL_2D",
        [(1, 5, 4, 2)],
        (1, 3, 2, 2),
        F,
        "Pool2DOptions",
        FilterHeight=2,
        FilterWidth=3,
        StrideH=2,
        StrideW=2,
    ),
    case("REVERSE_V2", [(2, 3, 4), ints(1)], (2, 3, 4)),
    case("REVERSE_V2", [(3, 4, 2), ints(0, 1)], (3, 4, 2)),
    case("MIRROR_PAD", [(3, 4), ints([3, 1], [0, 2])], (7, 6), F, "MirrorPadOptions", Mode=1),
    case("SOFTMAX", [(3, 4)], (3, 4), F, "SoftmaxOptions", Beta=2.5),
    case("GELU", [(3, 4)], (3, 4), F, "GeluOptions", Approximate=True),
    case("SLICE", [(5, 6), ("index", (2,)), ints(2, 3)], (2, 3)),
    case("DYNAMIC_UPDATE_SLICE", [(5, 6), (2, 3), (INT, (2,))], (5, 6)),
    case("DYNAMIC_UPDATE_SLICE", [(5, 1, 6), (1, 1, 6), (INT, (3,))], (5, 1, 6)),
    case(
        "LOCAL_RESPONSE_NORMALIZATION",
        [(1, 2, 2, 7)],
        (1, 2, 2, 7),
        F,
        "LocalResponseNormalizationOptions",
        Radius=2,
        Bias=1.5,
        Alpha=0.3,
        Beta=0.75,
    ),
]


def add_input(net, entry):
    if entry is None or isinstance(entry, np.ndarray):
        return entry if entry is None else net.constant(entry)
    dtype, shape = entry if entry and isinstance(entry[0], str) else (F, entry)
    return net.input(shape, INT if dtype == "index" else dtype, name=dtype)


def draw(rng, tensor):
    if tensor.dtype == F:
        return np.array(rng.normal(0, 2, tensor.shape), F)
    low, high = {"index": (0, 2), "bool": (0, 1)}.get(tensor.name, (-7, 7))
    return np.array(rng.integers(low, high, tensor.shape, endpoint=True), tensor.dtype)


@pytest.mark.parametrize(("operator", "inputs", "shape", "dtype", "options", "fields"), CASES)
def test_an_operator_agrees_with_litert(operator, inputs, shape, dtype, options, fields, tmp_path):
    net, rng = Net(), np.random.default_rng(0)
    net.node(operator, [add_input(net, entry) for entry in inputs], net.tensor(shape, dtype), options, **fields)
    model = Compiled(path := net.save(tmp_path), tmp_path, flags=("-O0",))
    judge = open_reference(path)  # LiteRT, as `verify` runs it.
    reference = tflite_micro(path) if operator == "BROADCAST_TO" else lambda *sample: judge.run(sample)
    for _ in range(4):
        sample = [draw(rng, tensor) for tensor in net.inputs]
        np.testing.assert_allclose(model(*sample)[0], reference(*sample)[0], rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("operator", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP"])
def test_a_computed_index_outside_its_axis_takes_the_nearest_element(operator, tmp_path):
    net, table = Net(), np.float32([[1, 2], [3, 4], [5, 6]])
    inputs = [net.constant(table), net.input((3, 1) if operator == "GATHER_ND" else (3,), INT)]
    inputs = inputs[::-1] if operator == "EMBEDDING_LOOKUP" else inputs
    net.node(operator, inputs, net.tensor((3, 2), F), "GatherOptions" if operator == "GATHER" else None)
    indices = ints(-(2**31), 1, 2**31 - 1).reshape(net.inputs[0].shape)
    np.testing.assert_array_equal(Compiled(net.save(tmp_path), tmp_path)(indices)[0], table)


def test_the_layer_after_a_dense_layer_sees_its_rows_on_one_axis(tmp_path):
    net = Net()
    inputs = [net.input((2, 2, 4), F), net.constant(np.eye(2, 4, 1, F)), None]
    rows = net.node("FULLY_CONNECTED", inputs, net.tensor((4, 2), F), "FullyConnectedOptions")
    net.node("CUMSUM", [rows, net.integers(0)], net.like(rows), "CumsumOptions")
    assert_close(net.save(tmp_path), tmp_path)


def test_a_very_short_vector_is_normalised_to_length_1(tmp_path):
    net = Net()
    net.node("L2_NORMALIZATION", [net.input((1, 2), F)], net.tensor((1, 2), F), "L2NormOptions")
    path, x = net.save(tmp_path), np.float32([[3e-6, 4e-6]])
    np.testing.assert_allclose(Compiled(path, tmp_path)(x), tflite_micro(path)(x), rtol=1e-6)
