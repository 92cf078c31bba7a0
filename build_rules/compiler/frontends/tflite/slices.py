"""SLICE and STRIDED_SLICE. Cited paths are under tensorflow/lite/ in tflite-micro."""

from collections.abc import Sequence

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    MOVABLE,
    check_copy,
    layer,
    operand,
    setting,
)
from build_rules.compiler.graph import (
    Layer,
    Shape,
    Slice,
)


def slice_(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    return _sliced(node, source, *slice_ranges(node, source.shape))


def strided_slice(node: Node) -> list[Layer]:
    source = operand(node, 0, MOVABLE)
    return _sliced(node, source, *strided_ranges(node, source.shape))


def _sliced(node: Node, source: Tensor, ranges: Sequence[range], shape: Shape) -> list[Layer]:
    check_copy(source, node, shape)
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
