"""The part of `infer` for a detector: it describes the firmware's boxes, and collects them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from build_rules.base.signature import Tensor
from build_rules.model.samples.boxes import as_rows, check_values
from build_rules.model.samples.dataset import Reader, Sample
from build_rules.model.samples.detector import class_labels, open_detector
from build_rules.model.samples.images import size_of
from build_rules.model.samples.labels import label_lines, label_of
from build_rules.model.samples.values import Array
from build_rules.project.model import Model
from build_rules.verify import served
from build_rules.verify.drawing import draw_boxes


class Finder:
    def __init__(self, model: Model, reader: Reader, tensors: Sequence[Tensor]) -> None:
        assert model.detect
        self._detector = open_detector(model.detect, reader.feeds, tensors, model.file)
        self._labels = class_labels(label_lines(model.box_labels.path), self._detector) if model.box_labels else ()
        self._tensors, self._warn = tensors, reader.feeds[0].warn
        self._found: dict[str, Array] = {}  # By the name of the sample.

    def find(self, device: served.Running, index: int, sample: Sample, outputs: Sequence[Array]) -> Iterator[str]:
        """Have the firmware decode the outputs of its last run, and describe each box."""
        if note := check_values(self._detector, outputs, self._tensors):
            self._warn(note)
        own = self._detector.picture
        size = size_of(sample.picture) if sample.picture else (own.width, own.height)
        with served.needing_new_app("decode boxes"):
            boxes = self._found[sample.name] = as_rows(device.boxes(index, *size).outputs[0])
        for box in boxes:
            yield f": {self._title(box)}, from ({box[0]:.0f}, {box[1]:.0f}) to ({box[2]:.0f}, {box[3]:.0f})"
        if not len(boxes):
            yield f": no box scores {self._detector.table.min_score:g} or more"

    def rows(self) -> Array:
        """Return the sample, x0, y0, x1, y1, score and class of every box."""
        return np.vstack([np.insert(boxes, 0, at, axis=1) for at, boxes in enumerate(self._found.values())])

    def draw(self, name: str, picture: Path, made: Path) -> None:
        draw_boxes(picture, self._found[name], self._title, made)

    def _title(self, box: Array) -> str:
        return f"{label_of(int(box[5]), self._labels)} {box[4]:.2f}"
