"""What the K210's ROM boots: a flag, a length, the firmware and a SHA-256, at the start of flash.

The ROM's source is not public. The format is what kflash 1.1.6 writes, in flash_firmware.
"""

import hashlib
import struct

from build_rules.base.errors import EdgeError

RAM = range(0x80000000, 0x80600000)
# While the ROM loads an image, it keeps its own variables and stacks in the top 16 KB of RAM. Kendryte does not
# document this. The source is an annotated disassembly: r2/k210_rom/rc in github.com/laanwj/k210-sdk-stuff.
LOADABLE = range(RAM.start, 0x805FC000)

_HEADER = struct.Struct("<BI")
_ENCRYPTED, _DUAL_SPI = 1, 2


def sealed(firmware: bytes) -> bytes:
    data = _HEADER.pack(_DUAL_SPI, len(firmware)) + firmware
    return data + hashlib.sha256(data).digest()


def load(flash: bytes) -> bytes:
    """What the ROM copies to the start of RAM."""
    flags, size = _HEADER.unpack(flash[: _HEADER.size].ljust(_HEADER.size, b"\xff"))
    end = _HEADER.size + size
    if size > len(RAM):
        raise _refusal("there is no image at the start of flash")
    if hashlib.sha256(flash[:end]).digest() != flash[end : end + 32]:
        raise _refusal("the image's SHA-256 is wrong")
    if flags & _ENCRYPTED:
        raise _refusal("the image is encrypted, and the emulator has no key")
    if size > len(LOADABLE):
        raise _refusal(f"the image would overwrite the ROM's own data at {LOADABLE.stop:#x}")
    return flash[_HEADER.size : end]


def _refusal(complaint: str) -> EdgeError:
    return EdgeError(f"the chip cannot boot: {complaint}", fix="flash it again")
