"""Ensembles of decision trees, as tables that one small C function walks.

The front end lists the branches tree by tree, each before its children. A branch then takes 7 bytes in a small tree,
and 9 in most others: a feature, a threshold and two children, in the narrowest types that hold them.
"""

from typing import NamedTuple

import numpy as np

from build_rules.compiler.graph import Array, Layer, Trees
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import CFunction, Kernel
from build_rules.compiler.kernels.nest import Nest, address, buffer, table


class _Links(NamedTuple):
    children: Array  # [branch, 2]: how many branches further on a child is, or minus the number of its leaf.
    first_leaves: Array  # [tree]: the leaf from which its leaves are numbered.
    leaves: Array


def trees(operator: Trees, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    features, targets = source.shape[-1], result.shape[-1]
    choices = (_links(operator, shared=shared) for shared in (True, False))
    links = min(choices, key=lambda tables: sum(each.nbytes for each in tables))
    tables = {
        "trees": _narrowest(np.stack([operator.roots, links.first_leaves, operator.columns], 1)),
        "tests": _narrowest(operator.features * 2 + operator.nan_goes_first),
        "thresholds": _ordered(operator.thresholds),
        "children": links.children,
        "leaves": links.leaves,
        "base": operator.base,
    }
    sizes = {"count": len(operator.roots), "width": operator.leaves.shape[1], "targets": targets}
    types = {f"{name}_type": tables[name].dtype.name for name in ("trees", "tests", "children")}
    walk = CFunction.of("micro/forest", sizes | types, writes=(len(tables) + 1,))

    nest, constants = Nest(), [table(name, content) for name, content in tables.items()]
    rows, sums = buffer("input", "float32", source.elements), buffer("output", "float32", result.elements)
    with nest.loop("row", source.elements // features) as row:
        nest.call(walk, address(rows, row * features), *map(address, constants), address(sums, row * targets))
    return Kernel("trees", nest.function([rows, *constants, sums]), tuple(tables.values()), c_functions=(walk,))


def _links(operator: Trees, *, shared: bool) -> _Links:
    """Store equal leaves once: in the whole ensemble if `shared`, or else in each tree, which keeps numbers small."""
    branches = np.arange(len(operator.children))
    is_leaf = operator.children < 0
    owners = np.searchsorted(operator.roots, np.nonzero(is_leaf)[0], side="right") - 1
    groups = np.zeros_like(owners) if shared else owners
    rows = np.ascontiguousarray(operator.leaves).view(f"V{operator.leaves[0].nbytes}").ravel()
    distinct, kinds = np.unique(rows, return_inverse=True)
    stored, numbers = np.unique(groups * len(distinct) + kinds[~operator.children[is_leaf]], return_inverse=True)
    first_leaves = np.searchsorted(stored, np.arange(len(operator.roots)) * len(distinct) * (not shared))
    children = operator.children - branches[:, None]
    children[is_leaf] = first_leaves[owners] - numbers
    return _Links(_narrowest(children, signed=True), first_leaves, distinct[stored % len(distinct)].view(np.float32))


def _narrowest(integers: Array, *, signed: bool = False) -> Array:
    types = (np.int8, np.int16) if signed else (np.uint8, np.uint16)
    fitting = (each for each in types if np.iinfo(each).min <= integers.min() and integers.max() <= np.iinfo(each).max)
    return integers.astype(next(fitting, np.int32))


def _ordered(floats: Array) -> Array:
    """Integers in the order of these floats, as the template makes them of its input. A NaN is below all others."""
    magnitudes = np.abs(floats).view(np.int32)
    return np.where(np.isnan(floats), np.iinfo(np.int32).min, np.where(floats < 0, -magnitudes, magnitudes))
