"""Resize in a quantised ONNX model."""

from dataclasses import replace

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.grids import Grid, next_grid
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.movement import copy
from build_rules.compiler.frontends.onnx.sampling import nearest, positions, scales_of
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import ResizeBilinear, ResizeNearest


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
        wanted = next_grid(builder.model, node.result)
        if wanted and (lazy.grid.dtype, wanted.dtype) == ("int8", "int16"):  # The kernel rounds to its input's grid.
            lazy = builder.rounded(lazy, Grid(lazy.grid.scale / 128, 0, "int16"))
        result = copy(builder, node, ResizeBilinear(rows, columns), lazy, as_seen, seen, shape)
    builder.lazy[node.result] = replace(result, offsets=layout.offsets_of(node.result.shape, order))
