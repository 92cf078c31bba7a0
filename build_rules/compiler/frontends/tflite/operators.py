"""The operators of quantised TFLite models that the backend computes. docs/operators.md is made from this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.tflite import (
    activations,
    arithmetic,
    detection,
    filters,
    layout,
    lists,
    lstm,
    matmul,
    reductions,
    resize,
    scatter,
    selection,
    slices,
    streaming,
)
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import BYTES
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import QUANTISED, Add, Layer, Subtract

# None means that the node only moves or selects stored integers. It then joins the float nodes around it: see plain.py.
Translate = Callable[[Variables, Node], list[Layer] | None]

_INT8, _SIGNED = ("int8",), ("int8", "int16")


@dataclass(frozen=True)
class Support:
    function: Translate
    covers: str
    dtypes: tuple[str, ...] = QUANTISED  # Of the quantised tensors, other than weights and state.
    state_inputs: tuple[int, ...] = ()  # The positions of the variable tensors. The outputs follow the inputs.
    always: bool = False  # If set, `function` also gets the nodes that have no quantised tensor.

    def translate(self, variables: Variables, node: Node) -> list[Layer] | None:
        for tensor in node.tensors:
            if tensor.is_quantised and tensor.data is None and not tensor.storage and tensor.dtype not in self.dtypes:
                raise Unsupported(f"with {tensor.dtype} {'output' if tensor in node.outputs else 'input'}")
        return self.function(variables, node)


def _plain(
    translate: Callable[[Node], list[Layer] | None],
    covers: str = "",
    dtypes: tuple[str, ...] = QUANTISED,
    *,
    always: bool = False,
) -> Support:
    """An operator that has no state."""
    return Support(lambda _, node: translate(node), covers, dtypes, always=always)


def _moves(*positions: int, covers: str = "", dtypes: tuple[str, ...] = QUANTISED) -> Support:
    """An operator that copies the inputs at these positions. With none, it ignores scales, as the interpreters do."""
    return _plain(partial(selection.moved, positions), covers or (_KEEPS if positions else _STORED), dtypes)


_BROADCASTS = "Broadcasting, and a constant on either side"
_KEEPS = "Keeps the scale"
_STORED = "Works on the stored integers, and ignores scales"
_AXES = "Any axes, kept or dropped"
_FREE = "Costs no code and no memory"
_CLAMPED = f"An index that is computed is clamped to its axis. {_KEEPS}"
_COMPARES = "Broadcasting. Compares to a 256th, as TFLite Micro does"
_BLOCKS = f"Images and sequences. Around a convolution the pair becomes its dilation, and costs nothing. {_KEEPS}"
_POOLS = f"Any window, stride and padding. {_KEEPS}"
_UNSHIFTED = "The input's zero point is 0"

OPERATORS: dict[str, Support] = {
    "ABS": _plain(activations.absolute, dtypes=_SIGNED),
    "ADD": _plain(partial(arithmetic.add_or_subtract, Add), _BROADCASTS),
    "ADD_N": _plain(arithmetic.add_many, f"Up to 31 inputs of one scale. {_UNSHIFTED}", _INT8),
    "ARG_MAX": _plain(partial(reductions.arg_extreme, "max"), "To int32 or int64. The first of equals wins", BYTES),
    "ARG_MIN": _plain(partial(reductions.arg_extreme, "min"), "To int32 or int64. The first of equals wins", BYTES),
    "ASSIGN_VARIABLE": Support(Variables.assign, "A variable keeps its type and size", always=True),
    "AVERAGE_POOL_2D": _plain(partial(reductions.pool, "average"), _POOLS),
    "BATCH_MATMUL": _plain(
        matmul.batch_matmul,
        "Broadcasting and adjoints. One constant int8 matrix on the right is a dense layer",
        _SIGNED,
    ),
    "BATCH_TO_SPACE_ND": _plain(selection.batch_to_space, _BLOCKS),
    "BROADCAST_TO": _moves(0),
    "CALL_ONCE": Support(Variables.call_once, "A graph that sets variables to constants", always=True),
    "CAST": _moves(),
    "CONCATENATION": _plain(layout.concatenation, "No fused activation. Only uint8 inputs may differ in scale"),
    "CONV_2D": _plain(filters.conv, "Any stride, padding, dilation and groups"),
    "CUMSUM": _plain(reductions.running_sum, f"`exclusive` and `reverse`. {_UNSHIFTED}", _INT8),
    "DEPTHWISE_CONV_2D": _plain(filters.depthwise, "Any stride, padding, dilation and depth multiplier"),
    "DEPTH_TO_SPACE": _moves(0, dtypes=BYTES),
    "DEQUANTIZE": _plain(arithmetic.dequantize, "To float32"),
    "DIV": _plain(arithmetic.divide, f"{_BROADCASTS}. A quantised division by zero saturates", _INT8),
    "DYNAMIC_UPDATE_SLICE": _plain(lists.update, f"Any starts. {_KEEPS}", always=True),
    "ELU": _plain(activations.elu, dtypes=_INT8),
    "EMBEDDING_LOOKUP": _moves(1, covers=_CLAMPED),
    "EQUAL": _plain(partial(arithmetic.compare, "eq"), _COMPARES, BYTES),
    "EXP": _plain(activations.exponential, dtypes=_SIGNED),
    "EXPAND_DIMS": _plain(layout.reshape, _FREE),
    "FILL": _moves(1),
    "FULLY_CONNECTED": _plain(filters.dense, "Inputs of any rank"),
    "GATHER": _moves(0, covers=_CLAMPED),
    "GATHER_ND": _moves(0, covers=_CLAMPED),
    "GELU": _plain(activations.gelu, "Exact or approximate"),
    "GREATER": _plain(partial(arithmetic.compare, "gt"), _COMPARES, BYTES),
    "GREATER_EQUAL": _plain(partial(arithmetic.compare, "ge"), _COMPARES, BYTES),
    "HARD_SWISH": _plain(activations.hard_swish, dtypes=BYTES),
    "L2_NORMALIZATION": _plain(reductions.normalise, "Rows of up to 8,192. The output's scale is 1/128", _INT8),
    "LEAKY_RELU": _plain(activations.leaky_relu, "Any slope"),
    "LESS": _plain(partial(arithmetic.compare, "lt"), _COMPARES, BYTES),
    "LESS_EQUAL": _plain(partial(arithmetic.compare, "le"), _COMPARES, BYTES),
    "LOG": _plain(activations.logarithm, dtypes=_SIGNED),
    "LOGISTIC": _plain(activations.logistic, "The output's scale is 1/256, or 2^-15 for int16"),
    "LOG_SOFTMAX": _plain(reductions.log_softmax, "Up to 4,095 classes. The output's scale is 1/16", _INT8),
    "MAXIMUM": _plain(partial(arithmetic.extreme, "max"), f"{_BROADCASTS}. {_KEEPS}"),
    "MAX_POOL_2D": _plain(partial(reductions.pool, "max"), _POOLS),
    "MEAN": _plain(partial(reductions.reduce, "mean"), _AXES),
    "MINIMUM": _plain(partial(arithmetic.extreme, "min"), f"{_BROADCASTS}. {_KEEPS}"),
    "MIRROR_PAD": _moves(0),
    "MUL": _plain(arithmetic.multiply, _BROADCASTS),
    "NOT_EQUAL": _plain(partial(arithmetic.compare, "ne"), _COMPARES, BYTES),
    "ONE_HOT": _moves(dtypes=BYTES),
    "PACK": _plain(layout.pack, _KEEPS),
    "PAD": _plain(layout.pad, _KEEPS),
    "PADV2": _plain(layout.pad, f"The value is a constant. {_KEEPS}"),
    "PRELU": _plain(arithmetic.prelu, "Slopes that broadcast. An int16 input has int8 slopes"),
    "QUANTIZE": _plain(arithmetic.quantize, "Between any of these types, from float32, and from or to int32"),
    "READ_VARIABLE": Support(
        Variables.read, "Makes a copy only if the variable changes while the value is needed", always=True
    ),
    "REDUCE_MAX": _plain(partial(reductions.reduce, "max"), f"{_AXES}. {_KEEPS}"),
    "REDUCE_MIN": _plain(partial(reductions.reduce, "min"), f"{_AXES}. {_KEEPS}"),
    "REDUCE_PROD": _plain(reductions.product, _AXES, _SIGNED),
    "RELU": _plain(partial(activations.relu, (0, math.inf))),
    "RELU6": _plain(partial(activations.relu, (0, 6))),
    "RELU_0_TO_1": _plain(partial(activations.relu, (0, 1)), dtypes=BYTES),
    "RELU_N1_TO_1": _plain(partial(activations.relu, (-1, 1)), dtypes=BYTES),
    "RESHAPE": _plain(layout.reshape, _FREE),
    "RESIZE_BILINEAR": _plain(resize.resize_bilinear, f"`align_corners` or `half_pixel_centers`. {_KEEPS}", _SIGNED),
    "RESIZE_NEAREST_NEIGHBOR": _plain(resize.resize_nearest, f"`align_corners` and `half_pixel_centers`. {_KEEPS}"),
    "REVERSE_V2": _moves(),  # The converter may give its output another scale than its input.
    "RSQRT": _plain(activations.inverse_root, "A quantised input at or below zero gives the highest output", _SIGNED),
    "SCATTER_ND": _plain(scatter.scatter_nd, _STORED, BYTES, always=True),
    "SELECT": _moves(1, 2),
    "SELECT_V2": _moves(1, 2),
    "SLICE": _plain(slices.slice_, _KEEPS),
    "SOFTMAX": _plain(
        reductions.softmax, "Up to 4,095 classes. The output's scale is 1/256, or 2^-15 for int16. Also int8 to int16"
    ),
    "SPACE_TO_BATCH_ND": _plain(selection.space_to_batch, _BLOCKS),
    "SPACE_TO_DEPTH": _moves(0, dtypes=BYTES),
    "SPLIT": _plain(layout.split, _KEEPS),
    "SPLIT_V": _plain(layout.split_v, _KEEPS),
    "SQRT": _plain(activations.square_root, dtypes=_INT8),
    "SQUARED_DIFFERENCE": _plain(arithmetic.squared_difference, _BROADCASTS, _SIGNED),
    "SQUEEZE": _plain(layout.reshape, _FREE),
    "STRIDED_SLICE": _plain(slices.strided_slice, f"Negative strides and all five masks, but not `offset`. {_KEEPS}"),
    "SUB": _plain(partial(arithmetic.add_or_subtract, Subtract), _BROADCASTS),
    "SUM": _plain(partial(reductions.reduce, "sum"), _AXES),
    "SVDF": Support(streaming.svdf, "Any rank. int8 has an int8 or int16 memory", _INT8, (streaming.SVDF_STATE,), True),
    "TANH": _plain(activations.tanh, "The output's scale is 1/128, or 2^-15 for int16"),
    "TILE": _plain(layout.tile, _KEEPS),
    "TOPK_V2": _plain(reductions.top_k, f"A constant count, and int32 positions. {_KEEPS}", always=True),
    "TRANSPOSE": _plain(layout.transpose, _KEEPS),
    "TRANSPOSE_CONV": _plain(filters.transpose_conv, "Any stride and padding"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Support(
        lstm.lstm,
        "Time or batch first, with an int16 cell and its clip. No peepholes, projection, layer norm or coupled gates",
        _SIGNED,
        lstm.STATE_INPUTS,
        always=True,
    ),
    "UNPACK": _plain(layout.unpack, _KEEPS),
    "VAR_HANDLE": Support(Variables.handle, "Variables are told apart by container and name", always=True),
    'custom operator "CIRCULAR_BUFFER"': Support(
        streaming.circular_buffer, f"Only with a `cycles_max` of 1. {_KEEPS}", _INT8, state_inputs=(1,)
    ),
    'custom operator "TFLite_Detection_PostProcess"': _plain(
        detection.detect, "Fast or regular suppression, to float32. Unused rows are 0", always=True
    ),
}
