"""Linear models, after linearclassifier.cc and linearregressor.cc."""

import numpy as np

from build_rules.model.convert.onnx_ml import scores
from build_rules.model.convert.onnx_walk import Rewrite


def classifier(old: Rewrite) -> None:
    intercepts, labels = scores.floats(old, "intercepts"), scores.class_labels(old)
    weights = scores.floats(old, "coefficients").reshape(len(intercepts), scores.input_shape(old)[-1])
    raw = scores.linear(old, scores.rows(old), weights, intercepts)
    if len(intercepts) > 1:
        old.give(scores.best_label(old, raw, labels.reshape(len(weights))), scores.transformed(old, raw, len(weights)))
    elif len(labels) == 2:
        old.give(scores.binary_label(old, raw, 0, labels), scores.both_classes(old, raw, is_probability=True))
    else:
        old.give(scores.binary_label(old, raw, 0, np.arange(2, dtype=np.int64)), scores.transformed(old, raw, 1))


def regressor(old: Rewrite) -> None:
    targets, intercepts = old.attribute("targets", 1), scores.floats(old, "intercepts")
    weights = scores.floats(old, "coefficients").reshape(targets, scores.input_shape(old)[-1])
    raw = scores.linear(old, scores.rows(old), weights, intercepts if len(intercepts) == targets else None)
    old.give(scores.transformed(old, raw, targets))
