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
from build_rules.compiler.micro_kernels.pie.listing import Listing
from build_rules.compiler.micro_kernels.pie.scaling import LANES, Scaling, scaling_for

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
        if run % 8 == 0 and self.operands.source == "int8" and not geometry.channels_first:
            self.staging_cost = (6 if self.staged_type == "int16" else 3) / (8 if run % 16 else 16)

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
        code = Listing()
        code.add("ee.vld.128.ip", 0, "value", 0)
        with code.loop("count"):
            code.add("ee.vst.128.ip", 0, "to", 16)
        return CFunction.of("pie/fill", {"zero": zero, "dtype": self.staged_type} | code.values(), writes=(0,))

    def copying_function(self, length: int, stride: int, pitch: int, alignment: int) -> CFunction | None:
        if alignment % 8 or length < 8:
            return None
        size, unit = np.dtype(self.staged_type).itemsize, 16 if alignment == 16 and length % 16 < 8 else 8
        load, store = (f"ee.{way}.{'128' if unit == 16 else 'l.64'}.ip" for way in ("vld", "vst"))
        code, vectors = Listing(compact=self.tiling.compact), length // unit

        def copy(count: int, *, is_last: bool) -> None:
            """Loading two vectors at a time keeps a store from waiting for its load."""
            gaps = [(0, 0)] * (count - 1) + [(stride - vectors * unit, pitch - vectors * unit) if is_last else (0, 0)]
            for q, (gap, _) in enumerate(gaps):
                code.access(load, q, "from", unit + gap * bool(stride))
            for q, (_, gap) in enumerate(gaps):
                if size == 2:
                    code.add("ee.vcmp.lt.s8", 2, q, 3)
                    code.add("ee.vzip.8", q, 2)
                    if unit == 16:
                        code.add("ee.vst.128.ip", q, "to", 16)
                    code.access("ee.vst.128.ip", 2 if unit == 16 else q, "to", 16 + 2 * gap * bool(stride))
                else:
                    code.access(store, q, "to", unit + gap * bool(stride))

        if size == 2:
            code.add("ee.zero.q", 3)
        with code.loop("left", None if stride else 1):
            with code.loop("count", (vectors - 1) // 2):
                copy(2, is_last=False)
            copy(2 - vectors % 2, is_last=True)
        values = {"length": length, "stride": stride, "pitch": pitch, "done": vectors * unit, "dtype": self.staged_type}
        return CFunction.of("pie/copy", values | code.values(), writes=(1,))

    def adding_function(self, add: Layer) -> CFunction | None:
        return add_function(add)
