"""The records that describe a built kernel."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from build_rules.compiler.graph import Array

# TVM ships no usable types. These names say which of its objects is meant.
Expr = Any
Tensor = Any
Schedule = Any


@dataclass(frozen=True, eq=False)
class CFunction:
    """A C function that a kernel calls, such as a micro-kernel. Its Jinja template gets `values` as `m`."""

    name: str
    template: str  # The path without ".c.j2", within micro_kernels/ or c/templates/.
    values: Mapping[str, object]
    writes: tuple[int, ...]  # The indices of the pointer arguments that it writes through.

    @classmethod
    def of(cls, template: str, values: Mapping[str, object], writes: tuple[int, ...]) -> "CFunction":
        """The name includes a hash of `values`, so that kernels which need the same function share one copy."""
        digest = hashlib.sha256(repr(sorted(values.items())).encode()).hexdigest()
        return cls(f"{template.rpartition('/')[2]}_{digest[:10]}", template, values, writes)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A scheduled PrimFunc. Its parameters are the layer's inputs, `tables`, the outputs, and `workspace`.

    Only addresses are passed, so the function may view a tensor in any shape that has the same bytes.
    """

    name: str
    function: Any
    tables: tuple[Array, ...] = ()
    workspace: tuple[int, ...] = ()  # The bytes of each buffer of scratch space.
    c_functions: tuple[CFunction, ...] = ()
    overwrites: tuple[int, ...] = ()  # The inputs that the output may overwrite, if no later layer reads them.
