"""A virtual K210 in download mode, for the real kflash to talk to.

It implements the protocol of kflash 1.1.6 (MAIXLoader). It answers as the ROM until kflash has uploaded and started its
stub, a loader that can write flash, and then answers as that stub. It does not execute the stub's code.
"""

import struct
import zlib
from collections.abc import Callable
from enum import IntEnum

from build_rules.platforms.devices import loader_port
from build_rules.platforms.devices.image import ERASED
from build_rules.project.board import Chip

_SECTOR = 0x1000
_HEAD = struct.Struct("<BxxxIII")  # The command, a CRC-32 of the rest, an address and a length.
_OK, _BAD_LENGTH, _BAD_CHECKSUM, _INVALID_COMMAND, _BAD_WRITE = 0xE0, 0xE1, 0xE2, 0xE3, 0xE6


class _Command(IntEnum):
    GREET_ROM = 0xC2
    WRITE_RAM = 0xC3
    BOOT = 0xC5
    ROM_BAUD = 0xC6
    GREET_STUB = 0xD2
    WRITE_FLASH = 0xD4
    REBOOT = 0xD5
    STUB_BAUD = 0xD6
    START_FLASH = 0xD7


class Loader:
    """Takes the bytes that the host sends, and answers through `send`."""

    def __init__(self, flash: bytearray, send: Callable[[bytes], object]) -> None:
        self._flash = flash
        self._send = send
        self._packets = loader_port.Slip()
        self._stub_runs = False

    def receive(self, data: bytes) -> None:
        for packet in self._packets.feed(data):
            if (status := self._execute(packet)) is not None:
                self._send(loader_port.slip(bytes([packet[0], status])))

    def _execute(self, packet: bytes) -> int | None:
        """Run a command, and return its status. Changing the baud rate and starting the stub have no reply."""
        if len(packet) < 13:
            return _BAD_LENGTH
        command, checksum, address, size = _HEAD.unpack_from(packet.ljust(_HEAD.size, b"\0"))
        data = packet[_HEAD.size :]
        if command in (_Command.WRITE_RAM, _Command.WRITE_FLASH):
            if size != len(data):
                return _BAD_LENGTH
            if checksum != zlib.crc32(packet[8:]):
                return _BAD_CHECKSUM
        match command, self._stub_runs:
            case (_Command.GREET_ROM, _) | (_Command.REBOOT, True):
                self._stub_runs = False  # A socket has no reset line, so a greeting counts as a reset.
            case (_Command.BOOT, False):
                self._stub_runs = True
                return None
            case (_Command.ROM_BAUD, False) | (_Command.STUB_BAUD, True):
                return None
            case (_Command.WRITE_FLASH, True):
                return self._program(address, data)
            case (_Command.WRITE_RAM, False) | (_Command.GREET_STUB | _Command.START_FLASH, True):
                pass
            case _:
                return _INVALID_COMMAND
        return _OK

    def _program(self, address: int, data: bytes) -> int:
        """kflash sends no erase before a write, so the stub must erase the sectors itself."""
        if address % _SECTOR or address + len(data) > len(self._flash):
            return _BAD_WRITE
        data += ERASED * (-len(data) % _SECTOR)
        self._flash[address : address + len(data)] = data
        return _OK


def loader_for(chip: Chip) -> loader_port.MakeLoader:
    return Loader
