"""Boots the ITCM's contents in QEMU's mps3-an547, which models the core, the UART and the counters."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.image import flash_of
from build_rules.platforms.devices.image import ERASED, cannot_boot
from build_rules.platforms.devices.link import CONSOLE_MARK, STALE_RAM
from build_rules.platforms.devices.qemu import Emulator, Qemu, emulate
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

# QEMU's clock advances 2^7 ns with each instruction, and SysTick counts at 32 MHz. At over four ticks to the
# instruction, a difference of readings gives the exact count whatever the phase.
_CLOCK_SHIFT = 7
_NANOSECONDS_PER_CYCLE = 1000 / 32
_ITCM_BYTES = 0x80000
_DTCM = range(0x30000000, 0x30080000)
# From QEMU's hw/arm/mps2-tz.c, as (start, bytes): the ITCM, two SRAMs, the DTCM and the QSPI flash. Each appears again
# at its Secure address. The DDR follows.
_ON_CHIP = ((0, _ITCM_BYTES), (0x1000000, 2 << 20), (0x21000000, 4 << 20), (0x20000000, 0x80000), (0x28000000, 8 << 20))
_SECURE = 0x10000000
_MEMORIES = (*((start + view, size) for start, size in _ON_CHIP for view in (0, _SECURE)), (0x60000000, 2 << 30))

# Routines for the console, which use QEMU's standard input and output by Arm's semihosting calls. Unlike the UART's
# driver, they move a block at a time, and do not spin while they wait. They lie at the end of the board's DDR.
_DATA_AT = 0x7FFFFF00  # The name ":tt", the arguments that open it to read and to write, and the reset handler.
_OPEN_AT, _READ_AT, _WRITE_AT = _DATA_AT + 32, _DATA_AT + 64, _DATA_AT + 96
_ROUTINES = {
    _OPEN_AT: (
        "aff22001"  # subw r1, pc, #32
        "0120abbe"  # movs r0, #1; bkpt 0xAB       SYS_OPEN gives handle 1
        "0c31"  # adds r1, #12
        "0120abbe"  # movs r0, #1; bkpt 0xAB       and then handle 2
        "c8680047"  # ldr r0, [r1, #12]; bx r0
    ),
    _READ_AT: (
        "0a4601460120"  # mov r2, r1; mov r1, r0; movs r0, #1
        "07b56946"  # push {r0-r2, lr}; mov r1, sp
        "0620abbe"  # movs r0, #6; bkpt 0xAB       SYS_READ returns how many bytes it has not read
        "101a00d0"  # subs r0, r2, r0; beq 1f
        "0ebd"  # pop {r1-r3, pc}
        "1820abbe"  # 1: movs r0, #24; bkpt 0xAB   SYS_EXIT, since no more can come
    ),
    _WRITE_AT: (
        "0a4601460220"  # mov r2, r1; mov r1, r0; movs r0, #2
        "07b56946"  # push {r0-r2, lr}; mov r1, sp
        "0520abbe"  # movs r0, #5; bkpt 0xAB       SYS_WRITE
        "0ebd"  # pop {r1-r3, pc}
    ),
}


class _An547(Emulator):
    def __init__(self, qemu: Qemu, reset: int) -> None:
        super().__init__(qemu)
        self._reset = reset

    def power_on(self) -> None:
        self._cpu.write(_DTCM.start, STALE_RAM * len(_DTCM))
        self._cpu.write(_DATA_AT, struct.pack("<4s7I", b":tt", _DATA_AT, 0, 3, _DATA_AT, 4, 3, self._reset))
        for address, code in _ROUTINES.items():
            self._cpu.write(address, bytes.fromhex(code))
        self._cpu.resume()

    def instructions(self, cycles: int) -> int:
        return round(cycles * _NANOSECONDS_PER_CYCLE / (1 << _CLOCK_SHIFT))


def _require_memories(board: Board, flash_bytes: int) -> None:
    """A copy of the board may be for another chip, whose memory this machine lacks."""
    for region in board.regions:
        size, memories = (flash_bytes, _MEMORIES[:2]) if region == flash_of(board) else (region.length, _MEMORIES)
        if not any(start <= region.origin <= start + room - size for start, room in memories):
            raise EdgeError(
                f"the emulator is an AN547, which has no place for the {size:,} bytes of region {region.name} "
                f"at {region.origin:#010x}",
                where="board.toml",
                fix='give your board\'s --port, or verify the same models in a target with board = "corstone-300"',
                skippable=True,
            )


@contextmanager
def boot(flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None) -> Iterator[_An547]:
    _require_memories(board, len(flash.rstrip(ERASED)))
    itcm, reset = bytearray(flash[:_ITCM_BYTES]), int.from_bytes(flash[4:8], "little")
    if not (0 <= reset - flash_of(board).origin < _ITCM_BYTES and reset & 1):
        raise cannot_boot("its flash does not start with a vector table")
    console = ["-serial", "stdio"]
    # The firmware's reset code copies the console's table from the ITCM.
    if not exact_uart and (mark := itcm.rfind(CONSOLE_MARK)) >= 0:
        struct.pack_into("<II", itcm, mark + len(CONSOLE_MARK), _READ_AT | 1, _WRITE_AT | 1)
        struct.pack_into("<I", itcm, 4, _OPEN_AT | 1)
        console = ["-semihosting-config", "enable=on,target=native"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(itcm)
        file.flush()
        arguments = ["-M", "mps3-an547", "-kernel", file.name, "-icount", f"shift={_CLOCK_SHIFT}", *console]
        with emulate(board, arguments, lambda qemu: _An547(qemu, reset), meter) as chip:
            yield chip
