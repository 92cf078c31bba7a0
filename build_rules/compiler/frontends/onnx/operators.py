"""The ONNX operators that are computed in integers. docs/operators.md is made from this table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from build_rules.compiler.frontends.onnx import arithmetic, filters, movement, pointwise
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.grids import RESHAPES, SCATTERS
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.qoperator import QOPERATORS
from build_rules.compiler.frontends.onnx.resize import resize


class Rule(NamedTuple):
    translate: Callable[[Builder, Node], None]
    remark: str


_TABLE = "Part of a lookup table. Any further input is one constant number"
_FREE = "No code, unless a later layer needs the bytes in another order"
_BROADCASTS = "Operands broadcast"
_ANY_AXES = "Any axes"
_ANY_INDICES = "Constant or computed indices"
_PAIR = "8 or 16 bits, signed or unsigned, with one scale for an activation"

OPERATORS: dict[str, Rule] = {
    **dict.fromkeys(pointwise.FUNCTIONS, Rule(pointwise.pointwise, _TABLE)),
    **dict.fromkeys(RESHAPES, Rule(movement.reshape, _FREE)),
    **dict.fromkeys(("Add", "Mul", "PRelu", "Sub"), Rule(arithmetic.binary, _BROADCASTS)),
    **dict.fromkeys(("Max", "Min"), Rule(arithmetic.extreme, _BROADCASTS)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), Rule(movement.shuffle_blocks, _FREE)),
    **dict.fromkeys(("Expand", "Tile"), Rule(movement.select, _ANY_AXES)),
    **dict.fromkeys(("GatherElements", "GatherND"), Rule(movement.select, _ANY_INDICES)),
    **dict.fromkeys(SCATTERS, Rule(movement.scatter, f"{_ANY_INDICES}, without a `reduction`")),
    "ArgMax": Rule(partial(arithmetic.arg_extreme, "max"), "No `select_last_index`"),
    "ArgMin": Rule(partial(arithmetic.arg_extreme, "min"), "No `select_last_index`"),
    "AveragePool": Rule(arithmetic.average_pool, "1-d or 2-d, without dilation"),
    "BatchNormalization": Rule(filters.affine, "Part of the layer before it, unless that is rounded first"),
    "Cast": Rule(pointwise.cast, "From 8 or 16 bits to float"),
    "Concat": Rule(movement.concat, _ANY_AXES),
    "Conv": Rule(filters.conv, "1-d or 2-d, with any groups, strides, dilation and pads"),
    "ConvTranspose": Rule(filters.conv_transpose, "1-d or 2-d, without groups or dilation"),
    "DequantizeLinear": Rule(pointwise.dequantize, _PAIR),
    "Div": Rule(arithmetic.binary, "By a constant, or as part of a lookup table"),
    "Gather": Rule(movement.gather, _ANY_INDICES),
    "Gemm": Rule(filters.dense, "The second input is a constant matrix"),
    "GlobalAveragePool": Rule(partial(arithmetic.reduction, "mean"), "Any rank"),
    "GlobalMaxPool": Rule(partial(arithmetic.reduction, "max"), "Any rank"),
    "MatMul": Rule(arithmetic.matmul, "By a constant matrix, or of two stacks of matrices that broadcast"),
    "MaxPool": Rule(arithmetic.max_pool, "1-d or 2-d, without indices"),
    "Pad": Rule(movement.pad, "Every mode"),
    "QuantizeLinear": Rule(pointwise.quantize, _PAIR),
    "ReduceMax": Rule(partial(arithmetic.reduction, "max"), _ANY_AXES),
    "ReduceMean": Rule(partial(arithmetic.reduction, "mean"), _ANY_AXES),
    "ReduceMin": Rule(partial(arithmetic.reduction, "min"), _ANY_AXES),
    "ReduceSum": Rule(partial(arithmetic.reduction, "sum"), _ANY_AXES),
    "Resize": Rule(resize, "Nearest or linear, along one or two axes, without antialiasing"),
    "Slice": Rule(movement.slice_, _ANY_AXES),
    "Softmax": Rule(arithmetic.softmax, "Any axis and output scale, and up to 4,095 classes"),
    "Split": Rule(movement.split, _ANY_AXES),
    "Transpose": Rule(movement.transpose, _FREE),
}


def by_remark() -> dict[str, list[str]]:
    """The rows for docs/operators.md. Each operator is followed by its QOperator form, if it has one."""
    rows: dict[str, list[str]] = {}
    for operator, rule in sorted(OPERATORS.items()):
        twins = [quantised for quantised, meaning in QOPERATORS.items() if meaning == operator]
        rows.setdefault(rule.remark, []).extend([operator, *twins])
    return rows
