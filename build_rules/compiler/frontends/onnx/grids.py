"""Find the scale and zero point of a tensor. ONNX keeps them in neighbouring nodes, not in the tensor."""

import math
from typing import NamedTuple

import numpy as np

from build_rules.compiler.frontends.onnx.model import BYTES, Model, Node, Tensor
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Array

EVERY_BYTE = np.arange(-128, 128)
RESHAPES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# Each output of these is one of the elements of the first input.
SELECTIONS = (
    *RESHAPES,
    *("DepthToSpace", "Gather", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"),
    *("Slice", "SpaceToDepth", "Split", "Transpose"),
)
# It makes no difference whether rounding comes before or after these.
_COMMUTE_WITH_ROUNDING = (*SELECTIONS, "Clip", "Concat", "Pad", "Relu")


class Grid(NamedTuple):
    """A scale and a zero point, and so the 256 numbers that an int8 can stand for. A uint8 is stored minus 128."""

    scale: float
    zero_point: int

    @classmethod
    def of(cls, scale: float, zero_point: int, dtype: str) -> "Grid":
        return cls(scale, zero_point + stored_shift(dtype))

    def reals(self, codes: Array = EVERY_BYTE) -> Array:
        with np.errstate(over="ignore"):
            return (codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def codes(self, reals: Array) -> Array:
        """Source: ONNX's QuantizeLinear, which rounds a half to even. As in onnxruntime, NaN becomes -128."""
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(reals, np.float32) / np.float32(self.scale))
        return np.asarray(np.fmin(np.fmax(steps + self.zero_point, -128), 127)).astype(np.int8)

    def holds(self, reals: Array) -> bool:
        return np.array_equal(self.reals(self.codes(reals)), reals)


def stored_shift(dtype: str) -> int:
    return -128 if dtype == "uint8" else 0


def plain(dtype: str) -> Grid:
    """The grid on which integers stand for themselves."""
    return Grid.of(1.0, 0, dtype)


def grid_of(node: Node) -> Grid:
    """Return the grid of a QuantizeLinear or a DequantizeLinear node."""
    integers, reals = (node.result, node.source) if node.operator == "QuantizeLinear" else (node.source, node.result)
    if integers.dtype not in BYTES or reals.dtype != "float32":
        raise Unsupported(f"between {reals.dtype} and {integers.dtype}")
    scale, zero_point = np.asarray(node.setting("scale", 1)), np.asarray(node.setting("zero_point", 2, 0))
    if scale.size != 1 or zero_point.size != 1:
        raise Unsupported("with several scales for one activation")
    grid = Grid.of(float(scale.item()), int(zero_point.item()), integers.dtype)
    if not (0 < grid.scale < math.inf and -128 <= grid.zero_point <= 127):
        raise Malformed(f"has the scale {scale.item():g} and the zero point {zero_point.item()}")
    return grid


def next_grid(model: Model, tensor: Tensor) -> Grid | None:
    """The grid to which a float tensor is rounded before any arithmetic is done on it, if there is just one."""
    grids: set[Grid | None] = {None} if tensor in model.outputs else set()
    for node in model.readers(tensor):
        if node.operator == "QuantizeLinear":
            grids.add(_grid_or_any(node))
        elif node.operator in _COMMUTE_WITH_ROUNDING or node.attributes.get("mode") == "nearest":
            used = (result for result in node.outputs if model.readers(result) or result in model.outputs)
            grids.update(next_grid(model, result) for result in used)
        else:
            return None
    return grids.pop() if len(grids) == 1 else None


def input_grid(model: Model, tensor: Tensor) -> Grid | None:
    """Return the grid of an 8-bit input of the model, if all of its readers agree on one."""
    grids: set[Grid | None] = set()
    for node in model.readers(tensor):
        if node.operator == "DequantizeLinear":
            grids.add(_grid_or_any(node))
        else:
            grids.add(input_grid(model, node.result) if node.operator in (*SELECTIONS, "Concat", "Pad") else None)
    return grids.pop() if len(grids) == 1 else None


def output_grid(model: Model, tensor: Tensor) -> Grid | None:
    """Return the grid of an 8-bit output of the model, if it has one."""
    if (node := model.makers.get(tensor)) is None:
        return input_grid(model, tensor)
    if node.operator == "QuantizeLinear":
        return _grid_or_any(node)
    if node.operator not in (*SELECTIONS, "Clip", "Concat", "Pad", "Resize"):
        return None
    grids = {output_grid(model, source) for source in node.variables}
    return grids.pop() if len(grids) == 1 else None


def _grid_or_any(node: Node) -> Grid:
    """Ignore a faulty node here. It is reported when it is translated, and its neighbours must not be blamed."""
    try:
        return grid_of(node)
    except (Malformed, Unsupported):
        return plain("int8")
