"""Boots a K210's flash on QEMU's RV64 core, with models of the chip's clocks, pins, UART and KPU."""

import mmap
import struct
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from build_rules.platforms.devices import riscv
from build_rules.platforms.devices.gdb import Access
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.qemu import Emulator, Qemu, emulate
from build_rules.platforms.k210 import boot_rom, kpu, peripherals, rom_routines
from build_rules.platforms.k210.bus import CACHED, UNCACHED, Bus, HardwareMisuseError
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

_REGISTERS = struct.Struct("<33Q")
_PC = 32
_BELOW_RAM = range(CACHED.start - 0x1000000, CACHED.start)  # The stack overflows into this range.


class _K210(Emulator):
    def __init__(self, qemu: Qemu, bus: Bus, firmware: bytes, exact_uart: bool) -> None:
        super().__init__(qemu)
        self._bus = bus
        self._firmware = firmware
        self._incoming = deque() if exact_uart or CONSOLE_MARK not in firmware else None
        self.clocks = peripherals.Clocks(bus)
        self.uart = peripherals.Uart(bus, self.clocks)
        self._kpu = kpu.Kpu(bus, self.clocks)

    def power_on(self) -> None:
        bus, cpu = self._bus, self._cpu
        for view in (CACHED, UNCACHED):
            bus.write(view.start, STALE_RAM * len(view))
        bus.write(CACHED.start, self._firmware)
        bus.write(rom_routines.START, rom_routines.contents())
        if self._incoming is None:
            table = CACHED.start + self._firmware.rindex(CONSOLE_MARK) + len(CONSOLE_MARK)
            bus.write(table, struct.pack("<QQ", rom_routines.READ, rom_routines.WRITE))
        else:
            cpu.watch(Access.READ, peripherals.UART_RECEIVE)
        cpu.watch(Access.WRITE, peripherals.UART_SEND)
        for block in (peripherals.SYSCTL, peripherals.FPIOA, kpu.REGISTERS, _BELOW_RAM):
            cpu.watch(Access.WRITE, block.start, len(block))
        given = rom_routines.registers(entry=CACHED.start)
        cpu.set_registers(_REGISTERS.pack(*(given.get(number, 0) for number in range(_PC + 1))))
        cpu.resume()

    @property
    def uncounted(self) -> str:
        return "the KPU's work" if self._kpu.has_worked else ""

    def instructions(self, cycles: int) -> int:
        return cycles

    def _polls_for_input(self, address: int) -> bool:
        return address == peripherals.UART_RECEIVE

    def _serve(self, address: int) -> bytes:
        """Emulate the load or store at which the CPU stopped. Single-stepping would make QEMU retranslate all code."""
        registers = list(_REGISTERS.unpack_from(self._cpu.registers()))
        sent, pc = b"", registers[_PC]
        if address in _BELOW_RAM:
            return self._crash("stack overflow", pc)
        try:
            if not (transfer := riscv.decode(self._bus.word(pc))):
                raise HardwareMisuseError("a register was accessed by something other than a plain load or store")
            if address == peripherals.UART_RECEIVE and self._incoming:
                self.uart.check_receiver()
                registers[transfer.register] = self._incoming.popleft()
            else:
                value = registers[transfer.register] & (1 << 8 * transfer.size) - 1
                sent = self._store(registers[transfer.base] + transfer.offset, value, transfer.size)
        except HardwareMisuseError as misuse:
            return self._crash(str(misuse), pc)
        registers[0], registers[_PC] = 0, pc + transfer.length
        self._cpu.set_registers(_REGISTERS.pack(*registers))
        return sent

    def _store(self, address: int, value: int, size: int) -> bytes:
        if address in kpu.REGISTERS:
            self._kpu.write(address, value, size)
        elif size != 4 or address % 4:
            raise HardwareMisuseError(f"the register at {address:#x} takes only whole words of 32 bits")
        elif address in peripherals.SYSCTL:
            self.clocks.write(address, value)
            if self.clocks.kpu_in_reset:
                self._kpu.reset()
        elif address in peripherals.FPIOA:
            self.uart.route(address, value)
        else:
            self.uart.check_sender()
            return bytes([value & 0xFF])
        return b""


@contextmanager
def boot(flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None) -> Iterator[_K210]:
    """Load the image from this flash as the ROM does, and run the firmware."""
    firmware = boot_rom.load(flash)
    # A sparse file backs the address space up to the end of RAM, so only the pages that are used take up space.
    with tempfile.TemporaryFile() as file:
        file.truncate(CACHED.stop)
        arguments = [
            *("-cpu", "rv64", "-m", f"{CACHED.stop}B", "-M", "memory-backend=bus"),
            *("-object", f"memory-backend-file,id=bus,size={CACHED.stop},mem-path=/dev/fd/{file.fileno()},share=on"),
            *("-semihosting-config", "enable=on,target=native"),
            *("-icount", "shift=0,sleep=off"),  # mcycle then counts instructions.
        ]
        with mmap.mmap(file.fileno(), CACHED.stop) as memory:
            chip = partial(_K210, bus=Bus(memory), firmware=firmware, exact_uart=exact_uart)
            with emulate(board, arguments, chip, meter, [file.fileno()]) as emulator:
                yield emulator
