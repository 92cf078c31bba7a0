"""The MAC16 micro-kernel of dense layers."""

from collections.abc import Iterator

from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands, in_widened_order
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, tiles
from build_rules.compiler.kernels.weights import padded
from build_rules.compiler.micro_kernels.xtensa.listing import Listing
from build_rules.compiler.micro_kernels.xtensa.mac16 import Widening


class Stream(Widening):
    """Dense layers with one row of input. Each weight is used once, so it goes straight from flash to the MAC16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A sum that needs 64 bits is taken in equal parts, each of which fits in 32.
        words = tiles(self.depth, 4)
        self._parts = tiles(words, self.operands.most_taps_in_32_bits // 4) if self.operands.is_wide else 1
        self._words = tiles(words, self._parts)  # Of one part.
        self.slack = 8 + 4 * (self._parts * self._words - words)

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        return (Tiling(1, unroll=words) for words in ((1,) if compact else (8, 4)))

    def pack(self, filters: Filters) -> Array:
        return in_widened_order(padded(self.by_run(filters.weights), 1, 4 * self._parts * self._words))

    def instructions(self, rows: int, columns: int) -> float:
        return 30 + self._parts * self._words * (8 + 1 / self.tiling.unroll)

    def c_function(self) -> CFunction:
        def products(words: int, *, is_last: bool = False) -> None:
            for word in range(words):
                code.native("slli", "even", "word", 8)
                code.native("and", "odd", "word", "mask")
                if not is_last or word + 1 < words:
                    code.native("l32i", "word", "w", 4 * word + 4)
                code.native("and", "even", "even", "mask")
                for m, weights in enumerate(("even", "odd")):
                    code.macro("MULA_DA", "LL", m, weights)
                    code.macro("MULA_DA_LDINC", "HH", m, "x", m, weights)

        code = Listing()
        code.native("l32i", "word", "w", 0)
        code.advance("x", -4)
        code.macro("LDINC", 0, "x")
        code.macro("LDINC", 1, "x")
        iterations, rest = divmod(self._words - 1, self.tiling.unroll)
        if iterations:
            with code.loop("count", iterations):
                products(self.tiling.unroll)
                code.advance("w", 4 * self.tiling.unroll)
        products(rest + 1, is_last=True)
        values = {"taps": 4 * self._words, "parts": self._parts, "sums": self.operands.sums}
        return CFunction.of("xtensa/stream", values | {"listing": tuple(code.lines)}, writes=(3,))
