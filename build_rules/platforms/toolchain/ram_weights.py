"""Chooses the models whose weights go in RAM, on a board that has `fast_weights` under [placement]."""

from collections.abc import Container
from pathlib import Path

from build_rules.platforms.toolchain import elf_file
from build_rules.project.board import Region

_ENDING = "_weights"
_ALIGNMENT = 16  # Of each model's weights. The board's linker script puts them last in their region.


def weights_in(elf: Path, section: str) -> dict[str, int]:
    """The bytes of the weights that lie in a section, by their model's C prefix, in the order of the models."""
    sizes = elf_file.symbol_sizes(elf, section)
    return {name.removesuffix(_ENDING): size for name, size in sizes.items() if name.endswith(_ENDING)}


def that_fit(elf: Path, region: Region, limit: int, allowed: Container[str] | None) -> tuple[str, ...]:
    """`elf` has all the weights in flash. Each model in turn gets what is left of the region's first `limit` bytes."""
    ends = (each.address + each.size for each in elf_file.sections(elf) if each.lies_in(region))
    used, chosen = max(ends, default=region.origin) - region.origin, []
    for prefix, size in weights_in(elf, ".flash.weights").items():
        needed = used + -used % _ALIGNMENT + size
        if size and needed <= limit and (allowed is None or prefix in allowed):
            used = needed
            chosen.append(prefix)
    return tuple(chosen)
