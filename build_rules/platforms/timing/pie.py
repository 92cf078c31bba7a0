"""The ESP32-S3's vector instructions, as far as their timing goes. They come from the kernels' own table."""

from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS, Instruction, accessed_bytes, is_store
from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field, Kind

_ADDRESS_REGISTERS, _VECTOR_REGISTERS = 16, 56  # The first is as in xtensa.py.


def _kind(name: str) -> Kind:
    if accessed_bytes(name):
        return "vector store" if is_store(name) else "vector load"
    return "vector round" if "srcmb" in name else "simple"


def _encoding(name: str, instruction: Instruction) -> Encoding:
    operands = sum(1 << bit for field in instruction.fields for bit in field.bits)
    registers = {
        role: Field(0, 0, _ADDRESS_REGISTERS if role in "sd" else _VECTOR_REGISTERS, scattered=bits)
        for role, bits, _ in instruction.fields
    }
    writes = registers.get("u", registers.get("z", NOTHING))
    reads = tuple(field for role, field in registers.items() if role in "xysd")
    mask = (1 << 8 * instruction.size) - 1 - operands
    return Encoding(mask, instruction.word, instruction.size, _kind(name), writes, reads)


ENCODINGS = tuple(_encoding(name, instruction) for name, instruction in INSTRUCTIONS.items())
