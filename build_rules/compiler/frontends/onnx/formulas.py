"""Float operators that TVM's importer lacks or gets wrong, in Relax. Source: ONNX's Operators.md."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx
from tvm.relax import op

from build_rules.compiler.frontends.onnx.indexing import take
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.sampling import nearest, positions, scales_of
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.kernels.kernel import Expr


def celu(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    x, alpha = inputs[0], real(node.attributes.get("alpha", 1))
    return op.where(x > real(0), x, alpha * (op.exp(x / alpha) - real(1)))


def swish(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    return inputs[0] * op.sigmoid(inputs[0] * real(node.attributes.get("alpha", 1)))


def is_infinite(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    """NaN stands in for an infinity that is not looked for, since nothing equals it."""
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    wanted = (value if node.attributes.get(name, 1) else math.nan for name, value in signs.items())
    return op.logical_or(*(op.equal(inputs[0], real(value)) for value in wanted))


def statistics(builder: Any, node: Node, x: Any) -> list[Any]:
    """The further outputs of a LayerNormalization: the mean, and the inverse of the standard deviation."""
    axes = list(range(node.axis(-1), node.source.rank))
    mean = builder.emit(op.mean(x, axes, keepdims=True))
    variance = op.mean(op.square(x - mean), axes, keepdims=True)
    return [mean, builder.emit(real(1) / op.sqrt(variance + real(node.attributes.get("epsilon", 1e-5))))]


def lp_normalization(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    """As in onnxruntime, a row of zeros stays as it is."""
    x, is_euclidean = inputs[0], node.attributes.get("p", 2) == 2
    total = op.sum(x * x if is_euclidean else op.abs(x), node.axis(-1), keepdims=True)
    norm = builder.emit(op.sqrt(total) if is_euclidean else total)
    return op.where(op.equal(norm, real(0)), real(0), x / norm)


def one_hot(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    axis = node.attributes.get("axis", -1) % node.result.rank
    depth = node.result.shape[axis]
    places = np.arange(depth).reshape(-1, *[1] * (node.result.rank - axis - 1))
    indices = builder.emit(op.expand_dims(op.astype(inputs[0], "int64"), axis))
    is_on = op.logical_or(*(op.equal(indices, relax.const(each, "int64")) for each in (places, places - depth)))
    off, on = (op.strided_slice(inputs[2], [0], [at], [at + 1]) for at in (0, 1))
    return op.where(is_on, on, off)


def top_k(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    """Each element's rank is the number of elements that beat it, so the time grows with the square of the axis."""
    axis, largest = node.axis(-1), node.attributes.get("largest", 1)

    def moved(at: Sequence[Expr], position: Expr) -> list[Expr]:
        return [*at[:axis], position, *at[axis + 1 :]]

    def indices(x: Any) -> Any:
        def rank(*at: Expr) -> Expr:
            k = te.reduce_axis((0, x.shape[axis]), "k")
            own, other = x(*at), x(*moved(at, k))
            beats = tirx.any(other > own if largest else other < own, tirx.all(other == own, k.var < at[axis]))
            return te.sum(beats.astype("int32"), k)

        def holder(*at: Expr) -> Expr:
            k = te.reduce_axis((0, x.shape[axis]), "k")
            has_rank = ranks(*moved(at, k)) == at[axis].astype("int32")
            return te.max(tirx.Select(has_rank, k.var.astype("int32"), tirx.const(0, "int32")), k)

        ranks = te.compute(x.shape, rank, "ranks")
        return te.compute(node.result.shape, holder, "top_k")

    found = builder.emit_te(indices, builder.emit(inputs[0]), primfunc_name_hint="top_k")
    return relax.Tuple(
        [builder.emit(op.gather_elements(inputs[0], found, axis)), builder.emit(op.astype(found, "int64"))]
    )


def resize(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    """Resize one axis after another, from tables of positions."""
    x, mode = inputs[0], node.attributes.get("mode", "nearest")
    if mode not in ("nearest", "linear"):
        raise Unsupported(f'the mode "{mode}" needs whole sizes, and only the axes after the first two may change')
    for axis in np.flatnonzero(scales_of(node) != 1).tolist():
        if mode == "nearest":
            x = take(builder, x, relax.const(nearest(node, axis), "int32"), axis)
            continue
        shares, before = np.modf(positions(node, axis))
        after = np.minimum(before + 1, node.source.shape[axis] - 1)
        low, high = (take(builder, x, relax.const(each, "int32"), axis) for each in (before, after))
        shares = shares.reshape(-1, *[1] * (node.source.rank - axis - 1))
        x = builder.emit(low * real(1 - shares) + high * real(shares))
    return x


def real(numbers: Any) -> Any:
    return relax.const(numbers, "float32")
