"""What every operator's definition returns."""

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
    """A function that a kernel calls, and that the emitter writes from c/templates/micro/."""

    name: str
    template: str
    values: Mapping[str, object]
    writes: tuple[int, ...]  # The positions of the pointers that it writes through.

    @classmethod
    def of(cls, template: str, values: Mapping[str, object], writes: tuple[int, ...]) -> "CFunction":
        """It is named after its values, so that all the kernels that need it share one copy."""
        digest = hashlib.sha256(repr(sorted(values.items())).encode()).hexdigest()
        return cls(f"{template.rpartition('/')[2]}_{digest[:10]}", template, values, writes)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A scheduled PrimFunc of a layer's inputs, then `tables`, then its outputs, then its `workspace`.

    Only addresses are passed, so the function may view a tensor in any shape that has the same bytes.
    """

    name: str
    function: Any
    tables: tuple[Array, ...] = ()
    workspace: tuple[int, ...] = ()  # The bytes of each buffer of scratch space.
    c_functions: tuple[CFunction, ...] = ()
    overwrites: tuple[int, ...] = ()  # The inputs at whose address the output may start, if nothing else needs them.
