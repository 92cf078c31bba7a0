"""Boots a Cortex-M's flash in Unicorn, within this process. The memory map is the board's `regions`."""

import struct
from collections import deque
from contextlib import AbstractContextManager, nullcontext

import unicorn

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.core import BAD_FETCH, LR, R0, R1, Core
from build_rules.platforms.cortex_m.image import flash_of
from build_rules.platforms.devices.image import ERASED, cannot_boot
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.unicorn_chip import UnicornChip
from build_rules.platforms.devices.unicorn_core import GRAIN, READ_WRITE
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board, Chip, Region

_PERIPHERALS = range(0x40000000, 0x60000000)  # As in every Cortex-M's memory map.
# Nothing is mapped at the console's two routines, and so each call of them comes to Python.
_READ, _WRITE = 0x9FFFFF00, 0x9FFFFF10


class Peripherals:
    """Registers that are plain memory. A chip's model extends this."""

    polls_for_input = False
    vectors = 0  # Where in the flash the vector table lies.

    def __init__(self, core: Core, chip: Chip) -> None:
        self.incoming: deque[int] = deque()
        self.outgoing = bytearray()
        self._core, self._cycle_counter = core, chip.cycle_counter
        self._values: dict[int, int] = {}

    def load(self, address: int) -> int:
        if address == self._cycle_counter:
            self._core.counter_was_read = True
            return self._core.instructions & 0xFFFFFFFF
        return self._values.get(address, 0)

    def store(self, address: int, value: int) -> None:
        self._values[address] = value


class CortexM(UnicornChip):
    core: Core

    def __init__(
        self,
        flash: bytes,
        board: Board,
        model: type[Peripherals],
        meter: Meter | None,
        *,
        exact_uart: bool = False,
        is_m0: bool = False,
    ) -> None:
        code = _pages(flash_of(board))
        contents = bytearray(flash[: len(code)].ljust(len(code), ERASED))
        reset = int.from_bytes(contents[model.vectors + 4 : model.vectors + 8], "little")
        if reset not in code or not reset & 1:
            raise cannot_boot("its flash does not start with a vector table")
        # The firmware's reset code copies the console's table from the flash.
        if not exact_uart and (mark := contents.rfind(CONSOLE_MARK)) >= 0:
            struct.pack_into("<II", contents, mark + len(CONSOLE_MARK), _READ | 1, _WRITE | 1)
        core = Core(code, bytes(contents), model.vectors, is_m0=is_m0)
        self.peripherals = model(core, board.chip)
        super().__init__(core, self.peripherals.incoming, self.peripherals.outgoing, meter)
        core.map_registers(_PERIPHERALS, self.peripherals.load, self.peripherals.store)
        for region in (region for region in board.regions if region.flash_offset is None):
            try:
                core.map(_pages(region), READ_WRITE, STALE_RAM * min(region.length, 1 << 20))
            except unicorn.UcError:
                what = f"the emulator cannot map region {region.name}, which overlaps other memory or registers"
                raise EdgeError(what, where="board.toml", fix="start it on a 4K boundary of its own") from None

    def instructions(self, cycles: int) -> int:
        if not cycles and not self.core.counter_was_read:
            fix = "read SysTick or the DWT's counter, or give the address of your timer as `cycle_counter` under [chip]"
            raise EdgeError("edge_cycles() reads no counter that the emulator knows", where="board.toml", fix=fix)
        return cycles

    def _waits_for_input(self) -> bool:
        return not self._incoming and (self.core.pc == _READ or self.peripherals.polls_for_input)

    def _run(self, instructions: int) -> None:
        core = self.core
        if not (fault := core.run(instructions)):
            return
        if fault.status == BAD_FETCH and core.pc in (_READ, _WRITE):
            self._serve_console()
        elif core.in_handler:
            self._crash("a fault in the fault handler")
        elif not core.enter_handler(fault):
            self._crash("stack overflow")

    def _serve_console(self) -> None:
        core = self.core
        if core.pc == _WRITE:
            self._outgoing += core.read(core[R0], core[R1])
        elif self._incoming:
            core[R0] = self._deliver(core[R0], core[R1])
        else:
            return
        core.pc = core[LR] & ~1


def _pages(region: Region) -> range:
    return range(region.origin // GRAIN * GRAIN, -(-(region.origin + region.length) // GRAIN) * GRAIN)


def boot(
    flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None
) -> AbstractContextManager[CortexM]:
    """Start a chip whose UART has no model, so that its driver never runs."""
    return nullcontext(CortexM(flash, board, Peripherals, meter))


def boot_m0(
    flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None
) -> AbstractContextManager[CortexM]:
    return nullcontext(CortexM(flash, board, Peripherals, meter, is_m0=True))
