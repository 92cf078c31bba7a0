"""The settings that decide where a link puts things. Rules import this, so it needs nothing heavy."""

from msgspec import Struct

from build_rules.project.board import Placement, Region


class LinkPlan(Struct, frozen=True):
    toolchain: str
    flags: str
    regions: tuple[Region, ...]
    placement: Placement
    heap: int
    stack: int
    weights_in_ram: tuple[str, ...] = ()  # The C prefixes of the models whose weights lie in `placement.fast_weights`.
