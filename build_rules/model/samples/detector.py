"""Matches `[detect]` with the shapes of a model's outputs, for the decoders of the host and of the firmware."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.feed import Feed, Picture
from build_rules.project.schema import Detect, InputSpec

_STRIDES = (4, 8, 16, 32, 64)
_USUAL_STRIDES = {8, 16, 32}
_ANCHORS = {"yolov5": 3}  # The boxes of each cell, if not one.
_DTYPES = ("float32", "int8", "uint8", "int16")
_USUAL_OVERLAP = 0.45
# The outputs that hold an SSD's boxes, classes, scores and count, from TensorFlow 1 and from TensorFlow 2.
_SSD_ORDERS = ((0, 1, 2, 3), (1, 3, 0, 2))


class Grid(NamedTuple):
    stride: int
    across: int
    down: int


class Layout(Struct, frozen=True):
    """An output as a table with one row for each candidate box."""

    outputs: tuple[int, ...]  # The table's output. For an SSD, those of its classes, scores and count follow.
    rows: int
    columns: int
    first_class: int  # The column of class 0.
    is_by_column: bool = False  # Whether the elements of a column are neighbours in memory.
    grids: tuple[Grid, ...] = ()  # The cells that the rows stand for, if the decoder needs to know.


class Detector(Struct, frozen=True):
    table: Detect
    layout: Layout
    picture: Picture
    spec: InputSpec
    file: str

    @property
    def classes(self) -> int | None:
        """None for an SSD, whose outputs do not tell."""
        return None if self.table.decoder == "ssd" else self.layout.columns - self.layout.first_class

    @property
    def has_objectness(self) -> bool:
        return self.table.decoder in ("yolox", "yolov5")

    @property
    def max_overlap(self) -> float:
        if self.table.max_overlap is not None:
            return self.table.max_overlap
        return 1 if self.table.decoder == "ssd" else _USUAL_OVERLAP

    @property
    def suppress(self) -> Literal["same class", "any class"]:
        return self.table.suppress or ("any class" if self.table.decoder == "yolox" else "same class")


def open_detector(table: Detect, feeds: Sequence[Feed], outputs: Sequence[Tensor], file: str) -> Detector:
    feed, picture = first_picture(feeds, "[detect]", file)
    try:
        layout = layout_of(table, picture, [tensor.shape for tensor in outputs])
    except _Mismatch as error:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in outputs)
        what = f'decoder = "{table.decoder}" takes {error.takes}, and the model gives {shapes}'
        raise EdgeError(what, where=file, fix=_advice(table, picture, outputs) or error.fix) from None
    limits.CANDIDATE_BOXES.require(layout.rows, "the model's output has", file)
    for tensor in (outputs[at] for at in layout.outputs):
        if tensor.dtype not in _DTYPES:
            what = f'[detect] takes outputs of {", ".join(_DTYPES)}, and "{tensor.name}" is {tensor.dtype}'
            raise EdgeError(what, where=file, fix="export the model with float32 outputs")
    return Detector(table, layout, picture, feed.spec, file)


def class_labels(labels: tuple[str, ...], detector: Detector) -> tuple[str, ...]:
    """Check the lines of the file of labels, and return the label of each class."""
    if not labels:
        return ()
    classes = detector.classes
    # TensorFlow's label maps start with "???" for the background, and OpenMV's labels for FOMO with "background".
    if labels[0] == "???" or (detector.table.decoder == "fomo" and len(labels) == detector.layout.columns):
        labels = labels[1:]
    if classes not in (None, len(labels)):
        what = f'there are {len(labels)} labels, and with decoder = "{detector.table.decoder}" {classes} classes'
        raise EdgeError(what, where=detector.file, fix="give `labels` one label a line, or check `decoder`")
    return labels


def first_picture(feeds: Sequence[Feed], table: str, file: str) -> tuple[Feed, Picture]:
    for feed in feeds:
        if picture := feed.picture():
            return feed, picture
    shapes = " and ".join(str(list(feed.tensor.shape)) for feed in feeds)
    what = f"{table} needs an input of [1, height, width, channels] with 1 or 3 channels, and the model takes {shapes}"
    raise EdgeError(what, where=file, fix=f"check `layout` under [input], or remove {table}")


def grids_of(picture: Picture, cells: int) -> tuple[Grid, ...]:
    """Return the grids of successive strides that have this many cells in all, or none."""
    every = [Grid(each, math.ceil(picture.width / each), math.ceil(picture.height / each)) for each in _STRIDES]
    runs = (every[first:end] for first in range(len(every)) for end in range(first + 1, len(every) + 1))
    return next((tuple(run) for run in runs if sum(grid.across * grid.down for grid in run) == cells), ())


def family_of(picture: Picture, shapes: Sequence[Sequence[int]]) -> Detect | None:
    """Return the decoder whose publisher exports outputs of exactly these shapes, if there is one."""
    for table in (Detect("ssd"), Detect("yolox"), Detect("yolov8"), Detect("yolov5"), Detect("fomo")):
        try:
            layout = layout_of(table, picture, shapes)
        except _Mismatch:
            continue
        if table.decoder in ("ssd", "fomo") or _fills_grids(picture, layout.rows, _ANCHORS.get(table.decoder, 1)):
            return table
    return None


class _Mismatch(Exception):
    def __init__(self, takes: str, fix: str = "check `decoder`, or export the model as its publisher does") -> None:
        self.takes, self.fix = takes, fix


def layout_of(table: Detect, picture: Picture, shapes: Sequence[Sequence[int]]) -> Layout:
    if table.decoder == "ssd":
        return _ssd(shapes)
    return _fomo(table, picture, shapes) if table.decoder == "fomo" else _yolo(table, picture, shapes)


def _fills_grids(picture: Picture, rows: int, anchors: int) -> bool:
    return rows % anchors == 0 and {grid.stride for grid in grids_of(picture, rows // anchors)} >= _USUAL_STRIDES


def _yolo(table: Detect, picture: Picture, shapes: Sequence[Sequence[int]]) -> Layout:
    first_class = 4 if table.decoder == "yolov8" else 5
    is_by_column = (table.decoder == "yolov8") != table.transposed
    usual = sum(math.ceil(picture.width / each) * math.ceil(picture.height / each) for each in _USUAL_STRIDES)
    sizes = [f"{usual * _ANCHORS.get(table.decoder, 1)}", f"{first_class} + classes"]
    takes = f"[1, {', '.join(sizes[::-1] if is_by_column else sizes)}] for {picture.width}x{picture.height} pixels"
    # Older exports of YOLOv5 also give each head's raw values, as [1, anchors, height, width, columns].
    tables = [at for at, shape in enumerate(shapes) if len(shape) != 5]
    if len(tables) != 1 or len(shape := shapes[tables[0]]) < 2 or math.prod(shape[:-2]) != 1:
        raise _Mismatch(f"one output of {takes}")
    rows, columns = shape[:-3:-1] if is_by_column else shape[-2:]
    grids = grids_of(picture, rows)

    rows_fit, columns_fit = (any(_fills_grids(picture, size, each) for each in (1, 3)) for size in (rows, columns))
    if columns_fit and not rows_fit:
        raise _Mismatch(takes, f"if the export swaps the axes, set transposed = {str(not table.transposed).lower()}")
    if columns <= first_class or rows < 2 or (table.decoder == "yolox" and not grids):
        raise _Mismatch(takes)
    return Layout((tables[0],), rows, columns, first_class, is_by_column, grids if table.decoder == "yolox" else ())


def _ssd(shapes: Sequence[Sequence[int]]) -> Layout:
    for order in _SSD_ORDERS if len(shapes) == 4 else ():
        boxes, classes, scores, count = (tuple(shapes[at]) for at in order)
        if len(boxes) == 3 and boxes[::2] == (1, 4) and classes == scores == boxes[:2] and math.prod(count) == 1:
            return Layout(order, boxes[1], 4, 0)
    takes = "the outputs of TFLite_Detection_PostProcess: boxes [1, N, 4], classes [1, N], scores [1, N] and a count"
    raise _Mismatch(takes, "export it with that operator, as export_tflite_graph_tf2.py does")


def _fomo(table: Detect, picture: Picture, shapes: Sequence[Sequence[int]]) -> Layout:
    sizes = f"{math.ceil(picture.height / 8)}, {math.ceil(picture.width / 8)}"
    takes = f"[1, 1 + classes, {sizes}]" if table.transposed else f"[1, {sizes}, 1 + classes]"
    takes += f" for {picture.width}x{picture.height} pixels"
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][0] != 1:
        raise _Mismatch(f"one output of {takes}")
    down, across, columns = (*shapes[0][2:], shapes[0][1]) if table.transposed else shapes[0][1:]
    for stride in (2, *_STRIDES):
        if columns > 1 and (across, down) == (math.ceil(picture.width / stride), math.ceil(picture.height / stride)):
            return Layout((0,), across * down, columns, 1, table.transposed, (Grid(stride, across, down),))
    raise _Mismatch(
        takes, f"if its classes are on the other axis, set transposed = {str(not table.transposed).lower()}"
    )


def _advice(table: Detect, picture: Picture, outputs: Sequence[Tensor]) -> str:
    other = family_of(picture, [tensor.shape for tensor in outputs])
    if not other:
        return ""
    if other.decoder == table.decoder:
        return "remove `transposed`"
    is_swapped = {other.decoder, table.decoder} == {"yolox", "yolov8"} and not table.transposed
    return f'set decoder = "{other.decoder}"' + "; or, if the export swaps the axes, transposed = true" * is_swapped
