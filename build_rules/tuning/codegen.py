"""Two actions that run the compiler: one lists the tunable kernels, and one is `codegen:T` for a tuned target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from build_rules.backends.refusals import naming_users_file
from build_rules.base.dotted import load
from build_rules.base.result import Result
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.plan import schedules
from build_rules.project.backends import BACKENDS
from build_rules.project.model import Preprocessing
from build_rules.rules.tune import Space
from build_rules.tuning.kernels import Kernel, counted, review
from build_rules.tuning.log import read_log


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
    recorded, kernels = read_log(log, task), kernels_of(models, space)
    found = review(recorded, kernels, space.board)
    emit = load(emitter)
    result: Result = emit(models=models, preprocessing=preprocessing, schedules=found.schedules, **others)
    used = f"{log.as_posix()} gives the schedules of {len(found.schedules)} of {counted(len(kernels), 'kernel')}"
    warning = "\n  ".join([f"{log.as_posix()} is out of date", *found.complaints, f"fix: run `doit {task}`"])
    return Result(f"{result.summary}\n{used}", (*result.warnings, *[warning] * bool(found.complaints)))


def list_kernels(*, models: dict[str, Path], listing: Path, space: Space) -> None:
    listing.write_bytes(msgspec.json.encode(kernels_of(models, space)))


def kernels_of(models: Mapping[str, Path], space: Space) -> list[Kernel]:
    kernels: dict[str, Kernel] = {}
    for name, path in models.items():
        for each in tunables_of(path, space):
            known = kernels.get(each.key, Kernel(each.key, (), each.macs, each.candidates))
            # Two models may share a key but not all its candidates, for example when only one has zero points.
            common = tuple(candidate for candidate in known.candidates[1:] if candidate in each.candidates)
            users = (*known.models, *[name] * len(each.layers))
            kernels[each.key] = replace(known, models=users, candidates=(known.candidates[0], *common))
    return list(kernels.values())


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
