"""Two actions that run the compiler: one lists the tunable kernels, and one is `codegen:T` for a tuned target."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from build_rules.backends.refusals import naming_users_file
from build_rules.base.dotted import load
from build_rules.base.result import Result
from build_rules.base.text import counted
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Layer
from build_rules.compiler.isa import isa_named
from build_rules.compiler.kernels.cycles import layer_cycles
from build_rules.compiler.plan import schedules
from build_rules.project.backends import BACKENDS
from build_rules.project.model import Preprocessing
from build_rules.rules.tune import Space
from build_rules.tuning.kernels import Kernel, review, schedules_in
from build_rules.tuning.log import Schedule, read_log

# A measured schedule outweighs a new default, unless the estimate finds it slower by more than this factor.
_ERROR_OF_THE_ESTIMATE = 1.15


def generate(
    *,
    log: Path,
    space: Space,
    task: str,
    emitter: str,
    models: dict[str, Path],
    preprocessing: Mapping[str, Preprocessing],
    **others: Any,
) -> Result:
    """Call the backend's action, `emitter`, with the log's valid schedules. `task` is the task that writes the log."""
    recorded = read_log(log, task)
    kernels = kernels_of(models, space, schedules_in(recorded))
    found = review(recorded, kernels, space.board)
    emit = load(emitter)
    result: Result = emit(models=models, preprocessing=preprocessing, schedules=found.schedules, **others)
    used = f"{log.as_posix()} gives the schedules of {len(found.schedules)} of {counted(len(kernels), 'kernel')}"
    warning = "\n  ".join([f"{log.as_posix()} is out of date", *found.complaints, f"fix: run `doit {task}`"])
    return Result(f"{result.summary}\n{used}", (*result.warnings, *[warning] * bool(found.complaints)))


def list_kernels(*, models: dict[str, Path], listing: Path, space: Space, logged: Mapping[str, Schedule]) -> None:
    listing.write_bytes(msgspec.json.encode(kernels_of(models, space, logged)))


def kernels_of(models: Mapping[str, Path], space: Space, logged: Mapping[str, Schedule]) -> list[Kernel]:
    """A schedule in `logged` that still suits its kernel on a microcontroller is among that kernel's candidates."""
    kernels: dict[str, Kernel] = {}
    layers: dict[str, list[Layer]] = {}
    for name, path in models.items():
        for each in tunables_of(path, space):
            known = kernels.get(each.key, Kernel(each.key, (), each.macs, each.candidates))
            # Two models may share a key but not all its candidates, for example when only one has zero points.
            common = tuple(candidate for candidate in known.candidates[1:] if candidate in each.candidates)
            users = (*known.models, *[name] * len(each.layers))
            kernels[each.key] = replace(known, models=users, candidates=(known.candidates[0], *common))
            layers.setdefault(each.key, []).extend(each.layers)
    for key, kernel in kernels.items():
        found = schedules.nearest_key(key, logged)
        if not space.cpu and found and _suits(logged[found], layers[key], space):
            candidates = (*kernel.candidates, *[logged[found]] * (logged[found] not in kernel.candidates))
            kernels[key] = replace(kernel, candidates=candidates, logged_holds=True, former_key=found * (found != key))
    return list(kernels.values())


def _suits(schedule: Schedule, layers: Sequence[Layer], space: Space) -> bool:
    """Whether any of the layers can run this way, and the estimate has nothing against it."""
    isa = isa_named(space.isa)

    def cycles(chosen: Mapping[str, Schedule]) -> float:
        return sum(layer_cycles(layer, isa, schedules.chosen(layer, isa, space.prefer, chosen)) for layer in layers)

    is_legal = any(schedules.is_legal(layer, isa, space.prefer, schedule) for layer in layers)
    return is_legal and cycles({schedules.key_of(layers[0]): schedule}) <= _ERROR_OF_THE_ESTIMATE * cycles({})


def tunables_of(path: Path, space: Space) -> list[schedules.Tunable]:
    with naming_users_file(path, None):
        graph = load_graph(path)
    if space.cpu:
        # Only a Linux target needs these modules.
        from build_rules.backends.tvm.parallel import machine, plan, tuning

        if not plan.needs_c_kernels(graph):
            on_gpu = BACKENDS[space.backend].on_gpu
            target = machine.MALI if on_gpu else machine.cpu_machine(machine.llvm_target(space.isa, space.cpu))
            return tuning.tunables(graph, target)
    return schedules.tunables(graph, space.isa, space.prefer)
