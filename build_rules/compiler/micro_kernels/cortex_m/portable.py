"""The portable micro-kernel, for 64-bit sums and for weights with zero points."""

from collections.abc import Iterator

from build_rules.compiler.kernels.banded.micro_kernel import Operands, unrolls
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.micro_kernels.riscv.tiles import Tile


class SmallTile(Tile):
    """Its tiles are sized for 14 registers."""

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        for pixels, channels in ((3, 2), (2, 2), (1, 4)):
            size = min(pixels, geometry.result[1]), min(channels, geometry.channels)
            yield from (Tiling(*size, unroll) for unroll in unrolls(geometry, 4, compact=compact))
