"""What a backend tells the rules for Linux boards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from build_rules.engine.step import Node
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.project.linux import LinuxTarget
from build_rules.tools.programs import Program


@dataclass(frozen=True)
class Backend:
    """`steps` yields `codegen:T`, and any steps before it.

    Of the folder `build/T/codegen/`, each `.c`, `.cc` and `.S` is compiled, each `.o` is linked, and `models/` goes
    into the bundle. It has `P.h` and `P.json` for each model, and may have a `needs.json`: see `linux.needs`.
    """

    steps: Callable[[LinuxTarget], Iterator[Node]]
    libraries: Callable[[LinuxTarget], Sequence[Runtime | Kit]] = lambda target: ()  # All that `needs.json` may name.
    # For code that needs a driver which QEMU lacks: what this machine needs to stand in for that driver. `verify` and
    # `infer` then compile the same folder for this machine, so it must hold no `.o`.
    stand_in: Sequence[Program] = ()
