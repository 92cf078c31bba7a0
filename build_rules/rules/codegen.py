"""What the backends' rules in `rules/backends/` share: the `Rule` record, and the step `codegen:T`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from build_rules.base import dotted
from build_rules.engine.step import Node, Step
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.project.backends import BACKENDS
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Model
from build_rules.project.target import Target
from build_rules.rules.model import reference_steps
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Package, Program

COMPILER = [Package(name) for name in ("apache-tvm", "apache-tvm-ffi", "numpy", "onnx", "tflite", "jinja2")]


class Rule(Struct, frozen=True):
    """The steps that a backend adds to the graph, and what they need."""

    # Takes a target of a kind that the backend runs on. Gives `codegen:T`, and any steps before it.
    steps: Callable[[Any], Iterable[Node]]
    # The steps of a model in a format that only this backend opens. They do not depend on a target.
    source_steps: Callable[[Model], Iterable[Step]] = lambda model: ()
    # The steps that work out what a target's model should answer. It also takes the `codegen` tasks that use the model.
    reference_steps: Callable[[Any, Sequence[str]], Iterable[Step]] = reference_steps
    # On Linux: every library that `needs.json` may name.
    libraries: Callable[[LinuxTarget], Sequence[Runtime | Kit]] = lambda target: ()
    # On Linux, if the code needs a driver that QEMU lacks: the programs that stand in for it on this machine. `verify`
    # and `infer` then compile the generated folder for this machine, so the folder must hold no `.o` file.
    stand_in: Sequence[Program] = ()


def rule_of(backend: str) -> Rule:
    rule: Rule = dotted.load(BACKENDS[backend].rule)
    return rule


def codegen_step(
    target: Target | LinuxTarget,
    package: str,
    inputs: Mapping[str, Path | Mapping[str, Path]],
    tools: Sequence[Tool],
    **options: object,
) -> Step:
    """Declare `codegen:T`, whose action is `generate` in `backends/PACKAGE/codegen.py`.

    It writes `build/T/codegen/`, with `P.h` and `P.json` for each model, where P is the model's C prefix. For Linux,
    each `.c`, `.cc` and `.S` file there is compiled, each `.o` file is linked, and `models/` goes into the bundle. A
    `needs.json` may list libraries: see platforms/linux/needs.py.
    """
    return Step(
        name=f"codegen:{target.name}",
        doc="Generate the code for a target's models",
        action=f"build_rules.backends.{package}.codegen:generate",
        inputs=inputs,
        outputs={"folder": f"{target.output('codegen')}/"},
        options={"preprocessing": {model.name: model.processing for model in target.models}, **options},
        tools=tools,
    )


def generating_task(target: Target | LinuxTarget) -> str:
    """The first step that compiles a target's models. It is the one that takes a tuning log's schedules."""
    return f"_draft:{target.name}" if isinstance(target, Target) and target.is_fitted else f"codegen:{target.name}"


def model_files(target: Target | LinuxTarget, *, unrolled: bool = False) -> dict[str, dict[str, Path]]:
    """The inputs that most backends take: each model at the target's precision, and at its own.

    `unrolled` is for a backend whose float kernels take no loops. A model that the build quantises keeps its loops.
    """
    return {
        "models": {
            model.name: model.unrolled if unrolled and model.deployed == model.exported else model.deployed
            for model in target.models
        },
        "sources": {model.name: model.exported for model in target.models},
    }
