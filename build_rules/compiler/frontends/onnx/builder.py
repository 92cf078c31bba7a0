"""Collects the layers of a quantised ONNX model. It adds a layer only when a kernel needs its result.

Every tensor, even a float one, is a `Lazy`: stored integers, a table of what each means, and each element's offset.
Quantising, dequantising and element-wise functions change only the table. Reshaping and transposing change only the
offsets. A layer that maps or transposes is added when a kernel needs other integers, or another order.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.curves import mapping
from build_rules.compiler.frontends.onnx.grids import Grid, every_code, next_grid, plain
from build_rules.compiler.frontends.onnx.layout import Order
from build_rules.compiler.frontends.onnx.model import QUANTISED, Model, Node, Tensor
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Convert, Layer, Lookup, Operator, Reshape, Shape, Transpose, Value


@dataclass(frozen=True, eq=False)
class Lazy:
    storage: Value
    offsets: Array
    meanings: Array  # For each int8 or int16 from the lowest, the number that the file's tensor holds.
    grid: Grid  # The tensor's latest scale and zero point. After a function such as Tanh, `meanings` is off this grid.
    functions: tuple[Node, ...] = ()  # The nodes that `meanings` includes, but that no layer computes yet.

    @classmethod
    def of(cls, storage: Value, offsets: Array, grid: Grid) -> "Lazy":
        return cls(storage, offsets, grid.reals(), grid)

    @property
    def is_on_grid(self) -> bool:
        return self.grid.holds(self.meanings)

    @property
    def is_wide(self) -> bool:
        return self.storage.dtype == "int16"


class Builder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.layers: list[Layer] = []
        self.lazy: dict[Tensor, Lazy] = {}
        self.values: dict[Tensor, Value] = {}  # Tensors that are in memory just as the file describes them.
        self._made: dict[tuple[object, ...], Value] = {}
        self._makers = model.makers  # With those of the graphs around this one.

    def within(self, body: Model) -> "Builder":
        """A builder for the body of a loop or a branch. It sees our tensors, and we do not see its own."""
        inner = Builder(body)
        inner.lazy, inner.values, inner._made = dict(self.lazy), dict(self.values), dict(self._made)
        inner._makers = self._makers | body.makers
        return inner

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises Unsupported, forget all that it has added."""
        tables: list[dict[Any, Any]] = [self.lazy, self.values, self._made]
        count, sizes = len(self.layers), list(map(len, tables))
        try:
            yield
        except Unsupported:
            del self.layers[count:]
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            raise

    def emit(self, name: str, operator: Operator, inputs: list[Value], output: Value) -> Value:
        self.layers.append(Layer(name, operator, tuple(inputs), (output,)))
        return output

    def view(self, source: Value, view: Value) -> Value:
        return self.emit("reshape", Reshape(), [source], view)

    def read(self, tensor: Tensor) -> Lazy:
        if tensor not in self.lazy:
            self.lazy[tensor] = self._from_integers(tensor)
        return self.lazy[tensor]

    def output_grid(self, tensor: Tensor) -> Grid:
        if tensor.dtype != "float32":
            raise Unsupported(f"on plain {tensor.dtype}")
        if (grid := next_grid(self.model, tensor)) is None:
            raise Unsupported("whose result is not quantised")
        return grid

    def operand(self, lazy: Lazy, order: Order, shape: Shape | None = None, grid: Grid | None = None) -> Value:
        """Return the tensor reshaped to `shape`, with its axes in `order`. It is rounded only if `grid` is given."""
        if grid is None and not lazy.is_on_grid:
            raise Unsupported("whose input is not quantised")
        lazy = self.rounded(lazy, grid or lazy.grid)
        stored = self.arranged(lazy, order, shape)
        return self.view(stored, replace(stored, scale=lazy.grid.scale, zero_point=lazy.grid.zero_point))

    def compute(
        self, node: Node, operator: Operator, inputs: list[Value], order: Order, grid: Grid, shape: Shape | None = None
    ) -> None:
        """Add the layer that computes a node. It writes the result reshaped to `shape`, with its axes in `order`."""
        shape = node.result.shape if shape is None else shape
        output = self.emit(node.name, operator, inputs, grid.value(layout.permuted(shape, order)))
        self.lazy[node.result] = Lazy.of(output, layout.offsets_of(shape, order).reshape(node.result.shape), grid)

    def applied(self, lazy: Lazy) -> Lazy:
        """Apply the tensor's table to its integers, unless that would round any value."""
        return self.rounded(lazy, lazy.grid) if lazy.is_on_grid else lazy

    def arranged(self, lazy: Lazy, order: Order, shape: Shape | None = None) -> Value:
        """Return the stored integers with the axes in `order`, without applying the table."""
        lazy = self.transposed(lazy, order, shape)
        source, wanted = lazy.storage, lazy.offsets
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
        return self.view(source, Value("", source.dtype, wanted.shape, source.scale, source.zero_point))

    def transposed(self, lazy: Lazy, order: Order, shape: Shape | None = None) -> Lazy:
        shape = lazy.offsets.shape if shape is None else shape
        offsets = lazy.offsets.reshape(shape).transpose(order)
        if layout.transposition(offsets) is None:  # After a transposition and a reshape, one Transpose may not suffice.
            straight = layout.in_file_order(len(shape))
            lazy = replace(lazy, storage=self.arranged(lazy, straight, shape))
            offsets = layout.offsets_of(shape, straight).transpose(order)
        return replace(lazy, offsets=offsets)

    def export(self, tensor: Tensor) -> Value:
        """Return a tensor in the type and the axis order that the file gives it."""
        if tensor.data is not None:
            return tensor.as_value()
        if tensor not in self.values:
            with suppress(Unsupported), self.attempt():
                self.values[tensor] = self._converted(tensor)
        if tensor not in self.values:
            self._repeat(self._makers[tensor])
        return self.values[tensor]

    def _converted(self, tensor: Tensor) -> Value:
        lazy, order = self.lazy[tensor], layout.in_file_order(tensor.rank)
        if tensor.dtype in ("int8", "int16"):
            return self.operand(lazy, order, grid=plain(tensor.dtype))
        if tensor.dtype == "float32" and lazy.is_on_grid and lazy.grid.dtype == lazy.storage.dtype:
            name = maker.name if (maker := self.model.makers.get(tensor)) else "conversion to float32"
            return self.emit(name, Convert(), [self.operand(lazy, order)], tensor.as_value())
        if lazy.is_wide:
            raise Unsupported
        table = Lookup(_name(lazy, f"to_{tensor.dtype}"), lazy.meanings.astype(tensor.dtype))
        title = _title(lazy, f"conversion to {tensor.dtype}")
        return self.emit(title, table, [self.arranged(lazy, order)], tensor.as_value())

    def _repeat(self, node: Node) -> None:
        """Compute a node again, as the file has it. Unrounded results of an int16 are too many for a table."""
        from build_rules.compiler.frontends.onnx.plain import imported

        graph = imported([node], {tensor: self.export(tensor) for tensor in node.variables}, node.outputs)
        self.layers += graph.layers
        for tensor, value in zip(node.outputs, graph.outputs, strict=True):
            self.values.setdefault(tensor, self.view(value, tensor.as_value()))

    def _from_integers(self, tensor: Tensor) -> Lazy:
        offsets = layout.offsets_of(tensor.shape, layout.in_file_order(tensor.rank))
        if tensor.data is not None and (grid := constant_grid(tensor)):
            return Lazy.of(grid.value(tensor.shape, grid.codes(tensor.data)), offsets, grid)
        if tensor.dtype not in QUANTISED:
            raise Unsupported("whose input is not quantised" if tensor.dtype == "float32" else f"on {tensor.dtype}")
        grid, source = plain(tensor.dtype), self.export(tensor)
        # Reading unsigned integers as signed ones changes only the table, so it merges with the next lookup.
        meanings = every_code(grid.dtype).astype(tensor.dtype).astype(np.float32)
        return Lazy(self.view(source, grid.value(tensor.shape)), offsets, meanings, grid)

    def rounded(self, lazy: Lazy, grid: Grid) -> Lazy:
        """Store the tensor on this grid."""
        source, table, codes = lazy.storage, grid.codes(lazy.meanings), every_code(lazy.storage.dtype)
        if source.data is not None:
            source = grid.value(source.shape, table[source.data - codes[0]])
        elif source.dtype != grid.dtype or not np.array_equal(table, codes):
            if (key := (source, table.tobytes())) not in self._made:
                name, title = _name(lazy, "requantize"), _title(lazy, "change of scale")
                operator = mapping(name, lazy.meanings, lazy.grid, grid) if lazy.is_wide else Lookup(name, table)
                seen = self.view(source, lazy.grid.value(source.shape)) if lazy.is_wide else source
                self._made[key] = self.emit(title, operator, [seen], grid.value(source.shape))
            source = self._made[key]
        return Lazy.of(source, lazy.offsets, grid)


def constant_grid(tensor: Tensor) -> Grid | None:
    """Return a constant's scale and zero point, or None unless the file gives it exactly one of each."""
    if tensor.dtype in QUANTISED:
        return plain(tensor.dtype)
    if tensor.codes is None or tensor.data is None or tensor.data.size == 0:
        return None
    scale, zero_point = float(tensor.codes.scales.flat[0]), int(tensor.codes.zero_points.flat[0])
    grids = (Grid.of(scale, zero_point, dtype) for dtype in QUANTISED if scale > 0)
    return next((grid for grid in grids if grid.has_zero and grid.holds(tensor.data)), None)


def _name(lazy: Lazy, otherwise: str) -> str:
    return "_".join(dict.fromkeys(node.operator.lower() for node in lazy.functions[:3])) or otherwise


def _title(lazy: Lazy, otherwise: str) -> str:
    return ", ".join(node.name for node in lazy.functions) or otherwise
