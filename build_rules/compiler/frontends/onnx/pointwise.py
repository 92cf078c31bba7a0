"""Operators whose result depends on one integer alone. Any chain of them becomes one table.

Each formula is that of the operator in ONNX's Operators.md.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder, Lazy
from build_rules.compiler.frontends.onnx.grids import grid_of, plain
from build_rules.compiler.frontends.onnx.model import QUANTISED, Node
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Convert

_erf = np.vectorize(math.erf)


def _clip(x: Array, low: Any = None, high: Any = None, **limits: float) -> Array:
    low = limits.get("min", -math.inf) if low is None else low
    high = limits.get("max", math.inf) if high is None else high
    return np.asarray(np.minimum(np.maximum(x, low), high))


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


# Each takes the node's inputs in order, and its attributes by name.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Ceil": np.ceil,
    "Celu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "Clip": _clip,
    "Cos": np.cos,
    "Div": np.divide,
    "Elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)),
    "Erf": _erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Log": np.log,
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Mul": np.multiply,
    "Neg": np.negative,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * np.where(x > 0, x, alpha * np.expm1(x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Swish": lambda x, alpha=1.0: x / (1 + np.exp(-alpha * x)),
    "Tanh": np.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
}
_CANNOT_OVERFLOW = ("Clip", "Max", "Min", "Relu")


def is_pointwise(builder: Builder, node: Node) -> bool:
    """Whether every input is either a single number or a function of the same integers, as in `x * Sigmoid(x)`."""
    first, *others = map(builder.read, node.variables)
    constants = (tensor.data for tensor in node.inputs if tensor and tensor.data is not None)
    return (
        first.offsets.size == node.result.elements
        and all(other.storage is first.storage and np.array_equal(other.offsets, first.offsets) for other in others)
        and all((data == data.flat[0]).all() for data in constants)
    )


def pointwise(builder: Builder, node: Node) -> None:
    if not is_pointwise(builder, node):
        raise Unsupported("with a second input that is not one constant number")
    if node.result.dtype != "float32" and node.operator not in _CANNOT_OVERFLOW:
        raise Unsupported(f"on plain {node.result.dtype}")
    arguments = [
        tensor and (builder.read(tensor).meanings if tensor.data is None else tensor.data.flat[0]).astype(np.float64)
        for tensor in node.inputs
    ]
    with np.errstate(all="ignore"):
        meanings = np.asarray(FUNCTIONS[node.operator](*arguments, **node.attributes), np.float32)
    sources = [builder.read(tensor) for tensor in node.variables]
    functions = dict.fromkeys(earlier for source in sources for earlier in source.functions)
    offsets = sources[0].offsets.reshape(node.result.shape)
    builder.lazy[node.result] = replace(sources[0], offsets=offsets, meanings=meanings, functions=(*functions, node))


def quantize(builder: Builder, node: Node) -> None:
    grid, integers = grid_of(node), plain(node.result.dtype)
    if node.source in builder.lazy:
        lazy = builder.lazy[node.source]
        if lazy.is_wide:  # Rounding makes a staircase of a function, which the lines of a Curve cannot follow.
            lazy = builder.rounded(lazy, grid)
    else:
        order = layout.in_file_order(node.source.rank)
        # Floats are coarse beside the steps of an int16, so many lie exactly half way between two.
        builder.compute(node, Convert(to_even=grid.dtype == "int16"), [builder.export(node.source)], order, grid)
        lazy = builder.lazy[node.result]
    builder.lazy[node.result] = replace(lazy, meanings=integers.reals(grid.codes(lazy.meanings)), grid=integers)


def dequantize(builder: Builder, node: Node) -> None:
    grid, lazy = grid_of(node), builder.read(node.source)
    codes = plain(node.source.dtype).codes(lazy.meanings)
    builder.lazy[node.result] = replace(lazy, meanings=grid.reals(codes), grid=grid)


def cast(builder: Builder, node: Node) -> None:
    source, result = node.source.dtype, node.result.dtype
    if source != result and not (source in QUANTISED and result == "float32"):
        raise Unsupported(f"from {source} to {result}")
    builder.lazy[node.result] = builder.read(node.source)


def is_monotonic(lazy: Lazy) -> bool:
    """Whether the greater of two stored integers always means no less than the other."""
    return bool((lazy.meanings[1:] >= lazy.meanings[:-1]).all())
