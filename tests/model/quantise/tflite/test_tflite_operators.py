"""Each operator that the TFLite quantiser makes integer runs, in each width, on the interpreters and the compiler."""

from functools import partial

import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.model.convert.tflite_edit import builtin_of, unpack
from build_rules.model.convert.tflite_file import OPERATOR_NAMES
from build_rules.model.quantise.tflite.operators import RULES
from tests.compiler.host import tflite_micro
from tests.model.quantise.tflite.trials import LITERT, apply, draw, error, quantised
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

SHAPE, MARGINS = (1, 4, 4, 4), [[0, 0], [1, 0], [0, 2], [0, 0]]
NOT_IN_REFERENCE = {"DEPTH_TO_SPACE", "ELU", "SUM", "TILE"}  # LiteRT's reference kernels lack these, or err.
NOT_IN_MICRO = {
    *("BROADCAST_TO", "EXP", "GELU", "LOG", "REDUCE_PROD", "RELU_0_TO_1", "RELU_N1_TO_1", "SELECT", "SQRT", "TILE"),
    *("SPACE_TO_BATCH_ND", "TOPK_V2"),
}


def on_positive(name, net, x):
    return apply(net, name, apply(net, "ADD", apply(net, "ABS", x), 1.0))


def on_two(name, net, x, **keywords):
    return apply(net, name, x, apply(net, "TANH", x), **keywords)


def given(*settings, **keywords):
    return lambda name, net, x: apply(net, name, x, *settings, **keywords)


def split(name, net, x):
    parts = [net.like(x, (1, 4, 4) if name == "UNPACK" else (1, 4, 4, 1)) for _ in range(4)]
    axis = net.integers(3)
    inputs, options, fields = {
        "SPLIT": ([axis, x], "SplitOptions", {"NumSplits": 4}),
        "SPLIT_V": ([x, net.integers([1] * 4), axis], "SplitVOptions", {"NumSplits": 4}),
        "UNPACK": ([x], "UnpackOptions", {"Num": 4, "Axis": 3}),
    }[name]
    return net.node(name, inputs, parts, options, **fields)[2]


def select(name, net, x):
    return apply(net, name, net.constant(draw(SHAPE, 1)[0] > 0), x, apply(net, "TANH", x))


def resize(options):
    return given([6, 7], shape=(1, 6, 7, 4), options=options)


