"""The micro-kernel of convolutions and dense layers."""

from collections.abc import Iterator
from functools import cached_property

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, round_up, tiles
from build_rules.compiler.kernels.weights import padded
from build_rules.compiler.micro_kernels.cortex_m.unrolling import Unrolled
from build_rules.compiler.micro_kernels.helium.base import Helium
from build_rules.compiler.micro_kernels.helium.listing import LANES, VECTOR_BYTES, VectorListing, clamp

_UNROLLS = (36, 9)  # A vector of taps takes about 60 bytes of code.
_MOST_GATHERED = 64  # Loads for one pixel.
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")  # VMLADAV sums only into even registers.
_INPUTS, _TABLE, _Y, _LEFT, _COUNTER = ("r1", "r7"), "r5", "r3", "r9", "r11"
_ROWS, _COLUMNS, _SCALE, *_OUTER_COUNTERS = (f"[sp, #{4 * slot}]" for slot in (0, 1, 2, 4, 5))
_ZERO, _LOW, _HIGH = "q5", "q6", "q7"


class Dots(Helium):
    """VMLADAV adds 16 products to one sum. Each run of taps is padded with zero weights, to fill its last vector.

    Where that would waste much, each pixel's runs are first "gathered" into a patch, which is then one run.
    `unroll` counts vectors of taps.
    """

    slack = VECTOR_BYTES

    def __post_init__(self) -> None:
        super().__post_init__()
        geometry, (rows, runs, length) = self.geometry, self.runs
        is_plain = self.operands.source == "int8" and not geometry.channels_first
        self.staging_cost = 0.3 if is_plain and (geometry.groups == 1 or geometry.depth >= VECTOR_BYTES) else 2
        self._loads = rows * runs * tiles(length, VECTOR_BYTES)
        saved = (self._loads - tiles(geometry.taps, VECTOR_BYTES)) * 2 * round_up(geometry.channels, self.width)
        self._gathers = saved > 4 * self._loads + 4 and self._loads <= _MOST_GATHERED
        self._vectors = tiles(geometry.taps, VECTOR_BYTES) if self._gathers else self._loads
        self._patch = round_up(geometry.taps, 4)
        if self._gathers:
            patches = round_up(self.rows * self.columns, self.tiling.pixels)
            self.workspace_words = (patches * self._patch + VECTOR_BYTES) // 4

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        shapes = [(2, LANES)] * (geometry.result[1] > 1) + [(1, 2 * LANES if geometry.channels > LANES else LANES)]
        for pixels, channels in shapes:
            for most in (2,) if compact else _UNROLLS:
                body, _ = cls(geometry, Tiling(pixels, channels, most, band=1), operands)._nest
                yield Tiling(pixels, channels, len(body))

    @property
    def width(self) -> int:
        return self.tiling.channels

    @property
    def shares_scale(self) -> bool:
        return len(self.operands.filters.factors) == 1

    def lane_width(self, columns: int) -> int:
        return columns if self._gathers else super().lane_width(columns)

    @cached_property
    def _nest(self) -> Unrolled:
        (rows, runs, length), (down, across) = self.runs, self.run_strides
        levels = (tiles(length, VECTOR_BYTES), VECTOR_BYTES), (runs, across), (rows, down)
        patch = [(self._vectors, VECTOR_BYTES)]
        return Unrolled.of(patch if self._gathers else levels, self.tiling.unroll, largest_divisor)

    def pack(self, filters: Filters) -> Array:
        weights = self.by_run(filters.weights, 1 if self._gathers else VECTOR_BYTES)
        return self.table(filters, padded(weights, 1, VECTOR_BYTES), VECTOR_BYTES)

    def _tiles(self, rows: int, columns: int) -> int:
        pixels = self.tiling.pixels
        return self.block_count * (tiles(rows * columns, pixels) if self._gathers else rows * tiles(columns, pixels))

    @property
    def _iterations(self) -> int:
        """How many times a loop over taps branches, for one tile."""
        return self._nest.iterations if self._nest.loops else 0

    def instructions(self, rows: int, columns: int) -> float:
        pixels, width = self.tiling.pixels, self.width
        tile = self._vectors * (pixels * width + pixels + width) + 4 * self._iterations + 8 * bool(self._iterations)
        tile += pixels * width // LANES * (self.finishing_instructions + 3) + 3 * width // LANES + 5
        gathering = self._gathers * rows * columns * (2 * self._loads + 3)
        return 15 + gathering + self.block_count * (25 + 6 * rows) + self._tiles(rows, columns) * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """The products or the loads keep their unit busy. Most of the finishing needs one unit too."""
        tile = self._vectors * (2 if self.tiling.pixels > 1 else 1) + (costs.branch_stall + 2) * (self._iterations + 1)
        gathering = self._gathers * rows * columns * 2 * self._loads
        return 20 + gathering + 15 * self.block_count + self._tiles(rows, columns) * (tile + 8)

    def c_function(self, pitch: int = 0) -> CFunction:
        room = self.runs[2] if self._gathers else round_up(self.runs[2], VECTOR_BYTES)
        values = self.walk() | self.values(pitch, self._vectors * VECTOR_BYTES * self.width // 4)
        values |= {"room": room, "listing": self._listing(pitch), "gathering": self._gathering(), "patch": self._patch}
        return CFunction.of("helium/dots", values, writes=(2, 3) if self._gathers else (2,))

    def _gathering(self) -> tuple[str, ...]:
        """Copy the patches of %2 pixels from %0 to %1. Each store overwrites what the one before wrote too many."""
        if not self._gathers:
            return ()
        code, length = VectorListing(), self.runs[2]
        code.emit("dls lr, %2", "1:")
        for run, start in enumerate(self.run_starts):
            for offset in range(0, length, VECTOR_BYTES):
                code.transfer("vldrb.8", "q0", "%0", start + offset)
                code.transfer("vstrb.8", "q0", "%1", run * length + offset)
        code.advance("%0", self.step)
        code.advance("%1", self._patch)
        code.emit("le lr, 1b")
        return tuple(code.lines)

    def _listing(self, pitch: int) -> tuple[str, ...]:
        """From r0 to r5, it gets the rows, the inputs, the columns, the outputs, the shared scale and the block."""
        code, (zero, low, high) = VectorListing(), self.outputs
        inputs, step = _INPUTS[: self.tiling.pixels], self._patch if self._gathers else self.step
        code.emit(*["ldrd r4, r6, [r4]"] * self.shares_scale, "push {r0, r2, r4, r6, r8, r9}")
        for vector, number in ((_ZERO, zero), (_LOW, low), (_HIGH, high)):
            code.fill(vector, number, "r0")
        for second in inputs[1:]:
            code.emit(f"mov {second}, {inputs[0]}")
            code.advance(second, step)
        code.emit("1:", f"ldr {_LEFT}, {_COLUMNS}", "2:")
        moved = self._loops(code) if self._nest.loops else 0
        with code.interleaved():
            if not self._nest.loops:
                self._multiply(code, starts=True)
            sums = self._finish(code)
            for pointer in inputs:
                code.advance(pointer, len(inputs) * step - moved)
            code.advance(_TABLE, -self._vectors * VECTOR_BYTES * self.width - 4 * self.block_words)
        self.store_tile(code, sums, _Y, _LEFT, pitch)
        if self.rows > 1 and not self._gathers:
            self.next_row(code, inputs)
            code.emit(f"ldr r0, {_ROWS}", "subs r0, #1", f"str r0, {_ROWS}", "bne 1b")
        code.emit("add sp, #24")
        return tuple(code.lines)

    def _loops(self, code: VectorListing) -> int:
        """Apply every tap, and return by how many bytes that moves the inputs' origin."""
        loops = list(zip(self._nest.loops, (None, *_OUTER_COUNTERS), "456", strict=False))
        code.emit(*(f"mov {total}, #0" for total in _SUMS[: self.tiling.pixels * self.width]))
        for (count, _), slot, label in reversed(loops):
            code.set(_COUNTER, count)
            code.emit(*[f"str {_COUNTER}, {slot}"] * bool(slot), f"{label}:")
        with code.interleaved():
            self._multiply(code, starts=False)
        moved = 0
        for (count, stride), slot, label in loops:
            for pointer in _INPUTS[: self.tiling.pixels]:
                code.advance(pointer, stride - moved)
            down = f"subs {_COUNTER}, #1"
            code.emit(*((f"ldr {_COUNTER}, {slot}", down, f"str {_COUNTER}, {slot}") if slot else (down,)))
            code.emit(f"bne {label}b")
            moved = count * stride
        return moved

    def _multiply(self, code: VectorListing, *, starts: bool) -> None:
        pixels = self.tiling.pixels
        for at, offset in enumerate(self._nest.body):
            inputs = ("q0", "q1") if pixels > 1 else (f"q{at % 2}",)
            for x, pointer in zip(inputs, _INPUTS, strict=False):
                code.transfer("vldrb.8", x, pointer, offset)
            for channel in range(self.width):
                weights = f"q{2 + channel % 2}"
                code.emit(f"vldrb.8 {weights}, [{_TABLE}], #{VECTOR_BYTES}")
                for x, total in zip(inputs, _SUMS[channel :: self.width], strict=False):
                    code.emit(f"{'vmladav' if starts and not at else 'vmladava'}.s8 {total}, {x}, {weights}")

    def _finish(self, code: VectorListing) -> list[str]:
        vectors = ["q0", "q1"][: self.tiling.pixels * self.width // LANES]
        for q, at in zip(vectors, (0, LANES), strict=False):
            for lane in (0, 1):
                code.emit(f"vmov {q}[{lane + 2}], {q}[{lane}], {_SUMS[at + lane]}, {_SUMS[at + lane + 2]}")
        if self.shares_scale:
            code.emit(f"ldrd r0, r2, {_SCALE}")
        for alike in [vectors] if self.width == LANES else [[q] for q in vectors]:
            code.load_words(_TABLE, "q4", *() if self.shares_scale else ("q2", "q3"))
            code.emit(*(f"vadd.i32 {q}, {q}, q4" for q in alike))
            self.rescale(code, alike, *("r0", "r2") if self.shares_scale else ("q2", "q3"), "q4")
        for q in vectors:
            code.emit(*clamp(q, _ZERO, _LOW, _HIGH))
        return vectors
