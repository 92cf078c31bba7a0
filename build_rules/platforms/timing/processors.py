"""What each chip's instructions and flash cost. None of these figures was fitted to the time of a whole model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from build_rules.platforms.timing import helium, riscv, thumb, xtensa
from build_rules.platforms.timing.encoding import Encoding, Kind


class Timing(NamedTuple):
    cycles: int = 1  # Until the next instruction can start.
    latency: int = 1  # Until an instruction that reads its result can start.
    taken: int = 0  # More cycles if it branches. On a core that predicts: if it does not do as it did last time.
    unit: int = 0  # A number that no register has, for a unit that it needs and that stays busy for one more cycle.


@dataclass(frozen=True)
class FlashCache:
    """A miss is assumed to stop the CPU until the whole line has come, and to replace the least recently used way."""

    window: range  # The addresses at which the flash appears.
    size: int
    ways: int
    line: int
    clocks: Mapping[str, int] = field(default_factory=dict)  # An SPI flash's clocks for one line, by `flash_mode`.
    bus_mhz: int = 0  # Its clock is divided from this one, or from the CPU's if that is slower.
    wait_state_mhz: int = 0  # Flash on the chip needs one more wait state above each multiple of this clock.
    miss_cycles: int = 0  # For an SPI flash whose clock is always the same fraction of the CPU's.
    holds_code: bool = False  # Whether the instructions of every firmware pass through it too.


@dataclass(frozen=True)
class Processor:
    """A core that starts at most one instruction in a cycle, in order."""

    encodings: tuple[Encoding, ...]
    timings: Mapping[Kind, Timing]  # Any other kind takes one cycle.
    cache: FlashCache | None = None
    predicts: bool = False
    fetch_bytes: int = 0  # A branch takes a cycle more if its target lies across a multiple of this. 0 if it does not.
    overlapping: tuple[Kind, ...] = ()  # One of these takes a cycle less straight after another.
    need_address_early: tuple[Kind, ...] = ()  # These read their registers a cycle before other instructions would.


# Command + address + dummy + data, for 32 bytes (ESP-IDF 5.5.1, esp_rom/esp32/include/esp32/rom/spi_flash.h). The
# ESP32-C3 is assumed to be alike.
SPI_CLOCKS = {"dout": 8 + 24 + 8 + 128, "dio": 8 + 14 + 2 + 128, "qout": 8 + 24 + 8 + 64, "qio": 8 + 8 + 4 + 64}

# The latencies are GCC's (gcc/config/xtensa/xtensa.md), but for the loads, which follow from the cycles that ESP-DSP
# measures (docs/en/esp-dsp-benchmarks.rst). Its dsps_dotprod_s16 uses two loads in four after two instructions, and
# takes 1.5 cycles for each. Its dsps_dotprod_f32 uses a float at once, and does not stall. A loop of a decrement and a
# branch takes 5 cycles (measured by pcm1723.hateblo.jp, 17 April 2018). The divide, the jump and
# `fetch_bytes` are assumed.
ESP32 = Processor(
    xtensa.ENCODINGS,
    {
        "load": Timing(latency=3),
        "short load": Timing(latency=3),
        "special": Timing(latency=2),
        "branch": Timing(taken=3),
        "jump": Timing(taken=3),
        "multiply": Timing(latency=2),
        "multiply high": Timing(latency=2),
        "divide": Timing(cycles=13),
        "float add": Timing(latency=4),
        "float multiply": Timing(latency=4),
        "float convert": Timing(latency=2),
    },
    FlashCache(range(0x3F400000, 0x3F800000), 32 << 10, 2, 32, SPI_CLOCKS, 80),  # The ESP32's data sheet.
    fetch_bytes=4,
)

# Loads, branches and jumps are as measured in timonvo/niccle, esp/examples/cycle_counting.rs. Those equal the figures
# of the CV32E40P core, whose manual (docs/source/pipeline.rst) gives the multiplies and the slowest divide.
ESP32_C3 = Processor(
    riscv.RV32,
    {
        "load": Timing(latency=2),
        "short load": Timing(latency=2),
        "branch": Timing(taken=2),
        "jump": Timing(taken=1),
        "multiply high": Timing(cycles=5),
        "divide": Timing(cycles=35),
    },
    FlashCache(range(0x3C000000, 0x3C800000), 16 << 10, 8, 32, SPI_CLOCKS, 80),  # The ESP32-C3's data sheet.
)

# Kendryte publishes no timings. Its cores are taken for Rocket cores, as in LLVM's RISCVSchedRocket.td. Everything lies
# in RAM, and the misses of the caches in front of that RAM are left out.
K210 = Processor(
    riscv.RV64,
    {
        "load": Timing(latency=2),
        "short load": Timing(latency=3),
        "float load": Timing(latency=2),
        "branch": Timing(taken=3),
        "multiply": Timing(latency=4),
        "multiply high": Timing(latency=4),
        "divide": Timing(latency=34),
        "float add": Timing(latency=4),
        "float multiply": Timing(latency=5),
        "float divide": Timing(latency=20),
        "float convert": Timing(latency=2),
    },
    predicts=True,
)

# From Arm's Cortex-M0+ Technical Reference Manual, 3.3, with the multiplier that takes one cycle.
CORTEX_M0_PLUS = Processor(
    thumb.ARMV6M,
    {
        "load": Timing(cycles=2),
        "store": Timing(cycles=2),
        "transfer": Timing(taken=2),
        "branch": Timing(taken=1),
        "jump": Timing(taken=1),
    },
)

# The cache is that of the RP2040's data sheet, 2.6.3. With the board's boot2.S, a line takes 8 clocks of the flash for
# its address and mode, 4 to wait and 16 for its data. Each is two of the CPU's.
RP2040 = replace(
    CORTEX_M0_PLUS, cache=FlashCache(range(0x10000000, 0x11000000), 16 << 10, 2, 8, miss_cycles=56, holds_code=True)
)

# From Arm's Cortex-M4 Technical Reference Manual, 3.3 and 7.2.3. It gives 1 to 3 cycles for refilling the pipeline
# after a branch, and 2 to 12 for a divide: the middle of each is assumed. Any load or transfer may write the pc.
CORTEX_M4 = Processor(
    thumb.ENCODINGS,
    {
        "load": Timing(cycles=2, taken=2),
        "float load": Timing(cycles=2),
        "transfer": Timing(taken=2),
        "branch": Timing(taken=2),
        "jump": Timing(taken=2),
        "divide": Timing(cycles=7),
        "float add": Timing(latency=2),
        "float multiply": Timing(latency=2),
        "float multiply add": Timing(cycles=3),
        "float divide": Timing(latency=14),
        "float convert": Timing(latency=2),
    },
    overlapping=("load", "float load"),
    need_address_early=("load", "float load", "store"),
)

# The flash's data cache has 8 lines of 16 bytes (ST's RM0090, chapter 3). Instructions have a cache of their own, with
# a prefetch, and are assumed never to wait.
STM32F4 = replace(CORTEX_M4, cache=FlashCache(range(0x08000000, 0x08200000), 128, 8, 16, wait_state_mhz=30))

# From LLVM's llvm/lib/Target/ARM/ARMScheduleM55.td. A vector instruction holds one of three units for two cycles, so it
# overlaps a neighbour only if that uses another. Branches, loops, gathers and divides are assumed. The dual issue of
# 16-bit instructions is left out, and tightly coupled memory never waits.
_MEMORY_UNIT, _INTEGER_UNIT, _MULTIPLY_UNIT = 125, 126, 127
CORTEX_M55 = Processor(
    helium.ENCODINGS,
    {
        "load": Timing(latency=2, taken=2),
        "float load": Timing(latency=2),
        "transfer": Timing(taken=2),
        "branch": Timing(taken=2),
        "jump": Timing(taken=2),
        "divide": Timing(cycles=7),
        "float add": Timing(latency=2),
        "float multiply": Timing(latency=2),
        "float multiply add": Timing(latency=2),
        "float divide": Timing(latency=16),
        "float convert": Timing(latency=2),
        "loop start": Timing(cycles=3),  # With the first branch back, which fills the loop cache.
        "loop end": Timing(cycles=0),
        "vector simple": Timing(unit=_INTEGER_UNIT),
        "vector round": Timing(latency=2, unit=_INTEGER_UNIT),
        "vector multiply": Timing(latency=2, unit=_MULTIPLY_UNIT),
        "vector transfer": Timing(unit=_MEMORY_UNIT),
        "vector gather": Timing(cycles=4, latency=5, unit=_MEMORY_UNIT),
    },
)
