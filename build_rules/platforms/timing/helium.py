"""What Armv8.1-M adds to Thumb: Helium's vector instructions, and low-overhead loops. The masks are as in thumb.py.

Helium takes the opcodes of NEON, and those of coprocessors 14 and 15. The kinds are the units of a Cortex-M55.
"""

from build_rules.platforms.timing import thumb
from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field

_QN, _QM, _QD = (Field(bit, 3, 48) for bit in (1, 17, 29))
_RN, _LOW_RN = Field(0, 4, 16), Field(0, 3, 16)

ENCODINGS = (
    Encoding(0xF801FF80, 0xE001F000, 4, "loop start"),  # DLS, DLSTP
    Encoding(0xF001FFCF, 0xC001F00F, 4, "loop end"),  # LE, LETP
    Encoding(0xF001FF80, 0xC001F000, 4, "loop start"),  # WLS, WLSTP
    Encoding(0xF001FF80, 0xE001F000, 4, "simple"),  # VCTP
    Encoding(0x0FFFFFBF, 0x0F4DFE31, 4, "simple"),  # VPST
    Encoding(0x1FE0FFB0, 0x0F00EC10, 4, "vector simple", _QD),  # VMOV from two registers
    Encoding(0x1FE0FFB0, 0x0F00EC00, 4, "vector multiply", NOTHING, (_QD,)),  # VMOV to two registers
    Encoding(0x1E00EFB0, 0x0E00EC90, 4, "vector gather", _QD, (_QM,)),
    Encoding(0x1E00EFB0, 0x0E00EC80, 4, "vector gather", NOTHING, (_QD, _QM)),  # A scatter
    Encoding(0x1E00EE10, 0x0E00EC10, 4, "vector transfer", _QD, (_LOW_RN,)),  # Loads that widen
    Encoding(0x0E00EE10, 0x0E00EC10, 4, "vector transfer", _QD, (_RN,)),
    Encoding(0x0E00EE00, 0x0E00EC00, 4, "vector transfer", NOTHING, (_QD,)),  # Stores
    Encoding(0x0F10FF90, 0x0B10EE80, 4, "vector simple", _QN),  # VDUP
    Encoding(0x0F10FF80, 0x0910EF00, 4, "vector multiply", _QD, (_QN, _QM)),  # VMUL
    Encoding(0x0F10EF80, 0x0B00EF00, 4, "vector multiply", _QD, (_QN, _QM)),  # VQDMULH, VQRDMULH
    Encoding(0x0C00EF80, 0x0C00EF00, 4, "vector multiply", _QD, (_QN, _QM)),  # Floats
    Encoding(0x0F10EF80, 0x0400EF00, 4, "vector simple", _QD, (_QN, _QM)),  # VSHL
    Encoding(0x0E00EF80, 0x0400EF00, 4, "vector round", _QD, (_QN, _QM)),  # VRSHL, VQSHL, VQRSHL
    Encoding(0x0000EF80, 0x0000EF00, 4, "vector simple", _QD, (_QN, _QM)),
    Encoding(0x0C10FFB0, 0x0400FFB0, 4, "vector multiply", _QD, (_QM,)),  # VCVT, VRINT
    Encoding(0x0090EFB8, 0x0010EF80, 4, "vector simple", _QD),  # VMOV of a constant
    Encoding(0x0F10EF80, 0x0210EF80, 4, "vector round", _QD, (_QM,)),  # VRSHR
    Encoding(0x0000EF80, 0x0000EF80, 4, "vector simple", _QD, (_QM,)),
    Encoding(0x0E50EFF0, 0x0E00EEF0, 4, "vector multiply", NOTHING, (_QN, _QM)),  # VMLADAV, VADDV
    Encoding(0x0F50EFA0, 0x0F40EEA0, 4, "vector simple", _QD, (_QM,)),  # VMOVL, VSHLL
    Encoding(0x0F50EFA0, 0x0F40EE80, 4, "vector round", _QD, (_QM,)),  # VSHRN and the like
    Encoding(0x0E00EF80, 0x0E00EE80, 4, "vector multiply", NOTHING, (_QM,)),  # Other reductions
    Encoding(0x0F51EFB1, 0x0E01EE31, 4, "vector round", _QD, (_QM,)),  # VMOVN, VQMOVN
    Encoding(0x1F70EFB1, 0x1E60EE31, 4, "vector round", _QD, (_QD,)),  # Shifts by a register
    Encoding(0x0F40EFB0, 0x0F40EE30, 4, "vector multiply", _QD, (_QN,)),  # VADD of a float
    Encoding(0x0F40EF80, 0x0F40EE00, 4, "vector simple", _QD, (_QN,)),  # VADD of a register, and the like
    Encoding(0x0E40EF80, 0x0E40EE00, 4, "vector multiply", _QD, (_QN,)),  # VMUL and VMLA by a register
    Encoding(0x0E00EF80, 0x0E00EE00, 4, "vector multiply", _QD, (_QN, _QM)),  # VMULL, VMULH, VCMP
    *thumb.ENCODINGS,
)
