"""When each tensor is needed. Every memory plan, for microcontrollers and for Linux, starts from `lifetimes`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from build_rules.compiler.graph import Graph, Layer, Reshape, Scan, Value, flattened, owners
from build_rules.compiler.plan.arena import Lifetime


def calls_of(graph: Graph) -> list[tuple[Layer, Layer | None]]:
    """The layers that need a kernel, each with its Scan or None. A lifetime is a range of indices into this list."""
    return [(layer, scan) for layer, scan in flattened(graph.layers) if not isinstance(layer.operator, Reshape)]


def lifetimes(graph: Graph, scratch: Mapping[int, Sequence[Value]] = {}) -> dict[Value, Lifetime]:
    """The first and last call that need each buffer, in the order of first use. `scratch` lists each call's own.

    Views, constants, state, and the item and result of a Scan have no buffer of their own.
    """
    owner, found, now = owners(graph), dict[Value, Lifetime](), 0
    elsewhere = {each.value for each in graph.state}

    def use(values: Iterable[Value], *, named: bool = True) -> None:
        for value in (owner.get(value, value) for value in values):
            if value in found:
                found[value] = replace(found[value], last=now)
            elif value.data is None and value not in elsewhere:
                found[value] = Lifetime(value.bytes, now, now, value.name if named else None)

    use(graph.inputs)
    for layer, scan in flattened(graph.layers):
        if scan:  # Every iteration needs the whole input and output of the loop.
            assert isinstance(scan.operator, Scan)
            elsewhere |= {scan.operator.item, scan.operator.result}
            use((*scan.inputs, *scan.outputs))
        use((*layer.inputs, *layer.outputs))
        if not isinstance(layer.operator, Reshape):
            use(scratch.get(now, ()), named=False)
            now += 1
    use(graph.outputs)
    return found


def free_scratch_bytes(graph: Graph) -> list[int]:
    """For each call, the scratch bytes that it can use without raising the arena's peak."""
    # During a call, an output may share the bytes of an input. So the peak is measured between calls, where none does.
    count = len(calls_of(graph))
    made, freed = [0] * (count + 2), [0] * (count + 2)  # The bytes that come and go just before each call.
    inputs = set(graph.inputs)
    for value, life in lifetimes(graph).items():
        made[0 if value in inputs else life.first + 1] += life.size
        freed[life.last + 1] += life.size
    live = list(accumulate(more - less for more, less in zip(made, freed, strict=True)))
    peak = max(live[:-1])
    return [peak - live[at] - made[at + 1] for at in range(count)]
