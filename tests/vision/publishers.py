"""What each detector's publisher does with its outputs, in plain Python. Boxes are (x0, y0, x1, y1, score, class)."""

import math


def suppressed(boxes, most_overlap, *, across_classes):
    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    left, kept = sorted(boxes, key=lambda box: -box[4]), []
    while left:
        kept.append(best := left.pop(0))
        left = [box for box in left if overlap(best, box) <= most_overlap or not (across_classes or box[5] == best[5])]
    return kept


def _box(x, y, width, height, scores):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, max(scores), scores.index(max(scores))


def yolox(output, width, height, least=0.3):
    """demo_postprocess and multiclass_nms in yolox/utils/demo_utils.py, without their extra pixel in each area."""
    cells = [(x, y, step) for step in (8, 16, 32) for y in range(height // step) for x in range(width // step)]
    boxes = [
        _box((a + x) * step, (b + y) * step, math.exp(c) * step, math.exp(d) * step, [some * each for each in rest])
        for (a, b, c, d, some, *rest), (x, y, step) in zip(output[0].tolist(), cells, strict=True)
    ]
    return suppressed([box for box in boxes if box[4] >= least], 0.45, across_classes=True)


def yolov5(output, width, height, least=0.3):
    """non_max_suppression in utils/general.py. The size is that of normalised boxes, or 1 by 1."""
    boxes = [
        _box(x * width, y * height, w * width, h * height, [some * each for each in rest])
        for x, y, w, h, some, *rest in output[0].tolist()
    ]
    return suppressed([box for box in boxes if box[4] >= least], 0.45, across_classes=False)


def yolov8(output, width, height, least=0.3):
    """non_max_suppression in ultralytics/utils/ops.py."""
    boxes = [_box(x * width, y * height, w * width, h * height, rest) for x, y, w, h, *rest in output[0].T.tolist()]
    return suppressed([box for box in boxes if box[4] >= least], 0.45, across_classes=False)
