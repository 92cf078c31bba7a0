"""Keeps onnxruntime from saturating the sums of 8-bit products.

On an x86 CPU without VNNI, onnxruntime multiplies uint8 by int8 with VPMADDUBSW, which adds each pair of products in 16
bits and saturates. Its kernels for uint8 by uint8 are exact. Adding 128 to an int8 operand and to its zero point makes
it uint8, and changes no result. onnxruntime's own remedy, `session.x64quantprecision`, is a graph optimisation, and
handles only constant operands.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from build_rules.model.convert.onnx_edit import Replacement, replace_nodes


class _Operand(NamedTuple):
    """The positions of an operand and of its zero point among a node's inputs."""

    values: int
    zero_point: int


# For each operator: its left operand, and its right operands. None is a float that the operator quantises to uint8.
# These are the operators of onnxruntime/core/optimizer/qdq_transformer/avx2_weight_s8_to_u8.cc, and ConvInteger.
_PRODUCTS: dict[str, tuple[_Operand | None, list[_Operand]]] = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (_Operand(0, 2), [_Operand(3, 5)])),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (_Operand(0, 2), [_Operand(1, 3)])),
    "MatMulIntegerToFloat": (_Operand(0, 4), [_Operand(1, 5)]),
    "QAttention": (_Operand(0, 6), [_Operand(1, 7)]),
    "DynamicQuantizeMatMul": (None, [_Operand(1, 3)]),
    "DynamicQuantizeLSTM": (None, [_Operand(1, 9), _Operand(2, 11)]),
}


def without_saturation(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model with the same results and tensors, in which no operator multiplies uint8 by int8."""
    rewritten = onnx.shape_inference.infer_shapes(model)  # This makes a copy.
    replace_nodes(rewritten.graph, _make_unsigned)
    return rewritten


def _make_unsigned(replacement: Replacement) -> None:
    def has_type(operand: _Operand, wanted: int) -> bool:
        return any(replacement.types.get(replacement.input(position)) == wanted for position in operand)

    def plus_128(name: str) -> str:
        wide = replacement.add("Cast", name, to=TensorProto.INT32)
        return replacement.add("Cast", replacement.add("Add", wide, np.int32(128)), to=TensorProto.UINT8)

    node = replacement.node
    left, rights = _PRODUCTS.get(node.op_type, (None, []))
    if left and not has_type(left, TensorProto.UINT8):
        return
    for operand in (each for each in rights if has_type(each, TensorProto.INT8)):
        node.input.extend([""] * (operand.zero_point + 1 - len(node.input)))
        node.input[operand.values] = plus_128(node.input[operand.values])
        zero_point = node.input[operand.zero_point] or replacement.add("Identity", np.int8(0))
        node.input[operand.zero_point] = plus_128(zero_point)
    if replacement.nodes:
        replacement.nodes.append(node)
