"""TFLite_Detection_PostProcess, the last node of an SSD. Source: micro/kernels/detection_postprocess.cc."""

import math

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Node
from build_rules.compiler.frontends.tflite.folding import real_values
from build_rules.compiler.frontends.tflite.operands import Resized, checked, custom_options, operand
from build_rules.compiler.graph import QUANTISED, Convert, Detect, Layer, Value
from build_rules.compiler.integers import single

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}


def detect(node: Node) -> list[Layer]:
    operator = _operator(node)
    offsets, scores, anchors = inputs = [
        operand(node, at, (*QUANTISED, "float32"), rank) for at, rank in enumerate((3, 3, 2))
    ]
    batch, boxes, width = offsets.shape
    if batch != 1:
        raise Unsupported("on a batch of more than one image")
    suits = scores.shape[:2] == (1, boxes) and scores.shape[2] - operator.classes in (0, 1)
    if not suits or width < 4 or anchors.shape != (boxes, 4) or len(node.outputs) != 4:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise Malformed(f"cannot take {shapes} to {len(node.outputs)} outputs for {operator.classes} classes")

    rows = operator.detections * operator.rows_each
    for output, shape in zip(node.outputs, ((1, rows, 4), (1, rows), (1, rows), (1,)), strict=True):
        if output.shape != shape:  # The converter knows nothing of a custom operator's shapes.
            raise Resized(output, shape)
        checked(output, "output", ["float32"])

    layers, reals = [], []
    for x in inputs:
        data = None if x.data is None else real_values(x)
        reals.append(Value(x.name, "float32", x.shape, data=data) if x.is_quantised else x.value)
        if x.is_quantised and data is None:
            layers.append(Layer(node.name, Convert(), (x.value,), (reals[-1],)))
    return [*layers, Layer(node.name, operator, tuple(reals), tuple(y.value for y in node.outputs))]


def _operator(node: Node) -> Detect:
    options = _DEFAULTS | custom_options(node)

    def number(name: str, above: float = 0, most: float = 2**20) -> float:
        value = options.get(name)
        if not isinstance(value, int | float) or not above < single(value) <= most:
            raise Malformed(f"has {value} for its option {name}" if isinstance(value, int | float) else f"lacks {name}")
        return single(value)

    def count(name: str) -> int:
        return math.ceil(number(name))

    detections, rows_each = count("max_detections"), count("max_classes_per_detection")
    if 4 * detections * rows_each > MOST_ELEMENTS:
        raise Malformed(f"gives {detections * rows_each:,} boxes")
    return Detect(
        classes=count("num_classes"),
        divisors=tuple(number(f"{axis}_scale") for axis in "yxhw"),
        least_score=number("nms_score_threshold", above=-math.inf),
        most_overlap=number("nms_iou_threshold", most=1),
        detections=detections,
        per_class=count("detections_per_class") if options["use_regular_nms"] else 0,
        rows_each=rows_each,
    )
