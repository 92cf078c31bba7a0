"""Ensembles of decision trees. `onnx_normal.normalised` has turned each into a TreeEnsembleRegressor that only sums.

The comparisons, and where a NaN goes, are those of onnxruntime/core/providers/cpu/ml/tree_ensemble_common.h.
"""

from typing import NamedTuple

import numpy as np

from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Layer, Trees, Value

TREE_OPERATORS = ("TreeEnsembleRegressor",)

_MODES = (b"LEAF", b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GT", b"BRANCH_GTE", b"BRANCH_EQ", b"BRANCH_NEQ")
_LEAF, _LEQ, _LT, _GT, _GTE, _EQ, _NEQ = range(len(_MODES))


class _Branches(NamedTuple):
    """As in `Trees`, but with the tree of each branch."""

    trees: Array
    features: Array
    thresholds: Array
    nan_goes_first: Array
    children: Array


def tree_layers(node: Node, source: Value, result: Value) -> list[Layer]:
    if (function := node.attributes.get("aggregate_function", "SUM")) != "SUM":
        raise Unsupported(f"with the aggregate_function {function}")
    if source.dtype != "float32":
        raise Unsupported(f"with {source.dtype} input")
    if node.attributes.get("post_transform", "NONE") != "NONE" or any("as_tensor" in key for key in node.attributes):
        raise Unsupported("whose attributes contradict each other")
    try:
        trees = _trees(node, result.shape[-1])
    except (LookupError, ValueError):
        raise Unsupported("whose tables contradict each other") from None
    if not 0 <= trees.features.min() <= trees.features.max() < source.shape[-1]:
        raise Unsupported(f"that tests feature {trees.features.max()} of an input with {source.shape[-1]}")
    return [Layer(node.name, trees, (source,), (result,))]


def _trees(node: Node, targets: int) -> Trees:
    given = node.attributes
    tree_ids, modes = np.array(given["nodes_treeids"]), np.array([_MODES.index(x) for x in given["nodes_modes"]])
    keys = (tree_ids << 32) + np.array(given["nodes_nodeids"])
    by_key = np.argsort(keys, kind="stable")

    def find(trees: Array, nodes: Array) -> Array:
        wanted = (trees << 32) + nodes
        found = by_key[np.searchsorted(keys, wanted, sorter=by_key)]
        if (keys[found] != wanted).any():
            raise LookupError
        return np.asarray(found)

    # The trees are summed in the order of the file, and each starts with its root.
    is_root, is_leaf = np.diff(tree_ids, prepend=tree_ids[0] - 1) != 0, modes == _LEAF
    if is_root.sum() != len(np.unique(tree_ids)):
        raise ValueError
    trees = np.cumsum(is_root) - 1
    references = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)

    def of_branches(name: str, dtype: type) -> Array:
        return np.asarray(np.array(given.get(name) or np.zeros(len(modes)), dtype)[~is_leaf])

    sides = [find(tree_ids[~is_leaf], of_branches(f"nodes_{side}nodeids", np.int64)) for side in ("true", "false")]
    tests = (of_branches("nodes_featureids", np.int64), of_branches("nodes_values", np.float32))
    tracks = of_branches("nodes_missing_value_tracks_true", bool)
    branches = _at_or_below(_Branches(trees[~is_leaf], *tests, tracks, references[np.stack(sides, 1)]), modes[~is_leaf])

    # A tree that is only a leaf gets a branch, so that the kernel has one case less.
    bare = np.flatnonzero(is_root & is_leaf)
    stumps = trees[bare], *(np.zeros(len(bare), each.dtype) for each in branches[1:4]), references[np.c_[bare, bare]]
    roots = references[is_root]
    roots[trees[bare]] = len(branches.trees) + np.arange(len(bare))
    branches = _Branches(*map(np.concatenate, zip(branches, stumps, strict=True)))

    owners = find(*(np.array(given[f"target_{part}ids"], np.int64) for part in ("tree", "node")))
    weights = np.array(given["target_ids"]), np.array(given["target_weights"], np.float32)
    owners, *weights_of_leaves = (each[is_leaf[owners]] for each in (owners, *weights))
    leaves, columns = _leaves(~references[owners], trees[is_leaf], targets, *weights_of_leaves)
    base = np.array(given.get("base_values") or np.zeros(targets), np.float32).reshape(targets)
    roots, branches = _parents_first(roots, branches)
    return Trees(roots, *branches[1:], leaves, columns, base)


def _at_or_below(given: _Branches, modes: Array) -> _Branches:
    """Express each comparison by `x <= threshold`. Nothing is at or below a NaN, and an equality takes two branches."""
    trees, features, thresholds, nan_is_true, children = given
    with np.errstate(over="ignore"):
        below = np.where(thresholds == -np.inf, np.float32(np.nan), np.nextafter(thresholds, np.float32(-np.inf)))
    modes = np.where(np.isnan(thresholds) & np.isin(modes, (_GT, _GTE)), _LEQ, modes)
    swapped = np.isin(modes, (_GT, _GTE, _NEQ))
    nan_goes_first = (nan_is_true | (modes == _NEQ)) ^ swapped
    children = np.where(swapped[:, None], children[:, ::-1], children)
    # The second branch of an equality sends away whatever is below the threshold.
    equal = np.flatnonzero(np.isin(modes, (_EQ, _NEQ)))
    seconds = trees[equal], features[equal], below[equal], np.zeros(len(equal), bool), children[equal, ::-1]
    children[equal, 0] = len(modes) + np.arange(len(equal))
    firsts = trees, features, np.where(np.isin(modes, (_LT, _GTE)), below, thresholds), nan_goes_first, children
    return _Branches(*map(np.concatenate, zip(firsts, seconds, strict=True)))


def _leaves(leaves: Array, trees: Array, targets: int, ids: Array, weights: Array) -> tuple[Array, Array]:
    """Return the leaves, cut to the columns that a tree adds to, and each tree's first column.

    `trees` has the tree of each leaf. The other arrays have an element for each weight. A boosted tree has one column.
    """
    if len(np.unique(leaves * targets + ids)) < len(ids) or not 0 <= ids.min() <= ids.max() < targets:
        raise ValueError
    first = np.full(trees.max() + 1, targets)
    np.minimum.at(first, trees[leaves], ids)
    width = (ids - first[trees[leaves]]).max() + 1
    first = np.minimum(first, targets - width)
    table = np.zeros((len(trees), width), np.float32)
    table[leaves, ids - first[trees[leaves]]] = weights
    return table, first


def _parents_first(roots: Array, branches: _Branches) -> tuple[Array, _Branches]:
    """Order the branches by tree, and then by depth. Drop those that no root leads to."""
    depths, level = np.full(len(branches.trees), -1), roots
    for depth in range(np.bincount(branches.trees).max() + 1):
        depths[level] = depth
        children = branches.children[level]
        if not len(level := np.unique(children[children >= 0])):
            break
    else:
        raise Unsupported("with a tree that leads back to one of its own branches")
    order = np.lexsort((depths, branches.trees))
    order = order[depths[order] >= 0]
    places = np.zeros(len(depths), np.int64)
    places[order] = np.arange(len(order))
    ordered = _Branches(*(each[order] for each in branches))
    children = np.where(ordered.children < 0, ordered.children, places[np.maximum(ordered.children, 0)])
    return places[roots], ordered._replace(children=children)
