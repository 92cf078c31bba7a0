"""The host's side of the serial protocol: see firmware/apps/PROTOCOL.md."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console
from build_rules.platforms.devices.channel import CHUNK, PATIENCE, Channel, Command, NoAnswerError, invalid_reply
from build_rules.platforms.devices.link import Link

_VERSION = 1
_MOST_MODELS = _MOST_TENSORS = 256  # A request numbers each in one byte.
_LONGEST_VERDICT = 300
_NO_LAYER = 0x7FFFFFFF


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
    """A method for each command. `fault_in` finds a crash in what the firmware has printed."""

    def __init__(self, link: Link, fault_in: Callable[[str], EdgeError | None], patience: float = PATIENCE) -> None:
        self._channel = Channel(link, fault_in, patience)

    @property
    def announced_build(self) -> str | None:
        """The build id in the last banner, if the firmware has started while we listened."""
        banners = console.BANNER.findall(self._channel.printed)
        return banners[-1][0] if banners else None

    @property
    def warnings(self) -> list[str]:
        """What the firmware has said of settings that it could not use, if it has started while we listened."""
        return console.SLOWER_FLASH.findall(self._channel.printed)[-1:]

    def hello(self, build_id: str, seconds: float | None = None) -> Greeting:
        """Open a session. Within `seconds` the firmware must reply, or print `build_id` and start its self-test."""

        def allowance() -> float:
            return self._patience() if seconds is None or self.announced_build == build_id else seconds

        data = self._channel.ask(Command.HELLO, allowance=allowance)
        version, cpu_mhz, models = _unpack("<III", data[:12], Command.HELLO)
        if version != _VERSION:
            raise NoAnswerError(f"the firmware speaks version {version} of the protocol, not {_VERSION}")
        if cpu_mhz == 0 or models > _MOST_MODELS:
            raise invalid_reply(Command.HELLO)
        return Greeting(data[12:].decode(errors="replace"), cpu_mhz, models)

    def sizes(self, model: int) -> tuple[list[int], list[int]]:
        """The sizes in bytes of the inputs, and of the outputs."""
        data = self._channel.fetch(Command.SIZES, model, most=4 * (2 + 2 * _MOST_TENSORS))
        inputs, outputs, *sizes = _unpack(f"<{max(len(data) // 4, 2)}I", data, Command.SIZES)
        if inputs + outputs != len(sizes) or max(inputs, outputs) > _MOST_TENSORS:
            raise invalid_reply(Command.SIZES)
        return sizes[:inputs], sizes[inputs:]

    def verdict(self, model: int) -> Verdict:
        data = self._channel.fetch(Command.VERDICT, model, most=_LONGEST_VERDICT)
        return Verdict(bool(*_unpack("<B", data[:1], Command.VERDICT)), data[1:].decode(errors="replace"))

    def reset(self, model: int) -> None:
        self._channel.ask(Command.RESET, model)

    def write(self, model: int, tensor: int, data: bytes) -> None:
        for offset in range(0, len(data), CHUNK):
            self._channel.ask(Command.WRITE, model, tensor, offset, data[offset : offset + CHUNK])

    def run(self, model: int) -> Measurement:
        if (found := self._measure(Command.RUN, model)).result != 0:
            raise EdgeError(f"the model's run function returned {found.result}")
        return found

    def feed(self, model: int, data: bytes, count: int) -> Iterator[Measurement]:
        """Feed `count` samples, in as many calls as that takes."""
        size = len(data) // count
        block = max(CHUNK // size, 1) * size
        for start in range(0, len(data), block):
            samples = data[start : start + block]
            for offset in range(0, len(samples), CHUNK):
                whole = len(samples) // size if offset + CHUNK >= len(samples) else 0
                yield self._measure(Command.FEED, model, whole, offset, samples[offset : offset + CHUNK])

    def features(self, model: int, size: int) -> bytes:
        return self._channel.fetch_all(Command.FEATURES, model, 0, size)

    def event(self, model: int) -> int:
        return _unpack("<i", self._channel.ask(Command.EVENT, model), Command.EVENT)[0]

    def set_test_frame(self, model: int) -> Measurement:
        return self._measure(Command.FRAME, model)

    def read_input(self, model: int, tensor: int, size: int) -> bytes:
        return self._channel.fetch_all(Command.INPUT, model, tensor, size)

    def decode(self, model: int, width: int, height: int) -> Measurement:
        return self._measure(Command.DECODE, model, data=struct.pack("<ii", width, height))

    def boxes(self, model: int, size: int) -> bytes:
        return b"".join(self._channel.ask(Command.BOXES, model, offset=at) for at in range(0, size, CHUNK))[:size]

    def profile(self, model: int, layers: int) -> list[int]:
        """Run a model, and return the cycles of each layer. The list is empty if its code has no layer hook."""
        data = self._channel.fetch(Command.PROFILE, model, most=8 * layers, allowance=self._patience)
        return list(_unpack(f"<{layers}Q", data, Command.PROFILE)) if data else []

    def read(self, model: int, tensor: int, size: int) -> bytes:
        return self._channel.fetch_all(Command.READ, model, tensor, size)

    def step(self, model: int, layer: int | None) -> None:
        """Start or continue a run that pauses after this layer. With None, it runs to its end."""
        self._channel.ask(Command.STEP, model, offset=_NO_LAYER if layer is None else layer)

    def read_arena(self, model: int, start: int, size: int) -> bytes:
        """The firmware answers once the run has paused."""
        offsets = range(start, start + size, CHUNK)
        chunks = [self._channel.ask(Command.ARENA, model, offset=at, allowance=self._patience) for at in offsets]
        return b"".join(chunks)[:size]

    def _patience(self) -> float:
        return self._channel.patience

    def _measure(
        self, command: Command, model: int, tensor: int = 0, offset: int = 0, data: bytes = b""
    ) -> Measurement:
        reply = self._channel.ask(command, model, tensor, offset, data, allowance=self._patience)
        return Measurement(*_unpack("<iQIIII", reply, command))


def _unpack(layout: str, data: bytes, command: Command) -> tuple[int, ...]:
    if len(data) != struct.calcsize(layout):
        raise invalid_reply(command)
    return struct.unpack(layout, data)
