"""Rewrite the QOperator form as the QDQ form, so that the front end has only one to translate.

Sources: ONNX's Operators.md for QLinearConv and QLinearMatMul, and onnxruntime's ContribOperators.md for the rest.
"""

from collections.abc import Mapping
from typing import Any

import onnx

from build_rules.compiler.frontends.onnx.file import attributes_of, is_standard
from build_rules.compiler.frontends.onnx.model import QDQ, Tensor
from build_rules.compiler.frontends.refusals import Malformed

# Each operator, and the float operator that it stands for.
QOPERATORS = {
    "QGemm": "Gemm",
    "QLinearAdd": "Add",
    "QLinearAveragePool": "AveragePool",
    "QLinearConcat": "Concat",
    "QLinearConv": "Conv",
    "QLinearGlobalAveragePool": "GlobalAveragePool",
    "QLinearLeakyRelu": "LeakyRelu",
    "QLinearMatMul": "MatMul",
    "QLinearMul": "Mul",
    "QLinearReduceMean": "ReduceMean",
    "QLinearSigmoid": "Sigmoid",
    "QLinearSoftmax": "Softmax",
}
_OPSET = 13


def is_quantising(node: onnx.NodeProto) -> bool:
    return (is_standard(node) or node.domain == "com.microsoft") and node.op_type in (*QOPERATORS, *QDQ)


def as_qdq(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> tuple[list[onnx.NodeProto], int]:
    """The standard nodes that do the work of a quantised one, and their operator set."""
    attributes = attributes_of(node)
    if node.op_type in QDQ:
        return [onnx.helper.make_node(node.op_type, node.input, node.output, **attributes)], _OPSET
    if len(node.input) < 4 or len(node.output) != 1:
        raise Malformed(f"has {len(node.input)} inputs and {len(node.output)} outputs")

    operator, names = QOPERATORS[node.op_type], [*node.input, *[""] * 5]
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(operator, inputs, [f"{node.output[0]}\0{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    if operator == "Concat":
        starts, output = list(range(2, len(node.input), 3)), 0
    elif operator in ("Add", "Conv", "Gemm", "MatMul", "Mul"):
        starts, output = [0, 3], 7 if operator == "Gemm" else 6
    else:
        starts, output = [0], 3
    if not names[starts[0]]:
        raise Malformed("lacks its input")
    first = tensors[names[starts[0]]]
    channel_axis = 0 if operator == "Conv" or attributes.get("transB") else -1
    operands = [add("DequantizeLinear", *names[start : start + 3], axis=channel_axis) for start in starts]

    if bias := {"Conv": names[8], "Gemm": names[6]}.get(operator):
        operands.append(add("DequantizeLinear", bias, add("Mul", names[1], names[4]), axis=-1))
        if operator == "Gemm":
            attributes["beta"] = attributes.get("alpha", 1.0)  # QGemm adds its bias before it multiplies by alpha.
    if operator == "Softmax":
        attributes.setdefault("axis", -1)
    opset = attributes.pop("opset", _OPSET)

    if attributes.pop("channels_last", 0):
        operands[0] = add("Transpose", operands[0], perm=[0, first.rank - 1, *range(1, first.rank - 1)])
        result = add("Transpose", add(operator, *operands, **attributes), perm=[0, *range(2, first.rank), 1])
    else:
        result = add(operator, *operands, **attributes)
    if names[output]:  # Without a scale, QGemm gives floats.
        like_input = onnx.TensorProto.INT8 if first.dtype == "int8" else onnx.TensorProto.UINT8
        add("QuantizeLinear", result, *names[output : output + 2], output_dtype=like_input)
    nodes[-1].output[0] = node.output[0]
    return nodes, opset
