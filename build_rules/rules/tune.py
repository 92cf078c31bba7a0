"""The `tune` task, and the use of a tuning log by `codegen:T`. Both work alike on every kind of board."""

import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.engine.step import Command, Flag, Group, Node, Step
from build_rules.project.backends import BACKENDS
from build_rules.project.linux import LinuxTarget
from build_rules.project.schema import Preference
from build_rules.project.target import Target
from build_rules.rules import flash, linux_run
from build_rules.rules.codegen import generating_task

TUNE_DOC = "Measure the schedules of a target's kernels, and keep the fastest"
_TRIALS = Flag("trials", "how many schedules to try for each kernel, beside its default (default: all)")


class Space(Struct, frozen=True):
    """The search space: the settings that, with a model's shapes, decide which schedules its kernels can have."""

    board: str
    backend: str
    isa: str
    cpu: str = ""  # Only a Linux board has one.
    prefer: Preference = "speed"


def log_of(target: Target | LinuxTarget) -> Path:
    return Path(target.file).with_suffix(".tuning.json")


def space_of(target: Target | LinuxTarget) -> Space:
    if isinstance(target, LinuxTarget):
        return Space(target.board_name, target.backend, target.platform.arch, target.platform.cpu)
    return Space(target.board_name, target.backend, target.board.isa, prefer=target.prefer)


def with_tuning(target: Target | LinuxTarget, nodes: Iterable[Node], generated: Container[Path]) -> Iterator[Node]:
    """Yield the target's nodes, and then `tune:T`. If the target has a tuning log, `codegen:T` gets it as an input."""
    name, space, log = f"tune:{target.name}", space_of(target), log_of(target)
    if not BACKENDS[target.backend].tunable:
        yield from nodes
        refusal = f'there is nothing to tune: backend "{space.backend}" chooses its own kernels, and only TVM\'s'
        yield Group(name, doc=TUNE_DOC, refusal=f"{refusal} have schedules to search")
        return
    has_log = log in generated or os.path.lexists(log)  # If it is a broken link, `codegen:T` says so.
    for node in nodes:
        if has_log and node.name == generating_task(target) and isinstance(node, Step):
            node = replace(
                node,
                action="build_rules.tuning.codegen:generate",
                inputs={**node.inputs, "log": log},
                options={**node.options, "emitter": node.action, "space": space, "task": name},
            )
        yield node
    # It does not need `codegen:T`, so it still runs when the log is damaged, and can replace it.
    needs = [f"_{kind}:{model.name}{model.variant}" for model in target.models for kind in ("selftest", "expected")]
    if isinstance(target, LinuxTarget):  # Its trials are compiled from the same files as `codegen:T`.
        needs += [f"_unrolled:{model.name}" for model in target.models if model.unrolled != model.exported]
    yield Command(
        name=name,
        doc=TUNE_DOC,
        action="build_rules.tuning.command:tune",
        needs=needs,
        options={"target": target},
        flags=[linux_run.PORT if isinstance(target, LinuxTarget) else flash.PORT, _TRIALS],
        sees_run=True,
    )
