"""Collects the layers of a quantised ONNX model, and makes none before it is needed.

Every tensor, float or not, is held as int8 bytes with a table of what each byte means and a map of where each element
lies. Quantising, dequantising and functions of one element change only the table; reshaping and transposing only the
map. A Lookup or a Transpose layer appears when a kernel wants its operand otherwise than it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.grids import EVERY_BYTE, Grid, next_grid, offset, plain
from build_rules.compiler.frontends.onnx.layout import Order
from build_rules.compiler.frontends.onnx.model import BYTES, Model, Node, Tensor
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Convert, Layer, Lookup, Operator, Reshape, Shape, Transpose, Value

ANY_BYTE = (-128, 127)


@dataclass(frozen=True, eq=False)
class Held:
    storage: Value
    places: Array
    meanings: Array  # For each stored byte from -128 to 127, the number that the file's tensor holds.
    grid: Grid  # The last one that the tensor was on. A function such as Tanh takes its meanings off it.
    functions: tuple[Node, ...] = ()  # The nodes whose work is in `meanings` and in no layer yet.

    @classmethod
    def of(cls, storage: Value, places: Array, grid: Grid) -> "Held":
        return cls(storage, places, grid.reals(), grid)

    @property
    def is_on_grid(self) -> bool:
        return self.grid.holds(self.meanings)


class Builder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.layers: list[Layer] = []
        self.held: dict[Tensor, Held] = {}
        self.values: dict[Tensor, Value] = {}  # Tensors that are in memory just as the file describes them.
        self._made: dict[tuple[object, ...], Value] = {}

    def emit(self, name: str, operator: Operator, inputs: list[Value], output: Value) -> Value:
        self.layers.append(Layer(name, operator, tuple(inputs), (output,)))
        return output

    def view(self, source: Value, view: Value) -> Value:
        return self.emit("reshape", Reshape(), [source], view)

    def read(self, tensor: Tensor) -> Held:
        if tensor not in self.held:
            self.held[tensor] = self._adopt(tensor)
        return self.held[tensor]

    def output_grid(self, tensor: Tensor) -> Grid:
        if tensor.dtype != "float32":
            raise Unsupported(f"on plain {tensor.dtype}")
        if (grid := next_grid(self.model, tensor)) is None:
            raise Unsupported("whose result is not quantised")
        return grid

    def operand(self, held: Held, order: Order, shape: Shape | None = None, grid: Grid | None = None) -> Value:
        """A tensor, seen under `shape`, with its axes in `order`. Only a `grid` that is asked for may round it."""
        if grid is None and not held.is_on_grid:
            raise Unsupported("whose input is not quantised")
        held = self._on(held, grid or held.grid)
        stored = self.arranged(held, order, shape)
        return self.view(stored, replace(stored, scale=held.grid.scale, zero_point=held.grid.zero_point))

    def compute(
        self, node: Node, operator: Operator, inputs: list[Value], order: Order, grid: Grid, shape: Shape | None = None
    ) -> None:
        """Add the layer that gives a node's result, seen under `shape`, with its axes in `order`."""
        shape = node.result.shape if shape is None else shape
        output = self.emit(node.name, operator, inputs, Value("", "int8", layout.permuted(shape, order), *grid))
        self.held[node.result] = Held.of(output, layout.places_of(shape, order).reshape(node.result.shape), grid)

    def settled(self, held: Held) -> Held:
        """The same tensor, with its table applied if that loses nothing."""
        return self._on(held, held.grid) if held.is_on_grid else held

    def arranged(self, held: Held, order: Order, shape: Shape | None = None) -> Value:
        """The stored bytes, whatever they mean, with the axes in `order`."""
        held = self.transposed(held, order, shape)
        source, wanted = held.storage, held.places
        if not layout.is_sequential(wanted):
            found = layout.transposition(wanted)
            assert found, "`transposed` gives only what one transposition can reach"
            seen, axes = found
            if (key := (source, *found)) not in self._made:
                before, after = (replace(source, shape=s, data=None) for s in (seen, layout.permuted(seen, axes)))
                if source.data is None:
                    self._made[key] = self.emit("change of layout", Transpose(axes), [self.view(source, before)], after)
                else:
                    self._made[key] = replace(after, data=source.data.reshape(seen).transpose(axes))
            source = self._made[key]
        return self.view(source, Value("", "int8", wanted.shape, source.scale, source.zero_point))

    def transposed(self, held: Held, order: Order, shape: Shape | None = None) -> Held:
        shape = held.places.shape if shape is None else shape
        places = held.places.reshape(shape).transpose(order)
        if layout.transposition(places) is None:  # A reshape has cut across the axes of an earlier transposition.
            straight = layout.in_file_order(len(shape))
            held = replace(held, storage=self.arranged(held, straight, shape))
            places = layout.places_of(shape, straight).transpose(order)
        return replace(held, places=places)

    def export(self, tensor: Tensor) -> Value:
        """A tensor in the type and order that the file gives it."""
        if tensor.data is not None:
            return Value("", tensor.dtype, tensor.shape, data=tensor.data)
        if tensor not in self.values:
            held, order = self.held[tensor], layout.in_file_order(tensor.rank)
            result = Value("", tensor.dtype, tensor.shape)
            if tensor.dtype == "int8":
                result = self.operand(held, order, grid=plain("int8"))
            elif tensor.dtype == "uint8" or not held.is_on_grid:
                table = Lookup(_name(held, "to_uint8"), held.meanings.astype(tensor.dtype))
                self.emit(_title(held, "conversion to uint8"), table, [self.arranged(held, order)], result)
            else:
                self.emit(self.model.makers[tensor].name, Convert(), [self.operand(held, order)], result)
            self.values[tensor] = result
        return self.values[tensor]

    def _adopt(self, tensor: Tensor) -> Held:
        places = layout.places_of(tensor.shape, layout.in_file_order(tensor.rank))
        if tensor.data is not None and (grid := constant_grid(tensor)):
            return Held.of(Value("", "int8", tensor.shape, *grid, data=grid.codes(tensor.data)), places, grid)
        if tensor.dtype not in BYTES:
            raise Unsupported("whose input is not quantised" if tensor.dtype == "float32" else f"on {tensor.dtype}")
        grid, source = plain(tensor.dtype), self.values[tensor]
        # A uint8 read as an int8 is a function like any other, and joins whatever table comes next.
        meanings = (EVERY_BYTE % 256 if offset(tensor.dtype) else EVERY_BYTE).astype(np.float32)
        return Held(self.view(source, Value("", "int8", tensor.shape, *grid)), places, meanings, grid)

    def _on(self, held: Held, grid: Grid) -> Held:
        source, table = held.storage, grid.codes(held.meanings)
        if source.data is not None:
            source = Value("", "int8", source.shape, *grid, data=table[source.data.astype(int) + 128])
        elif not np.array_equal(table, EVERY_BYTE):
            if (key := (source, table.tobytes())) not in self._made:
                lookup, result = Lookup(_name(held, "requantize"), table), Value("", "int8", source.shape, *grid)
                self._made[key] = self.emit(_title(held, "change of scale"), lookup, [source], result)
            source = self._made[key]
        return Held.of(source, held.places, grid)


def constant_grid(tensor: Tensor) -> Grid | None:
    """The one grid that a constant is on, if the file gives it one."""
    if tensor.dtype in BYTES:
        return plain(tensor.dtype)
    if tensor.codes is None or tensor.data is None or tensor.data.size == 0:
        return None
    scale, zero_point = float(tensor.codes.scales.flat[0]), int(tensor.codes.zero_points.flat[0])
    grids = (Grid.of(scale, zero_point, dtype) for dtype in BYTES if scale > 0)
    return next((grid for grid in grids if -128 <= grid.zero_point <= 127 and grid.holds(tensor.data)), None)


def _name(held: Held, otherwise: str) -> str:
    return "_".join(dict.fromkeys(node.operator.lower() for node in held.functions[:3])) or otherwise


def _title(held: Held, otherwise: str) -> str:
    return ", ".join(node.name for node in held.functions) or otherwise
