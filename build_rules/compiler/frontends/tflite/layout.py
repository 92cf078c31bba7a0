"""TFLite operators that rearrange or resize a tensor.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    QUANTISED,
    axis_of,
    check_same_scale,
    checked,
    layer,
    operand,
    optional,
    result,
    setting,
    shaped,
)
from build_rules.compiler.graph import (
    Concatenate,
    Layer,
    Pad,
    Reshape,
    ResizeBilinear,
    ResizeNearest,
    Shape,
    Slice,
    Transpose,
)

MOVABLE = (*QUANTISED, "int32", "int64", "float32")  # Wide types occur at the ends of a quantised model.


def _copy_of(source: Tensor, node: Node, shape: Shape) -> None:
    check_same_scale(source, result(node, [source.dtype], shape))


def reshape(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    output = result(node, [source.dtype])
    if output.is_free:  # Otherwise, like micro/kernels/reshape.cc, this uses only the output's shape.
        shaped(output, asked_shape(node, source.shape, output.shape))
    if math.prod(source.shape) != math.prod(output.shape):
        raise Malformed(f"cannot take {list(source.shape)} to {list(output.shape)}")
    return layer(node, Reshape(), source)


def asked_shape(node: Node, shape: Shape, placeholder: Shape) -> Shape:
    if node.operator == "EXPAND_DIMS":
        axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])
    if node.operator == "SQUEEZE":
        listed = node.options["SqueezeDimsAsNumpy"].tolist() if node.options.get("SqueezeDimsLength") else []
        dropped = [axis_of(number, len(shape)) for number in listed]
        return tuple(size for axis, size in enumerate(shape) if (axis not in dropped if dropped else size != 1))
    sizes = setting(node, 1, "a shape") if optional(node, 1) else placeholder
    return tuple(math.prod(shape) // max(-math.prod(sizes), 1) if size == -1 else size for size in sizes)


def tile(node: Node) -> list[Layer]:
    """Repeat each axis by slicing a new axis before it with a stride of 0. Keras 3 upsamples with TILE."""
    source = operand(node, 0, MOVABLE)
    pairs = list(zip(setting(node, 1, "multiples", count=len(source.shape)), source.shape, strict=True))
    _copy_of(source, node, tuple(map(math.prod, pairs)))
    spread = replace(source.value, shape=tuple(size for _, extent in pairs for size in (1, extent)), data=None)
    repeat = Slice((0, 0) * len(pairs), (0, 1) * len(pairs), tuple(size for pair in pairs for size in pair))
    return [
        Layer(node.name, Reshape(), (source.value,), (spread,)),
        Layer(node.name, repeat, (spread,), (node.outputs[0].value,)),
    ]


def transpose(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    rank = len(source.shape)
    order = tuple(axis_of(number, rank) for number in setting(node, 1, "an order", count=rank))
    if len(set(order)) != rank:
        raise Malformed(f"has the order {list(order)}")
    _copy_of(source, node, tuple(source.shape[axis] for axis in order))
    return layer(node, Transpose(order), source)


def pad(node: Node) -> list[Layer]:
    """Source: micro/kernels/pad_common.cc."""
    source = operand(node, 0)
    amounts = setting(node, 1, "padding", count=2 * len(source.shape))
    if min(amounts, default=0) < 0:
        raise Malformed(f"has the padding {amounts}")
    _copy_of(source, node, tuple(map(sum, zip(amounts[::2], source.shape, amounts[1::2], strict=True))))
    value = source.value.zero_point
    if optional(node, 2):
        filler = operand(node, 2, [source.dtype])
        if filler.data is None or filler.data.size != 1:
            raise Unsupported("with a value that is not one constant")
        check_same_scale(filler, source)
        value = filler.data.item()
    return layer(node, Pad(tuple(amounts[::2]), value), source)


def concatenation(node: Node) -> list[Layer]:
    if node.options.get("FusedActivationFunction"):
        raise Unsupported("with a fused activation")
    output = result(node, MOVABLE)
    axis = axis_of(node.options.get("Axis", 0), len(output.shape))
    parts = [operand(node, at, [output.dtype], len(output.shape)) for at in range(len(node.inputs))]
    for part in parts:
        shaped(output, _with(part.shape, axis, sum(each.shape[axis] for each in parts)))
        if output.dtype != "uint8":  # Only LiteRT's uint8 kernel rescales.
            check_same_scale(part, output)
    return layer(node, Concatenate(axis), operand(node, 0, MOVABLE), *parts[1:])


def pack(node: Node) -> list[Layer]:
    first = operand(node, 0, MOVABLE)
    axis = axis_of(node.options.get("Axis", 0), len(first.shape) + 1)
    parts = [operand(node, at, [first.dtype]) for at in range(len(node.inputs))]
    for part in parts:
        _copy_of(part, node, (*part.shape[:axis], len(parts), *part.shape[axis:]))
    return layer(node, Concatenate(axis), *parts)


def unpack(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    axis = axis_of(node.options.get("Axis", 0), len(source.shape))
    return _parts(node, source, axis, [1] * len(node.outputs), keeps_axis=False)


def split(node: Node) -> list[Layer]:
    source = operand(node, 1, MOVABLE)
    axis = axis_of(setting(node, 0, "an axis", count=1)[0], len(source.shape))
    return _parts(node, source, axis, [source.shape[axis] // len(node.outputs) for _ in node.outputs])


def split_v(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    return _parts(node, source, *split_sizes(node, source.shape))


def split_sizes(node: Node, shape: Shape) -> tuple[int, list[int]]:
    """Return the axis that a SPLIT_V cuts, and the size of each part. In the file, -1 stands for the remainder."""
    axis = axis_of(setting(node, 2, "an axis", count=1)[0], len(shape))
    sizes = setting(node, 1, "sizes", count=len(node.outputs))
    return axis, [shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]


def _parts(node: Node, source: Tensor, axis: int, sizes: Sequence[int], *, keeps_axis: bool = True) -> list[Layer]:
    if sum(sizes) != source.shape[axis] or min(sizes) < 0:
        raise Malformed(f"cannot cut {source.shape[axis]} elements into {list(sizes)}")
    rank, layers = len(source.shape), []
    for output, size, end in zip(node.outputs, sizes, accumulate(sizes), strict=True):
        count = _with(source.shape, axis, size)
        shaped(checked(output, "output", [source.dtype]), count if keeps_axis else count[:axis] + count[axis + 1 :])
        check_same_scale(source, output)
        part = Slice(_with((0,) * rank, axis, end - size), (1,) * rank, count)
        layers.append(Layer(node.name, part, (source.value,), (output.value,)))
    return layers


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def slice_(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    return _sliced(node, source, *slice_ranges(node, source.shape))


def strided_slice(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    return _sliced(node, source, *strided_ranges(node, source.shape))


def _sliced(node: Node, source: Tensor, ranges: Sequence[range], shape: Shape) -> list[Layer]:
    _copy_of(source, node, shape)
    part = Slice(tuple(r.start for r in ranges), tuple(r.step for r in ranges), tuple(map(len, ranges)))
    return layer(node, part, source)


def slice_ranges(node: Node, shape: Shape) -> tuple[list[range], Shape]:
    """What a SLICE takes along each axis, and the shape that it gives."""
    starts, sizes = setting(node, 1, "a start", len(shape)), setting(node, 2, "a size", len(shape))
    ranges = [range(at, n if size == -1 else at + size) for at, size, n in zip(starts, sizes, shape, strict=True)]
    if not all(0 <= taken.start <= taken.stop <= n for taken, n in zip(ranges, shape, strict=True)):
        raise Malformed(f"cannot take {sizes} from {starts} of {list(shape)}")
    return ranges, tuple(map(len, ranges))


def strided_ranges(node: Node, shape: Shape) -> tuple[list[range], Shape]:
    """What a STRIDED_SLICE takes along each axis, and the shape that it gives.

    Source: kernels/internal/strided_slice_logic.h, whose rules for the bounds are those of a Python slice.
    """
    starts = setting(node, 1, "a start")
    stops, steps = setting(node, 2, "an end", len(starts)), setting(node, 3, "strides", len(starts))
    if node.options.get("Offset"):
        raise Unsupported("with an end that counts from the start")

    def marked(mask: str) -> list[int]:
        return [at for at in range(len(starts)) if node.options.get(f"{mask}Mask", 0) >> at & 1]

    skipped = len(shape) - len(starts) + len({*marked("NewAxis"), *marked("Ellipsis")})
    if 0 in steps or skipped < 0 or len(marked("Ellipsis")) > 1:
        raise Malformed(f"has strides {steps} and masks that do not suit {list(shape)}")
    axes, ranges, sizes = [range(size) for size in shape], list[range](), list[int]()

    def take_whole(count: int) -> None:
        for axis in axes[len(ranges) :][:count]:
            ranges.append(axis)
            sizes.append(len(axis))

    for at, step in enumerate(steps):
        start, stop = None if at in marked("Begin") else starts[at], None if at in marked("End") else stops[at]
        if at in marked("Ellipsis"):
            take_whole(skipped)
        elif at in marked("NewAxis"):
            sizes.append(1)
        elif at in marked("ShrinkAxis"):
            if step < 0:
                raise Unsupported("with a negative stride along an axis that it drops")
            axis = axes[len(ranges)]
            if not -len(axis) <= (start or 0) < len(axis):
                raise Malformed(f"takes element {start} of {len(axis)}")
            ranges.append(axis[start:][:1])
        else:
            ranges.append(axes[len(ranges)][start:stop:step])
            sizes.append(len(ranges[-1]))
    take_whole(len(shape))
    return ranges, tuple(sizes)


def resize_nearest(node: Node) -> list[Layer]:
    source, sizes = _resized(node)
    corners, centres = bool(node.options.get("AlignCorners")), bool(node.options.get("HalfPixelCenters"))
    return layer(node, ResizeNearest(*(nearest_pixels(*size, corners, centres) for size in sizes)), source)


def nearest_pixels(before: int, after: int, align_corners: bool, half_pixel_centers: bool) -> tuple[int, ...]:
    """Source: GetNearestNeighbor in kernels/internal/reference/resize_nearest_neighbor.h, in single precision."""
    ends = int(align_corners and after > 1)
    step = np.float32(before - ends) / np.float32(after - ends)
    positions = (np.arange(after, dtype=np.float32) + np.float32(half_pixel_centers / 2)) * step
    return tuple(min(math.floor(position + align_corners / 2), before - 1) for position in positions.tolist())


def resize_bilinear(node: Node) -> list[Layer]:
    """Source: ResizeBilinearInteger in kernels/internal/reference/resize_bilinear.h."""
    source, sizes = _resized(node)
    corners, centres = node.options.get("AlignCorners"), node.options.get("HalfPixelCenters")
    if corners and centres:
        raise Unsupported("with both align_corners and half_pixel_centers")

    def positions(before: int, after: int) -> tuple[int, ...]:
        ends = int(bool(corners) and after > 1)
        step = (1024 * (before - ends) + (after - ends) // 2) // (after - ends)
        return tuple(at * step + (step // 2 - 512 if centres else 0) for at in range(after))

    return layer(node, ResizeBilinear(*(positions(*size) for size in sizes)), source)


def _resized(node: Node) -> tuple[Tensor, list[tuple[int, int]]]:
    """Return the image, then its height and its width, each as a pair of old and new."""
    source, size = operand(node, 0, rank=4), setting(node, 1, "a size", count=2)
    _copy_of(source, node, (source.shape[0], *size, source.shape[3]))
    return source, list(zip(source.shape[1:3], size, strict=True))
