"""Convolutions and dense layers. One instruction adds 16 products to the accumulator ACCX, and loads the next weights.

A "pass" keeps a few vectors of one pixel's inputs in registers, while the weights of every filter in the block go by
in q6 and q7. Between passes the sums wait in memory. QACC's lanes for bytes have 20 bits, which is too few.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, tiles
from build_rules.compiler.kernels.weights import padded
from build_rules.compiler.micro_kernels.pie.filters import PieFilters
from build_rules.compiler.micro_kernels.pie.listing import Constants, Listing
from build_rules.compiler.micro_kernels.pie.scaling import FOR_CONSTANTS, HIGH, LANES, LOW

_MOST_BLOCK_BYTES = 12 << 10  # Each pixel reads the block again, so it must stay in a data cache of 16 KB or more.
_MOST_FILTERS = 128
# Only the low 32 bits of a sum are used. This keeps ACCX positive, because Espressif's QEMU loads it without its sign.
_BIAS_OFFSET = 1 << 36


class _Piece(NamedTuple):
    """Adjacent inputs that go into one vector."""

    length: int
    alignment: int  # Of its address, for every pixel.
    distance: int  # To the next piece, which may be the next pixel's first.


_Vector = tuple[_Piece, ...]


class Dot(PieFilters):
    low_bits = 16
    slack = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self.workspace_words = 2 * self.tiling.channels
        self._vectors = tiles(self.geometry.taps, 16)
        self._is_aligned = self.depth % 16 == 0
        self._held = 6 if self._is_aligned else 4  # Unaligned inputs need two registers to pass through.

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        eights, is_reread = tiles(geometry.channels, LANES), math.prod(geometry.result) > 1
        for filters in range(LANES, _MOST_FILTERS + 1, LANES):
            is_cached = filters == LANES or not is_reread or filters * (geometry.taps + 20) <= _MOST_BLOCK_BYTES
            if eights * LANES % filters == 0 and is_cached:
                yield Tiling(1, filters, unroll=2 if compact else 4)

    @staticmethod
    def is_worth_it(geometry: Geometry) -> bool:
        """A group with one or two small filters leaves most lanes idle, and the scalar kernels are then as fast."""
        gathering = 5 * geometry.window.size[0] if geometry.depth % 16 else 0
        vector = 40 + gathering + geometry.taps * (LANES + 4) / 16 + 2 * LANES
        return vector < geometry.channels * (geometry.taps + 20)

    def instructions(self, rows: int, columns: int) -> float:
        passes, filters = tiles(self._vectors, self._held), self.tiling.channels
        gathering = self._vectors if self._is_aligned else 4 * (self._vectors + len(self.run_starts))
        pixel = 12 + gathering + 4 * passes + filters * (self._vectors + 2 * passes)
        pixel += filters // LANES * (7 + self.scaling.instructions)
        return 40 + self.staging_instructions(rows) + rows * (12 + columns * pixel)

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """Reading an accumulator takes a cycle more. The tables of each block come from flash once."""
        tables = 32 + 16 * len(self.scaling.rows) * self._tables
        share = costs.flash_byte_cycles * tables / (self.geometry.batch * math.prod(self.geometry.result))
        reads = self.tiling.channels * (tiles(self._vectors, self._held) + 4 / LANES)
        return rows * columns * (costs.branch_stall + reads + share)

    @property
    def _tables(self) -> int:
        """How many groups of eight filters in a block have their own rows of scaling."""
        return 1 if self.scaling.is_uniform else self.tiling.channels // LANES

    def pack(self, filters: Filters) -> Array:
        """For each block: the biases in 64 bits, the weights as [pass, filter, tap], the header and the scaling."""
        groups, block, scaling = self.geometry.groups, self.tiling.channels, self.scaling

        def by_block(array: Array) -> Array:
            return padded(array.reshape(groups, self.geometry.channels, -1), 1, block).reshape(-1, block, array[0].size)

        weights, width = by_block(padded(scaling.weights.reshape(len(scaling.bias), -1), 1, 16)), 16 * self._held
        passes = (weights[:, :, start : start + width].astype(np.int8) for start in range(0, weights.shape[2], width))
        table = scaling.table(groups, block).reshape(len(weights), block // LANES, -1)
        parts = (
            (by_block(scaling.bias) + _BIAS_OFFSET).astype("<i8"),
            *passes,
            np.tile(self.header(), (len(weights), 1)),
            table[:, : self._tables],
        )
        return np.hstack([np.ascontiguousarray(part).reshape(len(weights), -1).view(np.int8) for part in parts])

    def c_function(self, pitch: int = 0) -> CFunction:
        values = {"filters": self.tiling.channels, "vectors": self._vectors, "held": self._held, "pitch": pitch}
        values |= {"lead": self.lead, "tables": self._tables}
        return CFunction.of("pie/dot", self.walk() | values | self.scaling.values() | self._listing(pitch), (2, 3))

    @cached_property
    def _window(self) -> list[_Vector]:
        """A pixel's inputs, cut into vectors. What follows the last input fills the last vector, and has no weight."""
        spans, length, filled = list[tuple[int, int, int]](), self.runs[2], 0
        for start in self.run_starts:
            for offset in sorted({0, *range(-filled % 16, length, 16)}):
                spans.append((filled // 16, start + offset, min(length - offset, 16 - filled % 16)))
                filled += spans[-1][2]
        vectors: list[list[_Piece]] = [[] for _ in range(self._vectors)]
        for (vector, start, size), later in zip(spans, [*(span[1] for span in spans[1:]), self.step], strict=True):
            vectors[vector].append(_Piece(size, math.gcd(16, self.step, self.lead + start), later - start))
        return list(map(tuple, vectors))

    def _listing(self, pitch: int) -> dict[str, tuple[str, ...]]:
        """The assembly for one row of outputs."""
        code, filters, held = Listing(compact=self.tiling.compact), self.tiling.channels, self._held
        first, *later = (self._window[at : at + held] for at in range(0, self._vectors, held))
        with code.loop("columns"):
            code.add("ee.vld.128.ip", 6, "w", 16)
            code.add("ee.vld.128.ip", 7, "w", 16)
            code.set("bias", "biases")
            self._pass(code, first, "bias")
            for vectors, alike in groupby(later):
                with code.loop("zero", times := len(list(alike))):
                    self._pass(code, vectors, "sum")
                if times > 1:
                    code.set("zero", 0)

            # The last pass has read on through the header, which leaves SIGN in q7.
            code.set("sum", "sums")
            with code.loop("count", filters // LANES):
                rows = len(self.scaling.rows)
                constants = Constants(code, "w", rows, FOR_CONSTANTS, back=rows * self.scaling.is_uniform)
                for register in (LOW, 4, HIGH, 5):
                    code.add("ee.vld.128.ip", register, "sum", 16)
                self.scaling.start(code, constants)
                code.add("ee.vunzip.32", LOW, 4)
                code.add("ee.vunzip.32", HIGH, 5)
                for register in (LOW, HIGH) * self.scaling.lift:
                    code.add("ee.vadds.s32", register, register, register)
                code.add("ee.vunzip.16", LOW, HIGH)
                self.scaling.finish(code, constants, LANES)
            code.advance("y", pitch - filters)
            scaled = 0 if self.scaling.is_uniform else self._tables * rows
            code.advance("w", -16 * (filters * self._vectors + 2 + scaled))
        return code.values()

    def _pass(self, code: Listing, vectors: list[_Vector], earlier: str) -> None:
        """`earlier` points at what the products are added to."""
        for register, pieces in enumerate(vectors):
            _gather(code, register, pieces)
        code.set("sum", "sums")
        with code.loop("count", self.tiling.channels // self.tiling.unroll):
            for each in range(self.tiling.unroll):
                code.add("ee.ld.accx.ip", earlier, 0 if earlier == "sum" else 8)
                for register in range(len(vectors)):
                    weights = 6 + (each * len(vectors) + register) % 2
                    code.add("ee.vmulas.s8.accx.ld.ip", weights, "w", 16, register, weights)
                code.add("ee.st.accx.ip", "sum", 8)


def _gather(code: Listing, register: int, pieces: _Vector) -> None:
    """Of several pieces, each is shifted in from the top, and the last also by what the vector has left."""
    target, room = register if len(pieces) == 1 else 4, 16
    for at, (length, alignment, distance) in enumerate(pieces, 1):
        if alignment == 16 or (alignment == 8 and length <= 8):
            code.access("ee.vld.128.ip" if alignment == 16 else "ee.vld.l.64.ip", target, "x", distance)
        else:
            code.add("ee.ld.128.usar.ip", 4, "x", 16)
            code.access("ee.ld.128.usar.ip", 5, "x", distance - 16)
            code.add("ee.src.q", target, 4, 5)
        if len(pieces) > 1:
            code.add("ee.srci.2q", target, register, (room if at == len(pieces) else length) - 1)
            room -= length
