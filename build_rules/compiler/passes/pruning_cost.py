"""What a graph costs with one choice of channels, so that dead_filters.py can take the best."""

from dataclasses import dataclass
from itertools import accumulate

from build_rules.compiler.graph import Conv, Dense, Graph, Layer, TransposeConv, owners
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.bands import overwriting_order
from build_rules.compiler.kernels.banded.cost import banded_cycles
from build_rules.compiler.kernels.conv import micro_kernel
from build_rules.compiler.kernels.table import tilings_for
from build_rules.project.schema import Preference

_CYCLES_FOR_A_PRODUCT = 4  # Without a micro-kernel.
_CYCLES_FOR_AN_OUTPUT = 20


@dataclass(frozen=True)
class Cost:
    cycles: float  # An estimate, for the layers that have filters.
    kernels: int  # How many of those differ, and so need code of their own.
    ram: list[int]  # For each layer, the bytes in use while it runs. 0 if it has no filters.


@dataclass(frozen=True)
class _Kernel:
    cycles: float
    scratch: int = 0
    overwrites: bool = False


class Costs:
    """Each kernel is estimated once, for all the graphs that have it."""

    def __init__(self, isa: Isa, prefer: Preference) -> None:
        self._isa, self._prefer = isa, prefer
        self._kernels: dict[object, _Kernel] = {}

    def of(self, graph: Graph) -> Cost:
        owner = owners(graph)
        made = {value: at for at, layer in enumerate(graph.layers) for value in layer.outputs}
        last = {owner.get(x, x): at for at, layer in enumerate(graph.layers) for x in (*layer.inputs, *layer.outputs)}
        last |= {owner.get(value, value): len(graph.layers) for value in graph.outputs}
        change = [0] * (len(graph.layers) + 2)
        for value, at in last.items():
            if value.data is None:
                change[made.get(value, 0)] += value.bytes
                change[at + 1] -= value.bytes

        cycles, used, ram = 0.0, set(), [0] * len(graph.layers)
        for at, (layer, live) in enumerate(zip(graph.layers, accumulate(change), strict=False)):
            if isinstance(operator := layer.operator, Conv | Dense | TransposeConv):
                (source,), (result,) = layer.inputs, layer.outputs
                sizes = type(operator), str(source), str(result), operator.filters.weights.shape
                identity = sizes if isinstance(operator, Dense) else (*sizes, operator.window)
                if identity not in self._kernels:
                    self._kernels[identity] = self._estimate(operator, layer)
                kernel = self._kernels[identity]
                shares = kernel.overwrites and last[owner.get(source, source)] == at
                ram[at] = live + kernel.scratch - shares * min(source.bytes, result.bytes)
                cycles += kernel.cycles
                used.add(identity)
        return Cost(cycles, len(used), ram)

    def _estimate(self, operator: Conv | Dense | TransposeConv, layer: Layer) -> _Kernel:
        weights, isa = operator.filters.weights, self._isa
        if not isinstance(operator, TransposeConv) and (tiling := tilings_for(layer, isa, self._prefer)[0]).band:
            micro = micro_kernel(layer, isa, tiling)
            growth = layer.outputs[0].element_bytes / layer.inputs[0].element_bytes
            overwrites = isa.saves_ram and bool(overwriting_order(micro.geometry, tiling.band, growth))
            cycles = micro.geometry.batch * banded_cycles(micro, weights.nbytes, isa)
            cycles += isa.costs.flash_byte_cycles * weights.nbytes * (weights.nbytes <= isa.cached_bytes)
            return _Kernel(cycles, micro.scratch_bytes, overwrites)
        return _Kernel(layer.outputs[0].elements * (_CYCLES_FOR_A_PRODUCT * weights[0].size + _CYCLES_FOR_AN_OUTPUT))
