"""What the micro-kernels share: their loops over pixels and over taps."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import tiles
from build_rules.compiler.micro_kernels.cortex_m.listing import braced
from build_rules.compiler.micro_kernels.cortex_m0.listing import TEMPORARY, Listing

INPUTS, WEIGHTS = "r0", "r1"


class Thumb(MicroKernel):
    """Bytes are staged unsigned, since only such loads take a constant offset."""

    homes: ClassVar[Mapping[str, str]] = {}  # The variables that are kept in high registers.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.unsigned = self.operands.source != "int16"

    @property
    def staged_type(self) -> str:
        return "uint8" if self.unsigned else "int16"

    @property
    def input_bytes(self) -> int:
        return np.dtype(self.staged_type).itemsize

    def finishing(self, rows: int, columns: int) -> float:
        return self.geometry.channels * (50 + 24 * rows * columns)

    def finishing_function(self, values: Mapping[str, Any]) -> CFunction:
        margin = values["low"] - self.operands.result_value.zero_point
        facts = {"rectified": margin >= 0, "meets_low": margin != 0}
        return CFunction.of("cortex_m0/finish", {**values, **facts}, writes=(2,))

    @abstractmethod
    def multiply(self, code: Listing) -> Sequence[str]:
        """Compute a tile from INPUTS and WEIGHTS. Return the low registers that hold its sums."""

    def prepare(self, code: Listing) -> None:
        """Emit what comes before the loops."""

    def listing(self) -> tuple[str, ...]:
        code, pixels = Listing(self.homes), self.tiling.pixels
        for number, variable in enumerate(("weights", "bias", "sums", "rows", "columns"), start=1):
            code.put(variable, f"r{number}")
        self.prepare(code)
        if self.rows == 1:
            self._row(code)
            return code.lines
        with code.until_spent("rows"):
            code.put("row", INPUTS)
            self._row(code)
            if pixels > 1:  # TEMPORARY is minus the pixels by which the last tile overran the row.
                code.get("r2", "sums")
                code.emit(f"lsls {TEMPORARY}, #2", f"adds r2, {TEMPORARY}")
                code.put("sums", "r2")
            code.get(INPUTS, "row")
            code.seek(INPUTS, self.row_step * self.input_bytes)
        return code.lines

    def _row(self, code: Listing) -> None:
        code.get(TEMPORARY, "columns")
        code.put("left", TEMPORARY)
        with code.until_spent("left", self.tiling.pixels):
            code.get(WEIGHTS, "weights")
            sums = self.multiply(code)
            code.get(TEMPORARY, "sums")
            code.emit(f"stm {TEMPORARY}!, {braced(sums)}")
            code.put("sums", TEMPORARY)
            code.seek(INPUTS, self.tiling.pixels * self.step * self.input_bytes)
        code.rebase(INPUTS)


class OnePixel(Thumb):
    """Applies a block of filters to one pixel. An "item" is the taps of one multiply, and `unroll` counts items."""

    item_taps: ClassVar[int] = 1

    @abstractmethod
    def apply(self, code: Listing, items: int, inputs: int, weights: int) -> None:
        """Emit the products of adjacent items. The inputs' offset is in bytes, and the weights' in items."""

    @property
    def run_items(self) -> int:
        return tiles(self.runs[2], self.item_taps)

    @property
    def items(self) -> int:
        return self.run_items * len(self.run_starts)

    @property
    def iterations(self) -> int:
        """How many times a loop over taps branches, for one pixel."""
        if self.items <= self.tiling.unroll:
            return 0
        return len(self.run_starts) * max(self.run_items // self.tiling.unroll, 1)

    def apply_all(self, code: Listing, item_weight_bytes: int) -> None:
        size, length = self.input_bytes, self.run_items
        if self.items <= self.tiling.unroll:
            for number, start in enumerate(self.run_starts):
                self.apply(code, length, start * size, number * length)
            return
        (rows, runs, _), (down, across) = self.runs, self.run_strides
        unroll, item_bytes = min(self.tiling.unroll, length), self.item_taps * size
        whole = length - length % unroll

        def strides(inputs: int, items: int) -> dict[str, int]:
            return {INPUTS: inputs, WEIGHTS: items * item_weight_bytes}

        with (
            code.repeated("tap rows", rows, strides(down * size, runs * length)),
            code.repeated("runs", runs, strides(across * size, length)),
        ):
            with code.repeated("taps", length // unroll, strides(unroll * item_bytes, unroll)):
                self.apply(code, unroll, 0, 0)
            self.apply(code, length - whole, whole * item_bytes, whole)
