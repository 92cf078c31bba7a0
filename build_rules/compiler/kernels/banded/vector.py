"""Micro-kernels for vector units. They finish their own sums, and may stage with C functions of their own."""

import math
from abc import abstractmethod

from tvm import sym, tirx

from build_rules.compiler.graph import Layer, Value
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.banded.staging import Staging
from build_rules.compiler.kernels.kernel import CFunction, Expr
from build_rules.compiler.kernels.nest import Nest, address
from build_rules.compiler.lifetimes import ALIGNMENT

_TO_STORE_A_BUFFERED_OUTPUT = 5  # Instructions.


def alignment_of(value: Value) -> int:
    """A power of two that divides the tensor's address. The items of a Scan lie a multiple of their size apart."""
    return math.gcd(value.alignment, value.bytes)


class VectorKernel(MicroKernel):
    """Describes one C function that applies a block of filters to a staged band, and writes the finished outputs.

    The function takes the band, the block's row of `pack`, the address of the block's first output, the workspace if
    it has one, and the numbers of output rows and columns. For each pixel it writes `written_channels` outputs, as
    int8 even if the result is uint8. They go straight to the result if they can, or else to a buffer first.

    To stage several channels of a depthwise layer together, replace `geometry` in `__post_init__` by one whose groups
    have that many.
    """

    lead = 0  # Unused elements at the start of the band. They can align the cells that follow the padding.
    output_alignment = 1  # In bytes, of each pixel's outputs.

    @abstractmethod
    def c_function(self, pitch: int = 0) -> CFunction:
        """`pitch` is the distance from one pixel's outputs to the next's."""

    def filling_function(self, zero: int) -> CFunction | None:
        """A function of the band and `staged_elements`, which sets them all to `zero`. None asks for a plain loop."""
        return None

    def copying_function(self, length: int, stride: int, pitch: int, alignments: tuple[int, int]) -> CFunction | None:
        """A function of a source, a target and a count, which stages that many runs of `length` int8.

        The runs lie `stride` elements apart in the source, and `pitch` in the band. There they start at multiples of
        `alignments` elements, in that order. None asks for a plain loop.
        """
        return None

    def adding_function(self, add: Layer) -> CFunction | None:
        """A function of two inputs, an output and a count, for a fused Add. The output may be the second input."""
        return None

    @property
    def written_channels(self) -> int:
        """The outputs of one pixel and one group, with those that only fill the last block."""
        return self.blocks * self.tiling.channels

    @property
    def stores_directly(self) -> bool:
        """Whether the result has the layout that the function writes."""
        geometry, result = self.geometry, self.operands.result_value
        is_aligned = math.gcd(alignment_of(result), geometry.channels) % self.output_alignment == 0
        is_whole = self.written_channels == geometry.channels and not geometry.channels_first
        return is_aligned and is_whole and result.dtype != "uint8"

    @property
    def buffer_bytes(self) -> int:
        return self.rows * self.columns * self.written_channels * self.operands.result_value.element_bytes

    @property
    def follower_bytes(self) -> int:
        return self.buffer_bytes if self.stores_directly else 0

    @property
    def sum_elements(self) -> int:
        return 0

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + self.buffer_bytes - self.follower_bytes

    def finishing(self, rows: int, columns: int) -> float:
        return 0 if self.stores_directly else _TO_STORE_A_BUFFERED_OUTPUT * rows * columns * self.geometry.channels


class VectorStaging(Staging):
    _micro: VectorKernel

    def clear(self, nest: Nest) -> None:
        if fill := self._micro.filling_function(self.zero):
            nest.call(fill, address(self.band), self._micro.staged_elements)
        else:
            super().clear(nest)

    def _copy_cells(self, nest: Nest, cells: int, sources: list[Expr | None], target: Expr) -> None:
        micro, (source,) = self._micro, sources
        depth, by_cell, target = micro.geometry.depth, self._strides[2] * micro.across.skip, target + micro.lead
        is_one_run = cells == 1 or depth == by_cell == micro.depth
        length, stride, pitch, count = (cells * depth, 0, 0, 1) if is_one_run else (depth, by_cell, micro.depth, cells)
        start = math.gcd(alignment_of(micro.operands.source_value), _divisor(source))
        alignments = math.gcd(start, stride), math.gcd(ALIGNMENT, _divisor(target), pitch)
        is_plain = micro.operands.source == "int8" and (self._strides[4] == 1 or depth == 1)
        if is_plain and (copy := micro.copying_function(length, stride, pitch, alignments)):
            nest.call(copy, address(self.source, source), address(self.band, target), count)
        else:
            super()._copy_cells(nest, cells, sources, target)


def _divisor(index: Expr) -> int:
    """A number that divides the index, whatever its loop counters are."""
    known = sym.Analyzer().modular_set(tirx.const(0, "int32") + index)
    return math.gcd(int(known.coeff), int(known.base))
