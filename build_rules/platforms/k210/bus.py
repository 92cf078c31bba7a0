"""The emulated K210's memory."""

import mmap

import numpy as np
from numpy.typing import NDArray

CACHED = range(0x80000000, 0x80800000)  # Main RAM, and then the KPU's.
UNCACHED = range(0x40000000, 0x40800000)
KPU_RAM = range(0x40600000, 0x40800000)


class HardwareMisuseError(Exception):
    """The firmware did something that would hang a real chip or corrupt its results. The message says what."""


class Bus:
    """The address space, which is shared with QEMU. A register that has no model is plain memory.

    The cached and uncached views of RAM are separate bytes here, as if the cache never wrote back and never missed.
    That is the worst case for the real cache, so firmware that works here does not depend on the cache's behaviour.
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
