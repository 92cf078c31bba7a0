"""The banded schedules that suit a layer, in the order of their estimated cost."""

from dataclasses import dataclass, replace

from build_rules.base.dotted import load
from build_rules.compiler.graph import Filters, Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.bands import banded_axis
from build_rules.compiler.kernels.banded.cost import banded_cycles
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.tiling import Tiling, round_up, tiles
from build_rules.compiler.kernels.wide import largest_sum
from build_rules.project.schema import Preference

# The most scratch space for a default schedule. Weights too large for the flash cache get more, to be read only once.
_SCRATCH_BYTES = 8 << 10
_SCRATCH_BYTES_FOR_ONE_PASS = 24 << 10
_SCRATCH_BYTES_TO_SAVE_RAM = 1 << 10
_CLOSE_ENOUGH = 1.015  # Among schedules this near to the fastest, the one with the least scratch space wins.
_MOST_CANDIDATES = 24
_MOST_SUM = 2**39  # The accumulator of Xtensa's MAC16 has 40 bits. Only a filter of over 65,000 taps can need more.


@dataclass(frozen=True)
class _Option:
    tiling: Tiling
    cost: float
    scratch: int


def micro_kernel_for(geometry: Geometry, filters: Filters, source: Value, isa: Isa, tiling: Tiling) -> MicroKernel:
    operands = Operands.of(filters, source)
    return _kind(geometry, operands, isa)(geometry, tiling, operands)


def _kind(geometry: Geometry, operands: Operands, isa: Isa) -> type[MicroKernel]:
    assert isa.micro_kernels  # Only then does a layer have a banded schedule.
    kind: type[MicroKernel] = load(isa.micro_kernels)(geometry, operands)
    return kind


def banded_tilings(geometry: Geometry, filters: Filters, source: Value, isa: Isa, prefer: Preference) -> list[Tiling]:
    """The candidates, with the default first. There are none if the instruction set has no micro-kernels."""
    operands = Operands.of(filters, source)
    if not isa.micro_kernels or (operands.is_wide and largest_sum(filters, source) >= _MOST_SUM):
        return []
    kind = _kind(geometry, operands, isa)
    uncached = filters.weights.nbytes > isa.cached_bytes
    compact = prefer == "size"
    micros = [
        kind(geometry, replace(tile, band=band, compact=compact), operands)
        for tile in dict.fromkeys(kind.tilings(geometry, operands, compact=compact))
        for band in _bands(kind, geometry, operands, tile)
    ]
    options = [_Option(x.tiling, banded_cycles(x, filters.weights.nbytes, isa), x.scratch_bytes) for x in micros]
    options.sort(key=lambda option: option.cost)

    budget = _SCRATCH_BYTES_FOR_ONE_PASS if uncached else _SCRATCH_BYTES
    budget = _SCRATCH_BYTES_TO_SAVE_RAM if prefer == "ram" else budget
    budget = max(budget, min(option.scratch for option in options) * 5 // 4)
    fitting = [option for option in options if option.scratch <= budget]
    close = (option for option in fitting if option.cost <= _CLOSE_ENOUGH * fitting[0].cost)
    default = min(close, key=lambda option: option.scratch)

    # List the best band size of every tile before a second band size of any tile.
    allowed = [option.tiling for option in options if option.scratch <= (1 if prefer == "ram" else 2) * budget]
    best_of_tile = {replace(tiling, band=0): tiling for tiling in reversed(allowed)}
    leaders = [tiling for tiling in allowed if tiling in best_of_tile.values()][: _MOST_CANDIDATES * 2 // 3]
    return list(dict.fromkeys([default.tiling, *leaders, *allowed]))[:_MOST_CANDIDATES]


def _bands(kind: type[MicroKernel], geometry: Geometry, operands: Operands, tile: Tiling) -> list[int]:
    along = banded_axis(geometry)
    extent = geometry.result[along]
    if geometry.is_depthwise and along == 0:
        # Staging a whole channel lets the output overwrite the input, which usually saves more RAM than it takes.
        whole = kind(geometry, replace(tile, band=extent), operands).scratch_bytes
        saved = extent * geometry.result[1] * geometry.groups * (2 if operands.source == "int16" else 1)
        if geometry.channels == 1 and whole <= max(_SCRATCH_BYTES, saved):
            return [extent]
    multiple = kind.lanes * tile.pixels if along else 1
    counts = {*range(1, 17), *(round(16 * 1.2**power) for power in range(1, 64))}
    return sorted({min(round_up(tiles(extent, count), multiple), extent) for count in counts})
