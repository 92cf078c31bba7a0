"""The meter: C code inside the emulator, which prices each instruction as it runs. This side sets it up and reads it.

The two sides share a file in memory. tools/c/meter.h declares the same layout.
"""

import io
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from numpy.typing import NDArray

from build_rules.platforms.symbols import extent
from build_rules.platforms.timing.encoding import LOADS, NOTHING
from build_rules.platforms.timing.processors import Processor, Timing

# The functions of firmware/apps/builtin/edge_measure.c that read the clock, the clock, and their array of results.
_TIMERS, _CLOCK, _LAYER_TIMES = ("cycles_of", "layer_passed"), "edge_cycles", "edge_layer_cycles"
_IS_LOAD, _IN_TIMER, _STARTS_CLOCK, _NEEDS_ADDRESS, _OVERLAPS = 1, 2, 4, 8, 16
_LEAST_SHARE_SEEN = 0.99
_MOST_CODE_BYTES = 8 << 20

_WORK = np.dtype((np.uint64, 3))
_SETTINGS = (
    *("on", "code", "code_bytes", "layer_times", "layers", "flash", "flash_bytes"),
    *("line_bits", "sets", "ways", "code_in_flash", "predicts", "fetch_bytes", "previous"),
)
_METER = np.dtype(
    [
        *((name, np.uint32) for name in _SETTINGS),
        *((name, _WORK) for name in ("total", "at_reading", "lap")),
        ("ready", np.uint64, 128),
        ("lines", np.uint32, 4096),
    ]
)
_BYTES = ("size", "cycles", "latency", "taken", "unit", "flags", "branched")
INSTRUCTION = np.dtype([*((name, np.uint8) for name in _BYTES), ("registers", np.uint8, 4)])


class Work(NamedTuple):
    """What some code did. The same work takes different times at different clocks."""

    instructions: int
    cycles: int  # Without the waits for flash.
    misses: int  # Of the flash cache.

    def of(self, instructions: int) -> "Work | None":
        """Scale to the emulator's own count of instructions, which leaves out those that it takes to read the clock.

        Return None if the meter has missed some, as it would if they lay outside the firmware's file.
        """
        if self.instructions < _LEAST_SHARE_SEEN * instructions:
            return None
        return Work(instructions, round(self.cycles * instructions / max(self.instructions, 1)), self.misses)


class UnmeterableError(Exception):
    """A board's own flags or linker script have made a firmware that the meter cannot follow."""


def decode(code: bytes, processor: Processor) -> NDArray[Any]:
    """For each byte of the code, describe the instruction that would start there."""
    words = np.ndarray(len(code), "<u4", code + bytes(3), strides=1)
    table, left = np.zeros(len(code), INSTRUCTION), np.arange(len(code))
    for encoding in processor.encodings:
        matches = words[left] & encoding.mask == encoding.match
        found, left = left[matches], left[~matches]
        timing = processor.timings.get(encoding.kind, Timing())
        flags = _IS_LOAD * (encoding.kind in LOADS) | _OVERLAPS * (encoding.kind in processor.overlapping)
        flags |= _NEEDS_ADDRESS * (encoding.kind in processor.need_address_early)
        table[found] = encoding.size, *timing, flags, 0, 0
        if encoding.listed or encoding.counted:
            listed = np.unpackbits((words[found] & encoding.listed).view(np.uint8)).reshape(-1, 32).sum(axis=1)
            table["cycles"][found] += (listed + (words[found] >> 16 & encoding.counted)).astype(np.uint8)
        for at, field in enumerate((encoding.writes, *encoding.reads)):
            if field != NOTHING:
                number = (words[found] >> field.lowest_bit) % (1 << field.bits)
                for weight, bit in enumerate(field.scattered, field.bits):
                    number |= (words[found] >> bit & 1) << weight
                table["registers"][found, at] = field.first + number
    return table


class Meter:
    """Prices what runs between two readings of the clock by the built-in app: a whole model, or each of its layers.

    With `code_in_flash`, instructions are fetched through the flash cache, as in an SDK's firmware.
    """

    def __init__(self, elf: Path, processor: Processor, *, code_in_flash: bool = False) -> None:
        file = ELFFile(io.BytesIO(elf.read_bytes()))
        start, code = _code(file)
        symbols = _symbols(file)
        if not {*_TIMERS, _CLOCK, _LAYER_TIMES} <= symbols.keys():
            raise UnmeterableError("the firmware's timing functions have been inlined or renamed")
        table = decode(code, processor)
        for name in _TIMERS:
            table["flags"][symbols[name].start - start : symbols[name].stop - start] |= _IN_TIMER
        table["flags"][symbols[_CLOCK].start - start] |= _STARTS_CLOCK

        self.is_fed = False  # The emulator sets this, if it can feed the meter.
        self.layer_times = symbols[_LAYER_TIMES]
        self.flash = processor.cache.window if processor.cache else range(0)
        layers = len(self.layer_times) // 8
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - The caller closes it, with the emulator.
        self.file.write(bytes(_METER.itemsize + layers * _WORK.itemsize) + table.tobytes())
        self.file.flush()
        self.memory = mmap.mmap(self.file.fileno(), 0)
        self._state = np.ndarray((), _METER, self.memory)
        self._layers = np.ndarray((layers, 3), np.uint64, self.memory, _METER.itemsize)

        settings = {"code": start, "code_bytes": len(code), "layer_times": self.layer_times.start, "layers": layers}
        settings |= {"predicts": processor.predicts, "fetch_bytes": processor.fetch_bytes}
        if cache := processor.cache:
            settings |= {"flash": self.flash.start, "flash_bytes": len(self.flash)}
            settings["code_in_flash"] = code_in_flash or cache.holds_code
            settings |= {"ways": cache.ways, "sets": cache.size // cache.line // cache.ways}
            settings["line_bits"] = cache.line.bit_length() - 1
        for name, value in settings.items():
            self._state[name] = value

    @contextmanager
    def running(self) -> Iterator[None]:
        """Measure from an empty cache. The firmware must be waiting for a request."""
        self._state["lines"] = self._state["lap"] = self._layers[:] = 0
        self._state["on"] = 1
        try:
            yield
        finally:
            self._state["on"] = 0

    @property
    def is_on(self) -> bool:
        return bool(self._state["on"])

    @property
    def last_lap(self) -> Work:
        return Work(*self._state["lap"].tolist())

    @property
    def layers(self) -> list[Work]:
        return [Work(*row) for row in self._layers.tolist()]

    @property
    def all_layers(self) -> Work:
        return Work(*self._layers.sum(axis=0).tolist())


def _code(file: ELFFile) -> tuple[int, bytes]:
    """The address of the first instruction, and all the bytes from there to the last."""
    parts = [part for part in file.iter_sections() if part["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and part["sh_size"]]
    start, code = min(part["sh_addr"] for part in parts), b""
    for part in sorted(parts, key=lambda part: part["sh_addr"]):
        if part["sh_addr"] - start > _MOST_CODE_BYTES:
            raise UnmeterableError("the firmware's code lies in regions that are far apart")
        code = code.ljust(part["sh_addr"] - start, b"\0") + part.data()
    return start, code


def _symbols(file: ELFFile) -> dict[str, range]:
    table = file.get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)  # The build id was found through it.
    return {each.name: extent(file, each) for each in table.iter_symbols()}
