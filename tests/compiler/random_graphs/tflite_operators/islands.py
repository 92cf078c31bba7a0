"""Makers of float operators within a quantised graph, or at its end."""

import numpy as np

from tests.compiler.random_graphs.draft import RUNS, require

# A float result must lie this many quantisation steps from the middle between two, so that rounding errors do not show.
_MARGIN = 1e-3


def island(d, x):
    """DEQUANTIZE, a float operator or two, and QUANTIZE. int16 is too fine for any operator that rounds."""
    net, y = d.net, d.net.dequantize(x)
    rounding = ("COS", "ELU", "SIN", "SQUARE", "TANH", "dense") * (d.dtype != "int16")
    d.evaluate()
    for name in (d.choice(["ABS", "NEG", *rounding]) for _ in range(d.number(1, 2))):
        y = net.dense(d.of_rank(y, 2), d.number(1, 4)) if name == "dense" else net.node(name, [y], net.like(y))
    d.evaluate()
    reals = d.reals(y)
    for _ in range(20):
        scale, zero_point = d.fitted(reals, d.dtype)
        if not rounding or np.abs(reals / scale % 1 - 0.5).min() > _MARGIN:
            return net.quantize(y, d.dtype, scale, zero_point)
    return require(False)


def detection(d, x):
    """The end of an SSD. The interpreters leave the unused rows of fast suppression unwritten, so there are none."""
    scores, regular = d.of_rank(x, 3), d.chance(0.5)
    scores = d.reshaped(scores, (1, scores.shape[0] * scores.shape[1], scores.shape[2]))
    (_, boxes, columns), most = scores.shape, d.number(1, 6)
    require(boxes < 200 and columns < 12)
    offsets = d.fresh((1, boxes, d.choice([4, 6])))
    options = {"nms_score_threshold": float(np.quantile(d.reals(scores), 0.6)), "use_regular_nms": regular}
    if d.dtype != "uint8":  # LiteRT dequantises that itself.
        offsets, scores = d.net.dequantize(offsets), d.net.dequantize(scores)
    elif any(scores.zero_points):
        # It does so in vectors of 8, and rounds the rest differently, so equal bytes would be unequal scores.
        scores = d.net.dequantize(scores)
    classes = columns - (columns > 1 and d.chance(0.5))
    outputs = d.net.detect(offsets, scores, classes=classes, most=most, detections_per_class=d.number(1, 4), **options)
    d.evaluate()
    require(regular or (d.values[outputs[3]][:RUNS] == most).all())
    return outputs
