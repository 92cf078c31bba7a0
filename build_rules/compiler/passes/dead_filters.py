"""Remove each filter whose output is constant or unread, and its channel in all the tensors that it passes through.

A layer that read a constant channel has its share added to its bias. Every channel that stays has its former values.
Floats are left alone: a folded sum rounds differently, and a weight of zero still passes on a NaN.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

import numpy as np

from build_rules.compiler.graph import Array, Conv, Dense, Filters, Graph, Layer, Pad, Slice, TransposeConv, Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.tiling import round_up
from build_rules.compiler.kernels.weights import centred_weights
from build_rules.compiler.lifetimes import calls_of
from build_rules.compiler.passes.channels import Link, filters_of, links_of, width
from build_rules.compiler.passes.pruning_cost import Cost, Estimator
from build_rules.compiler.passes.ranges import Bounds, Filtered, through_filters, through_links, unknown, weighted
from build_rules.project.schema import Preference

T = TypeVar("T")
Masks = dict[Value, Array]  # Whether each channel of each tensor is kept.

_PRICE_OF_A_KERNEL = 1.02  # A further kernel must save 2% of the cycles. With prefer = "size" none may be added.
_FEWEST_FILTERS = 2  # With one channel, a depthwise layer would become a plain convolution, with another tuning key.


@dataclass(frozen=True)
class _Traced:
    """A layer, and how its output depends on its inputs."""

    layer: Layer
    links: list[Link]
    filtered: Filtered | None = None
    needs: Array | None = None  # [filter, column]: whether that filter needs that column. None if it is depthwise.


def remove_dead_filters(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Return the best of the graph itself and each way to round up its layers' numbers of live filters."""
    traced = _trace(graph)
    if all(mask.all() for mask in _kept(graph, traced, {}).values()):
        return graph
    estimator = Estimator(isa, prefer)
    whole = estimator.of(graph)
    peak, options = max(whole.ram, default=0), [(graph, whole)]
    for multiples in _roundings([each.layer.outputs[0] for each in traced if each.needs is not None], isa):
        fixed: set[Value] = set()
        while True:
            pruned = _pruned(graph, traced, _kept(graph, traced, multiples, fixed))
            cost = estimator.of(pruned)
            # A narrower layer may take more scratch space, or no longer be able to write over its input.
            larger = [layer for (layer, _), ram in zip(calls_of(graph), cost.ram, strict=True) if ram > peak]
            if not larger:
                break
            fixed.update(value for layer in larger for value in (*layer.inputs, *layer.outputs))
        if cost.cycles < whole.cycles and (prefer != "size" or cost.kernels <= whole.kernels):
            options.append((pruned, cost))

    def rank(cost: Cost) -> tuple[int, float]:
        price = _PRICE_OF_A_KERNEL ** max(cost.kernels - whole.kernels, 0)
        return max(cost.ram) if prefer == "ram" else 0, cost.cycles * price

    return min(options, key=lambda option: rank(option[1]))[0]


def _roundings(results: list[Value], isa: Isa) -> list[dict[Value, int]]:
    """The multiples to try. A small one suits the micro-kernels. A large one lets like layers keep sharing code."""
    alike = Counter(value.shape for value in results)
    choices = (
        tuple(max(fine, coarse if alike[value.shape] > 1 else 1) for value in results)
        for coarse in (128, 64, 32, 16, 8, 1)
        for fine in (isa.filter_multiple, 1)
    )
    return [dict(zip(results, multiples, strict=True)) for multiples in dict.fromkeys(choices)]


def _trace(graph: Graph) -> list[_Traced]:
    proved: dict[Value, Bounds] = {}

    def bounds_of(value: Value) -> Bounds:
        return proved[value] if value in proved else unknown(value)

    traced = []
    for layer in graph.layers:
        links, filtered, needs = links_of(layer), None, None
        if filters := filters_of(layer):
            filtered = through_filters(layer, filters, bounds_of(layer.inputs[0]))
            proved[layer.outputs[0]] = filtered.bounds
            needs = None if links else _needs(filters, filtered)
        elif links:
            proved[layer.outputs[0]] = through_links(layer, links, bounds_of)
        traced.append(_Traced(layer, links, filtered, needs))
    return traced


def _needs(filters: Filters, filtered: Filtered) -> Array:
    """A constant filter needs nothing: any operands within their bounds give its one result."""
    varies, column_varies = (low < high for low, high in (filtered.bounds, filtered.steps))
    matters = varies[:, None] & column_varies | filtered.may_overflow[:, None]
    needs: Array = matters & centred_weights(filters).any(axis=(1, 2))
    return needs


