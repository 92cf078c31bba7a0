"""The models as a library for another build."""

from collections.abc import Iterator

from build_rules.engine.step import Group, Node, Step
from build_rules.project.model import Target
from build_rules.tools.programs import Package

_DOC = "Write a target's models as a library for CMake, ESP-IDF, Zephyr, Arduino and PlatformIO"


def library_name(target: Target) -> str:
    """After the first model, so that no two libraries that can share a program share a name."""
    return f"{target.models[0].prefix}_model"


def export_steps(target: Target) -> Iterator[Node]:
    """Offer `export:T`."""
    if target.board.backend != "tvm":
        advice = "".join(f'\n  fix: set sdk = "{sdk}" in {target.file}' for sdk in target.board.sdk_choices[:1])
        refusal = f"the code for {target.board_name} drives its accelerator, so it is no portable library{advice}"
        yield Group(f"export:{target.name}", doc=_DOC, refusal=refusal)
        return
    yield Step(
        name=f"export:{target.name}",
        doc=_DOC,
        action="build_rules.export.library:export",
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
            "shown_as": target.output("export").as_posix(),
        },
        tools=[Package("jinja2")],
    )
