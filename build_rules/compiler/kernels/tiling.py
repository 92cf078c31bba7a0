"""The parameters of the tiled schedules, and their defaults. Every choice gives the same integers."""

from dataclasses import dataclass

from build_rules.compiler.graph import Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.geometry import Geometry


@dataclass(frozen=True)
class Tiling:
    """A tile of `pixels` by `channels` sums is kept in registers. It need not divide the layer."""

    pixels: int
    channels: int = 1
    unroll: int = 1  # Taps in one iteration of the innermost loop.
    # Added to each stored integer weight, and subtracted from the sum afterwards. 128 makes the weights unsigned.
    weight_offset: int = 0
    band: int = 0  # The rows in a band, or its columns if the output has one row. 0 for a schedule without bands.
    compact: bool = False  # If set, a banded schedule does not unroll its copy loops.


_MOST_UNROLLED_PRODUCTS = 64
_MOST_IN_A_TILE = 16  # Along either side.
_MOST_DEPTHWISE_PIXELS = 6
# An operand and an unsigned weight each reach 255, so more taps than this could overflow an int32.
_MOST_UNSIGNED_TAPS = (2**31 - 1) // (255 * 255)


def tiles(extent: int, size: int) -> int:
    return -(-extent // size)


def round_up(number: int, multiple: int) -> int:
    return tiles(number, multiple) * multiple


def conv_tiling(geometry: Geometry, source: Value, isa: Isa) -> Tiling:
    """The tile that fits the registers and takes the fewest instructions, counting those wasted at the edges."""

    def instructions(tile: tuple[int, int]) -> int:
        pixels, channels = tile
        loads, multiplies_and_adds = pixels + channels, 2 * pixels * channels
        return tiles(geometry.result[1], pixels) * tiles(geometry.channels, channels) * (loads + multiplies_and_adds)

    # Beside the sums, the registers hold every operand along the tile's shorter side and one along its longer.
    sizes = range(1, _MOST_IN_A_TILE + 1)
    pixels, channels = min(
        ((p, c) for p in sizes for c in sizes if p * c + min(p, c) + 1 <= isa.registers), key=instructions
    )
    unroll = largest_divisor(geometry.taps, _MOST_UNROLLED_PRODUCTS // max(pixels * channels, 8))
    unsigned = source.element_bytes == 1 and not isa.loads_signed_bytes and geometry.taps <= _MOST_UNSIGNED_TAPS
    return Tiling(pixels, channels, unroll, weight_offset=128 if unsigned else 0)


def depthwise_tiling(geometry: Geometry) -> Tiling:
    """Choose how many pixels share each load of a weight. That load costs about as much as one more pixel."""
    width = geometry.result[1]
    pixels = min(range(1, _MOST_DEPTHWISE_PIXELS + 1), key=lambda size: tiles(width, size) * (size + 1))
    return Tiling(pixels, unroll=largest_divisor(geometry.window.size[1], 5))


def largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
