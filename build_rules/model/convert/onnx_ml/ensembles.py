"""Tree ensembles as a TreeEnsembleRegressor that only sums, and standard nodes. Source: tree_ensemble_aggregator.h."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from build_rules.model.convert.onnx_ml import DOMAIN, scores
from build_rules.model.convert.onnx_walk import Rewrite
from build_rules.model.samples.values import Array

_NO_BASE = np.zeros(0, np.float32)
_NODE_TABLES = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids", "missing_value_tracks_true")


def regressor(old: Rewrite) -> None:
    targets, base, function = (
        old.attribute("n_targets"),
        _reals(old, "base_values"),
        old.attribute("aggregate_function"),
    )
    weights = _weights(old, "target")
    if function == "AVERAGE":
        trees = np.float32(len(set(old.attribute("nodes_treeids"))))
        raw = old.add("Div", _sums(old, weights, targets), trees)
        raw = old.add("Add", raw, base.reshape(targets)) if len(base) else raw
    elif function in (None, "SUM"):
        raw = _sums(old, weights, targets, base)
    else:
        return
    old.give(scores.transformed(old, raw, targets))


def classifier(old: Rewrite) -> None:
    labels, base, weights = scores.class_labels(old), _reals(old, "base_values"), _weights(old, "class")
    if len(labels) == 2:
        _binary_classifier(old, weights, labels, base)
        return
    if len(labels) < 2:
        raise ValueError("there is nothing to choose")
    raw = contest = _sums(old, weights, len(labels), base)
    # A class cannot win unless a leaf that was reached names it. That matters only if the best sum may be 0 or less.
    if not (len(base) or (weights["weights"] > 0).all() or _always_named(old, weights) == set(range(len(labels)))):
        mentions = _sums(old, weights | {"weights": np.ones_like(weights["weights"])}, len(labels))
        contest = old.add("Where", old.add("Greater", mentions, scores.ZERO), raw, np.float32(-np.inf))
    old.give(scores.best_label(old, contest, labels), scores.transformed(old, raw, len(labels)))


def _binary_classifier(old: Rewrite, weights: dict[str, Array], labels: Array, base: Array) -> None:
    """Converters give the leaves one weight, for class 0, which is in fact the score of the second class."""
    named = set(np.unique(weights["ids"]))
    is_probability = len(named) == 1 and bool((weights["weights"] >= 0).all())
    threshold = 0.5 if is_probability else 0
    if named == {0} and len(base) < 2:
        score = _sums(old, weights, 1, base)
        label = scores.binary_label(old, score, threshold, labels)
        old.give(label, scores.both_classes(old, score, is_probability=is_probability))
        return
    if not named <= _always_named(old, weights):
        raise ValueError("onnxruntime's rule would change from one input to the next")
    is_named = np.array([0 in named, 1 in named], np.float32)  # The score of any other class stays 0.
    if len(base) == 2 and 1 in named:
        first = old.add("Gather", _sums(old, weights, 2, base[::-1]), np.zeros(1, np.int64), axis=1)
        raw = old.add("Mul", first, np.array([-1, 1], np.float32) * is_named)
    else:
        raw = _sums(old, weights, 2, np.pad(base, (0, 2 - len(base))) * is_named)
    deciding = old.add("Gather", raw, np.int64(max(named)), axis=1)
    label = scores.binary_label(old, deciding, threshold, labels if len(named) == 1 else np.arange(2, dtype=np.int64))
    old.give(label, scores.transformed(old, raw, 2))


def _always_named(old: Rewrite, weights: dict[str, Array]) -> set[int]:
    """Return the classes that have a weight in every leaf of some tree."""
    is_leaf = np.array(old.attribute("nodes_modes")) == b"LEAF"
    trees, leaves = np.unique(np.array(old.attribute("nodes_treeids"))[is_leaf], return_counts=True)
    classes = weights["ids"].max() + 1
    pairs, counts = np.unique(np.searchsorted(trees, weights["treeids"]) * classes + weights["ids"], return_counts=True)
    return set(pairs[counts == leaves[pairs // classes]] % classes)


def _weights(old: Rewrite, prefix: str) -> dict[str, Array]:
    places = {name: np.array(old.attribute(f"{prefix}_{name}"), np.int64) for name in ("treeids", "nodeids", "ids")}
    return places | {"weights": _reals(old, f"{prefix}_weights")}


def _reals(old: Rewrite, name: str) -> Array:
    if (tensor := old.attribute(f"{name}_as_tensor")) is None:
        return scores.floats(old, name)
    if tensor.data_type != TensorProto.FLOAT:
        raise ValueError("the kernel has no doubles")
    return numpy_helper.to_array(tensor).ravel()


def _sums(old: Rewrite, weights: dict[str, Array], targets: int, base: Array = _NO_BASE) -> str:
    if old.dtype() == np.float64:
        raise ValueError("the kernel has no doubles")
    result = old.add("TreeEnsembleRegressor", scores.rows(old), domain=DOMAIN, n_targets=targets)
    tables = {f"target_{name}": values for name, values in weights.items()}
    tables["nodes_values"] = _reals(old, "nodes_values")
    if len(base) and targets == 1:
        tables["base_values"] = base.reshape(1)
    attributes = old.nodes[-1].attribute
    attributes.extend(each for each in old.node.attribute if each.name.removeprefix("nodes_") in _NODE_TABLES)
    attributes.extend(_attribute(name, values) for name, values in tables.items())
    # Of several targets, the operator would lose the base of one that no leaf has named.
    return old.add("Add", result, base.reshape(targets)) if len(base) and targets > 1 else result


def _attribute(name: str, values: Array) -> onnx.AttributeProto:
    """`helper.make_attribute` tests the type of each element, which takes seconds for a large forest."""
    if values.dtype.kind == "f":
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.FLOATS, floats=values.tolist())
    return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=values.tolist())
