"""The buffers and constants of a plan, each aligned to a cache line."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from build_rules.backends.tvm.parallel.plan import Plan
from build_rules.compiler.graph import Graph, Value
from build_rules.compiler.lifetimes import Lifetime, align, lifetimes
from build_rules.compiler.plan.weights import Weights

ALIGNMENT = 64  # A cache line, so that no vector straddles two.


def aligned(size: int) -> int:
    return align(max(size, 1), ALIGNMENT)


def buffers_of(graph: Graph, arguments: Sequence[Sequence[Value]]) -> dict[Value, Lifetime]:
    """`arguments` lists those of each call, including its scratch buffers."""
    found = lifetimes(graph, dict(enumerate(arguments)))
    return {value: replace(life, size=aligned(life.size)) for value, life in found.items()}


def pack_constants(plan: Plan) -> tuple[dict[Value, int], bytes]:
    """Return the offset of each constant, and the file of weights."""
    weights, values = Weights(ALIGNMENT), (*(value for call in plan.calls for value in call.arguments), *plan.outputs)
    return {value: weights.offset_of(value.data) for value in values if value.data is not None}, bytes(weights.packed)


def interface_offsets(graph: Graph) -> tuple[dict[str, list[int]], int]:
    """Lay out an arena that holds only the model's "inputs" and "outputs". Return their offsets, and its size."""
    *offsets, size = accumulate((aligned(value.bytes) for value in (*graph.inputs, *graph.outputs)), initial=0)
    return {"inputs": offsets[: len(graph.inputs)], "outputs": offsets[len(graph.inputs) :]}, size
