"""The host's side of the serial protocol: see firmware/apps/PROTOCOL.md."""

import math
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console, frames
from build_rules.platforms.devices.link import Link

_VERSION = 1
_REQUEST = struct.Struct("<BBBBI")
_CHUNK = frames.BODY_BYTES - _REQUEST.size
_REPLY_BIT = 0x80
_DONE, _NOT_GREETED = 0, 1
_FIFO_BYTES = 128
_MOST_MODELS = _MOST_TENSORS = 256  # A request numbers each in one byte.
_LONGEST_VERDICT = 300
_NO_LAYER = 0x7FFFFFFF

# How long a model may run, in seconds. At 40 MHz that is several billion instructions.
PATIENCE = 120.0
# How long any other reply may take over a serial line. The first wait allows for a USB bridge's latency.
_ANSWER_SECONDS = 20.0
_FIRST_WAIT = 0.1
_LONGEST_WAIT = 1.0


class _Command(IntEnum):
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


@dataclass(frozen=True)
class Greeting:
    build_id: str
    cpu_mhz: int
    models: int


@dataclass(frozen=True)
class Verdict:
    """The result of a model's self-test, and the line that the firmware prints about it."""

    passed: bool
    words: str


@dataclass(frozen=True)
class Measurement:
    """What the firmware measured during one run: see edge_measure.h."""

    result: int  # What the call returned.
    cycles: int
    model_stack: int
    stack_peak: int
    before_arena: int
    past_arena: int


