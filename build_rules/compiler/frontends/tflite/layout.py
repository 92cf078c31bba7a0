"""TFLite operators that reshape, pad, join or split a tensor.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    MOVABLE,
    axis_of,
    check_copy,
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
    Shape,
    Slice,
    Transpose,
)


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
    check_copy(source, node, tuple(map(math.prod, pairs)))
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
    check_copy(source, node, tuple(source.shape[axis] for axis in order))
    return layer(node, Transpose(order), source)


def pad(node: Node) -> list[Layer]:
    """Source: micro/kernels/pad_common.cc."""
    source = operand(node, 0)
    amounts = setting(node, 1, "padding", count=2 * len(source.shape))
    if min(amounts, default=0) < 0:
        raise Malformed(f"has the padding {amounts}")
    check_copy(source, node, tuple(map(sum, zip(amounts[::2], source.shape, amounts[1::2], strict=True))))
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
        check_copy(part, node, (*part.shape[:axis], len(parts), *part.shape[axis:]))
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
