"""Decodes RISC-V's loads and stores."""

from dataclasses import dataclass

_LOAD, _STORE = 0x03, 0x23
_SP = 2


@dataclass(frozen=True)
class Transfer:
    """A load or a store of an integer register."""

    register: int  # The register that is loaded or stored.
    base: int  # The register that holds the base address.
    offset: int  # The address is the base address plus this.
    size: int
    length: int  # The instruction's length in bytes.


def decode(code: int) -> Transfer | None:
    """Decode a load or a store, in the RISC-V manual's formats I, S, CL, CS, CI and CSS. Otherwise return None."""

    def bits(low: int, count: int) -> int:
        return code >> low & (1 << count) - 1

    if bits(0, 7) in (_LOAD, _STORE):
        stores = bits(0, 7) == _STORE
        offset = (bits(25, 7) << 5 | bits(7 if stores else 20, 5)) - (bits(31, 1) << 12)
        return Transfer(bits(20 if stores else 7, 5), bits(15, 5), offset, 1 << bits(12, 2), 4)
    if bits(0, 2) == 0 and bits(14, 1):
        is_double = bits(13, 1)
        offset = bits(10, 3) << 3 | (bits(5, 2) << 6 if is_double else bits(6, 1) << 2 | bits(5, 1) << 6)
        return Transfer(8 + bits(2, 3), 8 + bits(7, 3), offset, 8 if is_double else 4, 2)
    if bits(0, 2) == 2 and bits(13, 3) == 2:  # C.LWSP
        return Transfer(bits(7, 5), _SP, bits(4, 3) << 2 | bits(12, 1) << 5 | bits(2, 2) << 6, 4, 2)
    if bits(0, 2) == 2 and bits(13, 3) == 6:  # C.SWSP
        return Transfer(bits(2, 5), _SP, bits(9, 4) << 2 | bits(7, 2) << 6, 4, 2)
    return None
