"""Build and lower kernels, each of them once."""

from dataclasses import dataclass, replace

import tvm_ffi

from build_rules.compiler.graph import Layer
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.lower import Routine, buffer_bytes, lower
from build_rules.compiler.kernels.table import kernel_for
from build_rules.compiler.kernels.tiling import Tiling


@dataclass(frozen=True, eq=False)
class Built:
    layer: Layer
    kernel: Kernel
    routine: Routine  # Layers that differ only in their tables share one. Its name is not unique yet.

    @property
    def scratch(self) -> tuple[int, ...]:
        """The bytes of each buffer of scratch space, in the order of the routine's last parameters."""
        return (*self.kernel.workspace, *map(buffer_bytes, self.routine.scratch))


class Builder:
    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self._built: dict[tuple[Layer, Tiling | None, bool], Built] = {}
        self._routines: dict[object, Routine] = {}

    def build(self, layer: Layer, tiling: Tiling | None, *, may_overwrite: bool = False) -> Built:
        key = layer, tiling, may_overwrite
        if key not in self._built:
            kernel = kernel_for(layer, self.isa, tiling)
            kernel = kernel if may_overwrite else replace(kernel, overwrites=())
            self._built[key] = Built(layer, kernel, self._lowered(kernel, len(layer.inputs) + len(kernel.tables)))
        return self._built[key]

    def _lowered(self, kernel: Kernel, output: int) -> Routine:
        """`output` is the index of the kernel's output among its parameters."""
        shared = frozenset((*kernel.overwrites, output) if kernel.overwrites else ())
        identity = tvm_ffi.StructuralKey(kernel.function), shared
        if identity not in self._routines:
            routine = lower(kernel.name, kernel.function)
            self._routines[identity] = replace(routine, c_functions=kernel.c_functions, shared=shared)
        return self._routines[identity]
