"""Boots an ESP32-S3's flash in stock QEMU, whose similar core has neither its vector unit nor its peripherals.

stand_in.py has the code that makes up for the vector unit and the ROM.
"""

import struct
from contextlib import AbstractContextManager
from functools import partial

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.gdb import Access
from build_rules.platforms.devices.qemu import Qemu, emulate
from build_rules.platforms.espressif import boot_rom, chips
from build_rules.platforms.espressif.consoles import UART_STATUS, Consoles
from build_rules.platforms.espressif.s3.rom import FLASH_COMMAND, WINDOW, Rom
from build_rules.platforms.espressif.s3.stand_in import Linked, linked
from build_rules.platforms.espressif.xtensa import ARGUMENTS, PC, XtensaChip
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

# ESP-IDF 5.5.1, soc/esp32s3/include/soc/soc.h. On the chip, IRAM is a second view of the first part of DRAM.
_IRAM = range(0x40378000, 0x403E0000)
_DRAM = range(0x3FC88000, 0x3FCF8000)
_USB_BASE = 0x60038000
_PAGE = 0x1000
_BELOW_STACK = range(_DRAM.start - 0x10000, _DRAM.start)

# The two places where the emulator changes firmware/shared/xtensa/start.S. At the exception vector, it puts a jump to
# the trap handler in place of `wsr.excsave1 a2`.
_USER_VECTOR, _VECTOR_START = 0x340, bytes.fromhex("20d113")
# That jump has a short reach, so it goes by way of this code, which follows the handler's address. Both lie just below
# the vectors. On the chip the stack is there, but QEMU keeps the two views of the RAM apart.
_SPRINGBOARD = bytes.fromhex("10d113 11feff a00100")  # wsr.excsave1 a1; l32r a1, the address; jx a1
_SPRINGBOARD_AT = -12
# CCOUNT would include the trap handler, so edge_cycles reads ICOUNT instead, which stops during any exception.
_READ_CCOUNT, _READ_ICOUNT = bytes.fromhex("20ea03203530"), bytes.fromhex("20ec03")  # The first has a XOR after it.


class Esp32S3(XtensaChip):
    def __init__(
        self, qemu: Qemu, flash: bytes, image: boot_rom.BootImage, stand_in: Linked, exact_uart: bool, usb: bool
    ) -> None:
        super().__init__(qemu, flash, image, exact_uart)
        self._stand_in = stand_in
        self._consoles = Consoles(_USB_BASE, usb=usb)
        self._code = _code_of(image)
        first = min(self._code, default=_IRAM.start) - _IRAM.start
        end = max((address + len(data) - _IRAM.start for address, data in self._code.items()), default=0)
        # In QEMU all memory is RAM. A store to one of these ranges is always a bug.
        self._no_stores = {
            range(_PAGE, WINDOW.start): "store outside memory",  # The firmware itself guards the first page.
            WINDOW: "store to flash",
            range(WINDOW.stop, _BELOW_STACK.start): "store outside memory",
            _BELOW_STACK: "stack overflow",
            _IRAM: "store to code",
        }
        # QEMU is slow on any page that it guards, so those that the code shares with the stack or the data are left.
        if whole_pages := _DRAM[-(-first // _PAGE) * _PAGE : end // _PAGE * _PAGE]:
            self._no_stores[whole_pages] = "store to code"
        if any(address in _DRAM[first:end] for address in image.segments):
            raise EdgeError("the image's data overwrites its code", fix="check the board's linker script")

    def power_on(self) -> None:
        cpu = self._cpu
        self._load([_DRAM], count_level=1)
        for address, data in self._stand_in.segments.items():
            cpu.write(address, data)
        self._patch()
        self.rom = Rom(cpu, self._flash, self._stand_in.symbols["rom_call"])
        if not self._redirect_console():
            self._incoming = self._consoles.incoming
            for register in self._consoles.registers:
                # A stop names only the watched address, so a store is watched at the register's second byte.
                cpu.watch(Access.READ, register)
                cpu.watch(Access.WRITE, register + 1, 1)
        for addresses in self._no_stores:
            cpu.watch(Access.WRITE, addresses.start, len(addresses))
        cpu.resume()

    def _patch(self) -> None:
        start, code = min(self._code.items(), default=(0, b""))
        clocks = [address + data.find(_READ_CCOUNT) for address, data in self._code.items() if _READ_CCOUNT in data]
        if not (code.startswith(_VECTOR_START, _USER_VECTOR) and clocks):
            raise EdgeError(
                "the emulator does not find the exception vectors at the start of the code, or edge_cycles",
                fix="take those parts of start.S and firmware.ld.j2 from the shipped board",
                skippable=True,
            )
        distance = _SPRINGBOARD_AT - (_USER_VECTOR + 4)
        self._cpu.write(start + _SPRINGBOARD_AT - 4, struct.pack("<I", self._stand_in.symbols["trap"]) + _SPRINGBOARD)
        self._cpu.write(start + _USER_VECTOR, struct.pack("<i", distance << 6 | 6)[:3])  # J
        self._cpu.write(clocks[0], _READ_ICOUNT)

    def instructions(self, cycles: int) -> int:
        return cycles

    def _polls_for_input(self, address: int) -> bool:
        return address == UART_STATUS and self._consoles.polls_for_input

    def _serve(self, address: int) -> bytes:
        cpu, symbols = self._cpu, self._stand_in.symbols
        for addresses, cause in self._no_stores.items():
            if address == addresses.start:
                pc = cpu.register(PC)
                return self._crash(cause, cpu.word(symbols["trapped"]) if symbols["trap"] <= pc < _IRAM.start else pc)
        if address == FLASH_COMMAND:
            self.rom.flash.command_written()
        elif address != symbols["rom_call"]:
            return self._serve_console(address)
        elif (routine := self.rom.call()) is not None:
            return self._crash("a call of a ROM routine that has no model", routine)
        return b""

    def _serve_console(self, address: int) -> bytes:
        cpu, consoles = self._cpu, self._consoles
        if address in consoles.registers:
            cpu.set_word(address, consoles.load(address))
            cpu.step_over(Access.READ, address)
        else:
            cpu.step_over(Access.WRITE, address, 1)
            consoles.store(address - 1, cpu.word(address - 1))
            consoles.has_uncollected_packet = False  # The firmware would poll for 50 ms, and each poll stops QEMU.
        sent = bytes(consoles.outgoing)
        consoles.outgoing.clear()
        return sent


def _code_of(image: boot_rom.BootImage) -> dict[int, bytes]:
    return {address: data for address, data in image.segments.items() if address in _IRAM}


def boot(
    flash: bytes, board: Board, *, exact_uart: bool, usb: bool = False, meter: Meter | None = None
) -> AbstractContextManager[Esp32S3]:
    """Do what the ROM does with this flash. With `usb`, the exact console is USB-Serial-JTAG and not the UART."""
    image = boot_rom.load(flash, chips.ESP32_S3)
    stand_in = linked()
    chip = partial(Esp32S3, flash=flash, image=image, stand_in=stand_in, exact_uart=exact_uart, usb=usb)
    relays = [address for name, address in stand_in.symbols.items() if name.startswith("relay")]
    vectors = min(_code_of(image), default=0)
    return emulate(board, ARGUMENTS, chip, meter, relays=[*relays, vectors + _USER_VECTOR])
