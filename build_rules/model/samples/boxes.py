"""Turns a detector's outputs into boxes. This is the definition that `P_boxes` follows, so it computes in float32.

A box is a row of x0, y0, x1, y1, score and class. The sources are demo_postprocess in YOLOX's demo_utils.py,
non_max_suppression in Ultralytics's YOLOv5 and YOLOv8, and ei_handle_cube in Edge Impulse's SDK.
"""

from collections.abc import Sequence

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.detector import Detector
from build_rules.model.samples.images import place
from build_rules.model.samples.values import Array

# A YOLO gives a box for each cell, whatever the picture. So in pixels some centres lie near its right edge, and
# normalised none lies far beyond 1.
MOST_NORMALISED = 8
_LEEWAY = 0.1  # For rounding, as a share of the full score.
_F = np.float32
BOX = np.dtype([("place_and_score", "<f4", 5), ("class_index", "<i4")])  # An edge_box.


def as_rows(data: bytes) -> Array:
    """Read the firmware's array of edge_box."""
    found = np.frombuffer(data, BOX)
    return np.column_stack([found["place_and_score"], found["class_index"]]).astype(_F)


def real(values: Array, tensor: Tensor) -> Array:
    return (values.astype(_F) - _F(tensor.zero_point)) * _F(tensor.scale) if tensor.scale else values.astype(_F)


def decode(detector: Detector, outputs: Sequence[Array], tensors: Sequence[Tensor]) -> Array:
    """Return one sample's boxes in the pixels of the model's input, the best first."""
    kept = np.empty((0, 6), _F)
    with np.errstate(all="ignore"):
        table, *others = tables_of(detector, outputs, tensors)
        scores, classes = _rate(detector, table, others)
        corners = _corners(detector, table, np.where(np.isnan(scores), -1, classes))
        rows = np.flatnonzero(~np.isnan(scores))
        for box in np.column_stack([corners, scores, classes]).astype(_F)[rows[np.argsort(-scores[rows], stable=True)]]:
            rivals = kept if detector.suppress == "any class" else kept[kept[:, 5] == box[5]]
            if not (overlaps(box, rivals) > _F(detector.max_overlap)).any():
                kept = np.vstack([kept, box])
            if len(kept) == detector.table.max_boxes:
                break
    return kept


def in_picture(detector: Detector, boxes: Array, size: tuple[int, int]) -> Array:
    """Undo the crop or the letterbox of a picture of this width and height, and cut the boxes at its edges."""
    boxes = boxes.copy()
    for axis, span in enumerate(place(size, (detector.picture.width, detector.picture.height), detector.spec)):
        scale = (_F(span.end) - _F(span.start)) / _F(max(span.pixels, 1))
        with np.errstate(all="ignore"):
            moved = (boxes[:, axis:4:2] - _F(span.at)) * scale + _F(span.start)
        boxes[:, axis:4:2] = np.nan_to_num(moved).clip(0, size[axis])
    return boxes


