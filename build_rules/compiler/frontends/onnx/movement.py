"""The operators of a quantised ONNX model that only move elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder, Lazy
from build_rules.compiler.frontends.onnx.grids import Grid, next_grid, overwrites
from build_rules.compiler.frontends.onnx.layout import Order
from build_rules.compiler.frontends.onnx.model import Node, Tensor
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Concatenate, Operator, Pad, Shape, Slice, Value

_MOST_PIECES = 16  # Each is a layer of its own.


def reshape(builder: Builder, node: Node) -> None:
    lazy = builder.read(node.source)
    if node.operator == "Dropout" and node.setting("training_mode", 2, False):
        raise Unsupported("in training mode")
    if any(map(builder.model.is_used, node.outputs[1:])):
        raise Unsupported("that gives a mask")
    if node.result.elements != node.source.elements:
        raise Malformed(f"cannot take {list(node.source.shape)} to {list(node.result.shape)}")
    builder.lazy[node.result] = replace(lazy, offsets=lazy.offsets.reshape(node.result.shape))


def transpose(builder: Builder, node: Node) -> None:
    order = tuple(node.attributes.get("perm", reversed(range(node.source.rank))))
    builder.lazy[node.result] = builder.transposed(builder.read(node.source), order)


def shuffle_blocks(builder: Builder, node: Node) -> None:
    """DepthToSpace and SpaceToDepth, by the reshapes and transpositions with which ONNX defines them."""
    (n, c, h, w), block = node.source.shape, node.attributes["blocksize"]
    is_crd = node.attributes.get("mode") == "CRD"
    if node.operator == "SpaceToDepth":
        shape, order = (
            (n, c, h // block, block, w // block, block),
            (0, 1, 3, 5, 2, 4) if is_crd else (0, 3, 5, 1, 2, 4),
        )
    elif is_crd:
        shape, order = (n, c // block**2, block, block, h, w), (0, 1, 4, 2, 5, 3)
    else:
        shape, order = (n, block, block, c // block**2, h, w), (0, 3, 4, 1, 5, 2)
    if node.result.elements != node.source.elements:
        raise Malformed(f"cannot divide {list(node.source.shape)} into blocks of {block}")
    lazy = builder.transposed(builder.read(node.source), order, shape)
    builder.lazy[node.result] = replace(lazy, offsets=lazy.offsets.reshape(node.result.shape))


def copy(builder: Builder, node: Node, operator: Operator, lazy: Lazy, order: Order, seen: Shape, shape: Shape) -> Lazy:
    """Add a layer that copies some elements of a tensor, reshaped to `seen`. The result keeps the tensor's table."""
    lazy = builder.applied(lazy)
    source = builder.arranged(lazy, order, seen)
    result = builder.emit(node.name, operator, [source], replace(source, shape=layout.permuted(shape, order)))
    return replace(lazy, storage=result, offsets=layout.offsets_of(shape, order))


def _sliced(builder: Builder, node: Node, lazy: Lazy, picks: dict[int, range]) -> Lazy:
    shape = lazy.offsets.shape
    ranges = [picks.get(axis, range(extent)) for axis, extent in enumerate(shape)]
    if ranges == [range(extent) for extent in shape]:
        return lazy
    order = layout.cheapest_order(lazy.offsets)
    starts, steps, counts = zip(*((each.start, each.step, len(each)) for each in ranges), strict=True)
    operator = Slice(*(layout.permuted(numbers, order) for numbers in (starts, steps, counts)))
    return copy(builder, node, operator, lazy, order, shape, counts)


def slice_(builder: Builder, node: Node) -> None:
    starts, ends = node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    picks = {}
    for axis, start, end, step in np.array([axes, starts, ends, steps], np.int64).T.tolist():
        extent = node.source.shape[axis]
        # ONNX clamps as Python does, except that a start before the first element is the first in either direction.
        picks[axis % node.source.rank] = range(extent)[max(start, -extent) : end : step]
    builder.lazy[node.result] = _sliced(builder, node, builder.read(node.source), picks)


def split(builder: Builder, node: Node) -> None:
    axis, start = node.axis(0), 0
    for part in node.outputs:
        pick = range(start, start := start + part.shape[axis])
        if builder.model.is_used(part):
            builder.lazy[part] = _sliced(builder, node, builder.read(node.source), {axis: pick})


def gather(builder: Builder, node: Node) -> None:
    axis, indices = node.axis(0), node.operand(1).data
    if indices is None or len(_runs(picks := (indices.ravel() % node.source.shape[axis]).tolist())) > _MOST_PIECES:
        select(builder, node)
        return
    lazy = _taken(builder, node, builder.read(node.source), axis, picks)
    builder.lazy[node.result] = replace(lazy, offsets=lazy.offsets.reshape(node.result.shape))


def select(builder: Builder, node: Node) -> None:
    """Any operator that picks elements of its first input. The result keeps that input's table."""
    lazy = builder.applied(builder.read(node.source))
    stored = builder.arranged(lazy, layout.in_file_order(node.source.rank))
    builder.lazy[node.result] = _on_bytes(builder, node, lazy, {0: stored})


def scatter(builder: Builder, node: Node) -> None:
    if not overwrites(node):
        raise Unsupported("with a reduction")
    grid, parts = common_grid(builder, node, (node.source, node.operand(2))), {}
    for at, tensor in ((0, node.source), (2, node.operand(2))):
        parts[at] = builder.operand(read_for(builder, tensor, grid), layout.in_file_order(tensor.rank), grid=grid)
    builder.lazy[node.result] = _on_bytes(builder, node, Lazy.of(parts[0], np.empty(0), grid), parts)


