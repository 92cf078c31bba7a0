"""The element-wise layers that are fused into the loop of the layer before them."""

from collections.abc import Callable, Sequence

from build_rules.compiler import graph
from build_rules.compiler.graph import Array, Layer, Value
from build_rules.compiler.integers import limits
from build_rules.compiler.kernels import functions
from build_rules.compiler.kernels.elementwise import product_of, sum_of
from build_rules.compiler.kernels.fixed_point import requantize
from build_rules.compiler.kernels.functions import Formula
from build_rules.compiler.kernels.kernel import Expr
from build_rules.compiler.kernels.nest import Buffer, Nest, buffer, table


def _lookup(operator: graph.Lookup, layer: Layer) -> Formula:
    lowest, tables = limits(layer.inputs[0].dtype)[0], (("table", operator.table.astype(layer.outputs[0].dtype)),)
    return Formula(operator.name, lambda _, x, entries: entries[x.astype("int32") - lowest], tables)


FORMULAS: dict[type, Callable[..., Formula]] = {
    graph.Absolute: functions.absolute,
    graph.Add: lambda operator, layer: Formula("add", lambda _, a, b: sum_of(operator, layer)(a, b)),
    graph.Convert: lambda _, layer: Formula("requantize", lambda _, x: requantize(x, *layer.inputs, *layer.outputs)),
    graph.Curve: functions.curve,
    graph.Interpolate: functions.interpolate,
    graph.InverseRoot: functions.inverse_root,
    graph.Lookup: _lookup,
    graph.Multiply: lambda operator, layer: Formula("multiply", lambda _, a, b: product_of(operator, layer)(a, b)),
    graph.Rectify: functions.rectify,
    graph.SCurve: functions.s_curve,
}


def residuals(layers: Sequence[Layer]) -> list[Value]:
    """The further inputs of these followers, without those that are the first input of one of them."""
    inner = {layer.inputs[0] for layer in layers}
    return [value for layer in layers for value in layer.inputs[1:] if value not in inner]


class Followers:
    """Each layer's first input is the previous layer's output."""

    def __init__(self, first: Layer, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        self.result: Value = (first, *layers)[-1].outputs[0]
        self._formulas = [FORMULAS[type(layer.operator)](layer.operator, layer) for layer in layers]
        self.names = [formula.name for formula in self._formulas]
        self.inputs = [buffer("residual", value.dtype, value.elements) for value in residuals(layers)]
        # The positions in `inputs` of those that the result may overwrite, in any order.
        self.overwritable = [at for at, value in enumerate(residuals(layers)) if value.bytes == self.result.bytes]
        named = [each for formula in self._formulas for each in formula.tables]
        self.tables: list[Array] = [content for _, content in named]
        self.buffers: list[Buffer] = [table(*each) for each in named]  # One for each of `tables`.

    def apply(self, nest: Nest, element: Expr, index: Expr) -> Expr:
        inputs, tables, inner = iter(self.inputs), iter(self.buffers), dict[Value, Expr]()
        read_again = {value for layer in self.layers for value in layer.inputs[1:]}
        for layer, formula in zip(self.layers, self._formulas, strict=True):
            first, *others = layer.inputs
            inner[first] = nest.variable("element", element) if first in read_again else element
            operands = [inner[value] if value in inner else next(inputs)[index] for value in others]
            element = formula.compute(nest.variable, inner[first], *operands, *(next(tables) for _ in formula.tables))
        return element
