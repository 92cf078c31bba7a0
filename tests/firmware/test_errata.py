"""Faults of the ESP32's silicon, which no emulator has. So these tests read the machine code."""

import re

from build_rules.platforms.toolchain import families
from tests.firmware.workshop import BOARD


def test_no_interrupt_can_fall_on_a_read_of_the_uarts_fifo(workshop):
    """CPU-3.21 in Espressif's ESP32 Series SoC Errata."""
    _, code = families.of(BOARD.toolchain).binutil("objdump", ["--disassemble=edge_board_read", workshop.standard.elf])
    fifo = re.search(r"l32r\s+(a\d+), .*\(3ff40000 ", code)[1]
    assert re.search(rf"rsil\s+(a\d+), 15\n.*memw\n.*l32i\S*\s+a\d+, {fifo}, 0\n.*wsr.ps\s+\1\n", code), code
