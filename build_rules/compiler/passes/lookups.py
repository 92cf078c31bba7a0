"""Make one Lookup of element-wise layers that depend on a single 8-bit tensor, such as LOGISTIC and MUL in a SiLU."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from build_rules.compiler.graph import QUANTISED, Add, Convert, Extreme, Graph, Layer, Lookup, Multiply, Subtract, Value
from build_rules.compiler.integers import Multiplier, clamp, integer_bounds, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.factors import CommonScale, product_factor
from build_rules.compiler.walk import read_once, unstable_values
from build_rules.project.schema import Preference


class _Function(NamedTuple):
    source: Value
    results: list[int]  # For each value of the source, from the lowest.
    layers: tuple[Layer, ...] = ()


def tabulate(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    private, unstable = read_once(graph), unstable_values(graph)
    functions: dict[Value, _Function] = {}
    absorbed: set[Value] = set()
    for layer in graph.layers:
        function = _function(layer, {x: functions[x] for x in layer.inputs if x in private and x in functions})
        if function and function.source not in unstable:
            functions[layer.outputs[0]] = function
            absorbed.update(part.outputs[0] for part in function.layers[:-1])
    kept = (layer for layer in graph.layers if absorbed.isdisjoint(layer.outputs))
    return replace(graph, layers=tuple(_as_lookup(layer, functions) for layer in kept))


def _as_lookup(layer: Layer, functions: dict[Value, _Function]) -> Layer:
    function = functions.get(layer.outputs[0]) if layer.outputs else None
    if not function or len(function.layers) == 1:
        return layer
    names = (x.name if isinstance(x := part.operator, Lookup) else type(x).__name__.lower() for part in function.layers)
    lookup = Lookup("_".join(list(dict.fromkeys(names))[:3]), np.array(function.results, layer.outputs[0].dtype))
    return Layer(", ".join(part.name for part in function.layers), lookup, (function.source,), layer.outputs)


def _function(layer: Layer, known: dict[Value, _Function]) -> _Function | None:
    """The layer as a function of one tensor, if it is one. `known` has those inputs that may vanish into it."""
    if not isinstance(layer.operator, Add | Subtract | Multiply | Extreme | Convert | Lookup):
        return None
    if any(value.dtype not in QUANTISED for value in (*layer.inputs, *layer.outputs)):
        return None
    sources = {known[x].source if x in known else x for x in layer.inputs if x.data is None or x.elements > 1}
    source = sources.pop() if len(sources) == 1 else None
    if source is None or source.element_bytes > 1 or source.elements != layer.outputs[0].elements:
        return None
    every = list(range(limits(source.dtype)[0], limits(source.dtype)[1] + 1))
    columns = [
        known[x].results if x in known else every if x is source or x.data is None else [int(x.data.flat[0])] * 256
        for x in layer.inputs
    ]
    earlier = (part for function in known.values() for part in function.layers)
    return _Function(source, [_result(layer, stored) for stored in zip(*columns, strict=True)], (*earlier, layer))


def _result(layer: Layer, stored: tuple[int, ...]) -> int:
    """The arithmetic of kernels/elementwise.py, on Python's integers."""
    (result,), operator = layer.outputs, layer.operator
    steps = [element - value.zero_point for element, value in zip(stored, layer.inputs, strict=True)]
    bounds = limits(result.dtype)
    match operator:
        case Lookup(_, table):
            return int(table[stored[0] - limits(layer.inputs[0].dtype)[0]])
        case Extreme(kind):
            return max(stored) if kind == "max" else min(stored)
        case Multiply(_, precision):
            total, factor = steps[0] * steps[1], product_factor(layer, precision)
        case Add() | Subtract():
            common = CommonScale.of(layer)
            a, b = (by.times(x * gain) for x, gain, by in zip(steps, common.gains, common.multipliers, strict=True))
            total, factor = a + b if isinstance(operator, Add) else a - b, common.scale / result.scale
        case _:
            total, factor = steps[0], layer.inputs[0].scale / result.scale
    if isinstance(operator, Add | Subtract | Multiply):
        bounds = integer_bounds(operator.clamp)
    return clamp(Multiplier.of(factor).times(total) + result.zero_point, bounds)
