"""The float micro-kernel in assembly, for the ESP32's FPU."""

from build_rules.compiler.kernels.banded.floats import Floats
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.xtensa.listing import Listing


class FpuFloats(Floats):
    def c_function(self) -> CFunction:
        values = {**super().c_function().values, "pointers": self._pointers, "listing": self._listing()}
        return CFunction.of("xtensa/floats", values, writes=(3,))

    def _listing(self) -> tuple[str, ...]:
        """The assembly for one tile."""
        pixels, channels, pointers = self.tiling.pixels, self.tiling.channels, self._pointers
        (rows, runs, length), (down, across) = self.runs, self.run_strides
        sums, unroll = pixels * channels, min(self.tiling.unroll, length)
        code, has_bytes = Listing(), self.operands.weights == "int8"

        def advance_inputs(elements: int) -> None:
            for pointer in range(pointers):
                code.advance(f"x{pointer}", 4 * elements)

        def load_with_byte_weights(tap: int, inputs: list[tuple[int, str, int]]) -> None:
            """Weights pass through two registers in turn, so that each is loaded well before it is converted."""
            held = ("even", "odd")
            for c in range(min(channels, 2)):
                code.native("l8ui", held[c], "w", tap * channels + c)
            for load in inputs:
                code.macro("LSI", *load)
            for c in range(channels):
                code.macro("EXTEND_INT8", held[c % 2], held[c % 2])
                code.macro("FLOAT_S", sums + pixels + c, held[c % 2])
                if c + 2 < channels:
                    code.native("l8ui", held[c % 2], "w", tap * channels + c + 2)

        def products(taps: int) -> None:
            for tap in range(taps):
                loads = [
                    (sums + p, f"x{p}", 4 * tap) if pointers > 1 else (sums + p, "x0", 4 * (tap + p * self.step))
                    for p in range(pixels)
                ]
                if has_bytes:
                    load_with_byte_weights(tap, loads)
                else:
                    weights = [(sums + pixels + c, "w", 4 * (tap * channels + c)) for c in range(channels)]
                    for load in (loads[0], weights[0], *loads[1:], *weights[1:]):
                        code.macro("LSI", *load)
                for c in range(channels):
                    for p in range(pixels):
                        code.macro("MADD_S", p * channels + c, sums + p, sums + pixels + c)
            advance_inputs(taps)
            code.advance("w", (1 if has_bytes else 4) * taps * channels)

        for register in range(sums):
            code.macro("LSI", register, "bias", 4 * (register % channels))
        with code.loop("row", rows):
            with code.loop("run", runs):
                with code.loop("count", length // unroll):
                    products(unroll)
                products(length % unroll)
                advance_inputs(across - length if runs > 1 else 0)
            advance_inputs(down - (runs * across if runs > 1 else length) if rows > 1 else 0)
        for register in range(sums):
            code.macro("SSI", register, "sums", 4 * register)
        return tuple(code.lines)