def overlaps(box: Array, others: Array) -> Array:
    """Return the intersection over the union, with each of the others."""
    with np.errstate(all="ignore"):
        shared = (np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
        areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(axis=1)
        return np.asarray(shared / (areas - shared))


def check_values(detector: Detector, outputs: Sequence[Array], tensors: Sequence[Tensor]) -> str | None:
    """Refuse one sample's outputs if their values contradict `[detect]`. Return a warning, if there is one."""
    declared, layout = detector.table, detector.layout
    table, *others = tables_of(detector, outputs, tensors)
    step = max(tensors[at].scale for at in layout.outputs)

    def refuse(what: str, fix: str) -> EdgeError:
        return EdgeError(f'decoder = "{declared.decoder}" {what}', where=detector.file, fix=fix)

    if declared.decoder == "ssd":
        classes, scores = (each[np.arange(layout.rows) < others[2][0]] for each in others[:2])
        if (np.abs(classes - classes.round()) > step).any():
            raise refuse("takes whole numbers for classes", "export the outputs in TensorFlow's own order")
    else:
        scores = table[:, 4 if declared.decoder != "fomo" else 0 :]
    low, high, leeway = scores.min(initial=0), scores.max(initial=0), _LEEWAY * declared.full_score + step
    if low < -leeway or high > declared.full_score + leeway:
        what = f"takes scores from 0 to {declared.full_score:g}, and the model's are from {low:.3g} to {high:.3g}"
        fix = "export it with its last sigmoid or softmax" if low < -leeway else "for percentages, set full_score = 100"
        raise refuse(what, f"{fix}; or check `decoder`")
    if declared.decoder == "yolox" and np.median(table[:, 0]) > MOST_NORMALISED:
        raise refuse(
            "takes offsets from cells, and the model gives pixels", 'set decoder = "yolov5", which takes those'
        )
    if declared.decoder not in ("yolov5", "yolov8"):
        return None
    if table[:, 2:4].min() < -_LEEWAY - step:
        raise refuse(
            "takes widths and heights, and some of the model's are negative", 'for YOLOX, set decoder = "yolox"'
        )
    seen, reach = coordinates_of(table), f"the centres of the model's boxes reach {table[:, 0].max():.3g}"
    if declared.coordinates not in (None, seen):
        what = f'coordinates = "{declared.coordinates}", but {reach}'
        raise EdgeError(what, where=detector.file, fix=f'set coordinates = "{seen}"')
    return None if declared.coordinates else f'taking coordinates = "{seen}" from the values: set it in {detector.file}'


def tables_of(detector: Detector, outputs: Sequence[Array], tensors: Sequence[Tensor]) -> list[Array]:
    """Return the real values of the layout's outputs. The first has a row for each candidate box."""
    layout = detector.layout
    table, *others = (real(outputs[at], tensors[at]).ravel() for at in layout.outputs)
    return [table.reshape(layout.rows, layout.columns, order="F" if layout.is_by_column else "C"), *others]


def coordinates_of(table: Array) -> str:
    return "pixels" if (table[:, 0] >= MOST_NORMALISED).any() else "normalised"


def _rate(detector: Detector, table: Array, others: Sequence[Array]) -> tuple[Array, Array]:
    """Return each row's score and its best class. The score is NaN if it is too low, or if one of its factors is."""
    declared = detector.table
    if others:
        classes, best, count = others
        classes, best = np.trunc(classes + _F(0.5)), np.where(np.arange(len(best)) < count[0], best, _F("nan"))
    else:
        each = np.fmax(table[:, detector.layout.first_class :], -np.inf)
        classes, best = each.argmax(axis=1), each.max(axis=1)
    factors = np.stack([best, table[:, 4]] if detector.has_objectness else [best])
    scores = (factors * _F(1 / declared.full_score)).prod(axis=0)
    passes = (factors >= _F(declared.min_score * declared.full_score)).all(axis=0) & (scores >= _F(declared.min_score))
    return np.where(passes, scores, _F("nan")), classes


def _corners(detector: Detector, table: Array, classes: Array) -> Array:
    """`classes` has -1 for each row whose score is too low."""
    decoder, grids = detector.table.decoder, detector.layout.grids
    size = np.array([detector.picture.width, detector.picture.height], _F)
    if decoder == "ssd":
        return table[:, [1, 0, 3, 2]] * np.tile(size, 2)
    if decoder == "fomo":
        cells = classes.reshape(grids[0].down, grids[0].across)
        return np.array([_blob(cells, y, x) for y, x in np.ndindex(cells.shape)], _F) * _F(grids[0].stride)
    if decoder == "yolox":
        cells = np.array([(x, y, grid.stride) for grid in grids for y, x in np.ndindex(grid.down, grid.across)], _F)
        centres, sizes = (table[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(table[:, 2:4]) * cells[:, 2:]
    else:
        unit = size if (detector.table.coordinates or coordinates_of(table)) == "normalised" else _F(1)
        centres, sizes = table[:, :2] * unit, table[:, 2:4] * unit
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def _blob(cells: Array, y: int, x: int) -> tuple[int, int, int, int]:
    """Grow a box from one cell, until no other cell of its class touches it."""
    box, last = (x, y, x + 1, y + 1), None
    while cells[y, x] >= 0 and box != last:
        last, left, top = box, max(box[0] - 1, 0), max(box[1] - 1, 0)
        rows, columns = np.nonzero(cells[top : box[3] + 1, left : box[2] + 1] == cells[y, x])
        box = left + columns.min(), top + rows.min(), left + columns.max() + 1, top + rows.max() + 1
    return box
