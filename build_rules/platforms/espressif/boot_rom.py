"""What an Espressif ROM does at reset: find the image in flash, and check it.

The format is that of ESP-IDF 5.5.1, bootloader_support/include/esp_app_format.h.
"""

import functools
import hashlib
import operator
import struct
from dataclasses import dataclass

from build_rules.platforms.devices.image import cannot_boot
from build_rules.platforms.espressif.chips import EspressifChip

_HEADER = struct.Struct("<BBxxI4xH9x?")
_SEGMENT = struct.Struct("<II")
_MAGIC = 0xE9
_CHECKSUM_SEED = 0xEF


@dataclass(frozen=True)
class BootImage:
    entry: int
    segments: dict[int, bytes]  # By address.


def checksum(data: bytes) -> int:
    """Return the XOR checksum that ends an image's segments. Blocks sent to the serial loader use it too."""
    return functools.reduce(operator.xor, data, _CHECKSUM_SEED)


def load(flash: bytes, chip: EspressifChip) -> BootImage:
    image = flash[chip.image_offset :]
    try:
        magic, count, entry, chip_id, has_digest = _HEADER.unpack_from(image)
        _require(magic == _MAGIC, f"there is no image at {chip.image_offset:#x}")
        _require(chip_id == chip.chip_id, "the image is for another chip")
        segments, end = {}, _HEADER.size
        for _ in range(count):
            address, size = _SEGMENT.unpack_from(image, end)
            fits = any(address in ram and address + size <= ram.stop for ram in chip.loadable)
            _require(fits, f"the image has a segment at {address:#x}, where the ROM cannot load it")
            end += _SEGMENT.size + size
            segments[address] = image[end - size : end]
    except struct.error:
        raise cannot_boot("the image is missing or cut short") from None
    # The image is padded so that the checksum is the last byte of a 16-byte block.
    end = (end | 15) + 1
    _require(image[end - 1 : end] == bytes([checksum(b"".join(segments.values()))]), "the image's checksum is wrong")
    if has_digest:
        _require(image[end : end + 32] == hashlib.sha256(image[:end]).digest(), "the image's SHA-256 is wrong")
    return BootImage(entry, segments)


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise cannot_boot(complaint)
