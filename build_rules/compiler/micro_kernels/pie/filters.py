"""What the vector unit's convolutions share: their rescaling, their staging and their fused Add."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from build_rules.compiler.graph import Array, Layer
from build_rules.compiler.kernels.banded.bands import banded_axis
from build_rules.compiler.kernels.banded.vector import VectorKernel
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import round_up, tiles
from build_rules.compiler.micro_kernels.pie.add import add_function
from build_rules.compiler.micro_kernels.pie.scaling import LANES, Scaling, scaling_for
from build_rules.compiler.micro_kernels.pie.staging import Copy, fill_function

_TO_STAGE_A_ROW = 35  # Instructions, apart from the copying.


class PieFilters(VectorKernel):
    low_bits: ClassVar[int]
    output_alignment = LANES

    def __post_init__(self) -> None:
        super().__post_init__()
        geometry = self.geometry
        if banded_axis(geometry) == 0:
            self.lead = -tiles(self.across.padding, self.across.skip) * self.depth % 16
        is_one_run = geometry.groups == self.across.skip == 1 and self.depth == geometry.depth
        run = geometry.depth * (geometry.source[1] if is_one_run else 1)
        is_plain = self.operands.source == "int8" and not geometry.channels_first
        if is_plain and run >= 8 and (is_one_run or self.depth % 8 == 0):
            cycles = (6 if self.staged_type == "int16" else 3) + (3 if run % 8 else 0)
            self.staging_cost = cycles / (8 if run % 16 == 8 else 16)

    @cached_property
    def scaling(self) -> Scaling:
        scaling = scaling_for(self.operands, self.low_bits)
        assert scaling  # Else `choose` gives a scalar micro-kernel.
        return scaling

    @cached_property
    def pitch(self) -> int:
        return round_up(self.across.cells(self.columns) * self.depth, 16)

    @property
    def staged_elements(self) -> int:
        return round_up(self.lead + self.down.cells(self.rows) * self.pitch + self.slack, 16)

    def staging_instructions(self, rows: int) -> float:
        """One block's share of the calls that stage a band."""
        return _TO_STAGE_A_ROW * self.down.cells(rows) / self.blocks

    def header(self) -> Array:
        """Two vectors: the shift of the first tier, and the contents of the register SIGN."""
        return np.repeat([self.scaling.shift, -(2**15)], LANES).astype("<i2")

    def filling_function(self, zero: int) -> CFunction:
        return fill_function(zero, self.staged_type)

    def copying_function(self, length: int, stride: int, pitch: int, alignments: tuple[int, int]) -> CFunction | None:
        if length < 8 or alignments[1] < 8:
            return None
        return Copy(length, stride, pitch, alignments, self.staged_type).function(compact=self.tiling.compact)

    def adding_function(self, add: Layer) -> CFunction | None:
        return add_function(add)
