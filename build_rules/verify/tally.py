"""Counts a trigger's hits, misses and false triggers, by the folders of the recordings."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.base.recording import Recording, Sketch
from build_rules.model.samples.dataset import class_folder, sample_files
from build_rules.model.samples.events import BACKGROUND, Rule
from build_rules.model.samples.labels import class_numbers, folded
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array, dequantise
from build_rules.verify.findings import Findings, ModelUnderTest
from build_rules.verify.playing import Played

_NO_EVENT = -1
_SKETCHES_OF_A_VERDICT = 3
_SKETCH_WIDTH, _SKETCH_HEIGHT = 240, 64
_NAMES_SHOWN = 3


class Tally:
    def __init__(self, tested: ModelUnderTest, stream: Stream | None, rule: Rule | None) -> None:
        self._tested, self._stream, self._rule = tested, stream, rule
        self._classes = _classes(tested, stream, rule) if rule else {}
        self._recordings: list[Recording] = []
        self._sketched = Counter[str]()  # By verdict.
        self._wanted = self._hits = self._false = 0
        self._quiet_seconds, self._highest = 0.0, -np.inf

    def add(self, file: Path | None, name: str, samples: Array | None, played: Played) -> None:
        data, rule, stream, events = self._tested.data, self._rule, self._stream, played.events
        seconds = len(samples) / stream.rate if stream and stream.rate and samples is not None else None
        verdict, scores = "", np.empty(0)
        if rule:
            scores = dequantise(played.scores[:, rule.positions], rule.tensor).max(axis=1)
            self._highest = max(self._highest, float(np.nanmax(scores, initial=-np.inf)))
        if file and data and (wanted := self._classes.get(class_folder(data, file) or data)) is not None:
            false = sum(event.class_index != wanted for event in events)
            is_hit = len(events) > false
            self._wanted, self._hits = self._wanted + (wanted != _NO_EVENT), self._hits + is_hit
            self._false += false
            self._quiet_seconds += seconds if seconds and wanted == _NO_EVENT else 0
            verdict = "false trigger" if false else "hit" if is_hit else "quiet" if wanted == _NO_EVENT else "miss"
        recording = Recording(name, played.runs, seconds, verdict, events)
        if file and stream and samples is not None and self._sketched[verdict] < _SKETCHES_OF_A_VERDICT:
            self._sketched[verdict] += 1
            recording = replace(recording, sketch=self._sketch(stream, samples, scores))
        self._recordings.append(recording)

    def findings(self) -> Findings:
        row: dict[str, object] = {"recordings": self._recordings}
        tested = self._tested
        if not (table := tested.declared.trigger):
            return Findings(row)
        events = sum(len(each.events) for each in self._recordings)
        lines, warnings = [f"{events} events; put recordings in a folder for each class to have them judged"], []
        if self._classes:
            row["triggers"] = {"hits": self._hits, "misses": self._wanted - self._hits, "false": self._false}
            lines = [f"{self._hits} hits, {self._wanted - self._hits} misses and {self._false} false triggers"]
            lines[0] += f", with {self._quiet_seconds:,.1f} s of recordings that want none" * bool(self._quiet_seconds)
            lines += self._names()
        if not events:
            warnings.append(
                f"no test sample makes {tested.code.name} respond: its highest score is {self._highest:.3g}, and the"
                f" threshold {table.threshold:g}; add recordings that should, under [data] in {tested.declared.file}"
            )
        missed = list(self._missed_gates())
        fix = "check [trigger] and the front end's table against the training, and the recordings under [data]"
        faults = [tested.gates_fault([*missed, *self._names()], fix)] if missed else []
        return Findings(row, lines, warnings, faults)

    def _names(self) -> Iterator[str]:
        for verdict in ("miss", "false trigger"):
            if names := [each.name for each in self._recordings if each.verdict == verdict]:
                more = f", and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
                yield f"a {verdict} in {', '.join(names[:_NAMES_SHOWN])}{more}"

    def _missed_gates(self) -> Iterator[str]:
        least, most = self._tested.gates.min_hits, self._tested.gates.max_false_triggers
        if least is not None and not self._wanted:
            yield "min_hits cannot be checked: no recording's folder names a class that makes events"
        elif least is not None and self._hits / self._wanted < least:
            yield f"min_hits is {least:g}, and the firmware reaches {self._hits / self._wanted:.6g}"
        if most is not None and not self._classes:
            yield "max_false_triggers cannot be checked: no recording's folder names its class"
        elif most is not None and self._false > most:
            yield f"max_false_triggers is {most}, and the firmware has {self._false}"

    def _sketch(self, stream: Stream, samples: Array, scores: Array) -> Sketch:
        declared = self._tested.declared
        picture = _shrunk(_shrunk(stream.rows(samples), _SKETCH_WIDTH).T, _SKETCH_HEIGHT).astype(np.float64)
        grey = np.round(255 * (picture - picture.min()) / (np.ptp(picture) or 1)).astype(np.uint8)
        peaks = tuple(np.round(np.nan_to_num(_shrunk(scores, _SKETCH_WIDTH)), 3).tolist())
        threshold = declared.trigger.threshold if declared.trigger else None
        start = round(max(stream.first - stream.step, 0) / len(samples), 3)
        return Sketch(grey.tobytes(), grey.shape[1], peaks, start, threshold, is_sound=bool(declared.audio))


def _shrunk(rows: Array, most: int) -> Array:
    """Keep the largest value of each of at most so many equal parts."""
    starts = np.linspace(0, len(rows), most, endpoint=False).astype(int)
    shrunk: Array = rows if len(rows) <= most else np.maximum.reduceat(rows, starts)
    return shrunk


def _classes(tested: ModelUnderTest, stream: Stream | None, rule: Rule) -> dict[Path, int]:
    """Return the class of event that each folder of the data wants."""
    if not (data := tested.data):
        return {}
    folders = sorted({folder for file in sample_files(data, stream) if (folder := class_folder(data, file))})
    if rule.tensor.elements == 1 and len(tested.labels) != 2:
        named = [each for each in folders if folded(each.name) not in (*BACKGROUND, "0")]
        own = [each for each in named if folded(each.name) in map(folded, (tested.code.name, *tested.labels))]
        if len(named) > 1 and not own:
            return {}
        return {folder: 0 if folder in (own or named) else _NO_EVENT for folder in folders}
    numbers = class_numbers(folders, tested.labels, max(rule.tensor.elements, 2)) if folders else {}
    return {folder: number if number in rule.classes else _NO_EVENT for folder, number in numbers.items()}
