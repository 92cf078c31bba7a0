"""The console of a chip that Unicorn emulates within this process."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque

from build_rules.platforms.devices.console import emulators_fault
from build_rules.platforms.devices.unicorn_core import UnicornCore
from build_rules.platforms.timing.meter import Meter

_SLICE = 2_000_000  # How many instructions run between two checks of the time-out.


class UnicornChip(ABC):
    """An EmulatorLink. The chip runs only while a caller waits in `read`. Each instruction takes one cycle."""

    baud = None
    uncounted = ""

    def __init__(self, core: UnicornCore, incoming: deque[int], outgoing: bytearray, meter: Meter | None) -> None:
        self.core = core
        self._incoming, self._outgoing = incoming, outgoing
        self._meter = meter
        if meter:
            meter.is_fed = True
        self._woken = threading.Event()  # `write` and `end_input` may come from another thread.
        self._input_ended = False

    @abstractmethod
    def _run(self, instructions: int) -> None:
        """Run the core for about this many instructions, and deal with whatever stops it."""

    @abstractmethod
    def _waits_for_input(self) -> bool: ...

    def instructions(self, cycles: int) -> int:
        return cycles

    def write(self, data: bytes) -> None:
        self._incoming.extend(data)
        self._woken.set()

    def end_input(self) -> None:
        self._input_ended = True
        self._woken.set()

    def read(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        if self._meter:
            self.core.feed(self._meter)
        while not self._outgoing:
            self._woken.clear()
            ended = self._input_ended
            if self._waits_for_input() and ended:
                raise EOFError("the firmware waits for input")
            if self._waits_for_input() or self.core.asleep:
                self._woken.wait(max(deadline - time.monotonic(), 0))
            else:
                self._run(_SLICE)
            if time.monotonic() >= deadline:
                break
        data = bytes(self._outgoing)
        self._outgoing.clear()
        return data

    def _deliver(self, address: int, size: int) -> int:
        """Move up to `size` bytes of input to the chip's memory, and return how many there were."""
        data = bytes(self._incoming.popleft() for _ in range(min(size, len(self._incoming))))
        self.core.write(address, data)
        return len(data)

    def _crash(self, cause: str) -> None:
        """Halt the CPU, and report the crash on the console."""
        self.core.asleep = True
        self._outgoing += emulators_fault(cause, self.core.pc)
