"""What the actions that fit models to a microcontroller need to know of its target. This needs no TVM."""

from msgspec import Struct

from build_rules.project.schema import Preference


class Compiler(Struct, frozen=True):
    """How a target's models are planned, and how their C is compiled."""

    isa: str
    prefer: Preference
    limit: int | None  # `max_arena`, if the models are also fitted to the firmware.
    toolchain: str
    flags: str
    model_flags: str


class Choices(Struct, frozen=True):
    """The settings that advice on an overflow may ask the user to change."""

    max_arena: int | None  # Only if it alone decides the plans.
    regions: tuple[str, ...]  # Those that hold the arenas. Empty if an SDK links the firmware.
    usual_regions: tuple[str, ...]  # The same, if the target did not set `arena`.
    psram: str  # How to move the arenas to PSRAM. Empty if that cannot be done.
    psram_bytes: int
    board: str
    backend: str
    file: str
