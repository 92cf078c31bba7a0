"""The MAC16 micro-kernel of depthwise convolutions."""

from collections.abc import Iterator

from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, round_up
from build_rules.compiler.kernels.weights import centred_weights, padded
from build_rules.compiler.micro_kernels.xtensa.listing import Listing
from build_rules.compiler.micro_kernels.xtensa.mac16 import Mac16

_HALVES = "LH"
_WINDOW_REGISTERS = 6
_LOAD_REACH = 1020  # The largest offset of L32I, in bytes.


class Window(Mac16):
    """Two neighbouring outputs share their loads of inputs, and the weights cycle through m0 and m1."""

    staging_cost = 5

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        yield Tiling(2)

    def pack(self, filters: Filters) -> Array:
        return padded(self.by_run(centred_weights(filters)), 1, 2)

    def instructions(self, rows: int, columns: int) -> float:
        return 30 + rows * (14 + self.lane_width(columns) * (1.5 * self.geometry.taps + 4))

    def c_function(self) -> CFunction:
        """Inputs are loaded in bursts that fill the registers, and then used in the same order."""
        taps = self.tap_offsets
        words = round_up(len(taps), 2) // 2
        products = [(pixel, tap, offset + pixel * self.step) for pixel in (0, 1) for tap, offset in enumerate(taps)]
        code = Listing()

        def load_weights(word: int, macro: str, *operands: str | int) -> None:
            code.advance("w", -4 * words if word and word % words == 0 else 0)
            code.macro(macro, *operands)

        code.advance("w", -4)
        for word in (0, 1):
            load_weights(word, "LDINC", word, "w")
        with code.loop("count"):
            held: list[int] = []
            moved = 0
            for at, (pixel, tap, element) in enumerate(products):
                if element // 2 not in held:
                    held = list(dict.fromkeys(later // 2 for _, _, later in products[at:]))[:_WINDOW_REGISTERS]
                    for register, word in enumerate(held):
                        if not 0 <= 4 * word - moved <= _LOAD_REACH:
                            code.advance("x", 4 * word // 256 * 256 - moved)
                            moved = 4 * word // 256 * 256
                        code.native("l32i", f"x{register}", "x", 4 * word - moved)
                if tap == 0:
                    code.macro("WRITE_ACCLO", "bias")
                word, is_last = pixel * words + tap // 2, tap == len(taps) - 1
                halves, inputs = _HALVES[tap % 2] + _HALVES[element % 2], f"x{held.index(element // 2)}"
                if tap % 2 or is_last:
                    load_weights(word + 2, "MULA_DA_LDINC", halves, word % 2, "w", word % 2, inputs)
                else:
                    code.macro("MULA_DA", halves, word % 2, inputs)
                if is_last:
                    code.macro("READ_ACCLO", "t")
                    code.advance("x", 4 * self.step - moved if pixel else 0)
                    code.native("s32i", "t", "sums", 4 * pixel)
            code.advance("sums", 8)
        registers = min(len({element // 2 for _, _, element in products}), _WINDOW_REGISTERS)
        return CFunction.of(
            "xtensa/window", self.walk() | {"registers": registers, "listing": tuple(code.lines)}, writes=(3,)
        )
