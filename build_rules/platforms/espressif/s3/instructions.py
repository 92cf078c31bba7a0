"""The instructions of the ESP32-S3's vector unit (PIE) that the kernels use, with their encodings.

The kernels' macros and the emulator's decoder both come from this table, so running a kernel cannot reveal a wrong row.
Each row was compared with xtensa_esp32s3/binutils/bfd/xtensa-modules.c in espressif/xtensa-overlays, and with LLVM's
llvm/test/MC/Xtensa/xtensa-esp32s3-valid.s. Section 1.8 of the Technical Reference Manual says what each one does.
"""

from typing import Literal, NamedTuple


class Field(NamedTuple):
    """One operand.

    Vector registers have the role u if they are loaded, z if computed, and x or y if read. A zip, an unzip and SRCI.2Q
    also write their x and y. Address registers are s and d. An immediate is i if it is signed, and n if not.
    """

    role: Literal["u", "z", "x", "y", "s", "d", "i", "n"]
    bits: tuple[int, ...]  # Where its bits lie in the little-endian word, the lowest first.
    step: int = 1  # The operand is this many times the stored number.

    @property
    def values(self) -> range:
        count = 1 << len(self.bits)
        lowest = -count // 2 if self.role == "i" else 0
        return range(lowest * self.step, (lowest + count) * self.step, self.step)


class Instruction(NamedTuple):
    word: int  # With every operand zero.
    fields: tuple[Field, ...] = ()  # In the order of Espressif's assembler.

    @property
    def size(self) -> int:
        """In bytes. The lowest four bits give the format."""
        return 4 if self.word & 15 >= 14 else 2 if self.word & 8 else 3


_HIGH, _MIDDLE = (15, 20, 21), (12, 13, 14)
_S = Field("s", (4, 5, 6, 7))
_U, _Z, _X = Field("u", _HIGH), Field("z", _HIGH), Field("x", _HIGH)
_XY = Field("x", (8, 9, 10)), Field("y", (11, 12, 14))
_PAIR = Field("x", _MIDDLE), Field("y", _HIGH)
_I4, _I8, _I16 = (Field("i", (8, 9, 10, 11, 12, 13, 14, 22), step) for step in (4, 8, 16))
_WITH_LOAD = (
    Field("u", (19, 24, 25)),
    _S,
    Field("i", (8, 9, 10, 11, 26, 27), 16),
    Field("x", (14, 15, 0)),
    Field("y", (23, 12, 13)),
)

INSTRUCTIONS: dict[str, Instruction] = {
    "ee.vld.128.ip": Instruction(0x830004, (_U, _S, _I16)),
    "ee.vld.l.64.ip": Instruction(0x890004, (_U, _S, _I8)),  # It keeps the upper half.
    "ee.vst.128.ip": Instruction(0x8A0004, (_X, _S, _I16)),
    "ee.vst.l.64.ip": Instruction(0x840004, (_X, _S, _I8)),
    "ee.ld.128.usar.ip": Instruction(0x810004, (_U, _S, _I16)),  # The only load that is given unaligned addresses.
    "ee.src.q": Instruction(0xCC0304, (Field("z", (4, 5, 6)), *_PAIR)),
    "ee.srci.2q": Instruction(0xCC0A04, (*_PAIR[::-1], Field("n", (4, 5, 6, 7)))),
    "ee.ld.accx.ip": Instruction(0x0E0004, (_S, _I8)),
    "ee.st.accx.ip": Instruction(0x020004, (_S, _I8)),
    "ee.vmulas.s8.accx.ld.ip": Instruction(0xF002000E, _WITH_LOAD),
    "ee.zero.qacc": Instruction(0x250844),
    "ee.mov.s16.qacc": Instruction(0xCD7F24, (_X,)),
    "ee.ldqa.u16.128.ip": Instruction(0x050004, (_S, _I16)),
    "ee.ld.qacc_l.l.128.ip": Instruction(0x000004, (_S, _I16)),
    "ee.ld.qacc_l.h.32.ip": Instruction(0x160004, (_S, _I4)),
    "ee.ld.qacc_h.l.128.ip": Instruction(0x060004, (_S, _I16)),
    "ee.ld.qacc_h.h.32.ip": Instruction(0x1E0004, (_S, _I4)),
    "ee.st.qacc_l.l.128.ip": Instruction(0x0C0004, (_S, _I16)),
    "ee.st.qacc_l.h.32.ip": Instruction(0x1D0004, (_S, _I4)),
    "ee.st.qacc_h.l.128.ip": Instruction(0x0D0004, (_S, _I16)),
    "ee.st.qacc_h.h.32.ip": Instruction(0x120004, (_S, _I4)),
    "ee.vmulas.s16.qacc": Instruction(0x1A2084, _XY),
    "ee.vmulas.s16.qacc.ld.ip": Instruction(0xF001000E, _WITH_LOAD),
    "ee.vmulas.u16.qacc.ld.ip": Instruction(0xF005000E, _WITH_LOAD),
    "ee.srcmb.s16.qacc": Instruction(0xCD7204, (_Z, _S)),  # Espressif's has a third operand, which is always 0.
    "ee.vzip.8": Instruction(0xCC03D4, _PAIR),
    "ee.vzip.16": Instruction(0xCC03B4, _PAIR),
    "ee.vunzip.8": Instruction(0xCC03A4, _PAIR),
    "ee.vunzip.16": Instruction(0xCC0384, _PAIR),
    "ee.vunzip.32": Instruction(0xCC0394, _PAIR),
    "ee.zero.q": Instruction(0xCD7FA4, (_Z,)),
    "ee.andq": Instruction(0xCD3004, (_Z, Field("x", (4, 6, 7)), Field("y", (5, 10, 11)))),
    "ee.vadds.s16": Instruction(0x8E0064, (_Z, *_XY)),
    "ee.vadds.s32": Instruction(0x8E0074, (_Z, *_XY)),
    "ee.vmax.s8": Instruction(0x8E2044, (_Z, *_XY)),
    "ee.vmin.s8": Instruction(0x8E2074, (_Z, *_XY)),
    "ee.vcmp.lt.s8": Instruction(0x8E2014, (_Z, *_XY)),
    "ee.vcmp.lt.s16": Instruction(0x8E00F4, (_Z, *_XY)),
}


def accessed_bytes(name: str) -> int:
    """How much memory an instruction loads or stores. All that do so also advance their address, and end in .IP."""
    if not name.endswith(".ip"):
        return 0
    return 4 if ".32." in name else 8 if ".64." in name or name.endswith(".accx.ip") else 16


def is_store(name: str) -> bool:
    return name.startswith(("ee.st.", "ee.vst."))