MAKERS = {
    "CONV_2D": lambda _, net, x: net.conv(x, 4, groups=2, stride=(2, 1), activation="RELU6"),
    "DEPTHWISE_CONV_2D": lambda _, net, x: net.depthwise(x, 2, dilation=(2, 1)),
    "FULLY_CONNECTED": lambda _, net, x: net.dense(x, 3, bias=False),
    "TRANSPOSE_CONV": lambda _, net, x: net.transpose_conv(x, 2, (3, 3), (8, 8), stride=(2, 2)),
    "BATCH_MATMUL": partial(on_two, options="BatchMatMulOptions"),
    **dict.fromkeys(("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"), on_two),
    "DIV": lambda name, net, x: apply(net, name, x, on_positive("RELU", net, x)),
    "PRELU": given([[[0.1, -0.3, 0.5, 1.0]]]),
    "LEAKY_RELU": given(options="LeakyReluOptions", Alpha=0.2),
    "GELU": given(options="GeluOptions"),
    "L2_NORMALIZATION": given(options="L2NormOptions"),
    "SOFTMAX": lambda _, net, x: net.softmax(x),
    **dict.fromkeys(("ABS", "ELU", "EXP", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "TANH"), given()),
    **dict.fromkeys(("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"), given()),
    **dict.fromkeys(("LOG", "RSQRT", "SQRT"), on_positive),
    **dict.fromkeys(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"),
        given([2], shape=(1, 4, 4), options="ReducerOptions"),
    ),
    "ARG_MAX": given(3, shape=(1, 4, 4), dtype="int32", options="ArgMaxOptions", OutputType=2),
    "ARG_MIN": given(3, shape=(1, 4, 4), dtype="int32", options="ArgMinOptions", OutputType=2),
    **dict.fromkeys(("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"), given(0.5, dtype="bool")),
    **dict.fromkeys(
        ("EQUAL", "NOT_EQUAL"), lambda name, net, x: apply(net, name, apply(net, "RELU", x), 0.0, dtype="bool")
    ),
    "EXPAND_DIMS": given(0, shape=(1, *SHAPE)),
    "RESHAPE": given([8, 8], shape=(8, 8)),
    "SQUEEZE": given(shape=SHAPE[1:], options="SqueezeOptions"),
    "BROADCAST_TO": given([2, 4, 4, 4], shape=(2, 4, 4, 4)),
    "TILE": given([2, 1, 1, 1], shape=(2, 4, 4, 4)),
    "REVERSE_V2": given([1]),
    "TRANSPOSE": given([0, 2, 3, 1]),
    "SLICE": given([0, 1, 0, 0], [1, 2, 4, 4], shape=(1, 2, 4, 4)),
    "STRIDED_SLICE": lambda _, net, x: net.subscript(x, 0, slice(1, 4, 2), slice(None), slice(None)),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), split),
    "PAD": given(MARGINS, shape=(1, 5, 6, 4)),
    "PADV2": given(MARGINS, 7.0, shape=(1, 5, 6, 4)),
    "MIRROR_PAD": given(MARGINS, shape=(1, 5, 6, 4), options="MirrorPadOptions"),
    "MAX_POOL_2D": lambda _, net, x: net.pool("MAX", x),
    "AVERAGE_POOL_2D": lambda _, net, x: net.pool("AVERAGE", x),
    "RESIZE_BILINEAR": resize("ResizeBilinearOptions"),
    "RESIZE_NEAREST_NEIGHBOR": resize("ResizeNearestNeighborOptions"),
    "SPACE_TO_BATCH_ND": lambda name, net, x: net.blocks(name, x, (2, 2), [(0, 0)] * 2),
    "BATCH_TO_SPACE_ND": lambda name, net, x: net.blocks(name, net.reshape(x, (4, 2, 2, 4)), (2, 2), [(0, 0)] * 2),
    "DEPTH_TO_SPACE": given(shape=(1, 8, 8, 1), options="DepthToSpaceOptions", BlockSize=2),
    "SPACE_TO_DEPTH": given(shape=(1, 2, 2, 16), options="SpaceToDepthOptions", BlockSize=2),
    "GATHER": given([3, 0], shape=(1, 2, 4, 4), options="GatherOptions", Axis=1),
    "GATHER_ND": given([[0, 2]], shape=(1, 4, 4)),
    "EMBEDDING_LOOKUP": lambda name, net, x: apply(net, name, [5, 1], net.reshape(x, (8, 8)), shape=(2, 8)),
    "TOPK_V2": lambda name, net, x: net.node(
        name, [x, net.integers(2)], [net.tensor((1, 4, 4, 2), dtype) for dtype in ("float32", "int32")]
    )[0],
    "CONCATENATION": lambda _, net, x: net.concatenate([x, apply(net, "TANH", x), net.conv(x, 2)], 3),
    "PACK": partial(on_two, shape=(2, *SHAPE), options="PackOptions", ValuesCount=2),
    **dict.fromkeys(("SELECT", "SELECT_V2"), select),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "int8") for name, rule in RULES.items() if rule.narrow]
    + [(name, "int16") for name, rule in RULES.items() if rule.wide],
)
def test_an_operator_keeps_its_answers(tmp_path, name, dtype):
    net, samples = Net(), 2 * draw(SHAPE, 6)
    source = net.save(tmp_path, result := MAKERS[name](name, net, net.input(SHAPE, "float32")))
    path, _ = quantised(source, samples, int16="all" if dtype == "int16" else "none", inputs=dtype, outputs=dtype)

    model = unpack(path.read_bytes())
    (graph,) = model.subgraphs
    names = [OPERATOR_NAMES[builtin_of(model.operatorCodes[node.opcodeIndex])] for node in graph.operators]
    assert "DEQUANTIZE" not in names
    load_graph(path)
    has_weights = name.endswith(("CONV", "CONV_2D", "CONNECTED", "CONCATENATION", "PRELU"))
    most = 0.25 if result.dtype != "float32" else 0.06 if dtype == "int8" else 0.012 if has_weights else 0.004
    for start in [*LITERT[name in NOT_IN_REFERENCE :], *[tflite_micro] * (name not in NOT_IN_MICRO)]:
        assert error(source, path, samples, start) < most
