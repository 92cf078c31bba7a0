"""How the ROMs of Espressif's chips differ. The registers are those of esptool 5.7's targets/ and loader.py."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Rom:
    chip_id: int  # As an image's header has it.
    image_offset: int
    # Where it can load a segment. Its own data and stack lie above, so an image that reached there would wreck it.
    loadable: tuple[range, ...]
    registers: Mapping[int, int]  # What esptool reads to learn what it is talking to.
    spi: tuple[int, int, int]  # The flash controller's registers CMD, USER2 and W0.
    tells_chip_id: bool  # Otherwise it is known by a magic number.


CHIP_MAGIC = 0x40001000
UART_DIVIDER = 0x3FF40014

ESP32 = Rom(
    chip_id=0,
    image_offset=0x1000,
    loadable=(range(0x40080000, 0x400A0000), range(0x3FFB0000, 0x3FFE0000)),
    registers={
        CHIP_MAGIC: 0x00F01D83,
        UART_DIVIDER: 40_000_000 // 115_200,
        0x3FF5A004: 0x00000001,  # eFuses: a locally administered MAC address,
        0x3FF5A008: 0x00000200,
        0x3FF5A00C: 0x0000A000,  # a dual core of revision 1 that is rated for 240 MHz,
        0x3FF5A010: 50,  # and the internal oscillator's calibration.
        0x3FF5F06C: 2048 << 7,  # The ROM's measure of the crystal against that oscillator: 40 MHz.
    },
    spi=(0x3FF42000, 0x3FF42024, 0x3FF42080),
    tells_chip_id=False,
)
ESP32_C3 = Rom(
    chip_id=5,
    image_offset=0,
    loadable=(range(0x40380000, 0x403DC710), range(0x3FC80000, 0x3FCDC710)),
    registers={
        0x60008844: 0x00000001,  # eFuses: a locally administered MAC address,
        0x60008848: 0x00000200,
        0x60008850: 4 << 18,  # and revision 0.4.
    },
    spi=(0x60002000, 0x60002020, 0x60002058),
    tells_chip_id=True,
)

# By the name that esptool has for the chip.
ROMS = {"esp32": ESP32, "esp32c3": ESP32_C3}
