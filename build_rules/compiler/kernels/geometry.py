"""The sizes and the layout of a sliding-window layer."""

from dataclasses import dataclass
from typing import Self, TypeVar

from tvm import tirx

from build_rules.compiler.graph import Conv, Value, Window
from build_rules.compiler.kernels.kernel import Expr

T = TypeVar("T")


@dataclass(frozen=True)
class Sizes:
    """The sizes of a sliding-window layer, independent of the layout of its images."""

    batch: int
    source: tuple[int, int]
    result: tuple[int, int]
    window: Window
    groups: int
    depth: int  # Input channels in a group.
    channels: int  # Output channels in a group.

    @classmethod
    def of(cls, conv: Conv, source: Value, result: Value) -> Self:
        channels, _, _, depth = conv.filters.weights.shape
        row = 2 if conv.channels_first else 1
        return cls(
            batch=source.shape[0],
            source=(source.shape[row], source.shape[row + 1]),
            result=(result.shape[row], result.shape[row + 1]),
            window=conv.window,
            groups=conv.groups,
            depth=depth,
            channels=channels // conv.groups,
        )

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.depth == 1

    @property
    def taps(self) -> int:
        """How many products make one output."""
        return self.window.size[0] * self.window.size[1] * self.depth


@dataclass(frozen=True)
class Geometry(Sizes):
    """Images are viewed with five axes: batch, row, column, group, and channel within the group."""

    channels_first: bool = False

    @property
    def source_shape(self) -> tuple[int, ...]:
        return self.stored(self.batch, *self.source, self.groups, self.depth)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.stored(self.batch, *self.result, self.groups, self.channels)

    def stored(self, batch: T, row: T, column: T, group: T, channel: T) -> tuple[T, ...]:
        """The five axes in the order of memory."""
        return (batch, group, channel, row, column) if self.channels_first else (batch, row, column, group, channel)

    def named(self, axes: tuple[T, ...]) -> tuple[T, ...]:
        """The inverse of `stored`."""
        return (axes[0], *axes[3:], *axes[1:3]) if self.channels_first else axes

    def position(self, axis: int, output: Expr, tap: Expr) -> Expr:
        """The input row or column under a tap of the filter. In the padding it is out of range."""
        return output * self.window.stride[axis] + tap * self.window.dilation[axis] - self.window.padding[axis]

    def inside(self, row: Expr, column: Expr) -> Expr:
        """Whether a position is in the image. Lowering drops each comparison that is always true."""
        return tirx.all(row >= 0, row < self.source[0], column >= 0, column < self.source[1])
