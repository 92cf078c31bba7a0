"""Runs models through the built-in app: in the emulator, on the virtual chip, or on a board."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from build_rules.base import dotted
from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.devices import bench, console, ports
from build_rules.platforms.devices.client import PATIENCE, Client, Greeting, Measurement, NoAnswerError, Verdict
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import EmulatorLink, Link, Say
from build_rules.platforms.timing.estimate import Estimator
from build_rules.platforms.timing.meter import Meter, UnmeterableError, Work
from build_rules.project.board import Hardware

# How long to wait for a board to say which image it holds. This allows for a reset, but not for a self-test.
_PROBE_SECONDS = 2.0
# How long to wait for the banner after flashing. This gives the user time to press the reset button.
START_SECONDS = 15.0
BOX_BYTES = 24  # Of an edge_box.


@dataclass(frozen=True)
class Inference:
    """The outputs of one run, and the cost of the model's run function alone."""

    outputs: list[bytes]
    instructions: int | None = None  # Only in the emulator, which cannot measure time.
    uncounted: str = ""  # The work that `instructions` leaves out, in words.
    cycles: int | None = None  # On a board.
    microseconds: float | None = None
    place: str = ""  # Where a Linux program ran, in words.
    stack_bytes: int = 0  # On a microcontroller.
    work: Work | None = None  # In the emulator, if it was asked for and the meter works.
    result: int = 0  # How many runs a feed made, or how many boxes were found.


class StrayWriteError(EdgeError):
    """A model has written outside its arena."""


