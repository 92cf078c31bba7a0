"""Machine code that the emulator loads beside a firmware, to block invalid addresses and to provide the console.

The console uses QEMU's standard streams, through semihosting (QEMU's semihosting/arm-compat-semi.c). Addresses are
blocked with RISC-V's physical memory protection. The K210 has none; it imitates the real chip's bus errors.
"""

import struct

from build_rules.platforms.k210.bus import CACHED

START = 0x70000000
READ, WRITE = START + 0x58, START + 0x68

_CODE = """
    00000317  auipc t1, 0
    10030593  addi  a1, t1, 0x100   # Open standard input.
    00100513  li    a0, 1
    03c000ef  jal   ask
    12a33823  sd    a0, 0x130(t1)
    11830593  addi  a1, t1, 0x118   # Open standard output.
    00100513  li    a0, 1
    02c000ef  jal   ask
    12a33c23  sd    a0, 0x138(t1)
    3b091073  csrw  pmpaddr0, s2
    3b199073  csrw  pmpaddr1, s3
    3b2a1073  csrw  pmpaddr2, s4
    3b3a9073  csrw  pmpaddr3, s5
    3b4b1073  csrw  pmpaddr4, s6
    3b5b9073  csrw  pmpaddr5, s7
    3b6c1073  csrw  pmpaddr6, s8
    3a049073  csrw  pmpcfg0, s1
    00028067  jr    t0

    01f01013  ask: slli zero, zero, 31
    00100073  ebreak
    40705013  srai  zero, zero, 7
    00008067  ret

    00000317  read: auipc t1, 0
    0d833603  ld    a2, 0xd8(t1)
    00600693  li    a3, 6
    0100006f  j     1f
    00000317  write: auipc t1, 0
    0d033603  ld    a2, 0xd0(t1)
    00500693  li    a3, 5
    fe010113  1: addi sp, sp, -32
    00c13023  sd    a2, 0(sp)       # The handle, the data and the size.
    00a13423  sd    a0, 8(sp)
    00b13823  sd    a1, 16(sp)
    00058713  mv    a4, a1
    00008793  mv    a5, ra
    00010593  mv    a1, sp
    00068513  mv    a0, a3
    fb5ff0ef  jal   ask
    40a70533  sub   a0, a4, a0      # The call returns how many bytes it did not transfer.
    00051663  bnez  a0, 2f
    01800513  li    a0, 0x18        # The input has ended, so exit.
    fa5ff0ef  jal   ask
    02010113  2: addi sp, sp, 32
    00078067  jr    a5
"""

_T0, _S1, _S2, _PC = 5, 9, 18, 32
_READ, _WRITE, _EXECUTE, _NATURALLY_ALIGNED, _LOCKED = 1, 2, 4, 3 << 3, 1 << 7
# (start, size, rights). The first match applies. From kendryte-standalone-sdk, lib/bsp/include/platform.h.
_AREAS = (
    (CACHED.start, len(CACHED), _READ | _WRITE | _EXECUTE),
    (0x40000000, 0x20000000, _READ | _WRITE),  # Uncached RAM, the KPU and most peripherals.
    (0x38000000, 0x2000, _READ | _WRITE),  # UARTHS and GPIOHS.
    (0x0C000000, 0x4000000, _READ | _WRITE),  # The interrupt controller.
    (0x02000000, 0x10000, _READ | _WRITE),  # The cores' timers.
    (START, 0x1000, _READ | _EXECUTE),
    (0, 1 << 56, 0),
)


def contents() -> bytes:
    code = b"".join(bytes.fromhex(line.split()[0])[::-1] for line in _CODE.splitlines() if line)
    # Two argument blocks for SYS_OPEN (name, mode, name's length), then room for the two handles, then the name.
    name = START + 0x140
    return code.ljust(0x100, b"\0") + struct.pack("<8Q", name, 0, 3, name, 4, 3, 0, 0) + b":tt\0"


def registers(entry: int) -> dict[int, int]:
    """Return the register values that the code above needs at its start, by register number."""
    settings = bytes(rights | _NATURALLY_ALIGNED | _LOCKED for _, _, rights in _AREAS)
    areas = {_S2 + at: (start | size // 2 - 1) >> 2 for at, (start, size, _) in enumerate(_AREAS)}
    return {_PC: START, _T0: entry, _S1: int.from_bytes(settings, "little"), **areas}
