"""TVM's ONNX importer, corrected where it differs from onnxruntime or wastes memory."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.relax_graph import corrected_resize
from build_rules.compiler.frontends.relax_layers import constant, static_shape, type_shape
from build_rules.compiler.graph import Shape

Attributes = dict[str, Any]


class Importer(ONNXGraphImporter):  # type: ignore[misc]
    def _convert_operator(self, op_name: str, inputs: Any, attrs: Attributes, opset: int) -> Any:
        shape = static_shape(inputs[0]) if isinstance(inputs[0], relax.Expr) else None
        if shape is None:
            return super()._convert_operator(op_name, inputs, attrs, opset)

        if op_name == "Shape":
            # As a constant, a shape folds through whatever follows it, such as PyTorch's `x.view(x.size(0), -1)`.
            return relax.const(np.array(shape[attrs.get("start") : attrs.get("end")], np.int64))
        if op_name == "Dropout":  # TVM's kernel copies the input, and fills the mask even if nothing reads it.
            return relax.Tuple([inputs[0], relax.const(np.ones(shape, bool))])
        if op_name == "Clip" and inputs[0].ty.dtype == "float32":
            # TVM makes two opaque kernels of a Clip, so a ReLU6 could not become part of its convolution.
            low, high = constant(inputs[1]), constant(inputs[2])
            if low is not None and high is not None and low.item() <= high.item():
                return self.bb.normalize(relax.op.clip(inputs[0], low.item(), high.item()))
        if op_name in ("AveragePool", "Conv", "MaxPool") and attrs.get("auto_pad", b"").startswith(b"SAME"):
            size = attrs.get("kernel_shape") or (static_shape(inputs[1]) or ())[2:]
            attrs = attrs | {"auto_pad": b"NOTSET", "pads": _same_padding(shape[2:], size, attrs)}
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


def _same_padding(image: Shape, size: Shape, attrs: Attributes) -> tuple[int, ...]:
    """Turn `auto_pad` into pads. TVM gets it wrong for some pools, and copies a convolution's input to pad it."""
    ones = [1] * len(image)
    axes = zip(image, size, attrs.get("strides", ones), attrs.get("dilations", ones), strict=True)
    totals = [max((taps - 1) * dilation - (extent - 1) % stride, 0) for extent, taps, stride, dilation in axes]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if attrs["auto_pad"] == b"SAME_UPPER" else (*more, *less)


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