class Device:
    """Models are numbered in the order of the target's `models`."""

    def __init__(self, client: Client, greeting: Greeting, emulator: EmulatorLink | None = None) -> None:
        self._client = client
        self._emulator = emulator
        self.ran_on: Literal["emulator", "board"] = "emulator" if emulator else "board"
        self.build_id, self.cpu_mhz = greeting.build_id, greeting.cpu_mhz
        self.warnings = client.warnings
        self.stack_peak = 0  # The firmware's high-water mark, as of the last run.
        self.estimator: Estimator | None = None  # This and the meter are there if the device was opened to estimate.
        self.meter: Meter | None = None
        self._sizes = [client.sizes(model) for model in range(greeting.models)]

    def self_tests(self) -> list[Verdict]:
        """The result of each self-test, which the firmware ran as it started."""
        return [self._client.verdict(model) for model in range(len(self._sizes))]

    def run(self, model_index: int, inputs: Sequence[bytes], reset: bool = True, *, metered: bool = False) -> Inference:
        """Run a model on one sample. Without `reset`, a streaming model keeps its state from the run before."""
        self._load_inputs(model_index, inputs, reset)
        with self._metering() if metered else nullcontext():
            cost = self._cost([self._client.run(model_index)], metered)
        return replace(cost, outputs=self._outputs(model_index))

    def reset(self, model_index: int) -> None:
        self._client.reset(model_index)

    def feed(self, model_index: int, data: bytes, count: int, *, metered: bool = False) -> Inference:
        """Feed `count` samples. If the model ran, the outputs are its last ones, and then its features."""
        with self._metering() if metered else nullcontext():
            cost = self._cost(self._client.feed(model_index, data, count), metered)
        if not cost.result:
            return cost
        features = self._client.features(model_index, self._sizes[model_index][0][0])
        return replace(cost, outputs=[*self._outputs(model_index), features])

    def event(self, model_index: int) -> int | None:
        """Return the class of a new event."""
        return found if (found := self._client.event(model_index)) >= 0 else None

    def boxes(self, model_index: int, width: int, height: int, *, metered: bool = False) -> Inference:
        """Decode the last run's outputs for a picture of this size. The one output is an array of edge_box."""
        with self._metering() if metered else nullcontext():
            cost = self._cost([self._client.decode(model_index, width, height)], metered)
        return replace(cost, uncounted="", outputs=[self._client.boxes(model_index, cost.result * BOX_BYTES)])

    def set_test_frame(self, model_index: int) -> Inference:
        """Meter set_frame on the frame of `[camera]`. The outputs are the model's inputs."""
        with self._metering():
            cost = self._cost([self._client.set_test_frame(model_index)], metered=True)
        sizes = enumerate(self._sizes[model_index][0])
        return replace(cost, uncounted="", outputs=[self._client.read_input(model_index, *each) for each in sizes])

    def _outputs(self, model_index: int) -> list[bytes]:
        return [self._client.read(model_index, *each) for each in enumerate(self._sizes[model_index][1])]

    def _cost(self, calls: Iterable[Measurement], metered: bool) -> Inference:
        """Check some calls, and add up what they took. The meter is read after each, so they must be made lazily."""
        result = cycles = stack = 0
        work = Work(0, 0, 0)
        for found in calls:
            self.stack_peak = found.stack_peak
            sides = {"before the start": found.before_arena, "past the end": found.past_arena}
            if strays := [f"as far as byte {reach} {side}" for side, reach in sides.items() if reach]:
                fix = "do not ship this firmware; please report the fault, with the model"
                raise StrayWriteError(f"the model wrote {' and '.join(strays)} of its arena", fix=fix)
            result += require_success(found.result)
            cycles, stack = cycles + found.cycles, max(stack, found.model_stack)
            if metered and self.meter:
                work = Work(*map(operator.add, work, self.meter.last_lap))
        if not self._emulator:
            return Inference([], cycles=cycles, microseconds=cycles / self.cpu_mhz, stack_bytes=stack, result=result)
        instructions = self._emulator.instructions(cycles)
        scaled = work.of(instructions) if metered and self.meter else None
        return Inference([], instructions, self._emulator.uncounted, stack_bytes=stack, work=scaled, result=result)

    def profile(self, model_index: int, inputs: Sequence[bytes], layers: int) -> list[int]:
        """The cost of each layer on one sample: instructions in the emulator, and cycles on a board.

        Afterwards the meter, if there is one, has each layer's work.
        """
        self._load_inputs(model_index, inputs, reset=True)
        with self._metering():
            cycles = self._client.profile(model_index, layers)
        return list(map(self._emulator.instructions, cycles)) if self._emulator else cycles

    def trace(self, model_index: int, inputs: Sequence[bytes], parts: Sequence[tuple[int, int, int]]) -> list[bytes]:
        """Run a model on one sample, and read parts of its arena between its layers.

        Each part is a layer's number, an offset and a size. The parts are in the order of the layers.
        """
        self._load_inputs(model_index, inputs, reset=True)
        contents, paused_after = [], None
        for layer, offset, size in parts:
            if layer != paused_after:
                self._client.step(model_index, paused_after := layer)
            contents.append(self._client.read_arena(model_index, offset, size))
        self._client.step(model_index, None)
        return contents

    def _metering(self) -> AbstractContextManager[None]:
        return self.meter.running() if self.meter else nullcontext()

    def _load_inputs(self, model_index: int, inputs: Sequence[bytes], reset: bool) -> None:
        if model_index >= len(self._sizes):
            raise EdgeError(f"the firmware has {len(self._sizes)} models, and so none of number {model_index}")
        input_sizes, _ = self._sizes[model_index]
        if (given := [len(data) for data in inputs]) != input_sizes:
            raise EdgeError(f"the model takes inputs of {input_sizes} bytes, but was given {given}")
        if reset:
            self._client.reset(model_index)
        for tensor, data in enumerate(inputs):
            self._client.write(model_index, tensor, data)


def require_success(returned: int) -> int:
    if returned < 0:
        raise EdgeError(f"a call of the model's code returned {returned}")
    return returned


def check_build(reported: str, image: Image) -> None:
    if reported != image.build_id:
        raise EdgeError(
            f"the board runs build {reported}, not {image.build_id}",
            fix="reset the board and try again; check that the port is that of the board which was flashed",
        )


