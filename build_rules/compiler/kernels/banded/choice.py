"""The banded schedules that suit a layer, in the order of their estimated cost."""

import math
from dataclasses import dataclass, replace

from build_rules.base.dotted import load
from build_rules.compiler.graph import Filters, Layer
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.bands import banded_axis
from build_rules.compiler.kernels.banded.cost import banded_cycles
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.tiling import Tiling, round_up, tiles
from build_rules.compiler.kernels.wide import largest_sum
from build_rules.project.schema import Preference

# The most scratch space for a default schedule. Weights too large for the flash cache get more, to be read only once.
SCRATCH_BYTES = 8 << 10
_SCRATCH_BYTES_FOR_ONE_PASS = 24 << 10
_CLOSE_ENOUGH = 1.015  # Among schedules this near to the fastest, the one with the least scratch space wins.
_MOST_CANDIDATES = 24
_BAND_COUNTS = (*range(1, 17), *(round(16 * 1.2**power) for power in range(1, 64)))
_MOST_SUM = 2**39  # The accumulator of Xtensa's MAC16 has 40 bits. Only a filter of over 65,000 taps can need more.


@dataclass(frozen=True)
class Option:
    micro: MicroKernel
    cycles: float


def micro_kernel_for(geometry: Geometry, filters: Filters, layer: Layer, isa: Isa, tiling: Tiling) -> MicroKernel:
    operands = Operands.of(filters, layer)
    return _kind(geometry, operands, isa)(geometry, tiling, operands)


def _kind(geometry: Geometry, operands: Operands, isa: Isa) -> type[MicroKernel]:
    assert isa.micro_kernels  # Only then does a layer have a banded schedule.
    kind: type[MicroKernel] = load(isa.micro_kernels)(geometry, operands)
    return kind


def banded_tilings(geometry: Geometry, filters: Filters, layer: Layer, isa: Isa, prefer: Preference) -> list[Tiling]:
    """The candidates, with the default first. There are none if the instruction set has no micro-kernels."""
    if not (options := banded_options(geometry, filters, layer, isa, prefer)):
        return []
    if geometry.is_depthwise and geometry.channels == 1 and banded_axis(geometry) == 0:
        # Staging a whole channel lets the output overwrite the input, which usually saves more RAM than it takes.
        saved = max(SCRATCH_BYTES, math.prod(geometry.result) * geometry.groups * layer.inputs[0].element_bytes)
        whole = [x.micro for x in options if x.micro.rows == geometry.result[0] and x.micro.scratch_bytes <= saved]
        bands = {replace(micro.tiling, band=0): micro.rows for micro in whole}
        options = [x for x in options if bands.get(replace(x.micro.tiling, band=0), x.micro.rows) == x.micro.rows]

    budget = _SCRATCH_BYTES_FOR_ONE_PASS if filters.weights.nbytes > isa.cached_bytes else SCRATCH_BYTES
    budget = max(budget, min(option.micro.scratch_bytes for option in options) * 5 // 4)
    fitting = [option for option in options if option.micro.scratch_bytes <= budget]
    close = (option.micro for option in fitting if option.cycles <= _CLOSE_ENOUGH * fitting[0].cycles)
    default = min(close, key=lambda micro: micro.scratch_bytes)

    # List the best band size of every tile before a second band size of any tile.
    allowed = [option.micro.tiling for option in options if option.micro.scratch_bytes <= 2 * budget]
    best_of_tile = {replace(tiling, band=0): tiling for tiling in reversed(allowed)}
    leaders = [tiling for tiling in allowed if tiling in best_of_tile.values()][: _MOST_CANDIDATES * 2 // 3]
    return list(dict.fromkeys([default.tiling, *leaders, *allowed]))[:_MOST_CANDIDATES]


def banded_options(
    geometry: Geometry, filters: Filters, layer: Layer, isa: Isa, prefer: Preference, like: Tiling | None = None
) -> list[Option]:
    """Every banded schedule, the fastest first. If the layer can have the tile of `like`, all have that tile."""
    operands = Operands.of(filters, layer)
    if not isa.micro_kernels or (operands.is_wide and largest_sum(filters, layer.inputs[0]) >= _MOST_SUM):
        return []
    kind, compact = _kind(geometry, operands, isa), prefer == "size"
    possible = dict.fromkeys(
        replace(tile, compact=compact) for tile in kind.tilings(geometry, operands, compact=compact)
    )
    micros = [
        kind(geometry, replace(tile, band=band), operands)
        for tile in [tile for tile in possible if like and tile == replace(like, band=0)] or possible
        for band in _bands(kind, geometry, tile)
    ]
    options = (Option(micro, banded_cycles(micro, filters.weights.nbytes, isa)) for micro in micros)
    return sorted(options, key=lambda option: option.cycles)


def _bands(kind: type[MicroKernel], geometry: Geometry, tile: Tiling) -> list[int]:
    along = banded_axis(geometry)
    extent, multiple = geometry.result[along], kind.lanes * tile.pixels if along else 1
    return sorted({min(round_up(tiles(extent, count), multiple), extent) for count in _BAND_COUNTS})
