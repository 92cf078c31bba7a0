"""The Python side of a micro-kernel that multiplies a band by a block of filters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters, Layer, Value
from build_rules.compiler.kernels.banded.bands import Axis, band_shape
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, round_up, tiles
from build_rules.compiler.kernels.weights import padded, totals_by_sign
from build_rules.compiler.kernels.wide import sum_type

# Widening four bytes to int16 with masks gives two words: bytes (0, 2), and bytes (1, 3).
WIDENED_ORDER = [0, 2, 1, 3]


def in_widened_order(array: Array) -> Array:
    """Put each four elements of the last axis in WIDENED_ORDER. Doing this twice restores the array."""
    return array.reshape(-1, 4)[:, WIDENED_ORDER].reshape(array.shape)


def unrolls(geometry: Geometry, most: int, *, compact: bool, taps_at_once: int = 1) -> list[int]:
    """The unroll factors to try for the loop over a run of taps. Each divides that loop, and is at most `most`."""
    run = geometry.depth * (geometry.window.size[1] if geometry.window.dilation[1] == 1 else 1)
    return [largest_divisor(tiles(run, taps_at_once), limit) for limit in ((1,) if compact else (most, most // 2 or 1))]


@dataclass(frozen=True)
class Operands:
    """The dtypes of what a micro-kernel multiplies, and of the sums that it writes."""

    source: str
    weights: str
    sums: str
    has_zero_points: bool  # Whether the weights have any.
    filters: Filters = field(compare=False, repr=False)
    source_value: Value = field(compare=False, repr=False)
    result_value: Value = field(compare=False, repr=False)

    @classmethod
    def of(cls, filters: Filters, layer: Layer) -> Self:
        (source,), (result,) = layer.inputs, layer.outputs
        dtypes = source.dtype, str(filters.weights.dtype), sum_type(filters, source)
        return cls(*dtypes, any(filters.zero_points), filters, source, result)

    @cached_property
    def has_small_weights(self) -> bool:
        """Whether no weight is -128, and each filter's sum over any bytes, signed or not, fits in 24 bits."""
        weights = self.filters.weights
        return bool(weights.min() > -128 and all(np.abs(total).max() < 2**15 for total in totals_by_sign(weights)))

    @property
    def is_wide(self) -> bool:
        return self.sums == "int64"

    @property
    def most_taps_in_32_bits(self) -> int:
        """How many products of an int16 and any weights can be added up in an int32."""
        return (2**31 - 1) // (2**15 * (255 if self.has_zero_points else 128))