def connect(link: Link, image: Image, hardware: Hardware, port: str | None, patience: float = PATIENCE) -> Device:
    """Wait until the firmware, which has just been started, answers. Check that it is `image`."""
    client = _client(link, image, hardware, patience)
    try:
        greeting = client.hello(image.build_id, START_SECONDS + hardware.wiring.boot_seconds if link.baud else None)
    except EdgeError as error:
        if client.announced_build is None:
            # No model has run yet. A copied board's start-up code may drive hardware that the emulator lacks.
            cause = not_started(port or "") if isinstance(error, NoAnswerError) else error
            cause.skippable = True
            raise cause from None
        check_build(client.announced_build, image)
        raise
    check_build(greeting.build_id, image)
    return Device(client, greeting, link if isinstance(link, EmulatorLink) else None)


def not_started(port: str) -> EdgeError:
    on_a_board = "let go of BOOT and tap EN or RESET; if you have set a clock, `flash_mode` or `baud`, try without"
    fix = on_a_board if port not in ("", ports.VIRTUAL) else "check the board's start-up code"
    return EdgeError("the image is in flash, but the firmware has not started", where=port, fix=fix)


@contextmanager
def open_device(
    hardware: Hardware,
    files: Sequence[Path],
    port: str | None,
    say: Say,
    *,
    patience: float = PATIENCE,
    estimate: bool = False,
) -> Iterator[Device]:
    """Get the image among `files` running, and connect to it.

    With no port it boots in the emulator, and nothing but `files` is touched. A board or the virtual chip is flashed
    first, unless it holds the image already. A model that runs for more than `patience` seconds counts as hung.
    With `estimate`, an emulator gets a meter.
    """
    image, board = Image.among(files), hardware.board
    if port is None or port == ports.VIRTUAL:
        if port:
            say(f"flashing build {image.build_id} to the virtual chip")
            bench.write_image(image, hardware, port, say)
        flash = bench.virtual_flash(hardware) if port else bench.as_written(image, board)
        with _emulated(flash, image, hardware, port, patience, estimate) as device:
            yield device
        return

    with ports.open_port(port, hardware.baud, dtr=hardware.wiring.on_chip_usb) as link:
        client = _client(link, image, hardware, patience)
        try:
            greeting = client.hello(image.build_id, _PROBE_SECONDS)
        except EdgeError:
            greeting = None  # Silence or a crash: either way the board is flashed, which skips what is there already.
        if greeting and greeting.build_id == image.build_id:
            yield Device(client, greeting)
            return
    held = greeting.build_id if greeting else client.announced_build
    say(f"the board holds {f'build {held}' if held else 'other firmware'}; flashing build {image.build_id}")
    bench.write_image(image, hardware, port, say)
    with bench.start(hardware, port) as restarted:
        yield connect(restarted, image, hardware, port, patience)


@contextmanager
def _emulated(
    flash: bytes, image: Image, hardware: Hardware, port: str | None, patience: float, estimate: bool
) -> Iterator[Device]:
    board, meter, speed = hardware.board, None, hardware.speed if estimate else None
    processor = dotted.load(catalog.emulator(board).processor)
    why_not = "that needs Zig, and a QEMU that loads plugins; run `doit-edge setup BOARD`"
    with ExitStack() as stack:
        if speed:
            try:
                meter = Meter(image.elf, processor, code_in_flash=speed.code_in_flash)
                stack.enter_context(meter.file)
            except UnmeterableError as error:
                why_not = str(error)
        device = connect(stack.enter_context(bench.boot(flash, board, meter=meter)), image, hardware, port, patience)
        if speed and meter and meter.is_fed:
            device.estimator, device.meter = Estimator(processor, board, speed), meter
        elif speed:
            device.warnings.append(f"there is no estimate of the time: {why_not}")
        yield device


def _client(link: Link, image: Image, hardware: Hardware, patience: float) -> Client:
    return Client(link, lambda text: console.fault_in(text, image, hardware.board.toolchain), patience)
