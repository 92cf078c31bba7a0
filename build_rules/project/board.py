"""The schema of `firmware/boards/NAME/board.toml`."""

import shlex
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from build_rules.base.errors import unknown
from build_rules.project.backends import BACKENDS
from build_rules.project.sdks import SDKS


class Region(Struct, frozen=True, forbid_unknown_fields=True):
    """A memory region, named as in the linker script."""

    name: str
    origin: int
    length: int
    holds: str  # A description of its contents, for the memory report.
    ram: bool = False  # Whether an arena can be placed in it.
    flash_offset: int | None = None  # For memory-mapped flash: the flash offset that appears at `origin`.
    savings: str = ""  # What would use less of it, for an overflow that no setting is known to mend.


class Placement(Struct, frozen=True, forbid_unknown_fields=True):
    """The region that holds each part of a firmware that a target can size or move."""

    arena: str
    heap: str
    stack: str
    weights: str
    second_arena: str | None = None  # For the tensors that the arena's region has no room for.
    fast_weights: str | None = None  # A RAM that holds a model's weights instead, if all else leaves room for them.

    @property
    def arenas(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.arena, self.second_arena or self.arena)))


class Chip(Struct, frozen=True, forbid_unknown_fields=True):
    """Facts about the chip. Each flasher lists the optional ones that it needs, in platforms/catalog.py."""

    name: str
    crystal_mhz: int | None = None
    boot_offset: int | None = None  # The flash offset from which the ROM boots.
    flash_mode: str | None = None
    flash_mhz: int | None = None  # The flash clock that the image's header tells the ROM to use.
    mbed_id: str | None = None  # The four characters by which MBED.HTM, on the debug probe's drive, names the board.
    uf2_family: int | None = None  # The id without which its bootloader ignores a block of a UF2 file.
    uf2_board_id: str | None = None  # The Board-ID in INFO_UF2.TXT, on its bootloader's drive.
    cycle_counter: int | None = None  # A register that counts cycles, for an emulator of the core alone.
    psram: bool = False  # Whether modules with this chip can have PSRAM. Only an SDK's build can use it.
    octal_psram: bool = False  # Whether that PSRAM may have eight data lines, instead of four.
    psram_bytes: int = 0x400000  # How much of it can be mapped: ESP-IDF 5.5.1, esp_system/ld/esp32/memory.ld.in.


class Wiring(Struct, frozen=True, forbid_unknown_fields=True):
    """How a development board connects its USB bridge to the chip."""

    # The lines asserted in each reset phase, or a serial break.
    reset: tuple[Literal["", "dtr", "rts", "dtr rts", "break"], ...] = ("rts", "")
    usb_vendor: int | None = None  # The bridge's USB vendor id, if it is not one of the usual serial bridges.
    twin_port: int | None = None  # If the bridge has several serial ports: the index of the one that leads to the chip.
    on_chip_usb: bool = False  # There is no bridge, so the port goes when the chip restarts. `reset` is not used.
    boot_seconds: int = 0  # How long the board takes to load the firmware, if it is slow.


class Uart(Struct, frozen=True, forbid_unknown_fields=True):
    """How the console's baud rate is made: a clock, and a divider whose resolution is 1 / `steps`."""

    clock_mhz: dict[str, int]  # The UART's clock for each choice of `cpu_mhz`.
    steps: int = 1
    largest_divider: int | None = None


class Board(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    description: str
    isa: str
    backend: str
    toolchain: str
    flasher: str
    emulator: str
    cpu_mhz: tuple[int, ...]  # The values that a target may choose. The first is the default.
    flash_sizes: tuple[int, ...]  # The same for the flash size, in bytes.
    # What a target may choose, if the start-up code can set up the flash. The defaults are under [chip].
    flash_modes: tuple[Literal["dio", "dout", "qio", "qout"], ...] = ()
    flash_mhz: tuple[int, ...] = ()
    baud: int
    flags: str  # Compiler flags for every file.
    model_flags: str  # Further compiler flags for the models' code.
    model_headers: tuple[str, ...] = ()  # The files of the board's folder that the models' code includes.
    shared: tuple[str, ...] = ()  # The folders of firmware/shared/ that are compiled with the board's own.
    sdks: tuple[str, ...] | None = None  # The SDKs that can build its firmware.
    wiring: Wiring = Wiring()
    presets: dict[str, Wiring] = {}  # The development boards that the flasher knows by name.
    chip: Chip
    uart: Uart
    regions: tuple[Region, ...]
    placement: Placement

    def __post_init__(self) -> None:
        """Check the values. msgspec reports a ValueError from here in the same way as a wrong type."""
        names = [region.name for region in self.regions]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two regions are called {twice[0]}")
        for key in ("cpu_mhz", "flash_sizes"):
            if min(getattr(self, key), default=0) <= 0:
                raise ValueError(f"`{key}` must list one or more numbers above 0")
        for key in ("flags", "model_flags"):
            try:
                shlex.split(getattr(self, key))
            except ValueError:
                raise ValueError(f"`{key}` has a quote that is not closed, or ends in a backslash") from None
        if strays := [sdk for sdk in self.sdks or () if sdk not in SDKS]:
            raise ValueError(unknown("sdk", strays[0], SDKS))
        if strays := [name for name in astuple(self.placement) if name and name not in names]:
            raise ValueError(f"[placement] names {strays[0]}, which is not among the regions")
        if self.flasher != "uf2" and any(each.on_chip_usb for each in (self.wiring, *self.presets.values())):
            raise ValueError('`on_chip_usb` needs flasher = "uf2"')
        if unclocked := [mhz for mhz in self.cpu_mhz if str(mhz) not in self.uart.clock_mhz]:
            raise ValueError(f"[uart] clock_mhz has no entry for a cpu_mhz of {unclocked[0]}")

    @property
    def sdk_choices(self) -> tuple[str, ...]:
        """The SDKs that a target may name. If board.toml has no `sdks`, they are its backend's defaults."""
        if self.sdks is None and self.backend in BACKENDS:
            return BACKENDS[self.backend].default_sdks
        return self.sdks or ()

    def regions_with(self, flash_size: int) -> tuple[Region, ...]:
        """Return the regions, with memory-mapped flash cut to fit a flash of this size."""
        return tuple(
            region
            if region.flash_offset is None
            else replace(region, length=min(region.length, flash_size - region.flash_offset))
            for region in self.regions
        )


class Speed(Struct, frozen=True):
    """The settings of a target on which the time of an inference depends."""

    cpu_mhz: int
    flash_mode: str | None = None
    flash_mhz: int | None = None
    code_in_flash: bool = False  # As in an SDK's firmware. Ours runs from RAM.
    external_ram: bool = False  # Whether an arena lies in PSRAM, or in RAM that only the emulator has.


class Hardware(Struct, frozen=True, tag=True):
    """A board with a target's settings: everything that is needed to flash it and talk to it."""

    board: Board
    baud: int
    flash_size: int
    file: str  # The target's file, which error messages name.
    virtual_flash: str  # The file in which the virtual chip keeps its flash.
    preset: str | None = None  # One of the board's `presets`.
    speed: Speed | None = None  # Only an estimate of time needs this.

    @property
    def wiring(self) -> Wiring:
        return self.board.presets[self.preset] if self.preset else self.board.wiring
