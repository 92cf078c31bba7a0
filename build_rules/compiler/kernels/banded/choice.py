"""The banded schedules that suit a layer, in the order of their estimated cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from build_rules.compiler.graph import Filters
from build_rules.compiler.isa import Machine
from build_rules.compiler.kernels.banded.bands import banded_axis
from build_rules.compiler.kernels.banded.engine import Engine, round_up
from build_rules.compiler.kernels.banded.mac16 import Dot, Stream, Window
from build_rules.compiler.kernels.banded.tiles import Floats, Paired, Sliding, Tile
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, tiles
from build_rules.project.schema import Preference

# The scratch space that a default schedule may take: as a rule, and to read weights that overflow the cache only once.
_SCRATCH_BYTES = 8 << 10
_SCRATCH_BYTES_FOR_ONE_PASS = 24 << 10
_SCRATCH_BYTES_TO_SPARE_RAM = 1 << 10
_CYCLES_FOR_A_BYTE_OF_FLASH = 16  # Two data lines at 40 MHz, against a CPU at 160 MHz.
_CLOSE_ENOUGH = 1.015  # Among schedules this near to the fastest, the one with the least scratch space wins.
_MOST_CANDIDATES = 24


@dataclass(frozen=True)
class _Option:
    tiling: Tiling
    cost: float
    scratch: int


def engine_for(geometry: Geometry, filters: Filters, machine: Machine, tiling: Tiling) -> Engine:
    return _kind(geometry, filters, machine)(geometry, tiling, centres=any(filters.zero_points))


def _kind(geometry: Geometry, filters: Filters, machine: Machine) -> type[Engine]:
    if filters.weights.dtype == "float32":
        return Floats
    if geometry.is_depthwise:
        return Window if machine.has_mac16 else Sliding
    is_vector = geometry.result == (1, 1)
    if machine.has_mac16:
        return Stream if is_vector and geometry.window.size == (1, 1) and not any(filters.zero_points) else Dot
    return Tile if is_vector or any(filters.zero_points) else Paired


def banded_tilings(geometry: Geometry, filters: Filters, machine: Machine, prefer: Preference) -> list[Tiling]:
    """The default first. A machine that has no micro-kernels has none."""
    if not machine.is_microcontroller:
        return []
    kind = _kind(geometry, filters, machine)
    uncached = filters.weights.nbytes if filters.weights.nbytes > machine.cached_bytes else 0
    centres = any(filters.zero_points)
    options = [
        _weigh(kind(geometry, replace(tile, band=band, compact=prefer == "size"), centres=centres), uncached)
        for tile in dict.fromkeys(_tiles(kind, geometry, centres=centres, compact=prefer == "size"))
        for band in _bands(kind, geometry, tile)
    ]
    options.sort(key=lambda option: option.cost)

    budget = _SCRATCH_BYTES_FOR_ONE_PASS if uncached else _SCRATCH_BYTES
    budget = _SCRATCH_BYTES_TO_SPARE_RAM if prefer == "ram" else budget
    budget = max(budget, min(option.scratch for option in options) * 5 // 4)
    fitting = [option for option in options if option.scratch <= budget]
    close = (option for option in fitting if option.cost <= _CLOSE_ENOUGH * fitting[0].cost)
    default = min(close, key=lambda option: option.scratch)

    # The best band for each tile comes before a second band for any.
    roomy = [option.tiling for option in options if option.scratch <= (1 if prefer == "ram" else 2) * budget]
    best_of_tile = {replace(tiling, band=0): tiling for tiling in reversed(roomy)}
    leaders = [tiling for tiling in roomy if tiling in best_of_tile.values()][: _MOST_CANDIDATES * 2 // 3]
    return list(dict.fromkeys([default.tiling, *leaders, *roomy]))[:_MOST_CANDIDATES]


def _tiles(kind: type[Engine], geometry: Geometry, *, centres: bool, compact: bool) -> Iterator[Tiling]:
    run = geometry.depth * (geometry.window.size[1] if geometry.window.dilation[1] == 1 else 1)
    if kind is Window:
        yield Tiling(2)
    elif kind is Dot:
        yield from (Tiling(1, unroll=quads) for quads in ((1,) if compact else (32, 8)))
    elif kind is Stream:
        yield from (Tiling(1, unroll=words) for words in ((1,) if compact else (8, 4)))
    elif kind is Sliding:
        yield from (Tiling(pixels) for pixels in range(1, 3 if compact else 9) if pixels * geometry.taps <= 160)
        yield Tiling(1)
    elif kind is Paired:
        # Two sums for each word and channel, and two operands for each along the shorter side, in 28 registers.
        for words, channels in ((2, 2),) if compact else ((2, 4), (2, 3), (3, 2), (4, 2), (1, 8), (1, 4), (4, 1)):
            yield from (Tiling(words, channels, largest_divisor(tiles(run, 2), most)) for most in _unrolls(compact, 4))
    elif kind is Tile:
        across = (1, 16), (1, 12), (1, 8)
        for pixels, channels in ((4, 3), (3, 4), *across[2:]) if centres else across:
            sizes = (
                min(pixels, geometry.result[1]),
                min(channels, 4 if compact else geometry.channels, geometry.channels),
            )
            yield from (
                Tiling(*sizes, largest_divisor(run, most)) for most in _unrolls(compact, 8 if pixels == 1 else 4)
            )
    else:
        for pixels, channels in ((p, c) for p in range(1, 6) for c in range(1, 8) if p * c + p + c <= 16):
            most = (85 - pixels - 2) // (pixels * channels + pixels + channels)  # In a zero-overhead loop.
            if channels <= geometry.channels:
                yield from (Tiling(pixels, channels, largest_divisor(run, n)) for n in _unrolls(compact, most))


def _unrolls(compact: bool, most: int) -> tuple[int, ...]:
    return (1,) if compact else (most, most // 2 or 1)


def _bands(kind: type[Engine], geometry: Geometry, tile: Tiling) -> list[int]:
    along = banded_axis(geometry)
    extent = geometry.result[along]
    if geometry.is_depthwise and along == 0:
        # A whole plane lets the output overwrite the input, which as a rule saves more room than the plane takes.
        whole = kind(geometry, replace(tile, band=extent)).scratch_bytes
        if geometry.channels == 1 and whole <= max(_SCRATCH_BYTES, extent * geometry.result[1] * geometry.groups):
            return [extent]
    multiple = kind.lanes * tile.pixels if along else 1
    counts = {*range(1, 17), *(round(16 * 1.2**power) for power in range(1, 64))}
    return sorted({min(round_up(tiles(extent, count), multiple), extent) for count in counts})


def _weigh(engine: Engine, uncached_bytes: int) -> _Option:
    geometry, band = engine.geometry, engine.tiling.band
    along = banded_axis(geometry)
    whole, rest = divmod(geometry.result[along], band)

    def instructions(size: int) -> float:
        rows, columns = (1, size) if along else (size, engine.columns)
        staged = engine.down.cells(rows) * engine.across.cells(engine.lane_width(columns)) * geometry.depth
        finishing = geometry.channels * (25 + 16 * rows * columns)
        each_group = engine.staging_cost * staged + engine.blocks * engine.instructions(rows, columns) + finishing
        return geometry.groups * each_group + _CYCLES_FOR_A_BYTE_OF_FLASH * uncached_bytes

    return _Option(
        engine.tiling, whole * instructions(band) + (instructions(rest) if rest else 0), engine.scratch_bytes
    )
