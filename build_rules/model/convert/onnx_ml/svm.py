"""Support vector machines, after svmclassifier.h, svmclassifier.cc and svmregressor.cc."""

from itertools import pairwise

import numpy as np

from build_rules.model.convert.onnx_ml import scores
from build_rules.model.convert.onnx_ml.coupling import coupled
from build_rules.model.convert.onnx_ml.scores import ONE, ZERO, floats
from build_rules.model.convert.onnx_walk import Rewrite
from build_rules.model.samples.values import Array


def regressor(old: Rewrite) -> None:
    """onnxruntime ignores this operator's `post_transform`."""
    count, features = old.attribute("n_supports", 0), scores.input_shape(old)[-1]
    source = _kernels(old, count) if count else scores.rows(old)
    raw = scores.linear(old, source, floats(old, "coefficients").reshape(1, count or features), floats(old, "rho")[:1])
    old.give(old.add("Where", old.add("Greater", raw, ZERO), ONE, -ONE) if old.attribute("one_class") else raw)


def classifier(old: Rewrite) -> None:
    """Each pair of classes has a decision. The label is that with the most wins, whatever the probabilities are."""
    labels, counts = scores.class_labels(old), old.attribute("vectors_per_class", [])
    if not sum(counts):
        _linear_classifier(old, labels)
        return
    classes = len(labels)
    firsts, seconds = np.triu_indices(classes, 1)
    decisions = _decisions(old, np.reshape(counts, classes), firsts, seconds)

    # For each class and each opponent: the position in a row of all the first classes' results, the second's, and 0.
    table = np.full((classes, classes), 2 * len(firsts), np.int64)
    table[firsts, seconds], table[seconds, firsts] = np.arange(2 * len(firsts)).reshape(2, -1)
    shape = scores.input_shape(old)
    batch = shape[0] if len(shape) > 1 else 1

    def against_each(results: str) -> str:
        row = old.add("Concat", results, old.add("Sub", ONE, results), np.zeros((batch, 1), np.float32), axis=1)
        return old.add("Gather", row, table, axis=1)

    wins = against_each(old.add("Where", old.add("Greater", decisions, ZERO), ONE, ZERO))
    label = scores.best_label(old, old.reshape(old.reduce("ReduceSum", wins), batch, classes), labels)
    if old.attribute("prob_a"):
        slope, offset = (-floats(old, name).reshape(len(firsts)) for name in ("prob_a", "prob_b"))
        chances = old.add("Sigmoid", old.add("Add", old.add("Mul", decisions, slope), offset))
        chances = old.add("Clip", chances, np.float32(1e-7), ONE - np.float32(1e-7))
        old.give(label, scores.transformed(old, coupled(old, against_each(chances), batch, classes), classes))
    elif classes == 2:
        is_transformed = old.attribute("post_transform", "NONE") != "NONE"
        old.give(label, scores.both_classes(old, decisions, is_probability=is_transformed))
    else:
        old.give(label, scores.transformed(old, decisions, len(firsts)))


def _linear_classifier(old: Rewrite, labels: Array) -> None:
    weights = floats(old, "coefficients").reshape(len(labels), scores.input_shape(old)[-1])
    raw = scores.linear(old, scores.rows(old), weights, np.repeat(floats(old, "rho")[0], len(labels)))
    label = scores.best_label(old, raw, labels)
    if len(labels) == 2 and not old.attribute("prob_a"):
        highest = old.reshape(old.reduce("ReduceMax", raw), -1)
        test = ("GreaterOrEqual", 0.5) if (weights >= 0).all() else ("Greater", 0)
        label = old.add("Where", old.add(test[0], highest, np.float32(test[1])), labels[1], label)
    old.give(label, scores.transformed(old, raw, len(labels)))


def _decisions(old: Rewrite, counts: Array, firsts: Array, seconds: Array) -> str:
    """A support vector has a coefficient against each other class. A decision sums those of its two classes."""
    others, rho = len(counts) - 1, floats(old, "rho").reshape(len(firsts))
    kernels, coefficients = _kernels(old, counts.sum()), floats(old, "coefficients").reshape(others, counts.sum())
    if others == 1:
        return scores.linear(old, kernels, coefficients, rho)
    if not counts.all():
        raise ValueError("a class has no support vector")
    parts = []
    for start, end in pairwise([0, *np.cumsum(counts)]):
        own = old.add("Slice", kernels, *np.array([[start], [end], [1]], np.int64))
        parts.append(scores.linear(old, own, coefficients[:, start:end]))
    sums = old.add("Concat", *parts, axis=1)
    halves = (old.add("Gather", sums, at, axis=1) for at in (firsts * others + seconds - 1, seconds * others + firsts))
    return old.add("Add", old.add("Add", *halves), rho)


def _kernels(old: Rewrite, count: int) -> str:
    """Return the kernel of each row with each support vector."""
    features, source = scores.input_shape(old)[-1], scores.rows(old)
    vectors = floats(old, "support_vectors").reshape(count, features)
    gamma, offset, degree = np.array(old.attribute("kernel_params") or [0, 0, 0], np.float32)
    kind = old.attribute("kernel_type", "LINEAR")
    if kind == "RBF":
        apart = old.add("Sub", old.reshape(source, -1, 1, features), vectors)
        squares = old.reshape(old.reduce("ReduceSum", old.add("Mul", apart, apart)), -1, count)
        return old.add("Exp", old.add("Mul", squares, -gamma))
    products = scores.linear(old, source, vectors)
    if kind == "LINEAR":
        return products
    scaled = old.add("Add", old.add("Mul", products, gamma), offset)
    if kind != "POLY":
        return old.add("Tanh", scaled)
    if degree in (2, 3):
        return old.add("Mul", scaled if degree == 2 else old.add("Mul", scaled, scaled), scaled)
    return old.add("Pow", scaled, degree)
