"""The image that the K210's ROM boots from the start of flash: a flag byte, a length, the firmware and a SHA-256.

The ROM's source is not public. The format is from flash_firmware in kflash 1.1.6.
"""

import hashlib
import struct

from build_rules.platforms.devices.image import cannot_boot

RAM = range(0x80000000, 0x80600000)
# While the ROM loads an image, it keeps its own variables and stacks in the top 16 KB of RAM. Kendryte does not
# document this. The source is an annotated disassembly: r2/k210_rom/rc in github.com/laanwj/k210-sdk-stuff.
LOADABLE = range(RAM.start, 0x805FC000)

_HEADER = struct.Struct("<BI")
_ENCRYPTED, _DUAL_SPI = 1, 2


def with_header_and_hash(firmware: bytes) -> bytes:
    data = _HEADER.pack(_DUAL_SPI, len(firmware)) + firmware
    return data + hashlib.sha256(data).digest()


def load(flash: bytes) -> bytes:
    """Check the image in flash, and return the bytes that the ROM copies to the start of RAM."""
    flags, size = _HEADER.unpack(flash[: _HEADER.size].ljust(_HEADER.size, b"\xff"))
    end = _HEADER.size + size
    if size > len(RAM):
        raise cannot_boot("there is no image at the start of flash")
    if hashlib.sha256(flash[:end]).digest() != flash[end : end + 32]:
        raise cannot_boot("the image's SHA-256 is wrong")
    if flags & _ENCRYPTED:
        raise cannot_boot("the image is encrypted, and the emulator has no key")
    if size > len(LOADABLE):
        raise cannot_boot(f"the image would overwrite the ROM's own data at {LOADABLE.stop:#x}")
    return flash[_HEADER.size : end]
