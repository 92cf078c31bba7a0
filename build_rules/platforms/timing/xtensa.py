"""Xtensa's instructions, by the opcode maps of the Xtensa ISA Reference Manual, with the options that the ESP32 has.

From the highest, the six hexadecimal digits of an instruction are the fields op2, op1, r, s, t and op0.
"""

from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field

_R, _S, _T = (Field(bit, 4, 16) for bit in (12, 8, 4))
_FR, _FS, _FT = (Field(bit, 4, 32) for bit in (12, 8, 4))
_MW, _MX, _MY = Field(12, 2, 48), Field(14, 1, 48), Field(6, 1, 50)  # MAC16's registers m0 to m3.

ENCODINGS = (
    Encoding(0x00000F, 0x000008, 2, "load", _T, (_S,)),  # L32I.N
    Encoding(0x00000F, 0x000009, 2, "simple", NOTHING, (_S, _T)),  # S32I.N
    Encoding(0x00000F, 0x00000A, 2, "simple", _R, (_S, _T)),  # ADD.N
    Encoding(0x00000F, 0x00000B, 2, "simple", _R, (_S,)),  # ADDI.N
    Encoding(0x00008F, 0x00008C, 2, "branch", NOTHING, (_S,)),  # BEQZ.N, BNEZ.N
    Encoding(0x00000F, 0x00000C, 2, "simple", _S),  # MOVI.N
    Encoding(0x00F00F, 0x00000D, 2, "simple", _T, (_S,)),  # MOV.N
    Encoding(0x00FFEF, 0x00F00D, 2, "jump", NOTHING, (_S,)),  # RET.N, RETW.N
    Encoding(0x00000F, 0x00000D, 2, "simple"),  # NOP.N
    Encoding(0x00000F, 0x000001, 3, "load", _T),  # L32R
    Encoding(0x00F00F, 0x002002, 3, "load", _T, (_S,)),  # L32I
    Encoding(0x00600F, 0x000002, 3, "short load", _T, (_S,)),  # L8UI, L16UI, L16SI
    Encoding(0x00C00F, 0x004002, 3, "simple", NOTHING, (_S, _T)),  # S8I, S16I, S32I
    Encoding(0x00F00F, 0x00A002, 3, "simple", _T),  # MOVI
    Encoding(0x00000F, 0x000002, 3, "simple", _T, (_S,)),  # ADDI, ADDMI
    Encoding(0x00400F, 0x000003, 3, "float load", _FT, (_S,)),  # LSI
    Encoding(0x00000F, 0x000003, 3, "simple", NOTHING, (_S, _FT)),  # SSI
    Encoding(0xE0000F, 0x000004, 3, "load", _MW, (_S, _MX, _MY)),  # MULA.DD.LDINC
    Encoding(0xE0000F, 0x400004, 3, "load", _MW, (_S, _MX, _T)),  # MULA.DA.LDINC
    Encoding(0xE0000F, 0x800004, 3, "load", _MW, (_S,)),  # LDINC
    Encoding(0xF0000F, 0x200004, 3, "simple", NOTHING, (_MX, _MY)),  # MULA.DD
    Encoding(0xF0000F, 0x300004, 3, "simple", NOTHING, (_S, _MY)),  # MULA.AD
    Encoding(0xF0000F, 0x600004, 3, "simple", NOTHING, (_MX, _T)),  # MULA.DA
    Encoding(0x00000F, 0x000004, 3, "simple", NOTHING, (_S, _T)),  # MULA.AA
    Encoding(0x00000F, 0x000005, 3, "jump"),  # CALL0
    Encoding(0x00003F, 0x000006, 3, "jump"),  # J
    Encoding(0x0000FF, 0x000036, 3, "simple", NOTHING, (_S,)),  # ENTRY
    Encoding(0x0080FF, 0x000076, 3, "branch"),  # BF, BT
    Encoding(0x00000F, 0x000006, 3, "branch", NOTHING, (_S,)),  # BEQZ, BEQI and the like, and LOOP
    Encoding(0x00600F, 0x006007, 3, "branch", NOTHING, (_S,)),  # BBCI, BBSI
    Encoding(0x00000F, 0x000007, 3, "branch", NOTHING, (_S, _T)),
    Encoding(0xFFF08F, 0x000080, 3, "jump", NOTHING, (_S,)),  # RET, JX, CALLX0
    Encoding(0xFF000F, 0x000000, 3, "simple"),  # NOP, MEMW and the like
    Encoding(0xFFE00F, 0x40E000, 3, "simple", _T, (_S,)),  # NSA, NSAU
    Encoding(0xFFF00F, 0x404000, 3, "simple"),  # SSAI
    Encoding(0xFF000F, 0x400000, 3, "simple", NOTHING, (_S,)),  # SSR, SSL
    Encoding(0xFF000F, 0x600000, 3, "simple", _R, (_T,)),  # NEG, ABS
    Encoding(0xEF000F, 0x010000, 3, "simple", _R, (_S,)),  # SLLI
    Encoding(0x8F000F, 0x010000, 3, "simple", _R, (_T,)),  # SRAI, SRLI
    Encoding(0xDF000F, 0x910000, 3, "simple", _R, (_T,)),  # SRL, SRA
    Encoding(0xFF000F, 0xA10000, 3, "simple", _R, (_S,)),  # SLL
    Encoding(0xEF000F, 0xC10000, 3, "multiply", _R, (_S, _T)),  # MUL16U, MUL16S
    Encoding(0xFF000F, 0x820000, 3, "multiply", _R, (_S, _T)),  # MULL
    Encoding(0xEF000F, 0xA20000, 3, "multiply high", _R, (_S, _T)),  # MULUH, MULSH
    Encoding(0xCF000F, 0xC20000, 3, "divide", _R, (_S, _T)),
    Encoding(0xFF000F, 0x030000, 3, "special", _T),  # RSR
    Encoding(0xFF000F, 0x130000, 3, "simple", NOTHING, (_T,)),  # WSR
    Encoding(0xEF000F, 0x230000, 3, "simple", _R, (_S,)),  # SEXT, CLAMPS
    Encoding(0xEF000F, 0xC30000, 3, "simple", _R, (_S,)),  # MOVF, MOVT
    Encoding(0x0E000F, 0x040000, 3, "simple", _R, (_T,)),  # EXTUI
    Encoding(0xEF000F, 0x080000, 3, "float load", _FR, (_S, _T)),  # LSX
    Encoding(0x0F000F, 0x080000, 3, "simple", NOTHING, (_S, _T, _FR)),  # SSX
    Encoding(0xEF000F, 0x0A0000, 3, "float add", _FR, (_FS, _FT)),  # ADD.S, SUB.S
    Encoding(0xFF000F, 0x2A0000, 3, "float multiply", _FR, (_FS, _FT)),  # MUL.S
    Encoding(0x8F000F, 0x0A0000, 3, "float multiply", _FR, (_FR, _FS, _FT)),  # MADD.S, MSUB.S, and steps of division
    Encoding(0xEF000F, 0xCA0000, 3, "float convert", _FR, (_S,)),  # FLOAT.S, UFLOAT.S
    Encoding(0xFF00FF, 0xFA0040, 3, "simple", _R, (_FS,)),  # RFR
    Encoding(0xFF00FF, 0xFA0050, 3, "simple", _FR, (_S,)),  # WFR
    Encoding(0xFF000F, 0xFA0000, 3, "simple", _FR, (_FS,)),  # MOV.S, ABS.S, NEG.S
    Encoding(0x0F000F, 0x0A0000, 3, "float convert", _R, (_FS,)),  # TRUNC.S and the like
    Encoding(0x8F000F, 0x0B0000, 3, "simple", NOTHING, (_FS, _FT)),  # The comparisons of floats
    Encoding(0x0F000F, 0x0B0000, 3, "simple", _FR, (_FS,)),  # Their conditional moves
    Encoding(0x000000, 0x000000, 3, "simple", _R, (_S, _T)),
)
