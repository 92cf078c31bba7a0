"""The emulated K210's memory."""

import mmap

import numpy as np
from numpy.typing import NDArray

CACHED = range(0x80000000, 0x80800000)  # Main RAM, and then the KPU's.
UNCACHED = range(0x40000000, 0x40800000)
KPU_RAM = range(0x40600000, 0x40800000)


class RefusalError(Exception):
    """The firmware has done what would hang a real chip, or spoil its results. The argument says what."""


class Bus:
    """The address space, shared with QEMU. A register that is not modelled is plain memory.

    The cached and uncached views of RAM are separate bytes here, as if the cache never wrote back and never missed.
    That is the worst that the chip's cache can do, so code that is right here relies on neither.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory

    def read(self, address: int, size: int) -> bytes:
        return self._memory[address : address + size]

    def write(self, address: int, data: bytes) -> None:
        self._memory[address : address + len(data)] = data

    def array(self, address: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self.read(address, size), np.uint8)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def set_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(4, "little"))
