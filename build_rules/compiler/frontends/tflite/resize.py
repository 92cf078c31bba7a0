"""TFLite operators that resize an image. Cited paths are under tensorflow/lite/ in tflite-micro."""

import math

import numpy as np

from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    check_copy,
    layer,
    operand,
    setting,
)
from build_rules.compiler.graph import (
    Layer,
    ResizeBilinear,
    ResizeNearest,
)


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
    check_copy(source, node, (source.shape[0], *size, source.shape[3]))
    return source, list(zip(source.shape[1:3], size, strict=True))
