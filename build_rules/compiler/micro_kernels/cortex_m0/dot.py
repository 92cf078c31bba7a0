"""The micro-kernel of int8 convolutions, which gets two products from each multiply."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, tiles
from build_rules.compiler.micro_kernels.cortex_m.dsp import depth_in_words
from build_rules.compiler.micro_kernels.cortex_m0.listing import TEMPORARY, Listing
from build_rules.compiler.micro_kernels.cortex_m0.thumb import INPUTS, WEIGHTS, OnePixel

_SUMS, _PAIRS, _PRODUCTS = ("r2", "r3"), ("r4", "r5"), ("r6", "r7")
_PAIR_BYTES = 8  # In the workspace, which starts with as many for the two biases.


class Dot(OnePixel):
    """In 32 bits, (x0 + 2^16 x1) * (w1 + 2^16 w0) is x0 w1 + 2^16 (x0 w0 + x1 w1).

    A negative x0 w1 borrows 1 from the upper half. ASRS leaves its sign in the carry, so ADCS returns that 1.
    Each call first widens the weights of its two filters into the workspace.
    """

    item_taps = 2
    centre = 128
    homes: ClassVar[Mapping[str, str]] = {
        "weights": "r8",
        "sums": "r9",
        "left": "r10",
        "taps": "r11",
        "tap rows": "r12",
        "offset": "lr",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_words = self.geometry.depth % 4 == 0 and not self.geometry.channels_first
        self.staging_cost = 5 if self.by_words else 7
        self.slack = self.runs[2] % 2
        self.workspace_words = 2 + 2 * self.items

    @classmethod
    def suits(cls, geometry: Geometry, operands: Operands) -> bool:
        """Widening pays only for several pixels. Two products fit in 16 bits unless both weights are -128."""
        if operands.source == "int16" or operands.has_zero_points or geometry.result == (1, 1):
            return False
        micro, weights = cls(geometry, Tiling(1, 2, band=1), operands), operands.filters.weights
        overflows = weights.min() == -128 and (micro.by_run(weights, 2).reshape(-1, 2) == -128).all(axis=1).any()
        return micro.depth < 2 * geometry.depth and not overflows

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        micro = cls(geometry, Tiling(1, 2, band=1), operands)
        for most in (2,) if compact else (32, 16):
            even_share = tiles(micro.run_items, tiles(micro.run_items, most))
            yield Tiling(1, 2, micro.items if micro.items <= most else even_share)

    @property
    def staged_type(self) -> str:
        return "int16"

    @property
    def depth(self) -> int:
        return depth_in_words(self)

    def pack(self, filters: Filters) -> Array:
        """A word has w1 of each filter, and then w0 of each, plus 128."""
        blocks = self.by_block(self.by_run(filters.weights, 2))
        return (blocks.reshape(-1, 2, 2)[:, ::-1].astype(np.int16) + 128).astype(np.uint8).reshape(blocks.shape)

    def instructions(self, rows: int, columns: int) -> float:
        pixel = self.items * (7.5 if self.by_words else 8.5) + 5 * self.iterations + 10
        return 50 + 11 * self.items + 8 * rows + rows * columns * pixel

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        return 30 + 4 * self.items + rows * columns * (3 * self.items + 2 * self.iterations + 6)

    def c_function(self) -> CFunction:
        values = {"pairs": self.items, "is_centred": self.by_words, "listing": self.listing()}
        return CFunction.of("cortex_m0/dot", self.walk(2) | values, writes=(3, 4))

    def prepare(self, code: Listing) -> None:
        if not self.by_words:  # Staging has not subtracted `centre`.
            code.set(TEMPORARY, 0x10001 * self.centre)
            code.emit(f"rsbs {TEMPORARY}, {TEMPORARY}, #0")
            code.put("offset", TEMPORARY)

    def multiply(self, code: Listing) -> Sequence[str]:
        code.load_words(_SUMS, WEIGHTS, 0)
        self.apply_all(code, _PAIR_BYTES)
        return _SUMS

    def apply(self, code: Listing, items: int, inputs: int, weights: int) -> None:
        for first in range(0, items, 2):
            pairs = _PAIRS[: items - first]
            code.load_words(pairs, INPUTS, inputs + 4 * first)
            for number, pair in enumerate(pairs, start=1 + weights + first):
                if not self.by_words:
                    code.emit(f"add {pair}, {self.homes['offset']}")
                code.load_words(_PRODUCTS, WEIGHTS, _PAIR_BYTES * number)
                for total, product in zip(_SUMS, _PRODUCTS, strict=True):
                    code.emit(f"muls {product}, {pair}, {product}", f"asrs {product}, #16", f"adcs {total}, {product}")
