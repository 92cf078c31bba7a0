"""Checks each run of a recording as it arrives, so that hours of runs need not be kept."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from build_rules.base.recording import Event
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected
from build_rules.model.convert.parity import distance
from build_rules.model.convert.reference import open_reference
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.events import Rule
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array
from build_rules.verify import served
from build_rules.verify.findings import ModelUnderTest
from build_rules.verify.playing import Played, Run


class RunChecker:
    """`wrong` collects a line for each recording's worst feature, its first wrong output, and its wrong events."""

    def __init__(self, tested: ModelUnderTest, reader: Reader, rule: Rule | None) -> None:
        self.wrong: list[str] = []
        self.worst_feature = 0.0  # The largest difference from the host's features.
        self._tested, self._stream, self._rule = tested, reader.stream, rule
        reference = open_reference(tested.deployed, interpreted=tested.is_interpreted) if reader.keeps_state else None
        self._start_reference = reference.start_stream if reference else None

    def follow(self, name: str, samples: Array | None, runs: Iterable[Run]) -> Played:
        """`samples` are None if the runs were given the model's inputs themselves."""
        if self._stream and samples is not None:
            runs = self._with_features_checked(name, self._stream, samples, runs)
        # A model with state must follow the reference. Any other must answer as when its input is filled directly.
        answer = self._start_reference() if self._start_reference else None
        tested, rule, scores = self._tested, self._rule, bytearray()
        events, faults = list[Event](), list[str]()
        for at, run in enumerate(runs):
            if answer and not faults:
                faults += self._mismatches(f"run {at}", run, answer(run.inputs))
            if rule:
                scores += run.outputs[rule.output].tobytes()
            if run.event is not None:
                events.append(Event(at, run.seconds, run.event))
        if samples is not None and not answer:
            directly, _ = served.run(tested.device, tested.index, tested.code, run.inputs)
            faults += self._mismatches("the last run", run, directly)
        rows = np.frombuffer(scores, rule.tensor.dtype if rule else None).reshape(at + 1, -1)
        if rule and (ours := [(each.run, each.class_index) for each in events]) != (theirs := rule.events(rows)):
            faults.append(f"the events, as (run, class), are {ours[:4]}, and the scores give {theirs[:4]}")
        self.wrong += [f"{name}: {line}" for line in faults]
        return Played(at + 1, rows, tuple(events))

    def _with_features_checked(self, name: str, stream: Stream, samples: Array, runs: Iterable[Run]) -> Iterator[Run]:
        windows, worst, line = stream.windows(samples), 0.0, ""
        for at, (run, theirs) in enumerate(zip(runs, windows, strict=True)):
            ours = run.inputs[0]
            errors = distance(ours.ravel(), theirs.ravel())
            if errors[feature := errors.argmax()] > worst:
                worst = float(errors[feature])
                line = f"in run {at}, feature {feature} is {ours.flat[feature]!s}, not {theirs.flat[feature]!s}"
            yield run
        self.worst_feature = max(self.worst_feature, worst)
        if worst > stream.tolerance(windows):
            self.wrong.append(f"{name}: {line}")

    def _mismatches(self, title: str, run: Run, wanted: Sequence[Array]) -> Iterator[str]:
        about = structs.replace(self._tested.expected.about, names=[title])
        ours, theirs = ([output[None] for output in outputs] for outputs in (run.outputs, wanted))
        return compare.mismatches(ours, Expected(about, [], theirs))
