"""Tensors, and the small types that several families of operators share."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Clamp = tuple[float, float]  # The lowest and highest output. For a quantised output these are stored integers.
Precision = Literal["float32", "float64"]  # The precision in which a layer's factor is computed from its scales.
QUANTISED = ("int8", "uint8", "int16")  # The dtypes that have a scale and a zero point.
UNCLAMPED: Clamp = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, which is a constant if it has `data`. A quantised q stands for `scale * (q - zero_point)`."""

    name: str
    dtype: str
    shape: Shape
    scale: float = 0.0
    zero_point: int = 0
    data: Array | None = None
    removed: tuple[int, ...] = ()  # The positions along the model's last axis that passes/dead_filters.py has left out.
    alignment: int = 16  # Its address is a multiple of this. Only some rows of a larger tensor can have less.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        return self.elements * self.element_bytes

    def has_units_of(self, other: "Value") -> bool:
        """Whether dtype and zero point are equal, and the scales agree to a quarter of a quantisation step."""
        alike = (self.dtype, self.zero_point) == (other.dtype, other.zero_point)
        return alike and math.isclose(self.scale, other.scale, rel_tol=2**-10)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Window:
    """How a filter slides over an image. Each pair is (vertical, horizontal)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)  # Above and to the left. The output's size implies the rest.

    def reach(self, axis: int, outputs: int) -> int:
        """How many rows or columns of the padded image are spanned by this many outputs."""
        return (outputs - 1) * self.stride[axis] + (self.size[axis] - 1) * self.dilation[axis] + 1