@dataclass
class MicroKernel(ABC):
    """Describes one C function that applies a block of filters to a staged band, and how it wants its data laid out.

    The band is [row, column, channel of the group]. The sums are [pixel, filter of the block]. The function takes the
    band, the block's weights, its bias, the sums, the workspace if it has one, and the numbers of output rows and
    columns. It may write up to one tile of sums beyond the end of a row.
    """

    geometry: Geometry
    tiling: Tiling
    operands: Operands

    lanes: ClassVar[int] = 1  # How many pixels are packed into one staged element.
    # A subclass may also compute these for each layer, in `__post_init__`.
    staging_cost = 3.5  # The instructions that it takes to stage one element.
    unsigned = False  # Whether bytes are staged as 0 to 255, or as -128 to 127.
    by_words = False  # Whether four bytes are widened at once, which leaves them in WIDENED_ORDER.
    centre = 0  # What is subtracted from each staged input: by the staging if `by_words`, or else by the C function.
    bias_offset = 0  # A constant that the C function adds to each sum. It is subtracted from the bias in advance.
    workspace_words = 0
    slack = 0  # How many elements the micro-kernel may read beyond the band.

    def __post_init__(self) -> None:
        self.down, self.across = Axis.of(self.geometry, 0), Axis.of(self.geometry, 1)
        self.rows, self.columns = band_shape(self.geometry, self.tiling.band)

    @classmethod
    @abstractmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        """The tile sizes and unroll factors to try, without a band. `compact` asks for those with little code."""

    @abstractmethod
    def pack(self, filters: Filters) -> Array:
        """The weights as the micro-kernel reads them, with a row for each block of each group."""

    @abstractmethod
    def c_function(self) -> CFunction: ...

    @abstractmethod
    def instructions(self, rows: int, columns: int) -> float:
        """An estimate of the instructions in one call."""

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """An estimate of the further cycles in one call. By default each tile ends in a branch."""
        return costs.branch_stall * self.tile_count(rows, columns)

    def finishing(self, rows: int, columns: int) -> float:
        """An estimate of the cycles that it takes to finish and store one group's outputs."""
        return self.geometry.channels * (25 + 16 * rows * columns)

    def tile_count(self, rows: int, columns: int) -> int:
        return rows * self.lane_width(columns) // self.tiling.pixels

    def finishing_function(self, values: Mapping[str, Any]) -> CFunction:
        """The C function that rescales one filter's integer sums to outputs. Override this to give it assembly."""
        return CFunction.of("micro/finish", values, writes=(2,))

    @property
    def staged_type(self) -> str:
        return "int8" if self.operands.source == "uint8" else self.operands.source

    @property
    def depth(self) -> int:
        """How many staged elements one pixel has."""
        return self.geometry.depth

    def lane_width(self, columns: int) -> int:
        """How many outputs of a row each lane computes, rounded up to whole tiles."""
        return round_up(tiles(columns, self.lanes), self.tiling.pixels)

    @cached_property
    def pitch(self) -> int:
        """The elements from one staged row to the next. It is even, so that each row of int16 starts on a word."""
        return round_up(self.across.cells(self.lane_width(self.columns)) * self.depth, 2)

    @property
    def step(self) -> int:
        """The staged elements from one output's first tap to that of the next output in the row."""
        return self.across.step * self.depth

    @property
    def row_step(self) -> int:
        return self.down.step * self.pitch

    @property
    def runs(self) -> tuple[int, int, int]:
        """A "run" is taps with adjacent inputs. Return the filter's rows, the runs in a row, and a run's length."""
        if self.across.dilation == 1:
            return self.down.size, 1, self.across.size * self.depth
        return self.down.size, self.across.size, self.depth

    @property
    def run_strides(self) -> tuple[int, int]:
        return self.down.dilation * self.pitch, self.across.dilation * self.depth

    @property
    def run_starts(self) -> list[int]:
        (rows, runs, _), (down, across) = self.runs, self.run_strides
        return [row * down + run * across for row in range(rows) for run in range(runs)]

    @property
    def tap_offsets(self) -> list[int]:
        """Where each tap's input lies in the band, relative to that of the first tap."""
        return [start + i for start in self.run_starts for i in range(self.runs[2])]

    @property
    def blocks(self) -> int:
        return tiles(self.geometry.channels, self.tiling.channels)

    @property
    def staged_elements(self) -> int:
        return round_up(self.down.cells(self.rows) * self.pitch + self.slack, 4)

    @property
    def sum_elements(self) -> int:
        pixels = (self.rows - 1) * self.columns + self.lanes * self.lane_width(self.columns)
        return pixels * self.tiling.channels

    @property
    def scratch_bytes(self) -> int:
        staged = self.staged_elements * np.dtype(self.staged_type).itemsize
        return staged + self.sum_elements * np.dtype(self.operands.sums).itemsize + 4 * self.workspace_words

    @property
    def follower_bytes(self) -> int:
        """The further scratch space for fused followers."""
        return self.rows * self.columns * self.operands.result_value.element_bytes

    def by_run(self, weights: Array, multiple: int = 1) -> Array:
        """The weights as [filter, tap], in the order of the staged inputs. Each run is zero-padded to a multiple."""
        deep = np.pad(weights, [(0, 0)] * 3 + [(0, self.depth - self.geometry.depth)])
        runs = (in_widened_order(deep) if self.by_words else deep).reshape(len(weights), -1, self.runs[2])
        return padded(runs, 2, multiple).reshape(len(weights), -1)

    def by_block(self, filters: Array) -> Array:
        """Rearrange [filter, tap] into one row for each block, which holds [tap, filter of the block]."""
        taps, block = filters.shape[1], self.tiling.channels
        groups = padded(filters.reshape(self.geometry.groups, -1, taps), 1, block)
        return groups.reshape(-1, block, taps).transpose(0, 2, 1).reshape(-1, taps * block)

    def walk(self, run_multiple: int = 1) -> dict[str, int]:
        """The values by which a template finds each input. Unused strides are 0, so that more layers share code."""
        (rows, runs, length), (down, across) = self.runs, self.run_strides
        return {
            "step": self.step,
            "row_step": self.row_step if self.rows > 1 else 0,
            "tap_rows": rows,
            "tap_row_stride": down if rows > 1 else 0,
            "runs": runs,
            "run_stride": across if runs > 1 else 0,
            "run": round_up(length, run_multiple),
        }