def _kept(graph: Graph, traced: list[_Traced], multiples: dict[Value, int], fixed: Iterable[Value] = ()) -> Masks:
    """The channels that the outputs need, all those of `fixed`, and enough others to make up each multiple."""
    followed = [each.layer for each in traced if each.links or each.filtered]
    open_to_change = {layer.outputs[0] for layer in followed}
    open_to_change.update(value for layer in followed for value in layer.inputs if value.data is not None)
    open_to_change.difference_update(graph.outputs, fixed, *map(_read_whole, traced))
    values = (value for layer in graph.layers for value in (*layer.inputs, *layer.outputs))
    kept = {value: np.full(width(value), value not in open_to_change) for value in values}

    # Needs go backwards, but a residual's Add also passes them from one of its inputs to the other. So this repeats.
    for rounding in (None, multiples):
        count = -1
        while count < (count := sum(map(np.count_nonzero, kept.values()))):
            for each in reversed(traced):
                if rounding is not None:
                    _fill_up(each, kept, rounding)
                _keep_inputs(each, kept)
            for each in traced:
                for source, starts, ends in each.links:
                    kept[each.layer.outputs[0]][ends[kept[source][starts]]] = True
    return kept


def _read_whole(traced: _Traced) -> Iterable[Value]:
    linked = {link.source for link in traced.links}
    return () if traced.filtered else (value for value in traced.layer.inputs if value not in linked)


def _fill_up(traced: _Traced, kept: Masks, multiples: dict[Value, int]) -> None:
    """Leave no tensor empty, and round the number of filters up with those that need the fewest inputs."""
    for link in traced.links:
        if link.source.data is not None and not kept[link.source].any():
            kept[link.source][0] = True
    if traced.needs is not None:
        (result,) = traced.layer.outputs
        count, dead = np.count_nonzero(kept[result]), np.flatnonzero(~kept[result])
        wanted = round_up(max(int(count), _FEWEST_FILTERS), multiples.get(result, 1))
        cheapest = np.argsort(traced.needs[dead].sum(axis=1), kind="stable")
        kept[result][dead[cheapest[: wanted - count]]] = True


def _keep_inputs(traced: _Traced, kept: Masks) -> None:
    layer = traced.layer
    for source, starts, ends in traced.links:
        kept[source][starts[kept[layer.outputs[0]][ends]]] = True
    if traced.needs is not None:
        (source,), (result,) = layer.inputs, layer.outputs
        kept[source] |= traced.needs[kept[result]].any(axis=0).reshape(-1, width(source)).any(axis=0)


def _pruned(graph: Graph, traced: list[_Traced], kept: Masks) -> Graph:
    narrowed = {value: _narrowed(value, mask) for value, mask in kept.items() if not mask.all()}

    def pruned(each: _Traced) -> Layer:
        layer, operator = each.layer, each.layer.operator
        if narrowed.keys().isdisjoint((*layer.inputs, *layer.outputs)):
            return layer
        source, result = kept[layer.inputs[0]], kept[layer.outputs[0]]
        match operator:
            case Conv(filters) if each.links:
                operator = replace(operator, filters=_rows(filters, result), groups=int(source.sum()))
            case Conv(filters) | Dense(filters) | TransposeConv(filters) if each.filtered:
                columns = np.resize(source, filters.weights.shape[3])
                operator = replace(operator, filters=_folded(_rows(filters, result), columns, each.filtered.steps[0]))
            case Pad(before):
                operator = replace(operator, before=(*before[:-1], int(result[: before[-1]].sum())))
            case Slice(count=count):
                operator = replace(operator, count=(*count[:-1], int(source.sum())))
        inputs, outputs = (tuple(narrowed.get(x, x) for x in side) for side in (layer.inputs, layer.outputs))
        return Layer(layer.name, operator, inputs, outputs)

    return replace(graph, layers=tuple(map(pruned, traced))) if narrowed else graph


def _narrowed(value: Value, mask: Array) -> Value:
    data = None if value.data is None else value.data.reshape(value.shape).compress(mask, axis=-1)
    removed = tuple(np.flatnonzero(~mask).tolist())
    return replace(value, shape=(*value.shape[:-1], int(mask.sum())), data=data, removed=removed)


def _rows(filters: Filters, mask: Array) -> Filters:
    def chosen(numbers: tuple[T, ...]) -> tuple[T, ...]:
        return numbers if len(numbers) == 1 else tuple(compress(numbers, mask))

    factors, zero_points = chosen(filters.factors), chosen(filters.zero_points)
    return replace(
        filters, weights=filters.weights[mask], bias=filters.bias[mask], factors=factors, zero_points=zero_points
    )


def _folded(filters: Filters, columns: Array, operands: Array) -> Filters:
    """The filters with only these columns. Each of the others is taken to have its operand at every tap."""
    bias = filters.bias + weighted(centred_weights(filters), np.where(columns, 0, operands))
    return replace(filters, weights=filters.weights.compress(columns, axis=3), bias=bias.astype(filters.bias.dtype))
