"""What a graph costs with one choice of channels, so that dead_filters.py can take the best.

plan/alone.py gives exact figures, but builds every kernel to do so. That is too slow for a dozen choices.
"""

from dataclasses import dataclass

from build_rules.compiler.graph import Dense, Filtering, Graph, Layer, TransposeConv
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.conv import micro_kernel, works_in_place
from build_rules.compiler.kernels.cycles import layer_cycles
from build_rules.compiler.kernels.table import tilings_for
from build_rules.compiler.lifetimes import align, calls_of, lifetimes, live_bytes
from build_rules.compiler.walk import owners
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class Cost:
    cycles: float  # An estimate, for the layers that have filters.
    kernels: int  # How many of those differ, and so need code of their own.
    ram: list[int]  # For each call, the bytes in use while it runs. 0 if it has no filters, or is in a loop.


@dataclass(frozen=True)
class _Kernel:
    cycles: float
    scratch: int = 0
    overwrites: bool = False


class Estimator:
    """Each kernel is estimated once, for all the graphs that have it."""

    def __init__(self, isa: Isa, prefer: Preference) -> None:
        self._isa, self._prefer = isa, prefer
        self._kernels: dict[object, _Kernel] = {}

    def of(self, graph: Graph) -> Cost:
        calls, owner, lives = calls_of(graph), owners(graph), lifetimes(graph)
        live, cycles, used, ram = live_bytes(lives.values(), len(calls)), 0.0, set(), [0] * len(calls)
        for at, (layer, around) in enumerate(calls):
            if isinstance(operator := layer.operator, Filtering) and not around:
                (source,), (result,) = layer.inputs, layer.outputs
                sizes = type(operator), str(source), str(result), operator.filters.weights.shape
                identity = sizes if isinstance(operator, Dense) else (*sizes, operator.window)
                if identity not in self._kernels:
                    self._kernels[identity] = self._estimate(layer)
                kernel, life = self._kernels[identity], lives.get(owner.get(source, source))
                shares = kernel.overwrites and life is not None and life.last == at
                ram[at] = live[at] + kernel.scratch - shares * align(min(source.bytes, result.bytes))
                cycles += kernel.cycles
                used.add(identity)
        return Cost(cycles, len(used), ram)

    def _estimate(self, layer: Layer) -> _Kernel:
        isa = self._isa
        if isinstance(layer.operator, TransposeConv):
            return _Kernel(layer_cycles(layer, isa, None))
        tiling = tilings_for(layer, isa, self._prefer)[0]
        cycles = layer_cycles(layer, isa, tiling)
        if not tiling.band:
            return _Kernel(cycles)
        micro = micro_kernel(layer, isa, tiling)
        return _Kernel(cycles, micro.scratch_bytes, isa.saves_ram and works_in_place(layer, micro))
