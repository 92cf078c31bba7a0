"""Recognises a detector for `doit-edge init`, and gives the keys that its publisher's own code implies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Signature, Tensor
from build_rules.model.convert.tflite_detection import DETECTOR
from build_rules.model.samples.boxes import coordinates_of, tables_of
from build_rules.model.samples.detector import Detector, family_of, first_picture, open_detector
from build_rules.model.samples.feed import make_feeds
from build_rules.model.samples.values import Array, quantise
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Detect

Keys = dict[str, object]
Run = Callable[[Sequence[Array]], Sequence[Array]]

_GREY = 114
_LETTERBOX: Keys = {"resize": "letterbox", "fill": _GREY}
# From YOLOX's data_augment.py, Ultralytics's LetterBox, TensorFlow's ssd_mobilenet_v2 and Edge Impulse's defaults.
_INPUTS: dict[str, Keys] = {
    "yolox": {"color": "BGR", "range": [0, 255], **_LETTERBOX, "align": "top-left"},
    "yolov5": {"range": [0, 1], **_LETTERBOX},
    "yolov8": {"range": [0, 1], **_LETTERBOX},
    "ssd": {"range": [-1, 1]},
    "fomo": {"range": [0, 1], "resize": "crop"},
}
# What YOLOX calls "legacy": its first weights were trained on this.
_FIRST_YOLOX: Keys = {"color": "RGB", "range": [0, 1], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_NO_OBJECT = 0.05
_SURELY_PERCENT = 5


class Tables(NamedTuple):
    input: Keys
    detect: Keys


def recognise_detector(signature: Signature, run: Run) -> Tables | None:
    """`run` is the model on its reference interpreter. It is called only for a YOLO, whose exports differ."""
    feeds = make_feeds(signature.inputs, signature.inputs, Preprocessing({}, ""), lambda text: None)
    try:
        feed, picture = first_picture(feeds, "", "")
    except EdgeError:
        return None
    # The file does not record the shapes of that operator's outputs.
    is_ssd = DETECTOR in signature.operators
    table = Detect("ssd") if is_ssd else family_of(picture, [tensor.shape for tensor in signature.outputs])
    if not table or len(feeds) > 1:
        return None
    keys, detect = dict(_INPUTS[table.decoder]), Keys(decoder=table.decoder)
    if picture.channels == 1:
        keys.pop("color", None)
    if not is_ssd:
        detector = open_detector(table, feeds, signature.outputs, "")
        if table.decoder != "fomo":
            _probe(detector, feed.tensor, signature.outputs, run, Tables(keys, detect))
        elif detector.layout.grids[0].stride != 8 or "SOFTMAX" not in map(str.upper, signature.operators[-4:]):
            return None  # It may be a model that segments.
    if np.dtype(feed.tensor.dtype).itemsize == 1 and (is_ssd or not 0 < feed.tensor.scale < 0.5):
        del keys["range"]  # Its bytes are the pixels.
    return Tables(keys, detect)


def _probe(detector: Detector, tensor: Tensor, outputs: Sequence[Tensor], run: Run, tables: Tables) -> None:
    """Complete the tables from the model's answer to a picture that is all letterbox."""

    def answer(value: float) -> Array:
        return tables_of(detector, run([quantise(np.full(tensor.shape, value), tensor)]), outputs)[0]

    if detector.table.decoder != "yolox":
        table = answer(_GREY / 255)
        tables.detect["coordinates"] = coordinates_of(table)
        if table[:, 4:].max() > _SURELY_PERCENT:
            tables.detect["full_score"] = 100
    elif detector.picture.channels == 3 and answer(_GREY)[:, 4].max() > _NO_OBJECT > answer(0)[:, 4].max():
        tables.input.update(_FIRST_YOLOX)  # A model that was trained on such bars would see nothing in them.
