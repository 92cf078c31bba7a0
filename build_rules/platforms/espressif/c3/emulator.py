"""Boots an ESP32-C3's flash in Unicorn, within this process, with our models of its ROM and its peripherals."""

import struct
from contextlib import AbstractContextManager, nullcontext

import unicorn

from build_rules.base.errors import EdgeError
from build_rules.platforms.catalog import EXTRA_RAM
from build_rules.platforms.devices.image import ERASED
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.unicorn_chip import UnicornChip
from build_rules.platforms.devices.unicorn_core import GRAIN, READ_WRITE
from build_rules.platforms.espressif import boot_rom, chips
from build_rules.platforms.espressif.c3.core import ILLEGAL_INSTRUCTION, Core
from build_rules.platforms.espressif.c3.peripherals import Peripherals
from build_rules.platforms.espressif.spi_flash import RomSettings, garbled
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

# ESP-IDF 5.5.1, soc/esp32c3/include/soc/soc.h. The first two are views of one RAM.
_IRAM = range(0x40380000, 0x403E0000)
_DRAM = range(0x3FC80000, 0x3FCE0000)
_ROM = range(0x40000000, 0x40060000)
_WINDOW, _PAGE = 0x3C000000, 0x10000

# The ROM holds zeros, which are illegal instructions, and so each call of it comes to Python. The addresses are those
# of esp_rom/esp32c3/ld/esp32c3.rom.ld, and then two of ours, for the console.
_DISABLE_CACHE, _ENABLE_CACHE = 0x4000051C, 0x40000520
# ets_update_cpu_frequency, rom_i2c_writeReg and its _Mask, and gpio_pad_set_drv.
_WITHOUT_EFFECT = (0x40000588, 0x4000195C, 0x40001960, 0x400005CC)
_SELECT_QUAD_PINS, _SET_FLASH_CLOCK, _SET_READ_MODE = 0x4000013C, 0x40000150, 0x40000154
_READ_PAD_EFUSES = (0x4000071C, 0x4000072C)
_READ, _WRITE = 0x4005FF00, 0x4005FF10

_RA, _A0, _A1 = 1, 10, 11
_SYSTEM_OPCODE = 0x73
_COUNTER_SETTINGS, _CYCLE_COUNTER = (0x7E0, 0x7E1), 0x7E2  # Espressif's own control registers.


class Esp32C3(UnicornChip):
    core: Core

    def __init__(self, flash: bytes, *, exact_uart: bool, usb: bool, meter: Meter | None) -> None:
        image = boot_rom.load(flash, chips.ESP32_C3)
        code = bytearray()
        for address, data in sorted(image.segments.items()):
            if address in _IRAM:
                code = code.ljust(address - _IRAM.start, b"\0") + data
        core = Core(_IRAM, bytes(code))
        core.pc = image.entry
        core.map(_ROM, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self.peripherals = Peripherals(core, usb=usb)
        self._consoles = self.peripherals.consoles
        super().__init__(core, self._consoles.incoming, self._consoles.outgoing, meter)

        # The code's part of the RAM is left out of the data bus, where the start-up code forbids it too.
        ram = _DRAM[-(-len(code) // GRAIN) * GRAIN :]
        core.map(ram, READ_WRITE, STALE_RAM * len(ram))
        for address, data in image.segments.items():
            if address in _DRAM:
                if address not in ram:
                    raise EdgeError("the image's data overwrites its code", fix="check the board's linker script")
                core.write(address, data)
                if not exact_uart and (mark := data.find(CONSOLE_MARK)) >= 0:
                    core.write(address + mark + len(CONSOLE_MARK), struct.pack("<II", _READ, _WRITE))

        self._flash = flash
        self._settings = RomSettings()
        self._windows: list[range] = []
        self._counter_origin = 0

    def _waits_for_input(self) -> bool:
        return not self._consoles.incoming and (self.core.pc == _READ or self._consoles.polls_for_input)

    def _run(self, instructions: int) -> None:
        core = self.core
        if not (trap := core.run(instructions)):
            return
        if trap.cause == ILLEGAL_INSTRUCTION and (
            self._call_rom() if core.pc in _ROM else self._access_cycle_counter()
        ):
            return
        if core.pc in _ROM:
            self._crash("a call of a ROM routine that has no model")
        elif not core.enter_handler(trap):
            self._crash(f"exception {trap.cause} before there was a handler")

    def _call_rom(self) -> bool:
        core = self.core
        if core.pc == _READ:
            if not self._consoles.incoming:
                return True
            core[_A0] = self._deliver(core[_A0], core[_A1])
        elif core.pc == _WRITE:
            self._consoles.outgoing += core.read(core[_A0], core[_A1])
        elif core.pc in (_DISABLE_CACHE, _ENABLE_CACHE):
            self._map_flash(self.peripherals.mapped_pages() if core.pc == _ENABLE_CACHE else {})
        elif core.pc == _SET_FLASH_CLOCK:
            self._settings.set_clock(core[_A0], core[_A1])
        elif core.pc == _SET_READ_MODE:
            self._settings.mode = core[_A0]
        elif core.pc == _SELECT_QUAD_PINS:
            self._settings.has_quad_pins = True
        elif core.pc in _READ_PAD_EFUSES:
            core[_A0] = 0
        elif core.pc not in _WITHOUT_EFFECT:
            return False
        core.pc = core[_RA]
        return True

    def _map_flash(self, pages: dict[int, int]) -> None:
        while self._windows:
            self.core.unmap(self._windows.pop())
        reads_well = self._settings.suit(self.peripherals.flash, self.peripherals.cpu_mhz)
        for index, page in pages.items():
            self._windows.append(range(_WINDOW + index * _PAGE, _WINDOW + (index + 1) * _PAGE))
            contents = self._flash[page * _PAGE : (page + 1) * _PAGE].ljust(_PAGE, ERASED)
            self.core.map(self._windows[-1], unicorn.UC_PROT_READ, contents if reads_well else garbled(contents))

    def _access_cycle_counter(self) -> bool:
        """Execute the instruction at `pc`, if it is one for the cycle counter, which Unicorn's core lacks."""
        core = self.core
        word = int.from_bytes(core.read(core.pc, 4), "little")
        register, operation, source, target = word >> 20, word >> 12 & 7, word >> 15 & 31, word >> 7 & 31
        if word & 0x7F != _SYSTEM_OPCODE or register not in (*_COUNTER_SETTINGS, _CYCLE_COUNTER):
            return False
        if register == _CYCLE_COUNTER:
            count = core.instructions - self._counter_origin
            if operation & 3 == 1:  # CSRRW, or CSRRWI.
                self._counter_origin = core.instructions - (source if operation & 4 else core[source])
            core[target] = count
        core.pc += 4
        return True


def boot(
    flash: bytes, board: Board, *, exact_uart: bool, usb: bool = False, meter: Meter | None = None
) -> AbstractContextManager[Esp32C3]:
    """Do what the ROM does with this flash. With `usb`, the exact console is USB-Serial-JTAG and not the UART."""
    chip = Esp32C3(flash, exact_uart=exact_uart, usb=usb, meter=meter)
    for region in board.regions:
        if region.name == EXTRA_RAM:
            chip.core.map(range(region.origin, region.origin + region.length), READ_WRITE)
    return nullcontext(chip)
