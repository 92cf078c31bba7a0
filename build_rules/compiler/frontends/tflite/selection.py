"""TFLite operators that pick or rearrange stored integers. TVM computes most of them, as it does for floats."""

import math
from dataclasses import replace

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import check_same_scale, operand, result, setting
from build_rules.compiler.graph import BatchToSpace, Layer, Reshape, Shape, SpaceToBatch

_Pair = tuple[int, int]


def moved(positions: tuple[int, ...], node: Node) -> None:
    """Check that the inputs at these positions are in the output's units, and leave the node to TVM."""
    for position in positions:
        source = operand(node, position)
        check_same_scale(source, result(node, [source.dtype]))


def space_to_batch(node: Node) -> list[Layer]:
    image, block, before, after = _blocks(node)
    batch, *size, depth = image
    padded = [sum(each) for each in zip(before, size, after, strict=True)]
    if any(length % step for length, step in zip(padded, block, strict=True)):
        raise Malformed(f"cannot cut {padded} into blocks of {list(block)}")
    shape = batch * math.prod(block), padded[0] // block[0], padded[1] // block[1], depth
    return _on_images(node, SpaceToBatch(block, before), image, shape)


def batch_to_space(node: Node) -> list[Layer]:
    image, block, before, after = _blocks(node)
    batch, *size, depth = image
    if batch % math.prod(block):
        raise Malformed(f"cannot join {batch} images into blocks of {list(block)}")
    kept = (size[axis] * block[axis] - before[axis] - after[axis] for axis in (0, 1))
    return _on_images(node, BatchToSpace(block, before), image, (batch // math.prod(block), *kept, depth))


def _blocks(node: Node) -> tuple[Shape, _Pair, _Pair, _Pair]:
    """The input as an image, the block, and the margins before and after. A sequence is an image of one row."""
    source, block = operand(node, 0), setting(node, 1, "a block's shape")
    if len(block) not in (1, 2) or len(source.shape) != len(block) + 2:
        raise Unsupported("on other than the rows and columns of an image, or the steps of a sequence")
    margins = setting(node, 2, "margins", 2 * len(block))
    if min(block) < 1 or min(margins) < 0:
        raise Malformed(f"has the block {block} and the margins {margins}")
    height, width = [1, *block][-2:]
    above, below, left, right = [0, 0, *margins][-4:]
    image = source.shape if len(block) == 2 else (source.shape[0], 1, *source.shape[1:])
    return image, (height, width), (above, left), (below, right)


def _on_images(node: Node, operator: SpaceToBatch | BatchToSpace, before: Shape, after: Shape) -> list[Layer]:
    source = operand(node, 0)
    output = result(node, [source.dtype], after if len(source.shape) == 4 else (after[0], *after[2:]))
    check_same_scale(source, output)
    x, y = replace(source.value, shape=before, data=None), replace(output.value, shape=after)
    return [
        Layer(node.name, Reshape(), (source.value,), (x,)),
        Layer(node.name, operator, (x,), (y,)),
        Layer(node.name, Reshape(), (y,), (output.value,)),
    ]
