"""Boots an ESP32's flash in stock QEMU, which has a similar Xtensa core but none of the ESP32's peripherals."""

from contextlib import AbstractContextManager
from functools import partial

from build_rules.platforms.devices.gdb import Access
from build_rules.platforms.devices.qemu import emulate
from build_rules.platforms.espressif import boot_rom, chips, peripherals
from build_rules.platforms.espressif.xtensa import ARGUMENTS, CLOCK_SHIFT, PC, XtensaChip
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

# At over five ticks of CCOUNT to the instruction, a difference of readings gives the exact count whatever the phase.
_NANOSECONDS_PER_CYCLE = 25
_IRAM = range(0x40080000, 0x400A0000)
_DRAM = range(0x3FFAE000, 0x40000000)


class _Esp32(XtensaChip):
    _uart: peripherals.Uart | None = None

    def power_on(self) -> None:
        self._load((_IRAM, _DRAM), count_level=15)
        self._cache = peripherals.FlashCache(self._cpu, self._flash)
        if not self._redirect_console():
            self._uart = peripherals.Uart(self._cpu)
            self._incoming = self._uart.incoming
        for address, (size, _) in peripherals.NO_STORES.items():
            self._cpu.watch(Access.WRITE, address, size)
        self._cpu.resume()

    def instructions(self, cycles: int) -> int:
        return round(cycles * _NANOSECONDS_PER_CYCLE / (1 << CLOCK_SHIFT))

    def _polls_for_input(self, address: int) -> bool:
        return address == peripherals.UART_POINTERS

    def _serve(self, address: int) -> bytes:
        if address in peripherals.NO_STORES:
            _, cause = peripherals.NO_STORES[address]
            return self._crash(cause, self._cpu.register(PC))
        if address == peripherals.CACHE_CONTROL:
            self._cache.control_written()
        elif address == peripherals.FLASH_COMMAND:
            self._cache.flash.command_written()
        elif self._uart:
            return self._uart.serve(address)
        return b""


def boot(flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None) -> AbstractContextManager[_Esp32]:
    """Do what the ROM does with this flash, and let the firmware run."""
    image = boot_rom.load(flash, chips.ESP32)
    return emulate(board, ARGUMENTS, partial(_Esp32, flash=flash, image=image, exact_uart=exact_uart), meter)
