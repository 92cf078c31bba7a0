"""The cell of an integer LSTM. Source: LstmStep in micro/kernels/lstm_eval.h, and lstm_eval.cc beside it.

Gates enter their activations as Q3.12 and leave them as Q0.15. Both activations interpolate in one table of the
sigmoid, since tanh(x) is 2 * sigmoid(2 * x) - 1.
"""

import math
from collections.abc import Callable

from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Layer, LstmCell
from build_rules.compiler.integers import limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import primitive, saturate, scale_by
from build_rules.compiler.kernels.functions import LAST_SIGMOID, sigmoid_from, sigmoid_height, sigmoid_table, tanh_from
from build_rules.compiler.kernels.kernel import Expr, Kernel, Schedule, Tensor

_INT16 = limits("int16")
_GATE_EXPONENT = -12
_STEP = 2**-15  # The scale of an activation's result.

_Element = Callable[[Expr, Expr], Expr]  # Takes the index of a sample in the batch, and of a unit.


def lstm_cell(operator: LstmCell, layer: Layer, isa: Isa) -> Kernel:
    (shares, _, state), (_, result) = layer.inputs, layer.outputs
    shape = batch, units = shares.shape[0], shares.shape[1] // 4
    from_x, from_y = (te.placeholder((batch, 4, units), "int16", name) for name in ("from_x", "from_y"))
    cell = te.placeholder(shape, "int16", "cell")
    stages = _Stages(shape)

    def gate(number: int) -> _Element:
        return lambda n, u: primitive("clamp", from_x[n, number, u].astype("int32") + from_y[n, number, u], *_INT16)

    input_gate, forget = stages.sigmoid("admit", gate(0)), stages.sigmoid("forget", gate(1))
    candidate = stages.tanh("candidate", gate(2), _GATE_EXPONENT)

    def update(n: Expr, u: Expr) -> Expr:
        # The forget gate is at most 1, so this still fits in an int16.
        kept = scale_by(forget[n, u] * cell[n, u], _STEP)
        added = primitive("clamp", scale_by(input_gate[n, u] * candidate[n, u], _STEP**2 / state.scale), *_INT16)
        return saturate(kept + added, 0, operator.clamp, "int16")

    next_cell = stages.finish("next_cell", update)
    squashed = stages.tanh("squashed", lambda n, u: next_cell[n, u].astype("int32"), round(math.log2(state.scale)))
    output_gate = stages.sigmoid("release", gate(3))

    def emit(n: Expr, u: Expr) -> Expr:
        scaled = scale_by(squashed[n, u] * output_gate[n, u], _STEP**2 / result.scale)
        return saturate(scaled, result.zero_point, limits(result.dtype), result.dtype)

    y = stages.finish("y", emit)
    schedule = s_tir.Schedule(te.create_prim_func([from_x, from_y, cell, stages.table, next_cell, y]))
    stages.schedule(schedule)
    return Kernel("lstm_cell", schedule.mod["main"], (sigmoid_table(),))


class _Stages:
    """The kernel's named intermediate values. Each is computed once for each unit.

    Source: the int16 Logistic and Tanh in kernels/internal/reference/integer_ops/.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        self._pending: list[str] = []
        self._before: dict[str, list[str]] = {}  # The stages that lead to each output.
        self.table = te.placeholder((LAST_SIGMOID + 1,), "uint16", "sigmoid")

    def add(self, name: str, element: _Element) -> Tensor:
        self._pending.append(name)
        return te.compute(self._shape, element, name)

    def finish(self, name: str, element: _Element) -> Tensor:
        self._before[name], self._pending = self._pending, []
        return te.compute(self._shape, element, name)

    def schedule(self, schedule: Schedule) -> None:
        for output, names in self._before.items():
            unit = schedule.get_loops(schedule.get_sblock(output))[-1]
            for name in reversed(names):
                schedule.compute_at(schedule.get_sblock(name), unit)

    def sigmoid(self, name: str, argument: _Element) -> Tensor:
        # A Q3.12 stays below 8, so it never reaches the table's end.
        x = self.add(f"{name}_x", lambda n, u: argument(n, u) * 3)
        height = self._height(name, x, bits=9)
        return self.add(name, lambda n, u: sigmoid_from(x[n, u], height[n, u]))

    def tanh(self, name: str, argument: _Element, exponent: int) -> Tensor:
        """The argument's scale is `2**exponent`."""
        up, down = max(exponent - _GATE_EXPONENT, 0), max(_GATE_EXPONENT - exponent, 0)
        x = self.add(f"{name}_x", lambda n, u: (argument(n, u) * (3 << up) + (1 << down) // 2) >> down)
        height = self._height(name, x, bits=8)
        return self.add(name, lambda n, u: tanh_from(x[n, u], height[n, u]))

    def _height(self, name: str, x: Tensor, bits: int) -> Tensor:
        """Interpolate the table at |x|. Both x and the result have `bits` more fractional bits than the table."""
        at = self.add(f"{name}_at", lambda n, u: tirx.min(tirx.max(x[n, u], -x[n, u]), LAST_SIGMOID << bits))
        return self.add(f"{name}_height", lambda n, u: sigmoid_height(self.table, at[n, u], bits))
