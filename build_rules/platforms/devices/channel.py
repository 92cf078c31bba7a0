"""Sends the built-in app one request at a time, and repeats it until a valid reply comes."""

import math
import struct
import time
from collections.abc import Callable
from enum import IntEnum

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console, frames
from build_rules.platforms.devices.link import Link

_REQUEST = struct.Struct("<BBBBI")
CHUNK = frames.BODY_BYTES - _REQUEST.size  # The most data in one request or reply.
_REPLY_BIT = 0x80
_DONE, _NOT_GREETED = 0, 1
_FIFO_BYTES = 128

# How long a model may run, in seconds. At 40 MHz that is several billion instructions.
PATIENCE = 120.0
# How long any other reply may take over a serial line. The first wait allows for a USB bridge's latency.
_ANSWER_SECONDS = 20.0
_FIRST_WAIT = 0.1
_LONGEST_WAIT = 1.0


class Command(IntEnum):
    HELLO = 1
    SIZES = 2
    VERDICT = 3
    RESET = 4
    WRITE = 5
    RUN = 6
    READ = 7
    PROFILE = 8
    STEP = 9
    ARENA = 10
    FEED = 11
    FEATURES = 12
    EVENT = 13
    DECODE = 14
    BOXES = 15
    FRAME = 16
    INPUT = 17


class NoAnswerError(EdgeError):
    """The firmware did not send a valid reply in time."""


class RefusedError(EdgeError):
    """The firmware does not know the command, or what it names."""


class Channel:
    """`fault_in` finds a crash in what the firmware has printed."""

    def __init__(self, link: Link, fault_in: Callable[[str], EdgeError | None], patience: float) -> None:
        self.patience = patience
        self._link = link
        self._fault_in = fault_in
        self._splitter = frames.Splitter()
        self._sequence = 0

    @property
    def printed(self) -> str:
        """The firmware's most recent output between its replies."""
        return self._splitter.text

    def fetch_all(self, command: Command, model: int, tensor: int, size: int) -> bytes:
        if len(data := self.fetch(command, model, tensor, most=size)) != size:
            raise invalid_reply(command)
        return data

    def fetch(
        self, command: Command, model: int, tensor: int = 0, *, most: int, allowance: Callable[[], float] | None = None
    ) -> bytes:
        """Read a reply of at most `most` bytes, which ends with its first chunk that is not full."""
        chunks: list[bytes] = []
        while not chunks or len(chunks[-1]) == CHUNK:
            if len(chunks) * CHUNK > most:
                raise invalid_reply(command)
            chunks.append(self.ask(command, model, tensor, len(chunks) * CHUNK, allowance=allowance))
        return b"".join(chunks)

    def ask(
        self,
        command: Command,
        model: int = 0,
        tensor: int = 0,
        offset: int = 0,
        data: bytes = b"",
        allowance: Callable[[], float] | None = None,
    ) -> bytes:
        """Send a request, and repeat it until its reply comes. `allowance` gives a slow command more seconds."""
        self._sequence = (self._sequence + 1) % 256
        frame = frames.encode(_REQUEST.pack(command, self._sequence, model, tensor, offset) + data)
        baud, start = self._link.baud, time.monotonic()
        usual = min(_ANSWER_SECONDS, self.patience) if baud else self.patience
        # The first wait covers a full frame each way, at ten bits to the byte.
        wait = first_wait = _FIRST_WAIT + 2 * 10 * _FIFO_BYTES / baud if baud else math.inf
        while (elapsed := time.monotonic() - start) < (seconds := allowance() if allowance else usual):
            self._link.write(frame)
            if (reply := self._await(command, min(wait, seconds - elapsed))) is not None:
                return reply
            # A busy firmware reads nothing, so the waits must grow fast enough for all the repeats to fit its FIFO.
            wait = wait * 3 if allowance else min(wait * 1.5, max(first_wait, _LONGEST_WAIT))
        lines = console.Lines()
        printed = [line for line in lines.feed(self.printed.encode()) + lines.flush() if line.strip()]
        raise NoAnswerError(
            f"the firmware did not answer {command.name} within {seconds:g} s",
            details=[f"it last printed: {line[:120]}" for line in printed[-1:]],
            fix=self._advice() if baud else "",
        )

    def _advice(self) -> str:
        if self._splitter.broken_frames:
            return "bytes arrive lost or garbled: try a lower `baud`, a shorter cable, or another USB socket"
        return "check the cable and the board's supply"

    def _await(self, command: Command, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            data = self._link.read(left)
            for body in self._splitter.feed(data):
                if len(body) >= 3 and body[:2] == bytes([command | _REPLY_BIT, self._sequence]):
                    return _contents(command, body)
            if b"\n" in data and (fault := self._fault_in(self.printed)):
                raise fault
        return None


def invalid_reply(command: Command) -> EdgeError:
    """The frame's checksum was right, so the line is not to blame."""
    return EdgeError(f"the firmware's reply to {command.name} makes no sense", fix="flash it again")


def _contents(command: Command, reply: bytes) -> bytes:
    if reply[2] == _NOT_GREETED:
        raise EdgeError("the board restarted in the middle of its work", fix="check its supply and its cable")
    if reply[2] != _DONE:
        raise RefusedError(f"the firmware refused {command.name}: it has no such model, tensor or offset")
    return reply[3:]
