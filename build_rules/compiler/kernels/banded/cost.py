"""An estimate of the cycles that a banded schedule takes."""

from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.bands import banded_axis
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel


def banded_cycles(micro: MicroKernel, weight_bytes: int, isa: Isa) -> float:
    """The cycles for one image. Each band reads the weights from flash again, if they do not stay in the cache."""
    geometry, band = micro.geometry, micro.tiling.band
    along = banded_axis(geometry)
    whole, rest = divmod(geometry.result[along], band)
    uncached_bytes = weight_bytes if weight_bytes > isa.cached_bytes else 0

    def cycles(size: int) -> float:
        rows, columns = (1, size) if along else (size, micro.columns)
        staged = micro.down.cells(rows) * micro.across.cells(micro.lane_width(columns)) * geometry.depth
        multiplying = micro.instructions(rows, columns) + micro.stalls(rows, columns, isa.costs)
        multiplying += 2 * isa.costs.branch_stall  # The call and the return.
        each_group = micro.staging_cost * staged + micro.blocks * multiplying + micro.finishing(rows, columns)
        return geometry.groups * each_group + isa.costs.flash_byte_cycles * uncached_bytes

    return whole * cycles(band) + (cycles(rest) if rest else 0)
