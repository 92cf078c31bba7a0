"""Read a layer that TVM has defined as one formula for an element of its output.

Such a layer, like a float sum, activation, pool or padding, is a list of stages, each of which fills a tensor. The
formula substitutes them into each other, and keeps the order of all arithmetic.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, sym, tirx

from build_rules.compiler.kernels.kernel import Expr
from build_rules.compiler.kernels.loops import mentions, nodes_in
from build_rules.compiler.kernels.nest import Buffer, buffer

_MOST_SUBSTITUTIONS = 200  # Stages that are each read twice would make the formula grow exponentially.


@dataclass(frozen=True)
class Reduction:
    """`total[0]` is set to `start`, and then to `update` for each value of the counters."""

    total: Buffer
    counters: dict[Expr, int]  # Each with its extent, from the outermost loop.
    start: Expr
    update: Expr


class Formula:
    """`element` is the output at `axes`, once the `reductions` are done. An axis of length 1 is the constant 0."""

    def __init__(self, function: Any, stages: Mapping[Buffer, Any]) -> None:
        *self.inputs, self.output = function.params
        self.analyser, self._stages, self._substitutions = sym.Analyzer(), stages, 0
        self.is_valid = True  # An exception would lose its type on the way through TVM's visitors.
        self._reduced: dict[Buffer, tuple[list[Expr], Reduction]] = {}
        self.axes = [self._counter(extent) for extent in self.output.shape]
        self.element = self._value(self.output, self.axes, is_reducing=False)
        self.reductions = [reduction for _, reduction in self._reduced.values()]

    def _counter(self, extent: Expr) -> Expr:
        if int(extent) == 1:
            return tirx.const(0, str(extent.ty.dtype))
        counter = tirx.Var("i", str(extent.ty.dtype))
        self.analyser.bind(counter, tvm.ir.Range.from_min_extent(tirx.const(0, str(extent.ty.dtype)), extent))
        return counter

    def _value(self, tensor: Buffer, indices: Sequence[Expr], *, is_reducing: bool) -> Expr:
        self._substitutions += 1
        stage = self._stages[tensor]
        if self._substitutions > _MOST_SUBSTITUTIONS or (stage.init and is_reducing):
            self.is_valid = False
            return tensor[tuple(indices)]
        if not stage.init:
            return self._expanded(stage, indices, is_reducing=is_reducing)
        # A later stage may pad the results. The reduction runs for the padding too, so it must stay within its input.
        indices = [
            self.analyser.simplify(tirx.min(tirx.max(at, 0), n - 1))
            for at, n in zip(indices, tensor.shape, strict=True)
        ]
        if tensor not in self._reduced:
            self._reduced[tensor] = indices, self._reduction(tensor, indices)
        known, reduction = self._reduced[tensor]
        is_repeated = any(not mentions(indices, axis) for axis in self.axes if isinstance(axis, tvm.ir.Var))
        if is_repeated or not tvm_ffi.structural_equal(known, indices):
            self.is_valid = False  # As in a softmax, several outputs share a result, and each would compute it again.
        return reduction.total[0]

    def _reduction(self, tensor: Buffer, indices: Sequence[Expr]) -> Reduction:
        stage, total = self._stages[tensor], buffer("total", str(tensor.dtype), 1)
        extents = [axis.dom.extent for axis in _reduced_axes(stage)]
        counters = list(map(self._counter, extents))
        update = self._expanded(stage, [*indices, *counters], is_reducing=True, total=total)
        loops = {counter: int(extent) for counter, extent in zip(counters, extents, strict=True) if int(extent) > 1}
        return Reduction(total, loops, stage.init.value, update)

    def _expanded(self, stage: Any, indices: Sequence[Expr], *, is_reducing: bool, total: Buffer = None) -> Expr:
        def load(node: Any) -> Expr:
            if node.source.same_as(stage.body.buffer) and total is not None:
                return total[0]
            at = list(map(self.analyser.simplify, node.indices))
            if node.source in self._stages:
                return self._value(node.source, at, is_reducing=is_reducing)
            return node.source[tuple(at)]

        variables = [*stage.body.indices, *(axis.var for axis in _reduced_axes(stage))]
        values = dict(zip(variables, indices, strict=True))
        return with_loads(substituted(stage.body.value, values), load)


def formula_of(function: Any) -> Formula | None:
    """None unless the function has one output, and only stages that fill a tensor element by element."""
    if not isinstance(function.body, s_tir.SBlockRealize):
        return None
    blocks = [realize.block for realize in nodes_in(function.body.block.body, s_tir.SBlockRealize)]
    stages = {block.body.buffer: block for block in blocks if _fills_a_tensor(block)}
    written = [tensor in stages for tensor in function.params]
    if len(stages) != len(blocks) or not written[-1] or any(written[:-1]):
        return None
    # A hand-made kernel may also store outside its stages.
    if len(nodes_in(function.body, tirx.BufferStore)) != sum(1 + (block.init is not None) for block in blocks):
        return None
    formula = Formula(function, stages)
    return formula if formula.is_valid else None


def substituted(expression: Expr, values: dict[Expr, Expr]) -> Expr:
    def value(variable: Expr) -> Expr:
        return values[variable].astype(str(variable.ty.dtype)) if variable in values else variable

    return tvm_ffi.structural_map(expression, [(tvm.ir.Var, value)])


def with_loads(expression: Expr, replacement: Callable[[Any], Expr]) -> Expr:
    return tvm_ffi.structural_map(expression, [(tvm.ir.TensorLoad, replacement)])


def _fills_a_tensor(block: Any) -> bool:
    store = block.body
    if not isinstance(store, tirx.BufferStore) or not isinstance(block.init, tirx.BufferStore | None):
        return False
    kept = {axis.var: int(axis.dom.extent) for axis in block.iter_vars if axis.iter_type != tirx.IterVar.CommReduce}
    filled = dict(zip(store.indices, map(int, store.buffer.shape), strict=True))
    return kept == filled and (block.init is not None or not _reduced_axes(block))


def _reduced_axes(stage: Any) -> list[Any]:
    return [axis for axis in stage.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
