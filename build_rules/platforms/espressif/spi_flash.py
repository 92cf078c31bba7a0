"""The emulated chips' flash, as far as start-up code sees it: its id, its status register and its read modes."""

from collections.abc import Callable
from dataclasses import dataclass

from build_rules.base.errors import EdgeError

WINBOND_W25Q = 0xEF40  # The first two bytes of its JEDEC id. The third gives its size.
# The commands and the status bits of Winbond's W25Q32JV data sheet.
_WRSR, _WRDI, _RDSR, _WREN, _WRSR2, _RDSR2, _RDID = 0x01, 0x04, 0x05, 0x06, 0x31, 0x35, 0x9F
_BUSY, _WRITE_ENABLED = 1 << 0, 1 << 1
# Bits of SPI1's USER register: soc/esp32/register/soc/spi_reg.h in ESP-IDF 5.5.1. They are the same on each chip.
_PHASES, _COMMAND, _MISO, _MOSI = 0x1F << 27, 1 << 31, 1 << 28, 1 << 27


class SpiFlash:
    """A flash that is new from the factory, and so has quad mode turned off."""

    jedec_id = WINBOND_W25Q << 8 | 22
    quad_enable = 1 << 9
    most_mhz = 80

    def __init__(self) -> None:
        self.status = 0

    def can_read(self, *, quad: bool, mhz: float) -> bool:
        return mhz <= self.most_mhz and not self.status & _BUSY and (not quad or bool(self.status & self.quad_enable))

    def transfer(self, word: Callable[[int], int], user: int, user2: int, mosi_dlen: int, w0: int) -> int:
        """Carry out the command that SPI1's registers at these addresses hold. Return the new contents of W0."""
        phases = word(user) & _PHASES
        if phases & ~(_MISO | _MOSI) != _COMMAND or word(user2) >> 28 != 7:
            raise EdgeError("the firmware sends the flash a command of a form that the emulator does not model")
        bits = word(mosi_dlen) + 1 if phases & _MOSI else 0
        answer = self.execute(word(user2) & 0xFF, word(w0) & (1 << bits) - 1, bits)
        return answer if phases & _MISO else word(w0)

    def execute(self, command: int, data: int, bits: int) -> int:
        status = self.status
        if command == _RDSR:
            self.status &= ~(_BUSY | _WRITE_ENABLED) if status & _BUSY else ~0  # A write lasts for one poll.
            return status & 0xFF
        if status & _BUSY:
            return 0
        if command in (_WREN, _WRDI):
            self.status = status & ~_WRITE_ENABLED | _WRITE_ENABLED * (command == _WREN)
        elif command in (_WRSR, _WRSR2) and status & _WRITE_ENABLED:
            shift = 8 * (command == _WRSR2)
            self.status = status & ~((1 << bits) - 1 << shift) | data << shift | _BUSY
        return {_RDSR2: status >> 8, _RDID: int.from_bytes(self.jedec_id.to_bytes(3), "little")}.get(command, 0)


@dataclass
class RomSettings:
    """How the cache reads the flash, on a chip whose firmware sets that through routines of the ROM."""

    divider: int = 2
    mode: int = 2  # As in firmware/runtime/edge_esp_flash.h: QIO and QOUT come first.
    has_quad_pins: bool = False

    def set_clock(self, divider: int, unit: int) -> None:
        if unit == 0:
            self.divider = divider

    def suit(self, flash: SpiFlash, cpu_mhz: float) -> bool:
        quad = self.mode < 2
        return flash.can_read(quad=quad, mhz=min(cpu_mhz, 80) / self.divider) and (self.has_quad_pins or not quad)


def garbled(data: bytes) -> bytes:
    """What the cache holds if it reads the flash with the wrong settings."""
    return data.translate(bytes(byte ^ 0xCC for byte in range(256)))
