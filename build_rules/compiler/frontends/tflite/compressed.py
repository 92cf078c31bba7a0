"""Expand the constants that a TFLite file stores in a compressed form. Damaged data raises ValueError or IndexError."""

import math
from typing import Any

import numpy as np
import tflite

from build_rules.compiler.graph import Array, Shape

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def from_nibbles(packed: Array, shape: Shape) -> Array:
    """Source: UnpackDenseInt4IntoInt8 in TFLite's kernels/internal/portable_tensor_utils.cc. The low half is first."""
    return np.stack([packed << 4 >> 4, packed >> 4], axis=1).ravel()[: math.prod(shape)].reshape(shape)


def densified(sparsity: Any, values: Array, shape: Shape) -> Array:
    """Source: the comments on SparsityParameters and DimensionMetadata in TFLite's schema/schema.fbs.

    The elements form a tree with a level for each axis, and then one for each axis that is split into blocks. A dense
    level has every index, and a compressed level lists the indices under each parent.
    """
    order = [sparsity.TraversalOrder(at) for at in range(sparsity.TraversalOrderLength())]
    blocked = [sparsity.BlockMap(at) for at in range(sparsity.BlockMapLength())]
    if sorted(order) != list(range(len(shape) + len(blocked))) or sparsity.DimMetadataLength() != len(order):
        raise ValueError
    levels = dict(zip(order, map(sparsity.DimMetadata, range(len(order))), strict=True))
    paths = np.zeros((1, 0), np.int64)  # For each node at this depth of the tree, its index on each level.
    for level in levels.values():
        if level.Format() == tflite.DimensionType.DENSE:
            if len(paths) * level.DenseSize() > math.prod(shape):
                raise ValueError
            children, indices = level.DenseSize(), np.tile(np.arange(level.DenseSize()), len(paths))
        else:
            children = np.diff(_vector(level.ArraySegments(), level.ArraySegmentsType()))
            indices = _vector(level.ArrayIndices(), level.ArrayIndicesType())
            if children.sum() != len(indices) or children.min(initial=0) < 0:
                raise ValueError
        paths = np.column_stack([paths.repeat(children, axis=0), indices])

    positions = [paths[:, order.index(axis)] for axis in range(len(order))]
    for within, axis in enumerate(blocked, start=len(shape)):
        positions[axis] = positions[axis] * levels[within].DenseSize() + positions[within]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(positions[: len(shape)])] = values
    return dense


def _vector(table: Any, kind: int) -> Array:
    if table is None or kind not in _INDEX_VECTORS:
        raise ValueError
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
