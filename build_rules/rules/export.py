"""Declares `export:T`, which writes a target's models as a library for another build system."""

from collections.abc import Iterator, Sequence

from build_rules.engine.step import Group, Node, Step
from build_rules.project.backends import BACKENDS
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target
from build_rules.rules.flash import self_test_task
from build_rules.tools.programs import Package

_DOC = "Write a target's models as a library for CMake, ESP-IDF, Zephyr, Arduino and PlatformIO"
_PORTABLE = 'for plain C, export a target with board = "esp32c3"'


def library_name(target: Target) -> str:
    """Name the library after its first model, whose name is already unique within a program."""
    return f"{target.models[0].prefix}_model"


def export_nodes(targets: Sequence[Target | LinuxTarget]) -> Iterator[Node]:
    """Declare `export:T`, or a task that says why T has none. A bare `export` covers the targets that have one."""
    members = []
    for target in targets:
        name = f"export:{target.name}"
        if isinstance(target, Target) and BACKENDS[target.backend].exportable:
            members.append(name)
            yield _export(target)
        else:
            yield Group(name, doc=_DOC, refusal=_refusal(target))
    yield Group("export", members, _DOC, refusal="" if members else f"no target has an export\n  fix: {_PORTABLE}")


def _refusal(target: Target | LinuxTarget) -> str:
    if isinstance(target, LinuxTarget):
        what = "a Linux target has no export"
        fixes = [f"to link your program with its models, set `app` in {target.file}"]
    else:
        what = f"the code for {target.board_name} drives its accelerator, so it is no portable library"
        sdks = () if target.sdk else target.board.sdk_choices[:1]
        fixes = [f'set sdk = "{sdk}" in {target.file}' for sdk in sdks]
    return f"{what}\n  fix: {'; or, '.join([*fixes, _PORTABLE])}"


def _export(target: Target) -> Step:
    return Step(
        name=f"export:{target.name}",
        doc=_DOC,
        action="build_rules.deliver.export.library:export",
        inputs={
            "codegen": target.output("codegen"),
            "selftests": {model.prefix: model.selftest for model in target.models},
        },
        outputs={"folder": f"{target.output('export')}/"},
        options={
            "name": library_name(target),
            "chip": target.board.chip.name,
            "model_flags": target.board.model_flags,
            "arena_section": target.memory.arena_section,
            "octal_psram": target.memory.octal_psram,
            "shown_as": target.output("export").as_posix(),
        },
        tools=[Package("jinja2")],
        wants=[self_test_task(target)],
    )
