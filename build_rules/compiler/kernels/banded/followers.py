"""The Adds and Lookups that are fused into a convolution or dense layer."""

from collections.abc import Sequence

from build_rules.compiler.graph import Add, Array, Layer, Lookup, Value
from build_rules.compiler.integers import limits
from build_rules.compiler.kernels.banded.nest import Buffer, buffer, table
from build_rules.compiler.kernels.elementwise import sum_of
from build_rules.compiler.kernels.kernel import Expr


class Followers:
    """Each layer's first input is the previous layer's output. `inputs` holds the second input of each Add."""

    def __init__(self, first: Layer, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        self.result: Value = (first, *layers)[-1].outputs[0]
        self.names: list[str] = []
        self.inputs: list[Buffer] = []
        self.tables: list[Array] = []
        self.buffers: list[Buffer] = []  # One for each of `tables`.
        for layer in layers:
            if isinstance(layer.operator, Lookup):
                self.names.append(layer.operator.name)
                self.tables.append(layer.operator.table.astype(layer.outputs[0].dtype))
                self.buffers.append(table("table", self.tables[-1]))
            else:
                self.names.append("add")
                self.inputs.append(buffer("residual", layer.inputs[1].dtype, layer.inputs[1].elements))

    def apply(self, element: Expr, index: Expr) -> Expr:
        residuals, tables = iter(self.inputs), iter(self.buffers)
        for layer in self.layers:
            if isinstance(layer.operator, Add):
                element = sum_of(layer.operator, layer)(element, next(residuals)[index])
            else:
                element = next(tables)[element.astype("int32") - limits(layer.inputs[0].dtype)[0]]
        return element
