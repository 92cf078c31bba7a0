"""When each tensor is needed. Every memory plan, for microcontrollers and for Linux, starts from `lifetimes`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from build_rules.compiler.graph import Graph, Layer, Reshape, Scan, Value, While
from build_rules.compiler.walk import Nesting, bodies, flattened, owners

ALIGNMENT = 16


@dataclass(frozen=True)
class Lifetime:
    """A buffer's size, and the first and last call that need it."""

    size: int
    first: int
    last: int
    name: str | None = None  # The tensor's name, or None for a kernel's scratch space.
    over: int | None = None  # The index of a buffer that this one may overwrite, starting at the same offset.
    must_overwrite: bool = False  # Whether the plan's peak counts on that.

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


def align(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def calls_of(graph: Graph) -> list[tuple[Layer, Nesting]]:
    """The layers that need a kernel, each with the loops and branches around it. A lifetime is a range of these."""
    return [(layer, around) for layer, around in flattened(graph.layers) if not isinstance(layer.operator, Reshape)]


def lifetimes(graph: Graph, scratch: Mapping[int, Sequence[Value]] = {}) -> dict[Value, Lifetime]:
    """The first and last call that need each buffer, in the order of first use. `scratch` lists each call's own.

    Views, constants, state, and the items and results of a Scan have no buffer of their own.
    """
    owner, found, now = owners(graph), dict[Value, Lifetime](), 0
    elsewhere = {each.value for each in graph.state}

    def use(values: Iterable[Value], *, named: bool = True) -> None:
        for value in (owner.get(value, value) for value in values):
            if value in found:
                found[value] = replace(found[value], last=now)
            elif value.data is None and value not in elsewhere:
                found[value] = Lifetime(value.bytes, now, now, value.name if named else None)

    def walk(layers: Iterable[Layer], kept: tuple[Value, ...]) -> None:
        """Every iteration of a loop needs the loop's inputs and outputs, so those are `kept` throughout its body."""
        nonlocal now
        for layer in layers:
            operator, operands = layer.operator, (*kept, *layer.inputs, *layer.outputs)
            elsewhere.update((*operator.items, *operator.results) if isinstance(operator, Scan) else ())
            use(operands)
            for number, body in enumerate(bodies(layer)):
                walk(body, operands)
                use([operator.condition] if isinstance(operator, While) and number == 0 else ())
            if not (bodies(layer) or isinstance(operator, Reshape)):
                use(scratch.get(now, ()), named=False)
                now += 1

    use(graph.inputs)
    walk(graph.layers, ())
    use(graph.outputs)
    return found


def live_bytes(lives: Iterable[Lifetime], calls: int) -> list[int]:
    """For each call, the bytes of the buffers that are in use, if none overwrites another."""
    changes = [0] * (calls + 2)
    for life in lives:
        changes[life.first] += align(life.size)
        changes[life.last + 1] -= align(life.size)
    return list(accumulate(changes))


def iterations(around: Nesting) -> int:
    """How often one run makes a call that has these loops around it. A While or an If counts as running once."""
    return math.prod(outer.operator.steps for outer in around if isinstance(outer.operator, Scan))
