"""The kernel of each operator."""

from collections.abc import Callable
from typing import Any

from build_rules.compiler import graph
from build_rules.compiler.graph import Layer
from build_rules.compiler.kernels import (
    bilinear,
    conv,
    copies,
    elementwise,
    imported,
    lstm,
    pool,
    reductions,
    softmax,
    transpose_conv,
)
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.project.schema import Preference

# Each takes the operator, its layer and the instruction set.
_KERNELS: dict[type, Callable[[Any, Layer, str], Kernel]] = {
    graph.Add: elementwise.add,
    graph.ArgExtreme: reductions.arg_extreme,
    graph.Concatenate: copies.concatenate,
    graph.Convert: elementwise.convert,
    graph.Copy: copies.copy,
    graph.Extreme: elementwise.extreme,
    graph.Imported: imported.imported,
    graph.Lookup: elementwise.lookup,
    graph.LstmCell: lstm.lstm_cell,
    graph.Multiply: elementwise.multiply,
    graph.Pad: copies.pad,
    graph.Pool: pool.pool,
    graph.Prelu: elementwise.prelu,
    graph.Reduce: reductions.reduce,
    graph.ResizeBilinear: bilinear.resize_bilinear,
    graph.ResizeNearest: copies.resize_nearest,
    graph.Slice: copies.slice_,
    graph.Softmax: softmax.softmax,
    graph.Subtract: elementwise.subtract,
    graph.Transpose: copies.transpose,
    graph.TransposeConv: transpose_conv.transpose_conv,
}


def tilings_for(layer: Layer, isa: str, prefer: Preference = "speed") -> list[Tiling]:
    """The choices for a layer's schedule, with the default first. Most operators have none."""
    if isinstance(layer.operator, graph.TransposeConv):
        return transpose_conv.tilings(layer.operator, layer, isa, prefer)
    return (
        conv.tilings(layer, isa, prefer) if isinstance(layer.operator, graph.Conv | graph.Dense | graph.Fused) else []
    )


def kernel_for(layer: Layer, isa: str, tiling: Tiling | None = None) -> Kernel:
    tiling = tiling or next(iter(tilings_for(layer, isa)), None)
    if tiling and isinstance(layer.operator, graph.TransposeConv):
        return transpose_conv.banded(layer.operator, layer, isa, tiling)
    if tiling:
        return conv.kernel(layer, isa, tiling)
    return _KERNELS[type(layer.operator)](layer.operator, layer, isa)
