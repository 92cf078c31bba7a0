"""TVM's ONNX importer, corrected where it differs from onnxruntime or wastes memory."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from build_rules.compiler.frontends.onnx import formulas, indexing, quantisers
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.sampling import scales_of
from build_rules.compiler.frontends.onnx.windows import pads_of
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.relax_graph import corrected_resize
from build_rules.compiler.frontends.relax_layers import constant, type_shape

Attributes = dict[str, Any]

# Each takes TVM's BlockBuilder, the node and the expressions of its inputs, and replaces TVM's own converter.
CONVERTERS: dict[str, Callable[[Any, Node, Any], Any]] = {
    "Celu": formulas.celu,
    "ConvInteger": quantisers.conv_integer,
    "DequantizeLinear": quantisers.dequantize,
    "DynamicQuantizeLinear": quantisers.dynamic_quantize,
    "IsInf": formulas.is_infinite,
    "LpNormalization": formulas.lp_normalization,
    "MatMulInteger": quantisers.matmul_integer,
    "OneHot": formulas.one_hot,
    "QuantizeLinear": quantisers.quantize,
    "Swish": formulas.swish,
    "TopK": formulas.top_k,
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), indexing.gather),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), indexing.scatter),
}


class Importer(ONNXGraphImporter):  # type: ignore[misc]
    def __init__(self, nodes: Sequence[Node]) -> None:
        """The name of each node in the imported graph is its index in `nodes`."""
        super().__init__({}, "float32")
        self._listed = nodes

    def _check_for_unsupported_ops(self, graph: Any) -> None:
        """plain.py has done that, and knows of CONVERTERS."""

    def _convert_operator(self, op_name: str, inputs: Any, attrs: Attributes, opset: int) -> Any:
        node = self._listed[int(attrs["tvm_custom"]["name"])]
        shape, opset = node.source.shape, node.opset
        _check(node)
        if op_name in CONVERTERS:
            return self.bb.normalize(CONVERTERS[op_name](self.bb, node, inputs))
        if op_name == "Dropout":  # TVM's kernel copies the input, and fills the mask even if nothing reads it.
            return relax.Tuple([inputs[0], relax.const(np.ones(shape, bool))])
        if op_name == "Clip" and inputs[0].ty.dtype == "float32":
            # TVM makes two opaque kernels of a Clip, so a ReLU6 could not become part of its convolution.
            low, high = constant(inputs[1]), constant(inputs[2])
            if low is not None and high is not None and low.item() <= high.item():
                return self.bb.normalize(relax.op.clip(inputs[0], low.item(), high.item()))
        if op_name in ("AveragePool", "Conv", "MaxPool") and attrs.get("auto_pad", b"").startswith(b"SAME"):
            # TVM gets `auto_pad` wrong for some pools, and copies a convolution's input to pad it.
            size = attrs.get("kernel_shape") or node.operand(1).shape[2:]
            attrs = attrs | {"auto_pad": b"NOTSET", "pads": pads_of(node, size)}
        if op_name == "Resize" and not _suits_tvm(node):
            return self.bb.normalize(formulas.resize(self.bb, node, inputs))
        if op_name == "ConvTranspose" and "output_shape" in attrs:  # TVM ignores that.
            attrs = attrs | _transposed_padding(node)
        if op_name == "Pow" and node.source.dtype == "float32" != node.operand(1).dtype:
            inputs[1] = self.bb.normalize(relax.op.astype(inputs[1], "float32"))
        if op_name == "RoiAlign":
            first, last = (relax.const(image, "int64") for image in (0, shape[0] - 1))
            inputs[2] = self.bb.normalize(relax.op.maximum(relax.op.minimum(inputs[2], last), first))
        result = super()._convert_operator(op_name, inputs, attrs, opset)
        if op_name == "LayerNormalization" and len(node.outputs) > 1:  # TVM gives zeros for all but the first.
            return relax.Tuple([result[0], *formulas.statistics(self.bb, node, inputs[0])])
        if op_name == "Resize":
            return corrected_resize(self.bb, result)
        return self._as_slices(inputs[0], result, attrs.get("axis", 0)) if op_name == "Split" else result

    def _as_slices(self, source: Any, split: Any, axis: int) -> Any:
        """Use one slice for each part, because TVM's kernel for a Split also copies the parts that nothing reads."""
        split = self.bb.normalize(split)
        if (shapes := [type_shape(part) for part in getattr(split.ty, "fields", ())]) and all(shapes):
            edges = pairwise(accumulate((shape[axis] for shape in shapes if shape), initial=0))
            parts = [relax.op.strided_slice(source, [axis], [start], [end]) for start, end in edges]
            return relax.Tuple(list(map(self.bb.emit, parts)))
        return split


def _check(node: Node) -> None:
    """Refuse what TVM would get wrong without a word."""
    attributes, second = node.attributes, node.optional(1)
    if attributes.get("training_mode") or (node.operator == "Dropout" and node.setting("training_mode", 2, False)):
        raise Unsupported("it is in training mode; export the model for inference")
    if node.operator == "Resize" and attributes.get("antialias"):
        raise Unsupported('TVM ignores its attribute "antialias"')
    if node.operator == "RoiAlign" and attributes.get("mode") == "max":
        raise Unsupported('TVM has another meaning for its mode "max"')
    if node.operator == "BitShift" and second:
        bits = np.iinfo(second.dtype).bits
        if second.data is None or not ((second.data >= 0) & (second.data < bits)).all():
            raise Unsupported(f"it must shift by constants below {bits}")


def _transposed_padding(node: Node) -> Attributes:
    """The attributes that give a ConvTranspose the shape of its result."""
    size, ones = node.operand(1).shape[2:], [1] * (node.source.rank - 2)
    pads = pads_of(node, size)
    strides, dilations = (np.array(node.attributes.get(name, ones)) for name in ("strides", "dilations"))
    whole = (np.array(node.source.shape[2:]) - 1) * strides + (np.array(size) - 1) * dilations + 1
    extra = node.result.shape[2:] - whole + np.reshape(pads, (2, -1)).sum(axis=0)
    return {"auto_pad": b"NOTSET", "pads": pads, "output_padding": extra.tolist()}


def _suits_tvm(resize: Node) -> bool:
    """TVM resizes only the axes after the first two, and by the ratio of the sizes, which may have been rounded."""
    scales, shape = scales_of(resize), resize.source.shape
    coordinates = resize.attributes.get("coordinate_transformation_mode")
    if "axes" in resize.attributes or not 3 <= len(shape) <= 5 or (scales[:2] != 1).any():
        return False
    if coordinates == "half_pixel_symmetric":
        return False
    has_scales = np.size(resize.setting("scales", 2, ())) > 0
    return coordinates == "align_corners" or not has_scales or not (scales * np.array(shape, np.float32) % 1).any()
