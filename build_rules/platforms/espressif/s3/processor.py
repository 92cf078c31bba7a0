"""What the ESP32-S3's instructions and flash cost. The vector instructions come from the kernels' own table."""

from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS, Instruction, accessed_bytes, is_store
from build_rules.platforms.espressif.s3.rom import WINDOW
from build_rules.platforms.timing import xtensa
from build_rules.platforms.timing.encoding import NOTHING, Encoding, Field, Kind
from build_rules.platforms.timing.processors import ESP32, SPI_CLOCKS, FlashCache, Processor, Timing

_ADDRESS_REGISTERS, _VECTOR_REGISTERS = 16, 56  # The first is as in timing/xtensa.py.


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


# A load's result comes a cycle late, and a taken branch costs two more (the chip's Technical Reference Manual, 1.7).
# Measurements in dj-oyu/esp32s3-hw-mcp give one cycle for a vector instruction, even with a load, but 2 for EE.SRCMB
# and 1.6 for a store. A store is priced at 2, and its wait for an accumulator is left out. The rest is assumed to be
# as on the ESP32. The data cache is ESP-IDF's default, which our own firmware also sets.
ESP32_S3 = Processor(
    (*(_encoding(name, each) for name, each in INSTRUCTIONS.items()), *xtensa.ENCODINGS),
    {
        **ESP32.timings,
        "load": Timing(latency=2),
        "short load": Timing(latency=2),
        "branch": Timing(taken=2),
        "jump": Timing(taken=2),
        "vector load": Timing(latency=2),
        "vector store": Timing(cycles=2),
        "vector round": Timing(cycles=2),
    },
    FlashCache(WINDOW, 32 << 10, 8, 32, SPI_CLOCKS, 80),
    fetch_bytes=4,
)
