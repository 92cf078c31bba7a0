"""The micro-kernel of depthwise convolutions."""

from collections.abc import Iterator
from dataclasses import replace

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.micro_kernels.helium.base import Helium
from build_rules.compiler.micro_kernels.helium.listing import LANES, VECTOR_BYTES, VectorListing, clamp

_MOST_UNROLLED_PRODUCTS = 125
_SUMS, _FREE = ("q0", "q1", "q2", "q3", "q4"), ("q5", "q6", "q7")
# A load that widens and a store that narrows take only r0 to r7.
_ROWS, _X, _COLUMNS, _Y, _TABLE, _BLOCK, _LEFT = "r0", "r1", "r2", "r3", "r4", "r5", "r6"
_BIAS, _ZERO, _LOW, _HIGH = "r7", "r8", "r9", "r10"


class Lanes(Helium):
    """Each lane is a channel. Helium cannot add a product of two integer vectors to a third, but VMUL and VADD overlap.

    `channels` is how many are staged together. With few, the band can be the whole image, and the layer work in place.
    """

    slack = LANES

    def __post_init__(self) -> None:
        together = self.tiling.channels
        self.geometry = replace(
            self.geometry, groups=self.geometry.groups // together, depth=together, channels=together
        )
        super().__post_init__()
        for_a_cell = 0.3 * together if self.geometry.groups == 1 else 5 if together in (4, 8, 16) else 12
        self.staging_cost = for_a_cell / together if self.operands.source == "int8" else 2

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        channels = geometry.groups
        divisors = [size for size in range(min(LANES, channels), channels + 1) if channels % size == 0]
        for pixels in range(1, min(2 if compact else len(_SUMS), geometry.result[1]) + 1):
            if pixels == 1 or pixels * geometry.taps <= _MOST_UNROLLED_PRODUCTS:
                yield from (Tiling(pixels, size) for size in divisors if size <= max(2 * VECTOR_BYTES - 1, divisors[0]))

    @property
    def _offsets(self) -> list[int]:
        """Where each tap's first channel lies in the band."""
        return self.tap_offsets[:: self.depth]

    def pack(self, filters: Filters) -> Array:
        return self.table(filters, filters.weights.reshape(len(filters.weights), -1), 1)

    def instructions(self, rows: int, columns: int) -> float:
        pixels, taps = self.tiling.pixels, self.down.size * self.across.size
        tile = taps * (3 * pixels + 1) + pixels * self.finishing_instructions + self.down.size + 9
        return 15 + self.block_count * (20 + 4 * rows + self.tile_count(rows, columns) * tile)

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        tile = self.down.size * self.across.size + 4 * self.tiling.pixels + costs.branch_stall
        return 20 + self.block_count * (15 + self.tile_count(rows, columns) * tile)

    def c_function(self, pitch: int = 0) -> CFunction:
        values = self.walk() | self.values(pitch, len(self._offsets))
        return CFunction.of(
            "helium/lanes", values | {"depth": self.depth, "listing": self._listing(pitch)}, writes=(2,)
        )

    def _listing(self, pitch: int) -> tuple[str, ...]:
        code, sums = VectorListing(), _SUMS[: self.tiling.pixels]
        for register, number in zip((_ZERO, _LOW, _HIGH), self.outputs, strict=True):
            code.set(register, number % 2**32)
        code.emit(f"mov {_BIAS}, {_BLOCK}")
        code.advance(_BIAS, LANES * len(self._offsets))
        code.emit("1:", f"mov {_LEFT}, {_COLUMNS}", "2:", f"mov {_TABLE}, {_BLOCK}")
        with code.interleaved():
            self._multiply(code)
            code.advance(_X, len(sums) * self.step)
            code.advance(_TABLE, VECTOR_BYTES)
            code.load_words(_TABLE, *_FREE[:2])
            self.rescale(code, sums, *_FREE)
            code.emit(f"vdup.32 q7, {_LOW}", f"vdup.32 q5, {_HIGH}")
            for q in sums:
                code.emit(*clamp(q, _ZERO, "q7", "q5"))
        self.store_tile(code, sums, _Y, _LEFT, pitch)
        if self.rows > 1:
            self.next_row(code, [_X])
            code.emit(f"subs {_ROWS}, #1", "bne 1b")
        return tuple(code.lines)

    def _multiply(self, code: VectorListing) -> None:
        """The bias waits in the last sum's register, from which the first product of each pixel takes it."""
        sums, (weights, *products) = _SUMS[: self.tiling.pixels], _FREE
        code.emit(f"vldrw.32 {sums[-1]}, [{_BIAS}]")
        for tap, offset in enumerate(self._offsets):
            code.emit(f"vldrb.s32 {weights}, [{_TABLE}], #{LANES}")
            for pixel, total in enumerate(sums):
                product = products[(tap * len(sums) + pixel) % 2]
                code.transfer("vldrb.s32", product, _X, offset + pixel * self.step)
                code.emit(f"vmul.i32 {product}, {product}, {weights}")
                code.emit(f"vadd.i32 {total}, {total if tap else sums[-1]}, {product}")
