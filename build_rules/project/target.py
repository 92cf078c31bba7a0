"""A validated target, as the rules see it. See linux.py for a board that runs Linux."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.project.backends import BACKENDS
from build_rules.project.board import Board, Placement, Region, Speed
from build_rules.project.model import BUILD, Model, Named, cached_path
from build_rules.project.schema import CompareTable, Preference
from build_rules.project.sdks import SDKS, owns_layout


class Memory(Struct, frozen=True):
    arena: str  # The name of a region.
    heap: int
    stack: int
    budget: Mapping[str, int]  # Bytes by region.
    sdk_budget: Mapping[str, str] = {}  # Replaces `budget` if an SDK owns the layout. Parsed once it has linked.
    arena_section: str | None = None  # In the export: a section's name, or "psram".
    max_arena: int | None = None
    second_arena: str | None = None  # The name of a region.
    octal_psram: bool = False


class CommonTarget(Struct, frozen=True, kw_only=True):
    """What a target has on every kind of board."""

    name: str
    file: str
    board_name: str
    models: tuple[Model, ...]
    app: Named | None  # None for the built-in app.
    include: tuple[Named, ...]
    default: bool
    max_ms: float | None = None
    compare: CompareTable = CompareTable()

    def output(self, name: str) -> Path:
        return cached_path(f"{BUILD}/{self.name}/{name}")


class Target(CommonTarget, frozen=True, kw_only=True):
    """A target whose board is a microcontroller."""

    board: Board
    board_folder: Path
    cpu_mhz: int
    cpu_mhz_is_default: bool
    baud: int
    flash_size: int
    preset: str | None  # One of the board's `presets`.
    cpu_convolutions: bool  # Whether a convolution that the accelerator cannot take may run on the CPU.
    prefer: Preference  # What the generated code is optimised for.
    partitions: Named | None  # The flash's partition table.
    sdk: str | None  # The vendor's SDK that builds the firmware. None if doit-edge builds it.
    memory: Memory
    sdk_board: str | None = None  # Zephyr's name for the board.
    # This and the next are None if the target leaves them to the board or the SDK. `board.chip` has those of the
    # image's header, with which the ROM boots.
    flash_mode: str | None = None
    flash_mhz: int | None = None
    sets_up_flash: bool = False  # Whether these differ from the board's defaults.

    @property
    def backend(self) -> str:
        return self.board.backend

    @property
    def sdk_owns_layout(self) -> bool:
        """Whether an SDK, not the board's folder, defines the shipped firmware's regions, start-up and image."""
        return owns_layout(self.sdk)

    @property
    def needs_harness(self) -> bool:
        """Whether `verify` and `infer` need a harness: a second firmware, with the built-in app."""
        return self.app is not None or self.sdk is not None

    @property
    def speed(self) -> Speed:
        usual = SDKS[self.sdk].usual_mhz if self.sdk and self.cpu_mhz_is_default else None
        flash = self.flash_mode or self.board.chip.flash_mode, self.board.chip.flash_mhz
        return Speed(usual or self.cpu_mhz, *flash, self.sdk_owns_layout, self.memory.arena_section == "psram")

    @property
    def is_fitted(self) -> bool:
        """Whether a trial link decides how much RAM the models get: see rules/fit.py."""
        limit = self.memory.max_arena
        if not BACKENDS[self.backend].fits_arenas:
            return False
        if self.sdk is not None:  # Either setting says that the SDK's room is not the harness's.
            return limit is None and self.memory.arena_section != "psram"
        # A limit above the board's RAM is meant for an export to a larger chip.
        return limit is None or limit <= sum(each.length for each in self.regions if each.name in self.placement.arenas)

    @property
    def placement(self) -> Placement:
        return replace(self.board.placement, arena=self.memory.arena, second_arena=self.memory.second_arena)

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.board.regions_with(self.flash_size)
