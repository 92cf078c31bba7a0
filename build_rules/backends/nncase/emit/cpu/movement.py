"""Operators that move elements without changing them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from build_rules.backends.nncase.emit.loops import CpuLayer, Loop, loop
from build_rules.backends.nncase.emit.memory import Memory, View, dense
from build_rules.backends.nncase.emit.operands import FLOAT32, INT32, Operands
from build_rules.model.convert.kmodel.bytecode import Padding
from build_rules.model.convert.kmodel.container import require

_PAD_MODES = ("constant", "reflect", "symmetric", "edge")


def copied(operator: str, source: View, x: View, y: View) -> CpuLayer:
    """Return a layer that copies `x` to `y`. `x` is a view of `source` with the shape of `y`."""
    return CpuLayer(operator, source, y, (loop("copy", y.shape, x=x, y=y),))


def picked(memory: Memory, x: View, y: View, picks: Mapping[int, NDArray[np.integer]]) -> Loop:
    """Return a loop that copies the listed indexes of some axes of `x`. Each list becomes a table of offsets."""
    tables = {}
    for axis, indexes in picks.items():
        require(indexes.min() >= 0 and indexes.max() < x.shape[axis], "an index is out of range")
        tables[f"along_{axis}"] = memory.table((indexes * x.strides[axis]).astype(np.int32), axis, y.shape)
    first = x.sliced([range(1 if axis in picks else extent) for axis, extent in enumerate(x.shape)])
    made = loop("pick", y.shape, x=first, **tables, y=y)
    return replace(made, words={**made.words, "offset": " + ".join(made.words[name] for name in tables) or "0"})


def copy(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int) -> CpuLayer:
    x = take.tensor(dtype, shape, x_strides)
    return copied("copy", x, x, take.tensor(dtype, shape, y_strides))


def broadcast(take: Operands, dtype: int, x_shape: int, x_strides: int, y_shape: int, y_strides: int) -> CpuLayer:
    x = take.tensor(dtype, x_shape, x_strides)
    return copied("broadcast", x, x, take.tensor(dtype, y_shape, y_strides))


def transpose(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, order: int) -> CpuLayer:
    x = take.tensor(dtype, shape, x_strides)
    transposed = x.along(take.instruction.shape(order))
    return copied("transpose", x, transposed, take.view(dtype, transposed.shape, y_strides))


def strided_slice(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, *bounds: int) -> CpuLayer:
    x = take.tensor(dtype, shape, x_strides)
    begins, ends, steps = map(take.instruction.shape, bounds)
    require(len(begins) == len(ends) == len(steps) == len(x.shape) and all(steps), "a slice has faulty bounds")
    triples = zip(begins, ends, steps, x.shape, strict=True)
    part = x.sliced([range(begin, min(max(end, -1), extent), step) for begin, end, step, extent in triples])
    return copied("slice", x, part, take.view(dtype, part.shape, y_strides))


def gather(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    x_shape, y_shape, x_strides, y_strides, indexes_shape, axis = fields
    x, y = take.tensor(dtype, x_shape, x_strides), take.tensor(dtype, y_shape, y_strides)
    indexes = take.tensor(INT32, indexes_shape)
    take.supported_if(indexes.block.space == "WEIGHTS", "with indexes that are not constant")
    take.supported_if(y.is_dense, "into a part of another tensor")
    require(axis < len(x.shape), "an axis is out of range")
    listed = take.memory.read(indexes)
    flat = dense(y.block, y.dtype, (*x.shape[:axis], len(listed), *x.shape[axis + 1 :]))
    counted_from_start = np.where(listed < 0, listed + x.shape[axis], listed)
    return CpuLayer("gather", x, y, (picked(take.memory, x, flat, {axis: counted_from_start}),))


def pad(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, pads: int, variant: int) -> CpuLayer:
    x, paddings = take.tensor(dtype, shape, x_strides), take.instruction.paddings.get(pads, ())
    require(len(paddings) == len(x.shape) and all(each.interior >= 0 for each in paddings), "a padding is faulty")
    pairs = list(zip(x.shape, paddings, strict=True))
    y = take.view(dtype, tuple(size + p.before + p.after + (size - 1) * p.interior for size, p in pairs), y_strides)
    value = take.instruction.real() if dtype == FLOAT32 else take.instruction.integer()
    mode = take.choice(variant, _PAD_MODES)
    if mode == "constant":
        return CpuLayer("pad", x, y, tuple(_constant_pad(x, y, paddings, value)))
    take.supported_if(not any(each.interior for each in paddings), f"between elements in the mode {mode}")
    picks = {axis: _mirrored(size, p, mode) for axis, (size, p) in enumerate(pairs) if p.before or p.after}
    return CpuLayer("pad", x, y, (picked(take.memory, x, y, picks),))


def _constant_pad(x: View, y: View, paddings: Sequence[Padding], value: float) -> list[Loop]:
    """Fill the output with `value`, and then copy the part of the input that no negative padding crops."""
    kept, targets = [], []
    for size, extent, padding in zip(x.shape, y.shape, paddings, strict=True):
        step = padding.interior + 1
        first, stop = max(0, math.ceil(-padding.before / step)), min(size, math.ceil((extent - padding.before) / step))
        kept.append(range(first, stop))
        targets.append(range(padding.before + first * step, padding.before + stop * step, step))
    loops = [] if tuple(map(len, kept)) == y.shape else [loop("fill", y.shape, y=y, value=value)]
    if all(kept):
        loops.append(loop("copy", tuple(map(len, kept)), x=x.sliced(kept), y=y.sliced(targets)))
    return loops


def _mirrored(size: int, padding: Padding, mode: str) -> NDArray[np.integer]:
    at = np.arange(-padding.before, size + padding.after)
    if mode == "edge":
        return at.clip(0, size - 1)
    repeated = int(mode == "symmetric")
    return np.where(at < 0, -at - repeated, np.where(at >= size, 2 * size - 2 + repeated - at, at))
