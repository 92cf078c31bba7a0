"""How each TFLite operator treats the grids of its tensors, and whether it has 16 bits.

An operator has int16 here if LiteRT and our compiler have it, and TFLite Micro too unless that lacks the operator
altogether. Sources: the Prepare and Eval functions in tflite-micro's tensorflow/lite/micro/kernels/, and for the
versions, TensorFlow's tensorflow/compiler/mlir/lite/tools/versioning/op_version.cc.
"""

from dataclasses import dataclass
from typing import Literal

from build_rules.model.convert.tflite_detection import DETECTOR
from build_rules.model.quantise.network import Grid

# - "free": each operand and the result have a grid of their own.
# - "moves": the result has the operand's grid, and needs no rounding.
# - "averages": the result has the operand's grid, but has new values.
# - "joins": each operand must have the result's grid.
# - "float": it has no integer form that the interpreters get right.
Kind = Literal["free", "moves", "averages", "joins", "float"]


@dataclass(frozen=True)
class Rule:
    kind: Kind
    narrow: int = 0  # Its version in int8.
    wide: int = 0  # Its version in int16, or 0 if it has none.
    operands: tuple[int, ...] | None = (0,)  # The inputs that hold data, and not weights or settings. None is all.
    fixed: tuple[Grid, ...] = ()  # The grids that the result must have, the narrow one first.
    selects: bool = False  # Whether its other inputs may vary. Those of any other operator could change a shape.


_SHARE = Grid(1 / 256, -128), Grid(2**-15, 0, 16)
_SIGNED_SHARE = Grid(1 / 128, 0), Grid(2**-15, 0, 16)

RULES = {
    "CONV_2D": Rule("free", 3, 4),
    "DEPTHWISE_CONV_2D": Rule("free", 3, 5),
    "FULLY_CONNECTED": Rule("free", 4, 7),
    "TRANSPOSE_CONV": Rule("free", 3, 3, (2,)),
    "BATCH_MATMUL": Rule("free", 2, 3, None),
    "ADD": Rule("free", 2, 3, None),
    "SUB": Rule("free", 2, 5, None),
    "MUL": Rule("free", 3, 4, None),
    "DIV": Rule("free", 1, 0, None),
    "PRELU": Rule("free", 1, 1),
    "HARD_SWISH": Rule("free", 1, 1),  # In int16, the writer makes this and the next from other operators.
    "SQUARED_DIFFERENCE": Rule("free", 2, 2, None),
    "LEAKY_RELU": Rule("free", 1, 2),
    "ELU": Rule("free", 1),
    "RELU_0_TO_1": Rule("free", 1),
    "RELU_N1_TO_1": Rule("free", 1),
    **dict.fromkeys(("ABS", "MEAN", "RELU", "RSQRT"), Rule("free", 2, 3)),
    **dict.fromkeys(("EXP", "GELU", "LOG", "REDUCE_PROD", "SUM"), Rule("free", 2, 2)),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "SQRT"), Rule("free", 2)),
    **dict.fromkeys(
        ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"), Rule("free", 2, operands=None)
    ),
    "LOGISTIC": Rule("free", 2, 3, fixed=_SHARE),
    "SOFTMAX": Rule("free", 2, 3, fixed=_SHARE),
    "TANH": Rule("free", 2, 3, fixed=_SIGNED_SHARE),
    "L2_NORMALIZATION": Rule("free", 2, fixed=_SIGNED_SHARE[:1]),
    "LOG_SOFTMAX": Rule("free", 2, fixed=(Grid(1 / 16, 127),)),
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), Rule("moves", 1, 1)),
    **dict.fromkeys(("BROADCAST_TO", "REVERSE_V2", "TILE"), Rule("moves", 3, 3)),
    **dict.fromkeys(("MAX_POOL_2D", "PAD"), Rule("moves", 2, 3)),
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "SLICE", "UNPACK"), Rule("moves", 2, 4)),
    **dict.fromkeys(("SPLIT_V", "STRIDED_SLICE"), Rule("moves", 2, 2)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH"), Rule("moves", 2)),
    **dict.fromkeys(("MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN", "TOPK_V2"), Rule("moves", 2)),
    "SPLIT": Rule("moves", 2, 4, (1,)),
    "TRANSPOSE": Rule("moves", 2, 5),
    "GATHER": Rule("moves", 2, selects=True),
    "GATHER_ND": Rule("moves", 1, selects=True),
    "EMBEDDING_LOOKUP": Rule("moves", 3, operands=(1,), selects=True),
    "AVERAGE_POOL_2D": Rule("averages", 2, 3),
    "PADV2": Rule("averages", 2, 3, (0, 2)),
    "RESIZE_BILINEAR": Rule("averages", 2),
    **dict.fromkeys(("CONCATENATION", "PACK"), Rule("joins", 2, 3, None)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), Rule("joins", 2, 4, None)),
    "RELU6": Rule("joins", 2, 3),  # TFLite Micro ignores the grid of its result.
    "SELECT": Rule("joins", 2, 2, (1, 2), selects=True),
    "SELECT_V2": Rule("joins", 1, 1, (1, 2), selects=True),
    **dict.fromkeys(
        (
            *("ADD_N", "ATAN2", "CAST", "CEIL", "COS", "CUMSUM", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "L2_POOL_2D"),
            *("LOCAL_RESPONSE_NORMALIZATION", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "NEG", "POW", "REDUCE_ALL"),
            *("REDUCE_ANY", "ROUND", "SIGN", "SIN", "SQUARE", DETECTOR),
            *("COMPLEX_ABS", "IMAG", "REAL", "RFFT2D"),
        ),
        Rule("float", operands=None),
    ),
}

# For each operator with weights, which are its second input: the axis of their output channels.
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
