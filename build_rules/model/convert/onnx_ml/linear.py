"""Linear models, after linearclassifier.cc and linearregressor.cc."""

from build_rules.model.convert.onnx_ml import scores
from build_rules.model.convert.onnx_walk import Rewrite


def classifier(old: Rewrite) -> None:
    intercepts, labels = scores.floats(old, "intercepts"), scores.class_labels(old)
    weights = scores.floats(old, "coefficients").reshape(len(intercepts), scores.input_shape(old)[-1])
    raw = scores.linear(old, scores.rows(old), weights, intercepts)
    if len(intercepts) > 1:
        old.give(scores.best_label(old, raw, labels.reshape(len(weights))), scores.transformed(old, raw, len(weights)))
    else:
        label = scores.binary_label(old, raw, 0, labels.reshape(2))
        old.give(label, scores.both_classes(old, raw, is_probability=True))


def regressor(old: Rewrite) -> None:
    targets, intercepts = old.attribute("targets", 1), scores.floats(old, "intercepts")
    weights = scores.floats(old, "coefficients").reshape(targets, scores.input_shape(old)[-1])
    raw = scores.linear(old, scores.rows(old), weights, intercepts if len(intercepts) == targets else None)
    old.give(scores.transformed(old, raw, targets))
