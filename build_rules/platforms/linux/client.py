"""The host's side of `bin/edge --serve`: see firmware/linux/builtin/edge_serve.c.

A pipe loses no bytes, so whole tensors are sent at once. The serial protocol would wait for a reply every 112 bytes.
"""

import signal
import struct
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import msgspec

from build_rules.base.errors import EdgeError, fix_for
from build_rules.platforms.devices.device import BOX_BYTES, Inference, require_success
from build_rules.platforms.linux.launcher import Launcher
from build_rules.platforms.linux.manifest import BUILTIN
from build_rules.tools import process

# How long a model may run, in seconds. QEMU takes minutes over a large one.
PATIENCE = 1800.0

_VERSION = 1
_GREETING = b"edge: serving "
_REQUEST, _REPLY = struct.Struct("<II"), struct.Struct("<qQ")
_RUN, _RESET_AND_RUN, _RESET, _FEED, _EVENT, _DECODE, _FRAME = range(7)
_EXIT_SECONDS = 10
_LINES_SHOWN = 8
_ADVICE = {
    r"cannot open shared object": "install that library there, or add its folder to the loader's path",
    r"version `\w+_[\d.]+' not found": "the system there is older than the target's `glibc` or `glibcxx` says",
    r"Illegal instruction": "the CPU is older than the target's `cpu` says",
}


class _Greeting(msgspec.Struct, frozen=True):
    version: int
    build_id: str
    sizes: list[tuple[list[int], list[int]]]  # For each model, the sizes in bytes of its inputs and outputs.


class Served:
    """A running built-in program. Models are numbered in the order of the target's `models`."""

    def __init__(self, program: process.Process, log: IO[bytes], launcher: Launcher, patience: float) -> None:
        assert program.stdin
        assert program.stdout
        self._program, self._requests, self._replies = program, program.stdin, program.stdout
        self._log, self._patience = log, patience
        self.ran_on, self.place = launcher.ran_on, launcher.place
        with self._exchange():
            # The login shell may print other lines first.
            if not (line := next((line for line in self._replies if line.startswith(_GREETING)), None)):
                raise EOFError
        greeting = msgspec.json.decode(line.removeprefix(_GREETING), type=_Greeting)
        if greeting.version != _VERSION:
            raise EdgeError(f"the program speaks version {greeting.version} of the protocol, not {_VERSION}")
        self.build_id, self._sizes = greeting.build_id, greeting.sizes

    def run(self, model_index: int, inputs: Sequence[bytes], reset: bool = True) -> Inference:
        """Run a model on one sample. Without `reset`, a streaming model keeps its state from the run before."""
        input_sizes, output_sizes = self._sizes[model_index]
        if (given := [len(data) for data in inputs]) != input_sizes:
            raise EdgeError(f"the model takes inputs of {input_sizes} bytes, but was given {given}")
        with self._exchange():
            if (reply := self._call(model_index, _RESET_AND_RUN if reset else _RUN, *inputs)).result != 0:
                raise EdgeError(f"the model's run function returned {reply.result}", details=self._printed())
            return replace(reply, outputs=list(map(self._read, output_sizes)))

    def reset(self, model_index: int) -> None:
        with self._exchange():
            self._call(model_index, _RESET)

    def feed(self, model_index: int, data: bytes, count: int, *, metered: bool = False) -> Inference:
        """This and the next three are as on a `Device`, but Linux has no meter."""
        input_sizes, output_sizes = self._sizes[model_index]
        with self._exchange():
            reply = self._call(model_index, _FEED, struct.pack("<Q", count), data)
            sizes = [*output_sizes, *input_sizes] if require_success(reply.result) else []
            return replace(reply, outputs=list(map(self._read, sizes)))

    def event(self, model_index: int) -> int | None:
        with self._exchange():
            return found if (found := self._call(model_index, _EVENT).result) >= 0 else None

    def boxes(self, model_index: int, width: int, height: int, *, metered: bool = False) -> Inference:
        with self._exchange():
            reply = self._call(model_index, _DECODE, struct.pack("<ii", width, height))
            return replace(reply, outputs=[self._read(require_success(reply.result) * BOX_BYTES)])

    def set_test_frame(self, model_index: int) -> Inference:
        with self._exchange():
            require_success((reply := self._call(model_index, _FRAME)).result)
            return replace(reply, outputs=list(map(self._read, self._sizes[model_index][0])))

    def _call(self, model_index: int, command: int, *data: bytes) -> Inference:
        self._requests.writelines([_REQUEST.pack(model_index, command), *data])
        self._requests.flush()
        status, time = _REPLY.unpack(self._read(_REPLY.size))
        return Inference([], microseconds=time if self.ran_on == "board" else None, place=self.place, result=status)

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            raise EOFError
        return data

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        watchdog = threading.Timer(self._patience, self._program.kill)
        watchdog.start()
        try:
            yield
        except (EOFError, BrokenPipeError):
            status = self._program.wait()
            if watchdog.finished.wait(0.1):
                what = f"the program did not answer within {self._patience:g} s {self.place}"
                raise EdgeError(what, details=self._printed()) from None
            raise stopped(status, self._printed(), self.place) from None
        finally:
            watchdog.cancel()

    def _printed(self) -> list[str]:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]


@contextmanager
def serve(launcher: Launcher, patience: float = PATIENCE, printed: Path | None = None) -> Iterator[Served]:
    """Start the built-in program, and connect to it. A model that runs for over `patience` seconds counts as hung.

    The program's messages are appended to the file `printed`, if there is one.
    """
    command = launcher.command([BUILTIN, "--serve"])
    with (
        open(printed, "a+b") if printed else tempfile.TemporaryFile("a+b") as log,
        process.start(command, stdin=process.PIPE, stderr=log, tethered=True) as program,
    ):
        assert program.stdin
        exit_timer = threading.Timer(_EXIT_SECONDS, program.kill)
        try:
            yield Served(program, log, launcher, patience)
            # The program exits when its input is closed. That lets a driver free its resources.
            program.stdin.close()
            exit_timer.start()
            program.wait()
        finally:
            exit_timer.cancel()
            program.kill()
            with suppress(BrokenPipeError):
                program.stdin.close()


def stopped(status: int, printed: Sequence[str], place: str) -> EdgeError:
    """Explain why a program ended early. `place` says where it ran, such as "on pi@board"."""
    how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    fix = fix_for("\n".join([how, *printed]), _ADVICE)
    return EdgeError(f"the program {how} {place}", details=printed[-_LINES_SHOWN:], fix=fix)
