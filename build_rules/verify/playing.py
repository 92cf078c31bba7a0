"""Plays a recording, or a file of inputs, to the firmware, from a fresh state."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from build_rules.base.errors import EdgeError
from build_rules.base.progress import track
from build_rules.base.recording import Event
from build_rules.base.signature import ModelCode
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import REPORT_THE_FAULT, Inference
from build_rules.verify import served


@dataclass(frozen=True)
class Run:
    inputs: Sequence[Array]  # For a recording, the features as the firmware computed them.
    outputs: list[Array]
    event: int | None  # Its class.
    cost: Inference
    seconds: float | None = None  # From the start of the recording, if its rate is known.


@dataclass(frozen=True)
class Played:
    """What is kept of a recording's runs, which may be hours long."""

    runs: int
    scores: Array  # The output that the trigger watches, with a row for each run. Without a trigger it is empty.
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Player:
    device: served.Running
    index: int
    code: ModelCode
    has_trigger: bool

    def inputs(self, samples: Iterable[Sequence[Array]], *, is_continued: bool = False) -> Iterator[Run]:
        for at, inputs in enumerate(samples):
            outputs, cost = served.run(self.device, self.index, self.code, inputs, reset=not (at or is_continued))
            yield Run(inputs, outputs, self._event(), cost)

    def recording(self, stream: Stream, samples: Array, *, metered: bool = False) -> Iterator[Run]:
        """With `metered`, each run but the first is metered. The first costs more, since it fills the window."""
        self.device.reset(self.index)
        start, tensors = 0, (*self.code.outputs, *self.code.inputs)
        for end in track(stream.ends(len(samples)), "runs"):
            with served.needing_new_app("take samples"):
                cost = self.device.feed(
                    self.index, samples[start:end].tobytes(), end - start, metered=metered and start > 0
                )
            if cost.result != 1:
                what = f"{self.code.name} ran {cost.result} times, not once, on samples {start:,} to {end:,}"
                raise EdgeError(what, fix=REPORT_THE_FAULT)
            *outputs, features = served.as_arrays(cost.outputs, tensors)
            yield Run([features], outputs, self._event(), replace(cost, outputs=[]), stream.rate and end / stream.rate)
            start = end

    def _event(self) -> int | None:
        with served.needing_new_app("tell of events"):
            return self.device.event(self.index) if self.has_trigger else None
