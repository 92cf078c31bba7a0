"""The CRC by which an RP2040's ROM accepts boot stage 2, the start of the flash: see its data sheet, 2.8.1."""

SYMBOL = "edge_boot2"  # As in firmware/boards/pico/boot2.S.
BYTES = 256
_CODE_BYTES = 252
_POLYNOMIAL = 0x104C11DB7


def with_crc(flash: bytes) -> bytes:
    """This is CRC-32/MPEG-2, which the standard library lacks."""
    crc = 0xFFFFFFFF
    for byte in flash[:_CODE_BYTES]:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ _POLYNOMIAL * (crc >> 31)
    return flash[:_CODE_BYTES] + crc.to_bytes(4, "little") + flash[BYTES:]
