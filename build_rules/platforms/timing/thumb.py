"""Thumb's instructions, by the opcode maps of the ARMv7-M Architecture Reference Manual, A5 and A6, with DSP and FPU.

A 32-bit instruction is two half-words, so its first half-word is the lower half of each mask. `reads` lists only what a
Cortex-M4 can have to wait for: the registers of an address, and floats.
"""

from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field

_LOW0, _LOW3, _LOW6, _LOW8 = (Field(bit, 3, 16) for bit in (0, 3, 6, 8))
_RN, _RM, _RD, _RT = (Field(bit, 4, 16) for bit in (0, 16, 24, 28))
# The lowest bit of a float register's number lies apart from the rest. These name the pair that holds the register.
_SN, _SM, _SD = (Field(bit, 4, 32) for bit in (0, 16, 28))

ENCODINGS = (
    Encoding(0x0000FE40, 0x0000E800, 4, "transfer", listed=0xFFFF0000),  # LDM, STM, PUSH, POP
    Encoding(0x00E0FFF0, 0x0000E8D0, 4, "load", NOTHING, (_RN, _RM)),  # TBB, TBH
    Encoding(0x0000FE40, 0x0000E840, 4, "transfer", listed=0x0000C000),  # LDRD, STRD: two bits that are always set
    Encoding(0x0000FE00, 0x0000EA00, 4, "simple", _RD),
    Encoding(0x0000FFE0, 0x0000EC40, 4, "transfer", listed=0x00008000),  # VMOV of two registers
    Encoding(0x0100FF20, 0x0100ED00, 4, "transfer", listed=0x0000C000),  # VLDR and VSTR of two words
    Encoding(0x0000FF30, 0x0000ED10, 4, "float load", _SD, (_RN,)),
    Encoding(0x0000FF30, 0x0000ED00, 4, "store", NOTHING, (_RN,)),  # VSTR
    Encoding(0x0000FE00, 0x0000EC00, 4, "transfer", counted=0x3F),  # VLDM, VSTM, VPUSH, VPOP
    Encoding(0x0010FF10, 0x0010EE10, 4, "simple", _RT, (_SN,)),  # VMOV to the core, VMRS
    Encoding(0x0010FF00, 0x0010EE00, 4, "simple", _SN),  # VMOV from the core
    Encoding(0x0000FFB0, 0x0000EE20, 4, "float multiply", _SD, (_SN, _SM)),
    Encoding(0x0000FFB0, 0x0000EE30, 4, "float add", _SD, (_SN, _SM)),
    Encoding(0x0000FFB0, 0x0000EE80, 4, "float divide", _SD, (_SN, _SM)),
    Encoding(0x00C0FFBF, 0x00C0EEB1, 4, "float divide", _SD, (_SM,)),  # VSQRT
    Encoding(0x0040FFB8, 0x0040EEB8, 4, "float convert", _SD, (_SM,)),
    Encoding(0x0040FFB0, 0x0040EEB0, 4, "simple", _SD, (_SM,)),  # VMOV, VABS, VNEG, VCMP
    Encoding(0x0000FFB0, 0x0000EEB0, 4, "simple", _SD),  # VMOV of a constant
    Encoding(0x0000FF00, 0x0000EE00, 4, "float multiply add", _SD, (_SD, _SN, _SM)),
    Encoding(0xD000FB80, 0x8000F380, 4, "simple"),  # NOP, barriers, MRS, MSR
    Encoding(0xD000F800, 0x8000F000, 4, "branch"),
    Encoding(0x8000F800, 0x8000F000, 4, "jump"),  # B, BL
    Encoding(0x0FC0FE90, 0x0000F810, 4, "load", _RT, (_RN, _RM)),
    Encoding(0x0000FE10, 0x0000F810, 4, "load", _RT, (_RN,)),
    Encoding(0x0FC0FF90, 0x0000F800, 4, "store", NOTHING, (_RN, _RM), listed=0x00008000),  # An index takes a cycle.
    Encoding(0x0000FF10, 0x0000F800, 4, "store", NOTHING, (_RN,)),
    Encoding(0x0000FFD0, 0x0000FB90, 4, "divide", _RD),
    Encoding(0x0000F000, 0x0000F000, 4, "simple", _RD),  # Every multiply takes one cycle.
    Encoding(0x0000F800, 0x0000E800, 4, "simple"),
    Encoding(0xF800, 0x2800, 2, "simple"),  # CMP
    Encoding(0xE000, 0x2000, 2, "simple", _LOW8),  # MOVS, ADDS, SUBS
    Encoding(0xFF00, 0x4200, 2, "simple"),  # TST, CMP, CMN
    Encoding(0xFF00, 0x4700, 2, "jump"),  # BX, BLX
    Encoding(0xFC87, 0x4487, 2, "jump"),  # ADD and MOV to the pc
    Encoding(0xFF00, 0x4500, 2, "simple"),  # CMP
    Encoding(0xFC80, 0x4480, 2, "simple", Field(0, 3, 24)),  # ADD and MOV to r8 and above
    Encoding(0xF800, 0x4800, 2, "load", _LOW8),  # From a literal pool
    Encoding(0xFE00, 0x5600, 2, "load", _LOW0, (_LOW3, _LOW6)),  # LDRSB
    Encoding(0xF800, 0x5000, 2, "store", NOTHING, (_LOW3, _LOW6), listed=0x4000),
    Encoding(0xF800, 0x5800, 2, "load", _LOW0, (_LOW3, _LOW6)),
    Encoding(0xE800, 0x6000, 2, "store", NOTHING, (_LOW3,)),
    Encoding(0xE800, 0x6800, 2, "load", _LOW0, (_LOW3,)),
    Encoding(0xF800, 0x8000, 2, "store", NOTHING, (_LOW3,)),  # STRH
    Encoding(0xF800, 0x8800, 2, "load", _LOW0, (_LOW3,)),  # LDRH
    Encoding(0xF800, 0x9000, 2, "store"),  # To the stack
    Encoding(0xF800, 0x9800, 2, "load", _LOW8),  # From the stack
    Encoding(0xF000, 0xA000, 2, "simple", _LOW8),  # ADR, ADD from sp
    Encoding(0xF500, 0xB100, 2, "branch"),  # CBZ, CBNZ
    Encoding(0xF600, 0xB400, 2, "transfer", listed=0x01FF),  # PUSH, POP
    Encoding(0xF700, 0xB200, 2, "simple", _LOW0),  # SXTB, REV and the like
    Encoding(0xF000, 0xB000, 2, "simple"),  # IT, NOP, changes of sp
    Encoding(0xF000, 0xC000, 2, "transfer", listed=0x00FF),  # LDM, STM
    Encoding(0xF000, 0xD000, 2, "branch"),
    Encoding(0xF800, 0xE000, 2, "jump"),
    Encoding(0x0000, 0x0000, 2, "simple", _LOW0),
)

# On a Cortex-M0+, a call takes a cycle more than a branch, and an index costs a store nothing.
ARMV6M = (
    Encoding(0xD000F800, 0xD000F000, 4, "jump", listed=0x80000000),  # BL
    Encoding(0xFE00, 0x5600, 2, "load"),  # LDRSB
    Encoding(0xF800, 0x5000, 2, "store"),
    *ENCODINGS,
)
