"""Depthwise convolutions, eight channels at a time in QACC's lanes of 40 bits. Inputs and weights are int16."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.choice import SCRATCH_BYTES
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, round_up
from build_rules.compiler.kernels.weights import padded
from build_rules.compiler.micro_kernels.pie.filters import PieFilters
from build_rules.compiler.micro_kernels.pie.listing import Constants, Listing
from build_rules.compiler.micro_kernels.pie.scaling import FOR_CONSTANTS, HIGH, LANES, LOW, SIGN

MOST_TAPS = 512  # Each takes seven bytes of code.
_LOAD_REACH = 2032  # The furthest that a load moves its pointer, in bytes.


class Depthwise(PieFilters):
    """`tiling.channels` are staged together, and count as one group."""

    low_bits = 15  # The low part is read through SRCMB, which saturates at 15 bits and a sign.
    workspace_words = 10  # For a copy of QACC.

    def __post_init__(self) -> None:
        self._taps, channels = self.geometry.taps, self.geometry.groups
        together = min(self.tiling.channels, channels)
        self.geometry = replace(self.geometry, groups=channels // together, depth=together, channels=together)
        super().__post_init__()

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        """Staging whole channels lets the output overwrite the input. If any size affords it, no other is tried."""
        sizes = [*(size for size in (8, 16, 32, 64) if geometry.groups % size == 0), round_up(geometry.groups, LANES)]
        channel_bytes = 2 * math.prod(map(geometry.window.reach, (0, 1), geometry.result))
        room = max(SCRATCH_BYTES, math.prod(geometry.result) * geometry.groups)
        return (Tiling(1, size) for size in [size for size in sizes if size * channel_bytes <= room] or sizes)

    @property
    def staged_type(self) -> str:
        return "int16"

    @property
    def depth(self) -> int:
        return self.tiling.channels

    def instructions(self, rows: int, columns: int) -> float:
        pixel = 2 * self._taps + 14 + self.scaling.instructions + self.down.size * (2 * self.pitch > _LOAD_REACH)
        return 40 + self.staging_instructions(rows) + self.depth // LANES * (20 + rows * (7 + columns * pixel))

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        return self.depth // LANES * rows * (costs.branch_stall + 9 * columns)

    def pack(self, filters: Filters) -> Array:
        """For each group the header, and for each eight channels: the bias around the taps, and the scaling."""
        groups, scaling = self.geometry.groups, self.scaling
        bias, weights = scaling.bias << scaling.lift, scaling.weights.reshape(-1, self._taps) << scaling.lift
        own = np.column_stack([bias % 2**15, weights, bias >> 15])
        by_eights = padded(own, 0, LANES).reshape(-1, LANES, own.shape[1]).transpose(0, 2, 1).astype("<i2")
        table = np.concatenate([by_eights, scaling.table(groups, LANES)], axis=1)
        return np.hstack([np.tile(self.header(), (groups, 1)), table.reshape(groups, -1)])

    def c_function(self, pitch: int = 0) -> CFunction:
        offsets = self.tap_offsets[:: self.depth]
        values = {
            "channels": self.depth,
            "offsets": tuple(offsets),
            "step": self.step,
            "row_step": self.row_step * (self.rows > 1),
        }
        values |= {"lead": self.lead, "pitch": pitch} | self.scaling.values() | self._listing(offsets, pitch)
        return CFunction.of("pie/depthwise", values, writes=(2, 3))

    def _listing(self, offsets: list[int], pitch: int) -> dict[str, tuple[str, ...]]:
        """The assembly for eight channels of a band."""
        code, moves = Listing(), [2 * (later - at) for at, later in pairwise([*offsets, self.step])]

        def move_qacc(way: str) -> None:
            for part, distance in (("l.l.128", 16), ("h.l.128", 16), ("l.h.32", 4), ("h.h.32", -36)):
                code.add(f"ee.{way}.qacc_{part}.ip", "saved", distance)

        def load_input(tap: int) -> None:
            if tap < len(moves):
                code.access("ee.vld.128.ip", tap % 2, "x", moves[tap])

        code.add("ee.vld.128.ip", SIGN, "count", 0)
        with code.loop("rows"):
            with code.loop("count", "columns"):
                vectors = self._taps + 1 + len(self.scaling.rows)
                constants = Constants(code, "w", vectors, FOR_CONSTANTS, back=vectors + 1)
                code.add("ee.ldqa.u16.128.ip", "w", 16)  # The bias's low part.
                constants.prepare()
                load_input(0)
                for tap in range(self._taps):
                    load_input(tap + 1)
                    constants.multiply(tap % 2)
                move_qacc("st")  # Reading the high part shifts the low part out.
                code.add("ee.srcmb.s16.qacc", HIGH, "fifteen")
                move_qacc("ld")
                constants.multiply(HIGH, SIGN)
                constants.apply("ee.vadds.s16", HIGH, HIGH)  # The bias's high part.
                code.add("ee.srcmb.s16.qacc", LOW, "zero")
                self.scaling.start(code, constants)
                self.scaling.finish(code, constants, pitch)
            code.advance("x", 2 * (self.row_step - self.columns * self.step) * (self.rows > 1))
        return code.values()
