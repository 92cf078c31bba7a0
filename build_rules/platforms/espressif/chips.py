"""One record for each Espressif chip: its ROM, its eFuses and its pins.

The registers are from esptool 5.7 (targets/ and loader.py). The pins are from each chip's data sheet.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Pins:
    """The pins that advice on flashing names. The defaults fit any chip."""

    boot: str = "its pin"
    rx: str = "U0RXD"
    flash: str = "the flash's pins"


@dataclass(frozen=True)
class SecurityEfuse:
    """An eFuse field that turns a security feature on when an odd number of its bits are set."""

    name: str
    feature: str
    address: int
    mask: int
    first_revision: int = 0  # Chips of an earlier major revision ignore the field.


@dataclass(frozen=True)
class EspressifChip:
    chip_id: int  # The number in an image's header.
    image_offset: int  # The flash offset from which the ROM boots.
    # The addresses into which the ROM can load a segment. The ROM's own data and stack lie above them.
    loadable: tuple[range, ...]
    registers: Mapping[int, int]  # The virtual chip's values for the registers that esptool reads to identify a chip.
    spi: tuple[int, int, int]  # The flash controller's registers CMD, USER2 and W0.
    tells_chip_id: bool  # Whether the ROM answers GET_SECURITY_INFO. If not, esptool identifies it by CHIP_MAGIC.
    pins: Pins
    resets_by_watchdog: bool  # Whether esptool supports `--after watchdog-reset` on it.
    security_efuses: tuple[SecurityEfuse, ...]


CHIP_MAGIC = 0x40001000
UART_DIVIDER = 0x3FF40014

ESP32 = EspressifChip(
    chip_id=0,
    image_offset=0x1000,
    loadable=(range(0x40080000, 0x400A0000), range(0x3FFB0000, 0x3FFE0000)),
    registers={
        CHIP_MAGIC: 0x00F01D83,
        UART_DIVIDER: 40_000_000 // 115_200,
        0x3FF5A004: 0x00000001,  # This eFuse word and the next: a locally administered MAC address.
        0x3FF5A008: 0x00000200,
        0x3FF5A00C: 0x0000A000,  # eFuses: two cores, revision 1, rated for 240 MHz.
        0x3FF5A010: 50,  # eFuses: the internal oscillator's calibration.
        0x3FF5F06C: 2048 << 7,  # The crystal's frequency, measured against that oscillator: 40 MHz.
    },
    spi=(0x3FF42000, 0x3FF42024, 0x3FF42080),
    tells_chip_id=False,
    pins=Pins(boot="GPIO0", rx="GPIO3", flash="GPIO6 to GPIO11, and that GPIO12 is low at reset"),
    resets_by_watchdog=False,
    security_efuses=(
        SecurityEfuse("FLASH_CRYPT_CNT", "flash encryption", 0x3FF5A000, 0x7F << 20),
        SecurityEfuse("ABS_DONE_0", "secure boot", 0x3FF5A018, 1 << 4),
        SecurityEfuse("ABS_DONE_1", "secure boot", 0x3FF5A018, 1 << 5, first_revision=3),
    ),
)
ESP32_C3 = EspressifChip(
    chip_id=5,
    image_offset=0,
    loadable=(range(0x40380000, 0x403DC710), range(0x3FC80000, 0x3FCDC710)),
    registers={
        0x60008844: 0x00000001,  # This eFuse word and the next: a locally administered MAC address.
        0x60008848: 0x00000200,
        0x60008850: 4 << 18,  # eFuses: revision 0.4.
    },
    spi=(0x60002000, 0x60002020, 0x60002058),
    tells_chip_id=True,
    pins=Pins(boot="GPIO9", rx="GPIO20", flash="GPIO11 to GPIO17"),
    resets_by_watchdog=True,
    security_efuses=(
        SecurityEfuse("SPI_BOOT_CRYPT_CNT", "flash encryption", 0x60008834, 7 << 18),
        SecurityEfuse("SECURE_BOOT_EN", "secure boot", 0x60008838, 1 << 20),
    ),
)
ESP32_S3 = EspressifChip(
    chip_id=9,
    image_offset=0,
    loadable=(range(0x40378000, 0x403D9700), range(0x3FC88000, 0x3FCE9700)),
    registers={
        0x60007044: 0x00000001,  # This eFuse word and the next: a locally administered MAC address.
        0x60007048: 0x00000200,
        0x60007050: 2 << 18,  # eFuses: revision 0.2.
    },
    spi=(0x60002000, 0x60002020, 0x60002058),
    tells_chip_id=True,
    pins=Pins(boot="GPIO0", rx="GPIO44", flash="GPIO26 to GPIO32, and that GPIO45 is low at reset"),
    resets_by_watchdog=True,
    security_efuses=(
        SecurityEfuse("SPI_BOOT_CRYPT_CNT", "flash encryption", 0x60007034, 7 << 18),
        SecurityEfuse("SECURE_BOOT_EN", "secure boot", 0x60007038, 1 << 20),
    ),
)

# The key is esptool's name for the chip. A board may name a chip that is not here; it then has no virtual chip.
CHIPS = {"esp32": ESP32, "esp32c3": ESP32_C3, "esp32s3": ESP32_S3}