class Client:
    """Sends the built-in app one request at a time. `fault_in` finds a crash in what the firmware has printed."""

    def __init__(self, link: Link, fault_in: Callable[[str], EdgeError | None], patience: float = PATIENCE) -> None:
        self._link = link
        self._fault_in = fault_in
        self._patience = patience
        self._splitter = frames.Splitter()
        self._sequence = 0

    @property
    def announced_build(self) -> str | None:
        """The build id in the last banner, if the firmware has started while we listened."""
        banners = console.BANNER.findall(self._splitter.text)
        return banners[-1][0] if banners else None

    @property
    def warnings(self) -> list[str]:
        """What the firmware has said of settings that it could not use, if it has started while we listened."""
        return console.SLOWER_FLASH.findall(self._splitter.text)[-1:]

    def hello(self, build_id: str, seconds: float | None = None) -> Greeting:
        """Open a session. Within `seconds` the firmware must reply, or print `build_id` and start its self-test."""

        def allowance() -> float:
            return self._patience if seconds is None or self.announced_build == build_id else seconds

        data = self._ask(_Command.HELLO, allowance=allowance)
        version, cpu_mhz, models = _unpack("<III", data[:12], _Command.HELLO)
        if version != _VERSION:
            raise NoAnswerError(f"the firmware speaks version {version} of the protocol, not {_VERSION}")
        if cpu_mhz == 0 or models > _MOST_MODELS:
            raise _invalid_reply(_Command.HELLO)
        return Greeting(data[12:].decode(errors="replace"), cpu_mhz, models)

    def sizes(self, model: int) -> tuple[list[int], list[int]]:
        """The sizes in bytes of the inputs, and of the outputs."""
        data = self._fetch(_Command.SIZES, model, most=4 * (2 + 2 * _MOST_TENSORS))
        inputs, outputs, *sizes = _unpack(f"<{max(len(data) // 4, 2)}I", data, _Command.SIZES)
        if inputs + outputs != len(sizes) or max(inputs, outputs) > _MOST_TENSORS:
            raise _invalid_reply(_Command.SIZES)
        return sizes[:inputs], sizes[inputs:]

    def verdict(self, model: int) -> Verdict:
        data = self._fetch(_Command.VERDICT, model, most=_LONGEST_VERDICT)
        return Verdict(bool(*_unpack("<B", data[:1], _Command.VERDICT)), data[1:].decode(errors="replace"))

    def reset(self, model: int) -> None:
        self._ask(_Command.RESET, model)

    def write(self, model: int, tensor: int, data: bytes) -> None:
        for offset in range(0, len(data), _CHUNK):
            self._ask(_Command.WRITE, model, tensor, offset, data[offset : offset + _CHUNK])

    def run(self, model: int) -> Measurement:
        if (found := self._measure(_Command.RUN, model)).result != 0:
            raise EdgeError(f"the model's run function returned {found.result}")
        return found

    def feed(self, model: int, data: bytes, count: int) -> Iterator[Measurement]:
        """Feed `count` samples, in as many calls as that takes."""
        size = len(data) // count
        block = max(_CHUNK // size, 1) * size
        for start in range(0, len(data), block):
            samples = data[start : start + block]
            for offset in range(0, len(samples), _CHUNK):
                whole = len(samples) // size if offset + _CHUNK >= len(samples) else 0
                yield self._measure(_Command.FEED, model, whole, offset, samples[offset : offset + _CHUNK])

    def features(self, model: int, size: int) -> bytes:
        return self._fetch_all(_Command.FEATURES, model, 0, size)

    def event(self, model: int) -> int:
        return _unpack("<i", self._ask(_Command.EVENT, model), _Command.EVENT)[0]

    def set_test_frame(self, model: int) -> Measurement:
        return self._measure(_Command.FRAME, model)

    def read_input(self, model: int, tensor: int, size: int) -> bytes:
        return self._fetch_all(_Command.INPUT, model, tensor, size)

    def decode(self, model: int, width: int, height: int) -> Measurement:
        return self._measure(_Command.DECODE, model, data=struct.pack("<ii", width, height))

    def boxes(self, model: int, size: int) -> bytes:
        return b"".join(self._ask(_Command.BOXES, model, offset=at) for at in range(0, size, _CHUNK))[:size]

    def profile(self, model: int, layers: int) -> list[int]:
        """Run a model, and return the cycles of each layer. The list is empty if its code has no layer hook."""
        data = self._fetch(_Command.PROFILE, model, most=8 * layers, allowance=lambda: self._patience)
        return list(_unpack(f"<{layers}Q", data, _Command.PROFILE)) if data else []

    def read(self, model: int, tensor: int, size: int) -> bytes:
        return self._fetch_all(_Command.READ, model, tensor, size)

    def step(self, model: int, layer: int | None) -> None:
        """Start or continue a run that pauses after this layer. With None, it runs to its end."""
        self._ask(_Command.STEP, model, offset=_NO_LAYER if layer is None else layer)

    def read_arena(self, model: int, start: int, size: int) -> bytes:
        """The firmware answers once the run has paused."""
        offsets = range(start, start + size, _CHUNK)
        chunks = [self._ask(_Command.ARENA, model, offset=at, allowance=lambda: self._patience) for at in offsets]
        return b"".join(chunks)[:size]

    def _measure(
        self, command: _Command, model: int, tensor: int = 0, offset: int = 0, data: bytes = b""
    ) -> Measurement:
        reply = self._ask(command, model, tensor, offset, data, allowance=lambda: self._patience)
        return Measurement(*_unpack("<iQIIII", reply, command))

    def _fetch_all(self, command: _Command, model: int, tensor: int, size: int) -> bytes:
        if len(data := self._fetch(command, model, tensor, most=size)) != size:
            raise _invalid_reply(command)
        return data

    def _fetch(
        self, command: _Command, model: int, tensor: int = 0, *, most: int, allowance: Callable[[], float] | None = None
    ) -> bytes:
        chunks: list[bytes] = []
        while not chunks or len(chunks[-1]) == _CHUNK:
            if len(chunks) * _CHUNK > most:
                raise _invalid_reply(command)
            chunks.append(self._ask(command, model, tensor, len(chunks) * _CHUNK, allowance=allowance))
        return b"".join(chunks)

    def _ask(
        self,
        command: _Command,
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
        usual = min(_ANSWER_SECONDS, self._patience) if baud else self._patience
        # The first wait covers a full frame each way, at ten bits to the byte.
        wait = first_wait = _FIRST_WAIT + 2 * 10 * _FIFO_BYTES / baud if baud else math.inf
        while (elapsed := time.monotonic() - start) < (seconds := allowance() if allowance else usual):
            self._link.write(frame)
            if (reply := self._await(command, min(wait, seconds - elapsed))) is not None:
                return reply
            # A busy firmware reads nothing, so the waits must grow fast enough for all the repeats to fit its FIFO.
            wait = wait * 3 if allowance else min(wait * 1.5, max(first_wait, _LONGEST_WAIT))
        lines = console.Lines()
        printed = [line for line in lines.feed(self._splitter.text.encode()) + lines.flush() if line.strip()]
        raise NoAnswerError(
            f"the firmware did not answer {command.name} within {seconds:g} s",
            details=[f"it last printed: {line[:120]}" for line in printed[-1:]],
            fix=self._advice() if baud else "",
        )

    def _advice(self) -> str:
        if self._splitter.broken_frames:
            return "bytes arrive lost or garbled: try a lower `baud`, a shorter cable, or another USB socket"
        return "check the cable and the board's supply"

    def _await(self, command: _Command, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            data = self._link.read(left)
            for body in self._splitter.feed(data):
                if len(body) >= 3 and body[:2] == bytes([command | _REPLY_BIT, self._sequence]):
                    return _contents(command, body)
            if b"\n" in data and (fault := self._fault_in(self._splitter.text)):
                raise fault
        return None


def _unpack(layout: str, data: bytes, command: _Command) -> tuple[int, ...]:
    if len(data) != struct.calcsize(layout):
        raise _invalid_reply(command)
    return struct.unpack(layout, data)


def _invalid_reply(command: _Command) -> EdgeError:
    """The frame's checksum was right, so the line is not to blame."""
    return EdgeError(f"the firmware's reply to {command.name} makes no sense", fix="flash it again")


def _contents(command: _Command, reply: bytes) -> bytes:
    if reply[2] == _NOT_GREETED:
        raise EdgeError("the board restarted in the middle of its work", fix="check its supply and its cable")
    if reply[2] != _DONE:
        raise RefusedError(f"the firmware refused {command.name}: it has no such model, tensor or offset")
    return reply[3:]
