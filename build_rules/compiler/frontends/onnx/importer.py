"""TVM's ONNX importer, corrected where it differs from onnxruntime or wastes memory."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from build_rules.compiler.frontends.onnx import indexing, quantisers
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.windows import pads_of
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.relax_graph import corrected_resize
from build_rules.compiler.frontends.relax_layers import constant, type_shape
from build_rules.compiler.graph import Shape

Attributes = dict[str, Any]

# Each takes TVM's BlockBuilder, the node and the expressions of its inputs, and replaces TVM's own converter.
CONVERTERS: dict[str, Callable[[Any, Node, Any], Any]] = {
    "ConvInteger": quantisers.conv_integer,
    "DequantizeLinear": quantisers.dequantize,
    "DynamicQuantizeLinear": quantisers.dynamic_quantize,
    "MatMulInteger": quantisers.matmul_integer,
    "QuantizeLinear": quantisers.quantize,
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
        if op_name == "Resize":
            _check_resize(attrs)
            _check_scales(shape, inputs[2 if opset >= 11 else 1], attrs)
        if op_name == "ConvTranspose" and "output_shape" in attrs:
            raise Unsupported("TVM ignores its output_shape; give it pads instead")
        result = super()._convert_operator(op_name, inputs, attrs, opset)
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


def _check_resize(attrs: Attributes) -> None:
    for name, default in (("antialias", 0), ("axes", None), ("keep_aspect_ratio_policy", b"stretch")):
        if attrs.get(name, default) != default:
            raise Unsupported(f'TVM ignores its attribute "{name}"')


def _check_scales(shape: Shape, scales: Any, attrs: Attributes) -> None:
    """TVM uses the ratio of the sizes, which differs from the scale if the output's size had to be rounded."""
    factors = constant(scales)
    if factors is None or factors.size != len(shape) or attrs.get("coordinate_transformation_mode") == b"align_corners":
        return
    if (factors * np.array(shape, np.float32) % 1).any():
        raise Unsupported(f"its scales do not take {list(shape)} to whole numbers; give it sizes instead")
