"""Boots an ESP32's flash in stock QEMU, which has a similar Xtensa core but none of the ESP32's peripherals."""

import struct
from contextlib import AbstractContextManager
from functools import partial

from build_rules.platforms.devices.gdb import Access
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.qemu import Emulator, Qemu, emulate
from build_rules.platforms.espressif import boot_rom, chips, peripherals
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

# QEMU's clock advances 2^7 ns with each instruction, and this core's CCOUNT ticks every 25 ns of it. At over five
# ticks to the instruction, a difference of readings gives the exact count whatever the phase.
_CLOCK_SHIFT = 7
_NANOSECONDS_PER_CYCLE = 25
_MEMORY = "1540M"  # From address 0 to beyond the last peripheral. Only what is touched is allocated.
_IRAM = range(0x40080000, 0x400A0000)
_DRAM = range(0x3FFAE000, 0x40000000)
_PC = 0  # The program counter's number in GDB's list of registers.

# Routines for the console that ask QEMU itself to read its standard input or write its standard output (QEMU's
# target/xtensa/xtensa-semi.c). They are loaded at the address of the chip's ROM.
_READ_AT, _WRITE_AT = 0x40000400, 0x40000440
_READ = bytes.fromhex(
    "5d03"  # mov.n a5, a3    size
    "4d02"  # mov.n a4, a2    data
    "0c03"  # movi.n a3, 0    standard input
    "0c32"  # movi.n a2, 3    read
    "005100"  # simcall
    "e61206"  # bgei a2, 1, 1f
    "0c03"  # movi.n a3, 0    no more can come, so
    "0c12"  # movi.n a2, 1    exit
    "005100"  # simcall
    "0df0"  # 1: ret.n
)
_WRITE = bytes.fromhex(
    "5d03"  # mov.n a5, a3
    "4d02"  # mov.n a4, a2
    "0c13"  # movi.n a3, 1    standard output
    "0c42"  # movi.n a2, 4    write
    "005100"  # simcall
    "0df0"  # ret.n
)

# Within one basic block, QEMU misses a second load of a MAC16 register: translate_mac16, in its
# target/xtensa/translate.c, writes one variable and reads another. While the CPU counts instructions for a debugger,
# at any interrupt level below 15, each instruction is a basic block. So the ROM's stand-in starts that count, and
# start.S passes over the exception when it wraps. QEMU's own option for this runs ten times as slowly.
_ENTRY_AT = 0x40000480  # The image's entry point, with this routine after it.
_ENTER = bytes.fromhex(
    "31ffff"  # l32r a3, _ENTRY_AT
    "0cf2"  # movi.n a2, 15
    "20ed13"  # wsr.icountlevel a2
    "a00300"  # jx a3
)


class _Esp32(Emulator):
    def __init__(self, qemu: Qemu, flash: bytes, image: boot_rom.BootImage, exact_uart: bool) -> None:
        super().__init__(qemu)
        self._flash = flash
        self._image = image
        self._exact_uart = exact_uart
        self._uart: peripherals.Uart | None = None

    def power_on(self) -> None:
        for ram in (_IRAM, _DRAM):
            self._cpu.write(ram.start, STALE_RAM * len(ram))
        for address, data in self._image.segments.items():
            self._cpu.write(address, data)
        self._cpu.write(_ENTRY_AT, struct.pack("<I", self._image.entry) + _ENTER)
        self._cache = peripherals.FlashCache(self._cpu, self._flash)
        if self._exact_uart or not self._redirect_console():
            self._uart = peripherals.Uart(self._cpu)
            self._incoming = self._uart.incoming
        for address, (size, _) in peripherals.NO_STORES.items():
            self._cpu.watch(Access.WRITE, address, size)
        self._cpu.resume()

    def _redirect_console(self) -> bool:
        for address, data in self._image.segments.items():
            if address in _DRAM and (offset := data.find(CONSOLE_MARK)) >= 0:
                self._cpu.write(_READ_AT, _READ)
                self._cpu.write(_WRITE_AT, _WRITE)
                self._cpu.write(address + offset + len(CONSOLE_MARK), struct.pack("<II", _READ_AT, _WRITE_AT))
                return True
        return False

    def instructions(self, cycles: int) -> int:
        return round(cycles * _NANOSECONDS_PER_CYCLE / (1 << _CLOCK_SHIFT))

    def _polls_for_input(self, address: int) -> bool:
        return address == peripherals.UART_POINTERS

    def _serve(self, address: int) -> bytes:
        if address in peripherals.NO_STORES:
            _, cause = peripherals.NO_STORES[address]
            return self._crash(cause, self._cpu.register(_PC))
        if address == peripherals.CACHE_CONTROL:
            self._cache.control_written()
        elif address == peripherals.FLASH_COMMAND:
            self._cache.command_written()
        elif self._uart:
            return self._uart.serve(address)
        return b""


def boot(flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None) -> AbstractContextManager[_Esp32]:
    """Do what the ROM does with this flash, and let the firmware run."""
    image = boot_rom.load(flash, chips.ESP32)
    arguments = [
        *("-cpu", "de233_fpu", "-m", _MEMORY, "-semihosting", "-icount", f"shift={_CLOCK_SHIFT}"),
        *("-device", f"loader,addr={_ENTRY_AT + 4:#x},cpu-num=0"),
    ]
    return emulate(board, arguments, partial(_Esp32, flash=flash, image=image, exact_uart=exact_uart), meter)
