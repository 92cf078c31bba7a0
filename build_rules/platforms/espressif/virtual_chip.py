"""A virtual Espressif chip in download mode, for the real esptool to talk to.

It implements the serial loader's protocol (esptool 5.7, loader.py). It answers as the ROM until esptool has uploaded
its stub, a faster loader, and then answers as that stub. It does not execute the stub's code.
"""

import hashlib
import struct
import zlib
from collections.abc import Callable
from enum import IntEnum
from functools import partial

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import loader_port
from build_rules.platforms.devices.image import ERASED
from build_rules.platforms.espressif.boot_rom import checksum
from build_rules.platforms.espressif.chips import CHIPS, ESP32, EspressifChip
from build_rules.platforms.espressif.spi_flash import WINBOND_W25Q
from build_rules.project.board import Chip

_SECTOR = 0x1000
_BAD_COMMAND, _FAILED, _BAD_CHECKSUM = 0x05, 0x06, 0x07
_READ_JEDEC_ID = 0x9F


class _Command(IntEnum):
    FLASH_BEGIN = 0x02
    FLASH_DATA = 0x03
    FLASH_END = 0x04
    MEM_BEGIN = 0x05
    MEM_END = 0x06
    MEM_DATA = 0x07
    SYNC = 0x08
    WRITE_REG = 0x09
    READ_REG = 0x0A
    SPI_SET_PARAMS = 0x0B
    SPI_ATTACH = 0x0D
    READ_FLASH_SLOW = 0x0E
    CHANGE_BAUDRATE = 0x0F
    FLASH_DEFL_BEGIN = 0x10
    FLASH_DEFL_DATA = 0x11
    FLASH_DEFL_END = 0x12
    SPI_FLASH_MD5 = 0x13
    GET_SECURITY_INFO = 0x14
    READ_FLASH = 0xD2


_WITH_DATA = (_Command.FLASH_DATA, _Command.MEM_DATA, _Command.FLASH_DEFL_DATA)


class Loader:
    """Takes the bytes that the host sends, and answers through `send`."""

    def __init__(self, flash: bytearray, send: Callable[[bytes], object], chip: EspressifChip = ESP32) -> None:
        self.registers = dict(chip.registers)
        self._chip = chip
        self._flash = flash
        self._send = send
        self._packets = loader_port.Slip()
        self._stub_runs = False
        self._position = 0
        self._inflater = zlib.decompressobj()

    def receive(self, data: bytes) -> None:
        for packet in self._packets.feed(data):
            if len(packet) >= 8 and packet[0] == 0:
                command, check, body = packet[1], packet[4], packet[8:]
                if command in _WITH_DATA and checksum(body[16:]) != check:
                    self._answer(command, error=_BAD_CHECKSUM)
                else:
                    self._execute(command, struct.unpack("<4I", body[:16].ljust(16, b"\0")), body[16:])

    def _execute(self, command: int, words: tuple[int, ...], data: bytes) -> None:
        match command:
            case _Command.SYNC:
                self._stub_runs = False  # A socket has no reset line, so SYNC counts as a reset.
                for _ in range(8):
                    self._answer(command, value=0x20120707)
            case _Command.READ_REG:
                self._answer(command, value=self.registers.get(words[0], 0))
            case _Command.WRITE_REG:
                self._write_register(words[0], words[1])
                self._answer(command)
            case _Command.MEM_END:
                self._answer(command)
                if words[1] != 0:
                    self._stub_runs = True
                    self._packet(b"OHAI")
            case _Command.FLASH_BEGIN | _Command.FLASH_DEFL_BEGIN:
                self._answer(command, error=self._begin(words[3], words[0]))
            case _Command.FLASH_DATA:
                self._answer(command, error=self._program(data))
            case _Command.FLASH_DEFL_DATA:
                self._answer(command, error=self._program(self._inflater.decompress(data)))
            case _Command.SPI_FLASH_MD5:
                digest = hashlib.md5(self._read(words[0], words[1]), usedforsecurity=False)
                self._answer(command, data=digest.digest() if self._stub_runs else digest.hexdigest().encode())
            case _Command.GET_SECURITY_INFO if self._chip.tells_chip_id:
                self._answer(command, data=struct.pack("<12xII", self._chip.chip_id, 0))  # No security is turned on.
            case _Command.READ_FLASH_SLOW if not self._stub_runs:
                self._answer(command, data=self._read(words[0], words[1]).ljust(64, b"\0"))
            case _Command.READ_FLASH if self._stub_runs:
                self._answer(command)
                contents = self._read(words[0], words[1])
                for start in range(0, len(contents), words[2]):
                    self._packet(contents[start : start + words[2]])
                self._packet(hashlib.md5(contents, usedforsecurity=False).digest())
            case (
                _Command.FLASH_END
                | _Command.FLASH_DEFL_END
                | _Command.MEM_BEGIN
                | _Command.MEM_DATA
                | _Command.SPI_SET_PARAMS
                | _Command.SPI_ATTACH
                | _Command.CHANGE_BAUDRATE
            ):
                self._answer(command)
            case _:
                self._answer(command, error=_BAD_COMMAND)

    def _write_register(self, address: int, value: int) -> None:
        spi_command, spi_user2, spi_data = self._chip.spi
        if address != spi_command:
            self.registers[address] = value
        elif self.registers.get(spi_user2, 0) & 0xFF == _READ_JEDEC_ID:
            self.registers[spi_data] = (
                int.from_bytes(WINBOND_W25Q.to_bytes(2), "little") | (len(self._flash).bit_length() - 1) << 16
            )
        else:
            self.registers[spi_data] = 0

    def _read(self, offset: int, size: int) -> bytes:
        return bytes(self._flash[offset : offset + size])

    def _begin(self, offset: int, size: int) -> int:
        if offset + size > len(self._flash):
            return _FAILED
        self._position, self._inflater = offset, zlib.decompressobj()
        start, end = offset // _SECTOR * _SECTOR, -(-(offset + size) // _SECTOR) * _SECTOR
        self._flash[start:end] = ERASED * (end - start)
        return 0

    def _program(self, data: bytes) -> int:
        """As in NOR flash, writing can only clear bits."""
        old = self._read(self._position, len(data))
        if data[len(old) :].strip(ERASED):
            return _FAILED
        new = int.from_bytes(old) & int.from_bytes(data[: len(old)])
        self._flash[self._position : self._position + len(old)] = new.to_bytes(len(old))
        self._position += len(old)
        return 0

    def _answer(self, command: int, *, value: int = 0, data: bytes = b"", error: int = 0) -> None:
        body = data + bytes([error != 0, error]) + (b"" if self._stub_runs else b"\0\0")
        self._packet(struct.pack("<BBHI", 1, command, len(body), value) + body)

    def _packet(self, data: bytes) -> None:
        self._send(loader_port.slip(data))


def loader_for(chip: Chip) -> loader_port.MakeLoader:
    if chip.name not in CHIPS:
        raise EdgeError(f"there is no virtual {chip.name}", fix="name a board's serial port")
    return partial(Loader, chip=CHIPS[chip.name])
