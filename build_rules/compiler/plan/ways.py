"""The records of a memory plan. alone.py and chained.py offer ways to run layers, and fit.py chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from build_rules.compiler.graph import Layer, Value
from build_rules.compiler.kernels.rows.chain import Pointer
from build_rules.compiler.plan.built import Built


@dataclass(frozen=True)
class KernelCall:
    built: Built
    pointers: tuple[Pointer, ...]  # Of its inputs, its outputs and its scratch space.


@dataclass(frozen=True)
class Turns:
    """Calls that are repeated in a loop."""

    count: int
    calls: tuple[KernelCall, ...]


@dataclass(frozen=True)
class Work:
    """The kernels of a layer. Only a chain has more than one."""

    layer: Layer
    turns: tuple[Turns, ...]
    workspace: tuple[Value, ...]
    overlay: tuple[Value, ...]  # Buffers that may start at one offset, since each overwrites the one before it.


@dataclass(frozen=True, eq=False)
class Way:
    """One way to run some consecutive calls of a graph. Its figures are estimates."""

    calls: range
    peak: int  # The bytes in use, with the tensors that are only kept for later layers.
    cycles: float
    work: Callable[[], Work]  # Builds its kernels.


def peak_of(ways: Sequence[Way]) -> int:
    return max((way.peak for way in ways), default=0)
