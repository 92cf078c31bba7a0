"""The table of kernels: which function builds each operator, for which dtypes.

To add an operator, define it in graph.py, write its kernel in this package, and list the kernel in KERNELS.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler import graph
from build_rules.compiler.graph import Layer, Operator
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels import (
    bilinear,
    conv,
    copies,
    elementwise,
    imported,
    lstm,
    matmul,
    pool,
    reductions,
    softmax,
    transpose_conv,
    trees,
)
from build_rules.compiler.kernels.kernel import Kernel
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

KERNELS: tuple[KernelSpec, ...] = (
    KernelSpec(graph.Add, _BYTES, _BYTES, elementwise.add),
    KernelSpec(graph.ArgExtreme, _BYTES, ("int32", "int64"), reductions.arg_extreme),
    KernelSpec(graph.Concatenate, _ANY, _ANY, copies.concatenate),
    KernelSpec(graph.Conv, conv.INTEGERS, conv.INTEGERS, conv.kernel, conv.tilings),
    KernelSpec(graph.Conv, _FLOAT, _FLOAT, conv.kernel, conv.tilings),
    KernelSpec(graph.Convert, _BYTES, _BYTES + _FLOAT, elementwise.convert),
    KernelSpec(graph.Convert, _FLOAT, _BYTES, elementwise.convert),
    KernelSpec(graph.Copy, _ANY, _ANY, copies.copy),
    KernelSpec(graph.Dense, conv.INTEGERS, (*conv.INTEGERS, "int16"), conv.kernel, conv.tilings),
    KernelSpec(graph.Dense, _FLOAT, _FLOAT, conv.kernel, conv.tilings),
    KernelSpec(graph.Extreme, _BYTES, _BYTES, elementwise.extreme),
    KernelSpec(graph.Fused, _BYTES, _BYTES, conv.kernel, conv.tilings),
    KernelSpec(graph.Imported, _ANY, _ANY, imported.imported),
    KernelSpec(graph.Lookup, _BYTES, _ANY, elementwise.lookup),
    KernelSpec(graph.LstmCell, ("int16",), ("int16", "int8"), lstm.lstm_cell),
    KernelSpec(graph.MatMul, ("int8",), ("int8",), matmul.matmul),
    KernelSpec(graph.Multiply, _BYTES, _BYTES, elementwise.multiply),
    KernelSpec(graph.Pad, _BYTES, _BYTES, copies.pad),
    KernelSpec(graph.Pool, _BYTES, _BYTES, pool.pool),
    KernelSpec(graph.Prelu, _BYTES, _BYTES, elementwise.prelu),
    KernelSpec(graph.Reduce, _BYTES, _BYTES, reductions.reduce),
    KernelSpec(graph.ResizeBilinear, ("int8",), ("int8",), bilinear.resize_bilinear),
    KernelSpec(graph.ResizeNearest, _ANY, _ANY, copies.resize_nearest),
    KernelSpec(graph.Slice, _ANY, _ANY, copies.slice_),
    KernelSpec(graph.Softmax, _BYTES, _BYTES, softmax.softmax),
    KernelSpec(graph.Subtract, _BYTES, _BYTES, elementwise.subtract),
    KernelSpec(graph.Transpose, _ANY, _ANY, copies.transpose),
    KernelSpec(graph.TransposeConv, conv.INTEGERS, conv.INTEGERS, transpose_conv.kernel, transpose_conv.tilings),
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


def tilings_for(layer: Layer, isa: Isa, prefer: Preference = "speed") -> list[Tiling]:
    """The candidates for a layer's schedule, with the default first. Most operators have none."""
    spec = spec_for(layer)
    return spec.tilings(layer.operator, layer, isa, prefer) if spec.tilings else []


def kernel_for(layer: Layer, isa: Isa, tiling: Tiling | None) -> Kernel:
    """`tiling` is one of the layer's candidates, or None if it has none."""
    return spec_for(layer).build(layer.operator, layer, isa, *([tiling] if tiling else []))