def _on_bytes(builder: Builder, node: Node, like: Lazy, stored: dict[int, Value]) -> Lazy:
    """Let TVM move the `stored` integers, which replace the inputs at those positions."""
    from build_rules.compiler.frontends.onnx.plain import imported

    inputs, result = list(node.inputs), Tensor("", stored[0].dtype, node.result.shape)
    values = {}
    for at, value in stored.items():
        inputs[at] = tensor = Tensor("", value.dtype, value.shape)
        values[tensor] = value
    moved = replace(node, inputs=tuple(inputs), outputs=(result,))
    values |= {tensor: builder.export(tensor) for tensor in moved.variables if tensor not in values}
    try:
        graph = imported([moved], values, [result])
    except EdgeError:
        raise Unsupported("on bytes") from None
    builder.layers += graph.layers
    storage = builder.view(graph.outputs[0], replace(stored[0], shape=result.shape, data=None))
    return replace(like, storage=storage, offsets=layout.offsets_of(result.shape, layout.in_file_order(result.rank)))


def _runs(indices: Sequence[int]) -> list[range]:
    """Divide a list into runs with even steps."""
    runs: list[range] = []
    for index in indices:
        step = runs and (runs[-1].step if len(runs[-1]) > 1 else index - runs[-1][0])
        if step and runs[-1][-1] + step == index:
            runs[-1] = range(runs[-1].start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    return runs


def _taken(builder: Builder, node: Node, lazy: Lazy, axis: int, indices: Sequence[int]) -> Lazy:
    """Take any elements along an axis, by concatenating slices."""
    if len(runs := _runs(indices)) > _MOST_PIECES:
        raise Unsupported(f"that takes more than {_MOST_PIECES} slices")
    lazy = builder.applied(lazy)
    pieces = {run: _sliced(builder, node, lazy, {axis: run}) for run in dict.fromkeys(runs)}
    if len(runs) == 1:
        return pieces[runs[0]]
    order = layout.cheapest_order(lazy.offsets)
    shape = (*lazy.offsets.shape[:axis], len(indices), *lazy.offsets.shape[axis + 1 :])
    parts = [builder.arranged(pieces[run], order) for run in runs]
    whole = replace(parts[0], shape=layout.permuted(shape, order))
    builder.emit(node.name, Concatenate(order.index(axis)), parts, whole)
    return replace(lazy, storage=whole, offsets=layout.offsets_of(shape, order))


def read_for(builder: Builder, tensor: Tensor, grid: Grid) -> Lazy:
    """Read an operand that will be rounded to `grid`. A float constant is rounded now."""
    if tensor.data is None:
        return builder.read(tensor)
    offsets = layout.offsets_of(tensor.shape, layout.in_file_order(tensor.rank))
    return Lazy.of(grid.value(tensor.shape, grid.codes(tensor.data)), offsets, grid)


def common_grid(builder: Builder, node: Node, sources: Sequence[Tensor | None]) -> Grid:
    """Choose the grid of a result that copies `sources`: its QuantizeLinear's, or else one that fits them all."""
    if node.result.dtype == "float32" and (grid := next_grid(builder.model, node.result)):
        return grid
    lazy = [builder.read(tensor) for tensor in sources if tensor and tensor.data is None]
    given = [tensor.data for tensor in sources if tensor and tensor.data is not None]
    if not lazy or not all(map(lazy[0].grid.holds, (*given, *(each.meanings for each in lazy)))):
        raise Unsupported("whose result is not quantised")
    return lazy[0].grid


def concat(builder: Builder, node: Node) -> None:
    grid = common_grid(builder, node, node.inputs)
    parts = [read_for(builder, tensor, grid) for tensor in node.inputs if tensor and tensor.elements]
    order = layout.cheapest_order(max(parts, key=lambda part: (part.storage.data is None, part.offsets.size)).offsets)
    values = [builder.operand(part, order, grid=grid) for part in parts]
    builder.compute(node, Concatenate(order.index(node.axis(0))), values, order, grid)


def pad(builder: Builder, node: Node) -> None:
    rank, mode = node.source.rank, node.attributes.get("mode", "constant")
    widths = np.zeros((2, rank), int)
    widths[:, node.setting("axes", 3, list(range(rank)))] = np.reshape(node.setting("pads", 1), (2, -1))
    cuts = enumerate(zip(node.source.shape, *np.maximum(-widths, 0).tolist(), strict=True))
    kept = {axis: range(first, extent - last) for axis, (extent, first, last) in cuts}
    if not all(kept.values()):
        raise Unsupported("that cuts away its whole input")
    lazy = _sliced(builder, node, builder.read(node.source), kept)
    before, after = np.maximum(widths, 0).tolist()

    if mode == "constant" and any(before + after):
        value = np.asarray(node.setting("value", 2, 0), np.float32).reshape(-1)[:1]
        grid = common_grid(builder, node, (node.source, Tensor("", "float32", (1,), value)))
        order = layout.cheapest_order(lazy.offsets)
        operator = Pad(layout.permuted(before, order), int(grid.codes(value)[0]))
        builder.compute(node, operator, [builder.operand(lazy, order, grid=grid)], order, grid)
        return
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f'in the mode "{mode}"')
    for axis, extent in enumerate(lazy.offsets.shape):
        lazy = _taken(builder, node, lazy, axis, np.pad(np.arange(extent), (before[axis], after[axis]), mode).tolist())
    builder.lazy[node.result] = lazy
