"""What the ESP32's and the ESP32-S3's emulators share: QEMU's de233_fpu core, the flash, and the firmware's start."""

import struct
from collections.abc import Iterable, Sequence

from build_rules.platforms.devices.gdb import Access, Debugger
from build_rules.platforms.devices.image import ERASED
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.qemu import Emulator, Qemu
from build_rules.platforms.espressif.boot_rom import BootImage
from build_rules.platforms.espressif.spi_flash import SpiFlash, garbled

CLOCK_SHIFT = 7  # QEMU's clock advances 2^7 ns with each instruction, and this core's CCOUNT ticks every 25 ns of it.
PAGE = 0x10000  # Of the flash's MMU.
PC = 0  # The program counter's number in GDB's list of registers.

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
# each instruction is a basic block. So the ROM's stand-in starts that count, and start.S passes over the exception when
# it wraps. QEMU's own option for this runs ten times as slowly.
_ENTRY_AT = 0x40000480  # The image's entry point, with this routine after it.
_ENTER = (
    "31ffff"  # l32r a3, _ENTRY_AT
    "0c{level:x}2"  # movi.n a2, level
    "20ed13"  # wsr.icountlevel a2
    "a00300"  # jx a3
)

ARGUMENTS = (
    *("-cpu", "de233_fpu", "-semihosting", "-icount", f"shift={CLOCK_SHIFT}"),
    *("-m", "1540M"),  # From address 0 to beyond the last peripheral. Only what is touched is allocated.
    *("-device", f"loader,addr={_ENTRY_AT + 4:#x},cpu-num=0"),
)


class MappedFlash:
    """The flash, which takes commands through SPI1, and whose pages are copied into the cache's window."""

    def __init__(self, cpu: Debugger, contents: bytes, window: int, spi1: Sequence[int]) -> None:
        """`spi1` has the registers CMD, USER, USER2, MOSI_DLEN and W0."""
        self.chip = SpiFlash()
        self._cpu, self._contents, self._window, self._spi1 = cpu, contents, window, spi1
        self._shown: dict[int, bytes] = {}
        cpu.watch(Access.WRITE, spi1[0])

    def command_written(self) -> None:
        cpu, (command, *others) = self._cpu, self._spi1
        cpu.step_over(Access.WRITE, command)
        cpu.set_word(others[-1], self.chip.transfer(cpu.word, *others))
        cpu.set_word(command, 0)

    def show(self, index: int, page: int, reads_well: bool) -> None:
        data = self._contents[page * PAGE : (page + 1) * PAGE].ljust(PAGE, ERASED)
        if self._shown.get(index) != (data := data if reads_well else garbled(data)):
            self._cpu.write(self._window + index * PAGE, data)
            self._shown[index] = data


class XtensaChip(Emulator):
    def __init__(self, qemu: Qemu, flash: bytes, image: BootImage, exact_uart: bool) -> None:
        super().__init__(qemu)
        self._flash = flash
        self._image = image
        self._exact_uart = exact_uart

    def _load(self, rams: Iterable[range], count_level: int) -> None:
        """Fill the RAM as the ROM leaves it. ICOUNT will count the instructions below this interrupt level."""
        for ram in rams:
            self._cpu.write(ram.start, STALE_RAM * len(ram))
        for address, data in self._image.segments.items():
            self._cpu.write(address, data)
        self._cpu.write(
            _ENTRY_AT, struct.pack("<I", self._image.entry) + bytes.fromhex(_ENTER.format(level=count_level))
        )

    def _redirect_console(self) -> bool:
        """Give the firmware the fast console, unless its own driver is to run. Return whether it has got it."""
        for address, data in () if self._exact_uart else self._image.segments.items():
            if (offset := data.find(CONSOLE_MARK)) >= 0:
                self._cpu.write(_READ_AT, _READ)
                self._cpu.write(_WRITE_AT, _WRITE)
                self._cpu.write(address + offset + len(CONSOLE_MARK), struct.pack("<II", _READ_AT, _WRITE_AT))
                return True
        return False
