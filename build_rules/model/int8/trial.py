"""Runs the float model and quantised ones on the same samples."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.base.progress import track
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.boxes import count_boxes, decode_all, missed_box_gates
from build_rules.model.accuracy.channels import output_errors
from build_rules.model.accuracy.expected import About, Expected
from build_rules.model.convert.frameworks.network import stack_outputs
from build_rules.model.convert.interpreters import Reference
from build_rules.model.convert.parity import cosine
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.int8.findings import Comparison, Data
from build_rules.model.samples.detector import Detector
from build_rules.model.samples.stored import StoredSamples
from build_rules.model.samples.values import Array, quantise, real_rows
from build_rules.project.schema import Gates


class Trial:
    """Some samples, and the float model's answers to them."""

    def __init__(
        self,
        original: ReferenceModel,
        samples: StoredSamples,
        positions: Sequence[int],
        data: Data,
        detector: Detector | None = None,
    ) -> None:
        self._original, self._samples, self._positions = original, samples, positions
        self._data: Data = data
        about = About(
            reference=original.reference.name,
            tensors=original.outputs,
            slack=(),
            classifier=original.classifier,
            names=[samples.names[at] for at in positions],
            # The classes of calibration samples are only guessed, and the model may have been trained on them.
            true_classes=[samples.true_classes[at] if data == "test" else None for at in positions],
            threshold=original.threshold,
            gives_label=original.gives_label,
        )
        self._source = Expected(about, [], _answers(original.reference, (samples[at] for at in positions)))
        self._own = compare.measure(self._source.outputs, original.outputs, self._source)
        self._detector = detector
        self._boxes = decode_all(detector, self._source.outputs, original.outputs) if detector else []
        self._last: tuple[bytes, list[Array]] = b"", []

    def compare(self, deployed: Path) -> Comparison:
        outputs, tensors = self._run(deployed), read_signature(deployed).outputs
        figures = compare.measure(outputs, tensors, self._source)
        errors = list(output_errors(outputs, tensors, self._source, self._original.signature.operators))
        count = len(self._positions)
        return Comparison(self._data, count, self._own.accuracy, figures.accuracy, figures.top1_agreement, errors)

    def reachable(self, gates: Gates) -> Gates:
        """Leave out the gates that no width can meet: those that cannot be checked, or that the float model misses."""
        if self._own.top1_agreement is None:
            gates = replace(gates, min_top1_agreement=None)
        if self._own.accuracy is None or self._own.accuracy < (gates.min_accuracy or 0):
            gates = replace(gates, min_accuracy=None)
        return gates if any(map(len, self._boxes)) else replace(gates, min_boxes_kept=None)

    def missed(self, gates: Gates, deployed: Path) -> list[str]:
        outputs, tensors = self._run(deployed), read_signature(deployed).outputs
        missed = list(compare.missed_gates(compare.measure(outputs, tensors, self._source), gates, "quantised model"))
        if self._detector:
            counts = count_boxes(decode_all(self._detector, outputs, tensors), self._boxes)
            missed += missed_box_gates(counts, gates, "quantised model")
        return missed

    def similarity(self, deployed: Path) -> tuple[float, Sequence[Array]]:
        """Return the cosine of all outputs together, and the sample that has the largest error."""
        scores = slice(self._original.gives_label, None)  # A label is no quantity, and a large one would hide the rest.
        ours = real_rows(self._run(deployed)[scores], read_signature(deployed).outputs[scores])
        theirs = real_rows(self._source.outputs[scores], self._original.outputs[scores])
        return cosine(ours, theirs), self._samples[self._positions[np.abs(ours - theirs).max(axis=1).argmax()]]

    def _run(self, deployed: Path) -> list[Array]:
        if (content := deployed.read_bytes()) != self._last[0]:
            tensors = read_signature(deployed).inputs
            inputs = (list(map(quantise, self._samples[at], tensors)) for at in track(self._positions, "samples"))
            self._last = content, _answers(open_reference(deployed), inputs)
        return self._last[1]


def _answers(reference: Reference, samples: Iterator[Sequence[Array]]) -> list[Array]:
    return stack_outputs([reference.run(sample) for sample in samples])
