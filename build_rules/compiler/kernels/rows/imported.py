"""Divide a layer that TVM has defined into parts. The indices in its formula tell which rows of an input it reads."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import tvm
from tvm import sym, tirx

from build_rules.compiler.graph import Imported, Layer, Value
from build_rules.compiler.kernels.kernel import Expr
from build_rules.compiler.kernels.loops import mentions, nodes_in
from build_rules.compiler.kernels.nest import Buffer, Nest, buffer
from build_rules.compiler.kernels.rows.formula import Formula, Reduction, formula_of, substituted, with_loads
from build_rules.compiler.kernels.rows.reach import ByRows, Reach, row_axis, with_rows
from build_rules.compiler.kernels.strides import offset, runs_of


def imported_by_rows(layer: Layer, operator: Imported) -> ByRows | None:
    shapes = [tuple(map(int, tensor.shape)) for tensor in operator.function.params]
    if shapes != [x.shape for x in (*layer.inputs, *layer.outputs)] or not (formula := formula_of(operator.function)):
        return None
    if (axis := row_axis(layer.outputs[0].shape)) is not None:
        return _Parts(layer, operator.name, formula, formula.axes[axis], layer.outputs[0].shape[axis]).by_rows()
    if len(formula.reductions) == 1 and (counters := formula.reductions[0].counters):
        return _Parts(layer, operator.name, formula, *next(iter(counters.items()))).by_rows()
    return None


class _Parts:
    """`row` is the variable that counts the layer's rows: an axis of its output, or a counter of its final pool."""

    def __init__(self, layer: Layer, name: str, formula: Formula, row: Expr, rows: int) -> None:
        self._layer, self._name, self._formula, self._row, self._rows = layer, name, formula, row, rows
        (result,), self._axis = layer.outputs, row_axis(layer.outputs[0].shape)
        self._totals = None
        if self._axis is None:
            self._totals = Value("totals", str(formula.reductions[0].total.dtype), (result.elements,))
        expressions = [formula.element, *(reduction.update for reduction in formula.reductions)]
        loads = [load for expression in expressions for load in nodes_in(expression, tvm.ir.TensorLoad)]
        self._reaches = {
            tensor: self._reach(value, [load for load in loads if load.source.same_as(tensor)])
            for tensor, value in zip(formula.inputs, layer.inputs, strict=True)
        }
        self._inputs = list(zip(layer.inputs, self._reaches.values(), strict=True))
        # Padding depends on where a part lies. It then gets its first row's number from a table of them all.
        self._is_numbered = any(mentions(self._moved(x, {}, range(1), tirx.const(0)), row) for x in expressions)
        if self._is_numbered:
            numbers = np.arange(rows, dtype=np.int16 if rows < 2**15 else np.int32)[:, None]
            self._inputs.append((Value("rows", numbers.dtype.name, numbers.shape, data=numbers), Reach(rows)))

    def by_rows(self) -> ByRows:
        return ByRows(self._layer, self._rows, tuple(self._inputs), self._part, self._totals)

    def _reach(self, value: Value, loads: list[Any]) -> Reach | None:
        if (axis := row_axis(value.shape)) is None or not loads:
            return None
        lines = [sym.detect_linear_equation(load.indices[axis], [self._row]) for load in loads]
        strides = {int(line[0]) if line and isinstance(line[0], tirx.IntImm) else 0 for line in lines}
        if len(strides) > 1 or min(strides) < 1:
            return None
        bounds = [self._formula.analyser.const_int_bound(line[1]) for line in lines]
        low, high = min(bound.min_value for bound in bounds), max(bound.max_value for bound in bounds)
        return Reach(value.shape[axis], high - low + 1, min(strides), -low) if high - low < value.shape[axis] else None

    def _moved(self, expression: Expr, tensors: dict[Buffer, Buffer], rows: range, local_row: Expr) -> Expr:
        """Make each load read a part's own input, in which `local_row` counts from the part's first row."""

        def load(node: Any) -> Expr:
            indices = list(node.indices)
            if reach := self._reaches.get(node.source):
                axis = row_axis(tuple(map(int, node.source.shape))) or 0
                indices[axis] = substituted(indices[axis], {self._row: local_row}) + reach.top - reach.padding(rows)
            return tensors.get(node.source, node.source)[tuple(indices)]

        return with_loads(expression, load)

    def _part(self, rows: range) -> Layer:
        formula, (result,), nest = self._formula, self._layer.outputs, Nest()
        inputs = [
            with_rows(x, row_axis(x.shape) or 0, len(reach.of(rows))) if reach else x for x, reach in self._inputs
        ]
        outputs = (result, self._totals) if self._totals else (with_rows(result, self._axis or 0, len(rows)),)
        names = [*(f"x{at}" for at in range(len(formula.inputs))), "row"]
        given = [
            tirx.decl_buffer([max(n, 1) for n in x.shape], x.dtype, name)
            for x, name in zip(inputs, names, strict=False)
        ]
        written = [buffer(name, x.dtype, x.elements) for name, x in zip(("y", "totals"), outputs, strict=False)]
        tensors = dict(zip(formula.inputs, given, strict=False))
        first = given[-1][0, 0].astype("int32") if self._is_numbered else 0
        counted: dict[Expr, Expr] = {}

        def loops(stack: ExitStack, extents: dict[Expr, int]) -> None:
            for variable, extent in extents.items():
                counter = stack.enter_context(nest.loop("i0", len(rows) if variable.same_as(self._row) else extent))
                counted[variable] = tirx.const(0) + counter

        def value(expression: Expr) -> Expr:
            moved = self._moved(expression, tensors, rows, counted.get(self._row, tirx.const(0)))
            return substituted(moved, counted | {self._row: counted.get(self._row, tirx.const(0)) + first})

        def reduce(reduction: Reduction, at: Expr) -> None:
            nest.allocate(reduction.total)
            nest.store(reduction.total, 0, written[1][at] if self._totals and rows.start else reduction.start)
            with ExitStack() as inner:
                loops(inner, reduction.counters)
                nest.store(reduction.total, 0, value(reduction.update))

        with ExitStack() as outer:
            loops(outer, {axis: n for axis, n in zip(formula.axes, result.shape, strict=True) if n > 1})
            at = offset(runs_of(outputs[0].shape), [counted.get(axis, 0) for axis in formula.axes])
            for reduction in formula.reductions:
                reduce(reduction, at)
            if self._totals and rows.stop < self._rows:
                nest.store(written[1], at, formula.reductions[0].total[0])
            else:
                nest.store(written[0], at, value(formula.element))
        return Layer(self._layer.name, Imported(self._name, nest.function([*given, *written])), tuple(inputs), outputs)
