"""Runs models through the built-in app: in the emulator, on the virtual chip, or on a board."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.client import Client, Greeting, Measurement, Verdict
from build_rules.platforms.devices.link import EmulatorLink
from build_rules.platforms.timing.estimate import Estimator
from build_rules.platforms.timing.meter import Meter, Work

BOX_BYTES = 24  # Of an edge_box.
REPORT_THE_FAULT = "do not ship this firmware; please report the fault, with the model"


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
                raise StrayWriteError(f"the model wrote {' and '.join(strays)} of its arena", fix=REPORT_THE_FAULT)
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
