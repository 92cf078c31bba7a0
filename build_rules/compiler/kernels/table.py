"""The table of kernels: which function builds each operator, for which dtypes.

To add an operator, define it in graph/, write its kernel in this package, and list the kernel in KERNELS.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from build_rules.base.dotted import load
from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler import graph
from build_rules.compiler.graph import QUANTISED, Layer, Operator
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels import (
    bilinear,
    blocks,
    conv,
    copies,
    detect,
    elementwise,
    imported,
    lstm,
    matmul,
    pool,
    reductions,
    sequences,
    series,
    signals,
    softmax,
    transpose_conv,
    trees,
)
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.rows import buffers
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.model.c_interface.model_files import C_TYPES
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class KernelSpec:
    operator: type[Operator]
    inputs: Collection[str]  # Every input must have one of these dtypes.
    outputs: Collection[str]  # Likewise every output.
    # Takes the operator, its layer and the Isa. If `tilings` offers any, the chosen one is a fourth argument.
    build: Callable[..., Kernel]
    tilings: Callable[[Any, Layer, Isa, Preference], list[Tiling]] | None = None  # The candidates, default first.

    def takes(self, layer: Layer) -> bool:
        sides = (layer.inputs, self.inputs), (layer.outputs, self.outputs)
        return isinstance(layer.operator, self.operator) and all(x.dtype in ok for side, ok in sides for x in side)


_BYTES, _FLOAT, _ANY = ("int8", "uint8"), ("float32",), tuple(C_TYPES)
_INT8, _INT16, _SIGNED = ("int8",), ("int16",), ("int8", "int16")

KERNELS: tuple[KernelSpec, ...] = (
    KernelSpec(graph.Absolute, _INT16, _INT16, series.each_element),
    KernelSpec(graph.Add, QUANTISED, QUANTISED, elementwise.add),
    KernelSpec(graph.AddMany, _INT8, _INT8, elementwise.add_many),
    KernelSpec(graph.ArgExtreme, QUANTISED, ("int32", "int64"), reductions.arg_extreme),
    KernelSpec(graph.BatchToSpace, _ANY, _ANY, blocks.batch_to_space),
    KernelSpec(graph.Compare, _BYTES, ("bool",), elementwise.compare),
    KernelSpec(graph.Concatenate, _ANY, _ANY, copies.concatenate),
    KernelSpec(graph.Conv, QUANTISED, QUANTISED, conv.kernel, conv.tilings),
    KernelSpec(graph.Conv, _FLOAT, _FLOAT, conv.kernel, conv.tilings),
    KernelSpec(graph.Convert, QUANTISED, (*QUANTISED, "int32", "float32"), elementwise.convert),
    KernelSpec(graph.Convert, ("int32", "float32"), QUANTISED, elementwise.convert),
    KernelSpec(graph.Copy, _ANY, _ANY, copies.copy),
    KernelSpec(graph.Curve, _INT16, _SIGNED, series.each_element),
    KernelSpec(graph.Dense, QUANTISED, QUANTISED, conv.kernel, conv.tilings),
    KernelSpec(graph.Dense, _FLOAT, _FLOAT, conv.kernel, conv.tilings),
    KernelSpec(graph.Detect, _FLOAT, _FLOAT, detect.detect),
    KernelSpec(graph.Divide, _INT8, _INT8, elementwise.divide),
    KernelSpec(graph.Extreme, QUANTISED, QUANTISED, elementwise.extreme),
    KernelSpec(graph.Fused, QUANTISED, QUANTISED, conv.kernel, conv.tilings),
    KernelSpec(graph.Imported, _ANY, _ANY, imported.imported),
    KernelSpec(graph.Interpolate, _INT16, _INT16, series.each_element),
    KernelSpec(graph.InverseRoot, _SIGNED, _SIGNED, series.each_element),
    KernelSpec(graph.LogSoftmax, _INT8, _INT8, softmax.log_softmax),
    KernelSpec(graph.Lookup, _BYTES, _ANY, elementwise.lookup),
    KernelSpec(graph.LstmCell, _INT16, _SIGNED, lstm.lstm_cell),
    KernelSpec(graph.MatMul, _SIGNED, _SIGNED, matmul.matmul),
    KernelSpec(graph.Multiply, QUANTISED, QUANTISED, elementwise.multiply),
    KernelSpec(graph.Normalise, _INT8, _INT8, softmax.normalise),
    KernelSpec(graph.Pad, QUANTISED, QUANTISED, copies.pad),
    KernelSpec(graph.Pool, QUANTISED, QUANTISED, pool.pool),
    KernelSpec(graph.PoolRows, QUANTISED, (*QUANTISED, "int32"), buffers.pool_rows),
    KernelSpec(graph.Prelu, QUANTISED, QUANTISED, elementwise.prelu),
    KernelSpec(graph.Product, _SIGNED, _SIGNED, sequences.product),
    KernelSpec(graph.Rectify, _INT16, _SIGNED, series.each_element),
    KernelSpec(graph.Reduce, QUANTISED, QUANTISED, reductions.reduce),
    KernelSpec(graph.ResizeBilinear, _SIGNED, _SIGNED, bilinear.resize_bilinear),
    KernelSpec(graph.ResizeNearest, _ANY, _ANY, copies.resize_nearest),
    KernelSpec(graph.RunningSum, _INT8, _INT8, sequences.running_sum),
    KernelSpec(graph.SCurve, _INT16, _INT16, series.each_element),
    KernelSpec(graph.Series, _SIGNED, _SIGNED, series.each_element),
    KernelSpec(graph.Signal, _ANY, _ANY, signals.signal),
    KernelSpec(graph.Slice, _ANY, _ANY, copies.slice_),
    KernelSpec(graph.Slide, _ANY, _ANY, buffers.slide),
    KernelSpec(graph.Softmax, QUANTISED, QUANTISED, softmax.softmax),
    KernelSpec(graph.SpaceToBatch, _ANY, _ANY, blocks.space_to_batch),
    KernelSpec(graph.Spectrum, ("float32", "int32"), _FLOAT, signals.spectrum),
    KernelSpec(graph.SquaredDifference, _SIGNED, _SIGNED, elementwise.squared_difference),
    KernelSpec(graph.Subtract, QUANTISED, QUANTISED, elementwise.subtract),
    KernelSpec(graph.TimeFilter, _SIGNED, _SIGNED, sequences.time_filter),
    KernelSpec(graph.TimeFilter, _FLOAT, _FLOAT, sequences.time_filter),
    KernelSpec(graph.TopK, _ANY, _ANY, sequences.top_k),
    KernelSpec(graph.Transpose, _ANY, _ANY, copies.transpose),
    KernelSpec(graph.TransposeConv, QUANTISED, QUANTISED, transpose_conv.kernel, transpose_conv.tilings),
    KernelSpec(graph.Trees, _FLOAT, _FLOAT, trees.trees),
    KernelSpec(graph.Update, _ANY, _ANY, copies.update),
)


def spec_for(layer: Layer) -> KernelSpec:
    """The first entry that takes the layer. If there is none, the layer is refused by name."""
    if spec := next((spec for spec in KERNELS if spec.takes(layer)), None):
        return spec
    kind = layer.operator.name if isinstance(layer.operator, graph.Imported) else type(layer.operator).__name__
    sources, results = (", ".join(value.dtype for value in side) for side in (layer.inputs, layer.outputs))
    raise EdgeError(
        f'the layer "{printable(layer.name)}" needs {kind} from {sources} to {results}, and no kernel computes that',
        fix="export the model in int8 or float32, with only the operators in doit-edge's docs/operators.md",
    )


def _spec_on(isa: Isa, layer: Layer) -> KernelSpec:
    portable = spec_for(layer)
    return (load(isa.kernels)(layer) if isa.kernels else None) or portable


def tilings_for(layer: Layer, isa: Isa, prefer: Preference = "speed") -> list[Tiling]:
    """The candidates for a layer's schedule, with the default first. Most operators have none."""
    spec = _spec_on(isa, layer)
    return spec.tilings(layer.operator, layer, isa, prefer) if spec.tilings else []


def kernel_for(layer: Layer, isa: Isa, tiling: Tiling | None) -> Kernel:
    """`tiling` is one of the layer's candidates, or None if it has none."""
    return _spec_on(isa, layer).build(layer.operator, layer, isa, *([tiling] if tiling else []))
