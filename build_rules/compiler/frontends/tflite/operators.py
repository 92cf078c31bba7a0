"""The operators of quantised TFLite models that the backend computes. docs/operators.md is made from this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from build_rules.compiler.frontends.tflite import activations, arithmetic, filters, layout, lists, lstm
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import Add, Layer, Subtract

# None means that the node only moves or selects stored integers. It then joins the float nodes around it: see plain.py.
Translate = Callable[[Variables, Node], list[Layer] | None]


@dataclass(frozen=True)
class Support:
    translate: Translate
    covers: str
    uint8: bool = True  # Every operator takes int8.
    state_inputs: tuple[int, ...] = ()  # The positions of the inputs that are variable tensors.
    always: bool = False  # If set, `translate` also gets the nodes that have no quantised tensor.


def _plain(translate: Callable[[Node], list[Layer] | None], covers: str, *, uint8: bool = True) -> Support:
    """An operator that has no state."""
    return Support(lambda _, node: translate(node), covers, uint8)


_BROADCASTS = "Broadcasting, and a constant on either side"
_KEEPS = "Keeps the scale"
_AXES = "Any axes, kept or dropped"
_FREE = "Costs no code and no memory"

OPERATORS: dict[str, Support] = {
    "ADD": _plain(partial(arithmetic.add_or_subtract, Add), _BROADCASTS),
    "ARG_MAX": _plain(partial(arithmetic.arg_extreme, "max"), "Any axis, to int32 or int64. The first of equals wins"),
    "ARG_MIN": _plain(partial(arithmetic.arg_extreme, "min"), "As ARG_MAX"),
    "ASSIGN_VARIABLE": Support(Variables.assign, "A variable keeps its type and size", always=True),
    "AVERAGE_POOL_2D": _plain(partial(arithmetic.pool, "average"), f"Any window, stride and padding. {_KEEPS}"),
    "CALL_ONCE": Support(Variables.call_once, "A graph that sets variables to constants", always=True),
    "CONCATENATION": _plain(
        layout.concatenation, "Any axis, no fused activation. Only uint8 inputs may differ in scale"
    ),
    "CONV_2D": _plain(filters.conv, "Any stride, padding, dilation and groups"),
    "DEPTHWISE_CONV_2D": _plain(filters.depthwise, "Any stride, padding, dilation and depth multiplier"),
    "DEQUANTIZE": _plain(arithmetic.dequantize, "To float32"),
    "DYNAMIC_UPDATE_SLICE": Support(lambda _, node: lists.update(node), "Any starts. Keeps the scale", always=True),
    "EXPAND_DIMS": _plain(layout.reshape, _FREE),
    "FULLY_CONNECTED": _plain(filters.dense, "Inputs of any rank"),
    "HARD_SWISH": _plain(activations.hard_swish, "A table of 256 bytes"),
    "LEAKY_RELU": _plain(activations.leaky_relu, "Any slope. A table of 256 bytes"),
    "LOGISTIC": _plain(activations.logistic, "The output's scale is 1/256. A table of 256 bytes"),
    "MAXIMUM": _plain(partial(arithmetic.extreme, "max"), f"{_BROADCASTS}. {_KEEPS}"),
    "MAX_POOL_2D": _plain(partial(arithmetic.pool, "max"), f"Any window, stride and padding. {_KEEPS}"),
    "MEAN": _plain(partial(arithmetic.reduce, "mean"), _AXES),
    "MINIMUM": _plain(partial(arithmetic.extreme, "min"), f"{_BROADCASTS}. {_KEEPS}"),
    "MUL": _plain(arithmetic.multiply, _BROADCASTS),
    "PACK": _plain(layout.pack, f"Any axis. {_KEEPS}"),
    "PAD": _plain(layout.pad, f"Any axes. {_KEEPS}"),
    "PADV2": _plain(layout.pad, f"Any axes, with a constant value. {_KEEPS}"),
    "PRELU": _plain(arithmetic.prelu, "Slopes that broadcast"),
    "QUANTIZE": _plain(arithmetic.quantize, "From float32, int8 or uint8"),
    "READ_VARIABLE": Support(
        Variables.read, "Makes a copy only if the variable changes while the value is needed", always=True
    ),
    "REDUCE_MAX": _plain(partial(arithmetic.reduce, "max"), f"{_AXES}. {_KEEPS}"),
    "REDUCE_MIN": _plain(partial(arithmetic.reduce, "min"), f"{_AXES}. {_KEEPS}"),
    "RELU": _plain(partial(activations.relu, math.inf), "A table of 256 bytes"),
    "RELU6": _plain(partial(activations.relu, 6), "A table of 256 bytes"),
    "RESHAPE": _plain(layout.reshape, _FREE),
    "RESIZE_BILINEAR": _plain(
        layout.resize_bilinear, f"`align_corners` or `half_pixel_centers`. {_KEEPS}", uint8=False
    ),
    "RESIZE_NEAREST_NEIGHBOR": _plain(layout.resize_nearest, f"`align_corners` and `half_pixel_centers`. {_KEEPS}"),
    "SLICE": _plain(layout.slice_, _KEEPS),
    "SOFTMAX": _plain(arithmetic.softmax, "Up to 4,095 classes. The output's scale is 1/256"),
    "SPLIT": _plain(layout.split, f"Any axis. {_KEEPS}"),
    "SPLIT_V": _plain(layout.split_v, f"Any axis. {_KEEPS}"),
    "SQUEEZE": _plain(layout.reshape, _FREE),
    "STRIDED_SLICE": _plain(layout.strided_slice, f"Negative strides and all five masks, but not `offset`. {_KEEPS}"),
    "SUB": _plain(partial(arithmetic.add_or_subtract, Subtract), _BROADCASTS),
    "SUM": _plain(partial(arithmetic.reduce, "sum"), _AXES),
    "TANH": _plain(activations.tanh, "The output's scale is 1/128. A table of 256 bytes"),
    "TILE": _plain(layout.tile, f"Any axes. {_KEEPS}"),
    "TRANSPOSE": _plain(layout.transpose, f"Any rank and order. {_KEEPS}"),
    "TRANSPOSE_CONV": _plain(filters.transpose_conv, "Any stride and padding"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Support(
        lstm.lstm,
        "Time or batch first, with an int16 cell and its clip. No peepholes, projection, layer norm or coupled gates",
        uint8=False,
        state_inputs=lstm.STATE_INPUTS,
        always=True,
    ),
    "UNPACK": _plain(layout.unpack, f"Any axis. {_KEEPS}"),
    "VAR_HANDLE": Support(Variables.handle, "Variables are told apart by container and name", always=True),
}
