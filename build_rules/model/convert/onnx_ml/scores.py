"""What the predictors share: their input as rows, their labels, and `post_transform`. Source: ml_common.h."""

import math

import numpy as np
from onnx import TensorProto

from build_rules.model.convert.onnx_walk import Rewrite, Shape
from build_rules.model.samples.values import Array

ZERO, ONE = np.float32(0), np.float32(1)


def input_shape(old: Rewrite, position: int = 0) -> Shape:
    if (shape := old.shape(position)) is None:
        raise ValueError("the shape is not known")
    return shape


def floats(old: Rewrite, name: str, default: float | None = None) -> Array:
    return np.array(old.attribute(name, [] if default is None else default), np.float32)


def as_float(old: Rewrite, position: int = 0) -> str:
    source = old.input(position)
    return source if old.dtype(position) == np.float32 else old.add("Cast", source, to=TensorProto.FLOAT)


def rows(old: Rewrite) -> str:
    """Return the input as float32 [N, features]."""
    shape = input_shape(old)
    if len(shape) not in (1, 2):
        raise ValueError("the input is not a table")
    return as_float(old) if len(shape) == 2 else old.reshape(as_float(old), 1, -1)


def linear(old: Rewrite, source: str, weights: Array, bias: Array | None = None) -> str:
    """`weights` is [output, input]."""
    return old.add("Gemm", source, weights, *([] if bias is None else [bias]), transB=1)


def class_labels(old: Rewrite) -> Array:
    """`onnx_file.prepare` has replaced strings by their indices."""
    return np.array(old.attribute("classlabels_ints") or old.attribute("classlabels_int64s"), np.int64)


def best_label(old: Rewrite, scores: str, labels: Array) -> str:
    """Return the label of each row's highest score. Of equal scores, the first wins."""
    index = old.add("ArgMax", scores, axis=1, keepdims=0)
    return index if np.array_equal(labels, np.arange(len(labels))) else old.add("Gather", labels, index)


def binary_label(old: Rewrite, score: str, threshold: float, labels: Array) -> str:
    """Return the second label where the one score of a row exceeds the threshold, and otherwise the first."""
    return old.add("Where", old.add("Greater", old.reshape(score, -1), np.float32(threshold)), labels[1], labels[0])


def transformed(old: Rewrite, scores: str, count: int) -> str:
    """Apply `post_transform` to rows of `count` scores. onnxruntime applies only PROBIT to a single score."""
    match old.attribute("post_transform", "NONE"):
        case "PROBIT":
            return _probit(old, scores)
        case "LOGISTIC" if count > 1:
            return old.add("Sigmoid", scores)
        case "SOFTMAX" if count > 1:
            return old.add("Softmax", scores, axis=1)
        case "SOFTMAX_ZERO" if count > 1:
            return _softmax_zero(old, scores)
        case "NONE" | "LOGISTIC" | "SOFTMAX" | "SOFTMAX_ZERO":
            return scores
    raise ValueError("the post_transform is unknown")


def both_classes(old: Rewrite, score: str, *, is_probability: bool) -> str:
    """Make the scores of two classes from that of the second."""
    transform = old.attribute("post_transform", "NONE")
    if transform == "PROBIT":
        raise ValueError("onnxruntime leaves the second score unwritten")
    if transform == "LOGISTIC":  # As onnxruntime 1.31 does. Up to 1.24, it left a probability as it was.
        return old.add("Sigmoid", old.add("Concat", old.add("Neg", score), score, axis=1))
    return old.add("Concat", old.add("Sub", ONE, score) if is_probability else old.add("Neg", score), score, axis=1)


def _softmax_zero(old: Rewrite, scores: str) -> str:
    """A softmax that leaves out the scores which are 0, or nearly."""
    highest = old.reduce("ReduceMax", scores)
    counts = old.add("Greater", old.add("Abs", scores), np.float32(1e-7))
    powers = old.add("Where", counts, old.add("Exp", old.add("Sub", scores, highest)), ZERO)
    others = old.add("Mul", scores, old.add("Exp", old.add("Neg", highest)))
    return old.add("Div", old.add("Where", counts, powers, others), old.reduce("ReduceSum", powers))


def _probit(old: Rewrite, scores: str) -> str:
    """The normal quantile, by Winitzki's approximation of the inverse error function, with a = 0.147."""
    x = old.add("Sub", old.add("Add", scores, scores), ONE)
    log = old.add("Log", old.add("Mul", old.add("Sub", ONE, x), old.add("Add", ONE, x)))
    middle = old.add("Add", old.add("Mul", log, np.float32(0.5)), np.float32(2 / (math.pi * 0.147)))
    root = old.add("Sqrt", old.add("Sub", old.add("Mul", middle, middle), old.add("Mul", log, np.float32(1 / 0.147))))
    factor = old.add("Where", old.add("Less", x, ZERO), np.float32(-math.sqrt(2)), np.float32(math.sqrt(2)))
    return old.add("Mul", old.add("Sqrt", old.add("Sub", root, middle)), factor)
