"""RISC-V's instructions, by the opcode maps of the RISC-V manual's first volume, with the extensions M, F and C."""

from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field

_RD, _RS1, _RS2 = (Field(bit, 5, 0) for bit in (7, 15, 20))
_FD, _FS1, _FS2, _FS3 = (Field(bit, 5, 32) for bit in (7, 15, 20, 27))
# A compressed instruction has two fields of five bits, of which _RD is one, or two of three bits for x8 to x15.
_C_RS2, _HIGH, _LOW = Field(2, 5, 0), Field(7, 3, 8), Field(2, 3, 8)

_COMMON = (
    Encoding(0x0000207F, 0x00002003, 4, "load", _RD, (_RS1,)),
    Encoding(0x0000007F, 0x00000003, 4, "short load", _RD, (_RS1,)),
    Encoding(0x0000007F, 0x00000023, 4, "simple", NOTHING, (_RS1, _RS2)),  # Stores
    Encoding(0x00000077, 0x00000013, 4, "simple", _RD, (_RS1,)),  # OP-IMM, OP-IMM-32
    Encoding(0x0000005F, 0x00000017, 4, "simple", _RD),  # AUIPC, LUI
    Encoding(0xFE007077, 0x02000033, 4, "multiply", _RD, (_RS1, _RS2)),
    Encoding(0xFE004077, 0x02000033, 4, "multiply high", _RD, (_RS1, _RS2)),
    Encoding(0xFE000077, 0x02000033, 4, "divide", _RD, (_RS1, _RS2)),
    Encoding(0x0000007F, 0x00000063, 4, "branch", NOTHING, (_RS1, _RS2)),
    Encoding(0x0000007F, 0x00000067, 4, "jump", _RD, (_RS1,)),  # JALR
    Encoding(0x0000007F, 0x0000006F, 4, "jump", _RD),  # JAL
    Encoding(0x0000007F, 0x00000073, 4, "special", _RD),
    Encoding(0x0000007F, 0x00000007, 4, "float load", _FD, (_RS1,)),
    Encoding(0x0000007F, 0x00000027, 4, "simple", NOTHING, (_RS1, _FS2)),  # FSW
    Encoding(0x00000073, 0x00000043, 4, "float multiply", _FD, (_FS1, _FS2, _FS3)),  # FMADD and the like
    Encoding(0xF800007F, 0x10000053, 4, "float multiply", _FD, (_FS1, _FS2)),
    Encoding(0xF800007F, 0x18000053, 4, "float divide", _FD, (_FS1, _FS2)),
    Encoding(0xF800007F, 0x58000053, 4, "float divide", _FD, (_FS1,)),  # FSQRT
    Encoding(0xF800007F, 0xA0000053, 4, "float convert", _RD, (_FS1, _FS2)),  # Comparisons
    Encoding(0xD000007F, 0xC0000053, 4, "float convert", _RD, (_FS1,)),
    Encoding(0xD000007F, 0xD0000053, 4, "float convert", _FD, (_RS1,)),
    Encoding(0x0000007F, 0x00000053, 4, "float add", _FD, (_FS1, _FS2)),  # And FSGNJ, FMIN and FMAX
    Encoding(0x00000003, 0x00000003, 4, "simple", _RD, (_RS1, _RS2)),
    Encoding(0xE003, 0x0000, 2, "simple", _LOW),  # C.ADDI4SPN
    Encoding(0x8003, 0x0000, 2, "load", _LOW, (_HIGH,)),
    Encoding(0x0003, 0x0000, 2, "simple", NOTHING, (_HIGH, _LOW)),  # Stores
    Encoding(0xC003, 0x0001, 2, "simple", _RD, (_RD,)),  # C.ADDI, C.ADDIW
    Encoding(0xC003, 0x4001, 2, "simple", _RD),  # C.LI, C.LUI
    Encoding(0xEC03, 0x8C01, 2, "simple", _HIGH, (_HIGH, _LOW)),  # C.SUB and the like
    Encoding(0xE003, 0x8001, 2, "simple", _HIGH, (_HIGH,)),  # C.SRLI, C.SRAI, C.ANDI
    Encoding(0xE003, 0xA001, 2, "jump"),
    Encoding(0x0003, 0x0001, 2, "branch", NOTHING, (_HIGH,)),
    Encoding(0xE003, 0x0002, 2, "simple", _RD, (_RD,)),  # C.SLLI
    Encoding(0x8003, 0x0002, 2, "load", _RD),  # From the stack
    Encoding(0xE07F, 0x8002, 2, "jump", NOTHING, (_RD,)),  # C.JR, C.JALR
    Encoding(0xF003, 0x8002, 2, "simple", _RD, (_C_RS2,)),  # C.MV
    Encoding(0xF003, 0x9002, 2, "simple", _RD, (_RD, _C_RS2)),  # C.ADD
    Encoding(0x0000, 0x0000, 2, "simple", NOTHING, (_C_RS2,)),  # Stores to the stack
)
RV32 = (Encoding(0xE003, 0x2001, 2, "jump"), *_COMMON)  # C.JAL has the bits of RV64's C.ADDIW.
RV64 = _COMMON
