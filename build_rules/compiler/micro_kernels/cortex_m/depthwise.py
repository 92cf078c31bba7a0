"""The micro-kernel of depthwise convolutions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, tiles
from build_rules.compiler.kernels.weights import centred_weights
from build_rules.compiler.micro_kernels.cortex_m.dsp import Dsp
from build_rules.compiler.micro_kernels.cortex_m.listing import Listing, braced

_MOST_UNROLLED_PRODUCTS = 160
_WEIGHTS, _INPUTS = ("r4", "r5"), ("r6", "r7")
_SUMS = ("r8", "r9", "r10", "r11", "r12", "lr")
_BIAS, _ROWS, _COLUMNS, _ROW = (f"[sp, #{4 * slot}]" for slot in range(4))
_FRAME_BYTES = 16


class _Product(NamedTuple):
    """One instruction, which multiplies a word of inputs by a word of weights."""

    weights: int
    inputs: int
    pixel: int
    mnemonic: str


@cache
def _plan_row(size: int, dilation: int, step: int, pixels: int) -> tuple[list[tuple[int, int]], list[_Product]]:
    """For one row of the filter: the two taps that each word of weights holds, and the products of a tile."""
    meetings: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for pixel in range(pixels):
        for tap in range(size):
            word, half = divmod(pixel * step + tap * dilation, 2)
            meetings[pixel, word].append((half, tap))
    words = sorted({(taps[0][1], taps[1][1]) for taps in meetings.values() if len(taps) == 2})
    rest = sorted(set(range(size)).difference(*words))
    words += zip(rest[::2], [*rest[1::2], *rest[-1:]], strict=False)
    halves = [tap for word in words for tap in word]

    products = []
    for (pixel, word), ((half, tap), *second) in meetings.items():
        if second:
            products.append(_Product(words.index((tap, tap + 1)), word, pixel, "smlad"))
        else:
            at = halves.index(tap)
            products.append(_Product(at // 2, word, pixel, f"smla{'bt'[half]}{'bt'[at % 2]}"))
    return words, sorted(products, key=lambda each: (each.weights // 2, each.inputs))


class Depthwise(Dsp):
    """A word of the band is two neighbouring pixels. It is loaded once for all the outputs of the tile that use it.

    A filter that starts in the middle of a word pairs its taps differently, so a tap may be stored twice.
    """

    staging_cost = 3

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        step = cls(geometry, Tiling(1, band=1), operands).step
        for pixels in range(1, 3 if compact else len(_SUMS) + 1):
            starts_on_words = pixels * step % 2 == 0 or pixels >= geometry.result[1]
            if starts_on_words and (pixels <= 2 or pixels * geometry.taps <= _MOST_UNROLLED_PRODUCTS):
                yield Tiling(pixels)

    @cached_property
    def _row(self) -> tuple[list[tuple[int, int]], list[_Product]]:
        return _plan_row(self.across.size, self.across.dilation, self.step, self.tiling.pixels)

    @property
    def _stored_taps(self) -> list[int]:
        return [tap for word in self._row[0] for tap in word]

    def pack(self, filters: Filters) -> Array:
        return centred_weights(filters)[:, :, self._stored_taps, 0].reshape(len(filters.weights), -1)

    @property
    def _loads(self) -> int:
        """About how many loads, of two words each, a tile takes."""
        words, products = self._row
        inputs = {(each.weights // 2, each.inputs // 2) for each in products}
        return self.down.size * (tiles(len(words), 2) + len(inputs))

    def instructions(self, rows: int, columns: int) -> float:
        tile = self.down.size * len(self._row[1]) + self._loads + 5
        return 20 + 9 * rows + self.tile_count(rows, columns) * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        tile = 2 * self._loads + self.tiling.pixels + 1 + costs.branch_stall
        return 20 + 4 * rows + self.tile_count(rows, columns) * tile

    def c_function(self) -> CFunction:
        stored, width = self._stored_taps, self.across.size
        weights = [row * len(stored) + stored.index(tap) for row in range(self.down.size) for tap in range(width)]
        values = {"taps": tuple(zip(self.tap_offsets, weights, strict=True)), "listing": self._listing()}
        return CFunction.of("cortex_m/depthwise", self.walk() | values, writes=(3,))

    def _listing(self) -> tuple[str, ...]:
        """r0 points at the inputs, r1 at the weights and r3 at the sums. r2 counts the columns that are left."""
        code, sums = Listing(), _SUMS[: self.tiling.pixels]
        code.emit("ldr r2, [r2]", "push {r2, r4, r5, r6}", "1:", f"ldr r2, {_COLUMNS}", f"str r0, {_ROW}", "2:")
        self._multiply(code)
        code.advance("r0", 2 * len(sums) * self.step)
        code.advance("r1", 0)
        code.emit(f"stm r3!, {braced(sums)}" if len(sums) > 1 else f"str {sums[0]}, [r3], #4")
        code.emit(f"subs r2, #{len(sums)}", "bgt 2b")
        if self.rows > 1:
            # r2 is minus the pixels by which the last tile overran the row.
            code.emit("add r3, r3, r2, lsl #2", f"ldr r0, {_ROW}", f"ldr r2, {_ROWS}")
            code.advance("r0", 2 * self.row_step)
            code.emit("subs r2, #1", f"str r2, {_ROWS}", "bne 1b")
        code.emit(f"add sp, #{_FRAME_BYTES}")
        return tuple(code.lines)

    def _multiply(self, code: Listing) -> None:
        """The bias waits in the last sum's register, from which the first product of each pixel takes it."""
        (words, products), sums = self._row, _SUMS[: self.tiling.pixels]
        waiting = list(dict.fromkeys(sums[each.pixel] for each in products))
        bias = waiting[-1]
        code.emit(f"ldr {bias}, {_BIAS}")
        used = {(each.weights // 2, each.inputs) for each in products}
        for row in range(self.down.size):
            group, loaded = -1, range(0)
            for weights, inputs, pixel, mnemonic in products:
                if weights // 2 != group:
                    group, loaded = weights // 2, range(0)
                    code.load(_WEIGHTS[: len(words) - 2 * group], "r1", 4 * (row * len(words) + 2 * group))
                if inputs not in loaded:
                    loaded = range(inputs, inputs + 1 + ((group, inputs + 1) in used))
                    code.load(_INPUTS[: len(loaded)], "r0", 2 * row * self.run_strides[0] + 4 * inputs)
                total = addend = sums[pixel]
                if total in waiting:
                    waiting.remove(total)
                    addend = bias
                code.emit(f"{mnemonic} {total}, {_INPUTS[loaded.index(inputs)]}, {_WEIGHTS[weights % 2]}, {addend}")
