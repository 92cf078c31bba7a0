"""The sliding windows of ONNX's convolutions and pools. A 1-D input is treated as an image of one row."""

from collections.abc import Sequence

from build_rules.compiler.frontends.onnx.model import Node, Tensor
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Shape, Window

NHWC = (0, 2, 3, 1)


def image_shape(tensor: Tensor) -> Shape:
    if tensor.rank not in (3, 4):
        raise Unsupported(f"in {tensor.rank - 2} dimensions")
    return (*tensor.shape[:2], *_pair(tensor.shape[2:], 1))


def pads_of(node: Node, size: Sequence[int]) -> Shape:
    """The padding before each spatial axis and then after each, with `auto_pad` worked out."""
    attributes, ones = node.attributes, [1] * len(size)
    mode = attributes.get("auto_pad", "NOTSET")
    is_transposed = node.operator == "ConvTranspose"
    if not mode.startswith("SAME") and not (is_transposed and "output_shape" in attributes):
        return tuple(attributes.get("pads", [0] * 2 * len(size)))

    large, small = (node.result, node.source) if is_transposed else (node.source, node.result)
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    extras = attributes.get("output_padding", [0] * len(size))
    axes = zip(large.shape[2:], small.shape[2:], size, strides, dilations, extras, strict=True)
    totals = [
        max((steps - 1) * stride + (taps - 1) * dilation + 1 + extra - extent, 0)
        for extent, steps, taps, stride, dilation, extra in axes
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if mode == "SAME_UPPER" else (*more, *less)


def window_of(node: Node, size: Sequence[int]) -> tuple[Window, tuple[int, int]]:
    """A node's window, and its padding below and to the right."""
    attributes, pads = node.attributes, pads_of(node, size)
    stride, dilation = (_pair(attributes.get(name, ()), 1) for name in ("strides", "dilations"))
    if min(*size, *stride, *dilation) < 1 or min(pads) < 0 or list(attributes.get("kernel_shape", size)) != list(size):
        raise Malformed(f"has the window {list(size)}, strides {list(stride)} and pads {list(pads)}")
    return Window(_pair(size, 1), stride, dilation, _pair(pads[: len(size)], 0)), _pair(pads[len(size) :], 0)


def _pair(numbers: Sequence[int], missing: int) -> tuple[int, int]:
    *_, vertical, horizontal = missing, missing, *numbers
    return vertical, horizontal
