"""Find the scale and zero point of a tensor. ONNX keeps them in neighbouring nodes, not in the tensor."""

import math
from typing import NamedTuple

import numpy as np

from build_rules.compiler.frontends.onnx.model import QUANTISED, Model, Node, Tensor
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Array, Shape, Value
from build_rules.compiler.integers import limits

RESHAPES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# Each output of these is one of the elements of the first input.
SELECTIONS = (
    *RESHAPES,
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "GlobalMaxPool", "MaxPool", "ReduceMax"),
    *("ReduceMin", "Slice", "SpaceToDepth", "Split", "Tile", "Transpose"),
)
SCATTERS = ("ScatterElements", "ScatterND")
# It makes no difference whether rounding comes before or after these.
_COMMUTE_WITH_ROUNDING = (*SELECTIONS, "Clip", "Concat", "Pad", "Relu")


class Grid(NamedTuple):
    """The numbers that an int8 or an int16 can stand for. An unsigned integer is stored minus half of its range."""

    scale: float
    zero_point: int
    dtype: str

    @classmethod
    def of(cls, scale: float, zero_point: int, dtype: str) -> "Grid":
        return cls(scale, zero_point + stored_shift(dtype), dtype.removeprefix("u"))

    @property
    def limits(self) -> tuple[int, int]:
        return limits(self.dtype)

    @property
    def has_zero(self) -> bool:
        return self.limits[0] <= self.zero_point <= self.limits[1]

    def value(self, shape: Shape, data: Array | None = None) -> Value:
        return Value("", self.dtype, shape, self.scale, self.zero_point, data)

    def reals(self, codes: Array | None = None) -> Array:
        """What these stored integers stand for. By default, all of them from the lowest."""
        codes = every_code(self.dtype) if codes is None else codes
        with np.errstate(over="ignore"):
            return (codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def steps(self, reals: Array) -> Array:
        """The distance from zero in quantisation steps, before any rounding."""
        with np.errstate(over="ignore"):
            return np.asarray(reals, np.float32) / np.float32(self.scale)

    def codes(self, reals: Array) -> Array:
        """Source: ONNX's QuantizeLinear, which rounds a half to even. As in onnxruntime, NaN becomes the lowest."""
        low, high = self.limits
        return np.asarray(np.fmin(np.fmax(np.rint(self.steps(reals)) + self.zero_point, low), high)).astype(self.dtype)

    def holds(self, reals: Array) -> bool:
        return np.array_equal(self.reals(self.codes(reals)), reals)


def every_code(dtype: str) -> Array:
    low, high = limits(dtype)
    return np.arange(low, high + 1)


def stored_shift(dtype: str) -> int:
    return limits(dtype[1:])[0] if dtype.startswith("u") else 0


def plain(dtype: str) -> Grid:
    """The grid on which integers stand for themselves."""
    return Grid.of(1.0, 0, dtype)


def grid_of(node: Node) -> Grid:
    """Return the grid of a QuantizeLinear or a DequantizeLinear node."""
    integers, reals = (node.result, node.source) if node.operator == "QuantizeLinear" else (node.source, node.result)
    if integers.dtype not in QUANTISED or reals.dtype != "float32":
        raise Unsupported(f"between {reals.dtype} and {integers.dtype}")
    scale, zero_point = np.asarray(node.setting("scale", 1)), np.asarray(node.setting("zero_point", 2, 0))
    if scale.size != 1 or zero_point.size != 1:
        raise Unsupported("with several scales for one activation")
    grid = Grid.of(float(scale.item()), int(zero_point.item()), integers.dtype)
    if not (0 < grid.scale < math.inf and grid.has_zero):
        raise Malformed(f"has the scale {scale.item():g} and the zero point {zero_point.item()}")
    return grid


def next_grid(model: Model, tensor: Tensor) -> Grid | None:
    """The grid to which a float tensor is rounded before any arithmetic is done on it, if there is just one."""
    grids: set[Grid | None] = {None} if tensor in model.outputs else set()
    for node in model.readers(tensor):
        if node.operator == "QuantizeLinear" and tensor is node.source:
            grids.add(_grid_if_any(node))
        elif _commutes_with_rounding(node):
            used = filter(model.is_used, node.outputs)
            grids.update(next_grid(model, result) if result.dtype == "float32" else None for result in used)
        else:
            return None
    return _agreed(grids)


def overwrites(node: Node) -> bool:
    """Whether a node is a scatter that does no arithmetic."""
    return node.operator in SCATTERS and node.attributes.get("reduction", "none") == "none"


def _commutes_with_rounding(node: Node) -> bool:
    is_nearest = node.operator == "Resize" and node.attributes.get("mode") == "nearest"
    return node.operator in _COMMUTE_WITH_ROUNDING or is_nearest or overwrites(node)


def input_grid(model: Model, tensor: Tensor) -> Grid | None:
    """Return the grid of an integer input of the model, if all of its readers agree on one."""
    grids: set[Grid | None] = set()
    for node in model.readers(tensor):
        if node.operator == "DequantizeLinear":
            grids.add(_grid_if_any(node))
        elif node.bodies:
            for body in node.bodies:
                passed = (own for given, own in zip(node.inputs, body.inputs, strict=False) if given is tensor)
                grids.update(input_grid(body, own) for own in (tensor, *passed) if body.readers(own))
        else:
            moves = node.operator in (*SELECTIONS, "Concat", "Pad") or overwrites(node)
            grids.add(input_grid(model, node.result) if moves else None)
    return _agreed(grids)


def output_grid(model: Model, tensor: Tensor) -> Grid | None:
    """Return the grid of an integer output of the model, if it has one."""
    if (node := model.makers.get(tensor)) is None:
        return input_grid(model, tensor)
    if node.operator == "QuantizeLinear":
        return _grid_if_any(node)
    if node.bodies:
        from_end = node.outputs.index(tensor) - len(node.outputs)  # A Loop's body gives its condition first.
        return _agreed({output_grid(body, body.outputs[from_end]) for body in node.bodies})
    if node.operator not in (*SELECTIONS, "Clip", "Concat", "Pad", "Resize") and not overwrites(node):
        return None
    return _agreed({output_grid(model, source) for source in node.variables if source.dtype == tensor.dtype})


def _agreed(grids: set[Grid | None]) -> Grid | None:
    return grids.pop() if len(grids) == 1 else None


def _grid_if_any(node: Node) -> Grid | None:
    """A faulty node is reported when it is translated, so that its neighbours are not blamed."""
    try:
        return grid_of(node)
    except (Malformed, Unsupported):
        return None
