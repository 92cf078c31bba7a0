"""Resize in a quantised ONNX model. Source of the formulas: Resize in ONNX's Operators.md."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.movement import copy
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, ResizeBilinear, ResizeNearest

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
}


def resize(builder: Builder, node: Node) -> None:
    mode, rank = node.attributes.get("mode", "nearest"), node.source.rank
    if mode not in ("nearest", "linear") or node.attributes.get("antialias"):
        raise Unsupported("with antialiasing" if node.attributes.get("antialias") else f'in the mode "{mode}"')
    scales = scales_of(node)
    changed = [axis for axis in range(rank) if scales[axis] != 1]
    if len(changed) > 2:
        raise Unsupported("along more than two axes")
    lazy = builder.read(node.source)
    if not changed:
        builder.lazy[node.result] = lazy
        return

    # The kernels see four axes: whatever lies before the rows, the rows, the columns, and whatever lies after them.
    order = layout.cheapest_order(lazy.offsets)
    first = min(map(order.index, changed))
    order = (*order[:first], *sorted(order[first:], key=lambda axis: axis not in changed))
    before, after = (layout.permuted(tensor.shape, order) for tensor in (node.source, node.result))
    lead, row = int(np.prod(before[:first])), (1,) * (2 - len(changed))
    trail = int(np.prod(before[first + len(changed) :]))
    seen, shape = ((lead, *row, *extents[first : first + len(changed)], trail) for extents in (before, after))
    axes = order[first : first + len(changed)]
    lazy, as_seen = builder.transposed(lazy, order), (0, 1, 2, 3)

    if mode == "nearest":
        *_, rows, columns = [(0,), *(tuple(nearest(node, axis).tolist()) for axis in axes)]
        result = copy(builder, node, ResizeNearest(rows, columns), lazy, as_seen, seen, shape)
    else:
        fine = (np.rint(positions(node, axis) * 1024).astype(int).tolist() for axis in axes)
        *_, rows, columns = [(0,), *map(tuple, fine)]
        if not lazy.is_on_grid:
            raise Unsupported("whose input is not quantised")
        result = copy(builder, node, ResizeBilinear(rows, columns), lazy, as_seen, seen, shape)
    builder.lazy[node.result] = replace(result, offsets=layout.offsets_of(node.result.shape, order))


def scales_of(node: Node) -> Array:
    if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("with a keep_aspect_ratio_policy")
    scales = np.array(node.result.shape, np.float32) / np.array(node.source.shape, np.float32)
    given = np.ravel(node.setting("scales", 2 if node.opset >= 11 else 1, ()))
    if len(given):
        scales[node.attributes.get("axes", slice(None))] = given
    return scales


def positions(node: Node, axis: int) -> Array:
    """Return each output element's position in the input. Computing in float32 breaks ties as onnxruntime does."""
    old, new, scale = node.source.shape[axis], node.result.shape[axis], scales_of(node)[axis]
    steps = np.arange(new, dtype=np.float32)
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 11 else "asymmetric")
    centred = (steps + 0.5) / scale - 0.5
    found = {
        "align_corners": steps * (old - 1) / max(new - 1, 1),
        "asymmetric": steps / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred if new > 1 else steps,
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
    }
    if mode not in found:
        raise Unsupported(f'with the coordinates "{mode}"')
    return np.asarray(np.clip(found[mode], 0, old - 1))


def nearest(node: Node, axis: int) -> Array:
    before_11 = "floor" if scales_of(node)[axis] >= 1 else "ceil"
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else before_11)
    if rounding not in _ROUNDINGS:
        raise Unsupported(f'with the nearest_mode "{rounding}"')
    return _ROUNDINGS[rounding](positions(node, axis)).astype(int)
