"""Operators that only move elements. Where the layout allows it, they move a word at a time."""

import math
from contextlib import ExitStack
from itertools import accumulate

import numpy as np
from tvm import s_tir, te, tirx

from build_rules.compiler.graph import (
    Array,
    Concatenate,
    Copy,
    Layer,
    Pad,
    ResizeNearest,
    Slice,
    Transpose,
    Update,
    Value,
)
from build_rules.compiler.integers import clamp, limits, round_away
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.elementwise import by_byte
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.loops import compute, counters, unrolled
from build_rules.compiler.kernels.nest import Nest, buffer
from build_rules.compiler.kernels.strides import Run, extents, merged, offset, runs_of

_WORDS = {1: "uint8", 2: "int16", 4: "int32"}  # The dtype to copy with, by its size in bytes.


def _word(layer: Layer, *byte_counts: int) -> int:
    """The size of the widest word that divides all these lengths and offsets, and the layer's addresses."""
    return math.gcd(max(_WORDS), *byte_counts, *(value.alignment for value in (*layer.inputs, *layer.outputs)))


def copy(operator: Copy, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    if source.bytes < result.bytes:
        return _walk("fill", layer, [Run(result.elements, 0), Run(source.bytes, 1)])
    return _walk("copy", layer, [Run(source.bytes, 1)])


def slice_(operator: Slice, layer: Layer, isa: Isa) -> Kernel:
    (source,) = layer.inputs
    *axes, element = runs_of((*source.shape, source.element_bytes))
    runs = [Run(n, step * axis.stride) for n, step, axis in zip(operator.count, operator.step, axes, strict=True)]
    return _walk("slice", layer, [*runs, element], offset(axes, operator.start))


def transpose(operator: Transpose, layer: Layer, isa: Isa) -> Kernel:
    (source,) = layer.inputs
    *axes, element = runs_of((*source.shape, source.element_bytes))
    return _walk("transpose", layer, [*(axes[axis] for axis in operator.order), element])


def _walk(name: str, layer: Layer, byte_runs: list[Run], start: int = 0) -> Kernel:
    """A kernel that copies the bytes at `start` plus each offset of `byte_runs`, in order."""
    (source,), (*outer, last) = layer.inputs, merged(byte_runs)
    word = _word(layer, start, last.extent, *(run.stride for run in outer)) if last.stride == 1 else 1
    runs = merged([*(Run(extent, stride // word) for extent, stride in outer), Run(last.extent // word, last.stride)])
    x = te.placeholder((source.bytes // word,), _WORDS[word], "x")
    y = compute(extents(runs), lambda *axes: x[start // word + offset(runs, axes)], "y", counters(runs))
    return Kernel(name, unrolled([x, y]))


def pad(operator: Pad, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    # The axes after the last padded one form a block, which is all input or all padding.
    rank = max((axis + 1 for axis, size in enumerate(source.shape) if size != result.shape[axis]), default=0)
    block = math.prod(source.shape[rank:]) * source.element_bytes
    word = _word(layer, block)
    x = te.placeholder((*source.shape[:rank], block // word), _WORDS[word], "x")
    filler = tirx.const(int(np.full(word, operator.value, result.dtype).view(_WORDS[word])[0]), _WORDS[word])

    def element(*axes: Expr) -> Expr:
        position = [axis - before for axis, before in zip(axes[:rank], operator.before, strict=False)]
        inside = [tirx.all(at >= 0, at < size) for at, size in zip(position, source.shape, strict=False)]
        copied = x(*position, axes[-1])
        return tirx.if_then_else(tirx.all(*inside), copied, filler) if inside else copied

    shape = (*result.shape[:rank], block // word)
    return Kernel("pad", te.create_prim_func([x, compute(shape, element, "y", counters(shape))]))


def concatenate(operator: Concatenate, layer: Layer, isa: Isa) -> Kernel:
    (result,) = layer.outputs
    rows = math.prod(result.shape[: operator.axis])
    tables = {at: table for at, x in enumerate(layer.inputs) if (table := _rescaling(x, result)) is not None}
    word = 1 if tables else _word(layer, *(source.bytes // rows for source in layer.inputs))
    widths = [source.bytes // rows // word for source in layer.inputs]
    parts = [te.placeholder((rows, width), _WORDS[word], f"x{at}") for at, width in enumerate(widths)]
    lookups = {at: te.placeholder((256,), "uint8", f"table{at}") for at in tables}
    starts = [0, *accumulate(widths)]

    def element(row: Expr, i: Expr) -> Expr:
        def among(first: int, end: int) -> Expr:
            if end - first > 1:
                middle = (first + end) // 2
                return tirx.if_then_else(i < starts[middle], among(first, middle), among(middle, end))
            copied = parts[first](row, i - starts[first])
            return lookups[first](copied.astype("int32")) if first in lookups else copied

        return among(0, len(parts))

    y = te.compute((rows, starts[-1]), element, "y")
    schedule = s_tir.Schedule(te.create_prim_func([*parts, *lookups.values(), y]))
    if len(parts) > 1:  # Given one loop for each input, lowering removes all the branches.
        schedule.loop_partition(schedule.get_loops(schedule.get_sblock("y"))[-1], [*widths[:-1], None])
    return Kernel("concatenate", schedule.mod["main"], tuple(tables.values()))


def _rescaling(source: Value, result: Value) -> Array | None:
    """A table that rescales each byte of an input, or None if the input needs no rescaling.

    Source: ConcatenationWithScaling in kernels/internal/reference/concatenation.h, which works in single precision.
    """
    if source.has_units_of(result):
        return None
    factor = np.float32(source.scale) * (1 / np.float32(result.scale))
    steps = (np.arange(256, dtype=np.float32) + limits(source.dtype)[0]) * factor - source.zero_point * factor
    table = [clamp(round_away(step) + result.zero_point, limits(result.dtype)) for step in steps]
    return by_byte(np.array(table, result.dtype), source).view(np.uint8)


def resize_nearest(operator: ResizeNearest, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    pixel = source.shape[3] * source.element_bytes
    word = _word(layer, pixel)
    x = te.placeholder((*source.shape[:3], pixel // word), _WORDS[word], "x")
    rows = te.placeholder((len(operator.rows),), "int32", "rows")
    columns = te.placeholder((len(operator.columns),), "int32", "columns")
    y = te.compute((*result.shape[:3], pixel // word), lambda n, oy, ox, c: x[n, rows[oy], columns[ox], c], "y")
    tables = np.array(operator.rows, np.int32), np.array(operator.columns, np.int32)
    return Kernel("resize_nearest", unrolled([x, rows, columns, y]), tables)


def update(operator: Update, layer: Layer, isa: Isa) -> Kernel:
    """Source: ClampStartIndices and UpdateSlice in micro/kernels/dynamic_update_slice.cc."""
    (part, starts), (whole,) = layer.inputs, layer.outputs
    x, y = buffer("x", part.dtype, part.elements), buffer("y", whole.dtype, whole.elements)
    at, axes, nest = buffer("starts", starts.dtype, starts.elements), runs_of(whole.shape), Nest()
    room = [tirx.const(outer - inner, starts.dtype) for outer, inner in zip(whole.shape, part.shape, strict=True)]
    clamped = [tirx.max(tirx.min(at[axis], room[axis]), 0).astype("int32") for axis in range(starts.elements)]
    first = offset(axes[: starts.elements], clamped)
    runs = merged(Run(extent, axis.stride) for extent, axis in zip(part.shape, axes, strict=True))
    with ExitStack() as loops:
        indices = [loops.enter_context(nest.loop(*each)) for each in zip(counters(runs), extents(runs), strict=True)]
        nest.store(y, first + offset(runs, indices), x[offset(runs_of(extents(runs)), indices)])
    return Kernel("update", nest.function([x, at, y]))
