"""Runs firmware in stock QEMU, which has a core like the chip's but none of its peripherals.

We model the peripherals in Python: the debugger stops the CPU when it accesses their registers. The console is either a
UART that is modelled this way, or faster routines at the ROM's address that use QEMU's standard input and output.
"""

import os
import select
import socket
import tempfile
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TypeVar

from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.devices.console import emulators_fault
from build_rules.platforms.devices.gdb import Debugger
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board
from build_rules.tools import process
from build_rules.tools.built_tools import QemuMeter


@dataclass(frozen=True)
class Qemu:
    """A QEMU that has not yet run an instruction."""

    process: process.Process
    cpu: Debugger
    log: IO[bytes]


class Emulator(ABC):
    """An EmulatorLink. The models of the peripherals run only while a caller waits in `read`."""

    baud = None

    def __init__(self, qemu: Qemu) -> None:
        assert qemu.process.stdin
        assert qemu.process.stdout
        self._stdin, self._stdout = qemu.process.stdin, qemu.process.stdout
        self._cpu = qemu.cpu
        self._log = qemu.log
        self._incoming: deque[int] | None = None  # What the modelled UART has received, if that is the console.
        self._stopped_at: int | None = None
        self._input_ended = False
        self._crashed = False

    @property
    def uncounted(self) -> str:
        return ""

    @abstractmethod
    def power_on(self) -> None:
        """Do what the ROM does, and let the firmware run."""

    @abstractmethod
    def instructions(self, cycles: int) -> int: ...

    def _polls_for_input(self, address: int) -> bool:
        """Whether the firmware reads this address to learn if the UART has received a byte."""
        return False

    def _serve(self, address: int) -> bytes:
        """Model the register access at which the CPU has stopped. Return any bytes that it sends to the console."""
        return b""

    def _crash(self, cause: str, pc: int) -> bytes:
        """Halt the CPU, and return the line that reports the crash."""
        self._crashed = True
        return emulators_fault(cause, pc)

    def write(self, data: bytes) -> None:
        if self._incoming is not None:
            self._incoming.extend(data)
        else:
            with suppress(BrokenPipeError):  # The next read says why QEMU has gone.
                self._stdin.write(data)
                self._stdin.flush()

    def end_input(self) -> None:
        self._input_ended = True
        with suppress(BrokenPipeError):
            self._stdin.close()

    def read(self, timeout: float) -> bytes:
        deadline, output = time.monotonic() + timeout, self._stdout.fileno()
        try:
            while True:
                running = self._stopped_at is None
                left = max(deadline - time.monotonic(), 0) if running or self._is_idle() else 0
                ready = select.select([output, self._cpu.fileno()] if running else [output], [], [], left)[0]
                if output in ready:
                    if data := os.read(output, 65536):
                        return data
                    raise EOFError("the emulator has stopped")
                if ready:
                    self._stopped_at = self._cpu.wait(0)
                elif self._stopped_at is None or self._is_idle():
                    return b""
                elif (sent := self._serve_and_resume(self._stopped_at)) or time.monotonic() > deadline:
                    return sent
        except EOFError as error:
            if self._input_ended:
                raise
            raise self.failure(error) from None

    def _waits_for_input(self) -> bool:
        return self._stopped_at is not None and not self._incoming and self._polls_for_input(self._stopped_at)

    def _is_idle(self) -> bool:
        """Whether the CPU can stay stopped, because it has crashed, or it polls for input that has not come."""
        return self._crashed or (self._waits_for_input() and not self._input_ended)

    def _serve_and_resume(self, address: int) -> bytes:
        if self._waits_for_input():
            raise EOFError("the firmware waits for input")
        sent = self._serve(address)
        if not self._crashed:
            self._stopped_at = None
            self._cpu.resume()
        return sent

    def failure(self, error: EOFError) -> EdgeError:
        self._log.seek(0)
        details = self._log.read().decode(errors="replace").splitlines()[-8:]
        return EdgeError(str(error), details=details, fix="run `doit-edge doctor`")


Chip = TypeVar("Chip", bound=Emulator)


@contextmanager
def emulate(
    board: Board,
    arguments: Sequence[str],
    chip: Callable[[Qemu], Chip],
    meter: Meter | None,
    pass_fds: Sequence[int] = (),
    relays: Sequence[int] = (),
) -> Iterator[Chip]:
    """Start the board's QEMU with these further arguments, and power on the chip that is built around it.

    The machine is empty unless the arguments name one.
    The meter gets nothing if its plugin cannot be compiled, or if this QEMU refuses it. `relays` are the addresses at
    which a trap handler reports to it: see tools/c/qemu_meter.c.
    """
    with ExitStack() as stack:
        emulator = None
        if meter and QemuMeter().is_available():
            file, library = meter.file.fileno(), str(QemuMeter().library()).replace(",", ",,")
            options = [f"file={library}", f"fd={file}", *(f"relay={address}" for address in relays)]
            metered = [*arguments, "-plugin", ",".join(options)]
            with suppress(EdgeError):
                emulator = stack.enter_context(_started(board, metered, chip, [*pass_fds, file]))
                meter.is_fed = True
        yield emulator or stack.enter_context(_started(board, arguments, chip, pass_fds))


@contextmanager
def _started(
    board: Board, arguments: Sequence[str], chip: Callable[[Qemu], Chip], pass_fds: Sequence[int]
) -> Iterator[Chip]:
    program, *_ = catalog.emulator(board).tools
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as log:
        debugged = ("-S", "-chardev", f"socket,id=debugger,fd={theirs.fileno()}", "-gdb", "chardev:debugger")
        qemu = process.start(
            [program.path(), "-M", "none", "-nodefaults", "-display", "none", *debugged, *arguments],
            stdin=process.PIPE,
            stderr=log,
            own_group=True,  # Ctrl-C is for us to handle.
            pass_fds=[theirs.fileno(), *pass_fds],
            tethered=True,
        )
        theirs.close()
        emulator = chip(Qemu(qemu, Debugger(ours), log))
        with qemu:
            try:
                try:
                    emulator.power_on()
                except EOFError as error:
                    raise emulator.failure(error) from None
                yield emulator
            finally:
                qemu.kill()
                emulator.end_input()
