"""The part of `infer` for a detector: it prints the firmware's boxes, collects them, and draws them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageDraw, ImageFont

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples import images
from build_rules.model.samples.boxes import as_rows, check_values
from build_rules.model.samples.dataset import Reader, Sample
from build_rules.model.samples.detector import class_labels, label_of, open_detector
from build_rules.model.samples.labels import label_lines
from build_rules.model.samples.values import Array
from build_rules.project.model import Model
from build_rules.verify import served

_COLOURS = ("#ffd60a", "#4cc9f0", "#ff70a6", "#80ed99", "#ff9f1c", "#c8b6ff")
_DRAWN_AS = (".png", ".jpg", ".jpeg", ".bmp")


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
        size = sample.size or (self._detector.picture.width, self._detector.picture.height)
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
        image = images.read_image(picture).convert("RGB")
        pen, line = ImageDraw.Draw(image), max(max(image.size) // 300, 1)
        font = ImageFont.load_default(6 * line + 6)
        for box in self._found[name][::-1]:  # The best ends up on top.
            colour, (x0, x1), (y0, y1) = _COLOURS[int(box[5]) % len(_COLOURS)], sorted(box[0:4:2]), sorted(box[1:4:2])
            pen.rectangle((x0, y0, x1, y1), outline=colour, width=line)
            *_, right, bottom = pen.textbbox((x0 + line, y0), self._title(box), font)
            pen.rectangle((x0, y0, right + line, bottom + line), colour)
            pen.text((x0 + line, y0), self._title(box), "black", font)
        try:
            made.parent.mkdir(parents=True, exist_ok=True)
            image.save(made)
        except OSError as error:
            raise EdgeError(f"cannot write {made}: {error.strerror or error}", where="--draw") from None

    def _title(self, box: Array) -> str:
        return f"{label_of(int(box[5]), self._labels)} {box[4]:.2f}"


def drawings(asked: Path, source: Path, files: Sequence[Path], model: Model) -> dict[Path, Path]:
    """Return the file to draw for each picture of `--input`. `asked` is that file, or a folder for them."""
    if not model.detect:
        raise EdgeError(f"{model.name} gives no boxes to draw", where="--draw", fix=f"add [detect] to {model.file}")
    if not (pictures := [file for file in files if file.suffix.lower() in images.SUFFIXES]):
        raise EdgeError("there is no picture to draw on", where="--draw", fix="give --input a picture")
    if asked.suffix.lower() not in images.SUFFIXES:
        root = source if source.is_dir() else source.parent
        names = {file: file.relative_to(root) for file in pictures}
        made = {
            file: asked / (name if name.suffix.lower() in _DRAWN_AS else f"{name}.png") for file, name in names.items()
        }
    elif len(pictures) == 1 and asked.suffix.lower() in _DRAWN_AS:
        made = {pictures[0]: asked}
    else:
        fix = f"name a folder; or for one picture, a file that ends in {', '.join(_DRAWN_AS)}"
        raise EdgeError(
            f"cannot draw {len(pictures)} picture{'s' * (len(pictures) > 1)} as {asked}", where="--draw", fix=fix
        )
    if any(each.resolve().is_relative_to(source.resolve()) for each in made.values()):
        raise EdgeError("this would overwrite the input, or add to it", where="--draw", fix="choose another name")
    return made
