"""Declares the steps that fit a microcontroller's models into the RAM that the rest of its firmware leaves.

Only the linker knows that room, and it needs the models' code first. So the code is made in these steps:

    _draft:T       generates the fastest code within any `max_arena`, which `_compile:T:...` compiles
    _room:T        links that with the app, and measures the room if the arenas overflow it
    _plan:T        chooses plans for that room, and passes on only what they use, which seldom changes with the app
    _refit:T       generates the code of those plans
    codegen:T      publishes that code, or the draft if it fits
    _recompile:T:  compiles what differs from the draft, and copies the rest: see rules/firmware.py
"""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from build_rules.backends.tvm.settings import Choices, Compiler
from build_rules.engine.step import Input, Step
from build_rules.platforms import catalog
from build_rules.platforms.toolchain.link_plan import LinkPlan
from build_rules.project.firmware import shipped_boards
from build_rules.project.sdks import SDKS
from build_rules.project.target import Target
from build_rules.rules.codegen import COMPILER, generating_task
from build_rules.rules.firmware import link_inputs, model_headers
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.programs import Package

_ACTIONS = "build_rules.backends.tvm.fit"


def fitting_steps(target: Target, generate: Step) -> Iterator[Step]:
    """`generate` is the step that would be `codegen:T` if the room were known."""
    name, compiler, board = target.name, compiler_of(target), target.board
    draft, measured, room, refitted = (
        target.output(f"draft/{file}") for file in ("code", "free.json", "room.json", "refit")
    )
    drafted = [target.output(f"draft/objects/models/{model.prefix}") for model in target.models]
    apps = ["app"] * (target.app is not None and target.sdk is None) + ["builtin"]
    toolchain = [*catalog.build_tools(board), Package("jinja2"), Package("pyelftools")]
    yield replace(
        generate,
        name=generating_task(target),
        outputs={"folder": f"{draft}/"},
        options={**generate.options, "is_draft": True},
        part_of=generate.name,
    )
    yield Step(
        name=f"_room:{name}",
        action="build_rules.platforms.trial_link:measure",
        inputs={
            **link_inputs(target, "builtin"),
            "objects": [target.output("objects/runtime"), *drafted],
            "apps": [target.output(f"draft/objects/{app}") for app in apps],
        },
        outputs={"room": measured},
        options={
            "plan": LinkPlan(
                board.toolchain, board.flags, target.regions, target.placement, target.memory.heap, target.memory.stack
            ),
            "budget": dict(target.memory.budget),
            "prefixes": [model.prefix for model in target.models],
            "may_have_less_code": target.prefer == "ram",
        },
        tools=toolchain,
        part_of=f"firmware:{name}",
    )
    yield Step(
        name=f"_plan:{name}",
        action=f"{_ACTIONS}:choose",
        inputs={"measured": measured, "models": generate.inputs["models"], "draft": draft},
        outputs={"room": room},
        options={"compiler": compiler},
        tools=generate.tools,
        part_of=generate.name,
    )
    yield Step(
        name=f"_refit:{name}",
        doc="Fit the models into the RAM that the firmware leaves",
        action=f"{_ACTIONS}:refit",
        inputs={**generate.inputs, "room": room, "draft": draft, "drafted": drafted, "headers": model_headers(target)},
        outputs={"folder": f"{refitted}/"},
        options={"preprocessing": generate.options["preprocessing"], "compiler": compiler},
        tools=[*generate.tools, *toolchain],
        part_of=generate.name,
    )
    yield replace(
        generate,
        action=f"{_ACTIONS}:publish",
        inputs={"draft": draft, "refitted": refitted},
        options={"names": [model.name for model in target.models]},
        optional="refitted",
    )


def with_remedies(target: Target, check: Step) -> Step:
    """Give `memory:T` what it needs to plan the models again. With an SDK, the board's compiler may be missing."""
    is_ours = not target.sdk_owns_layout
    objects = [target.output(f"objects/models/{model.prefix}") for model in target.models]
    return replace(
        check,
        action="build_rules.backends.tvm.memory:check_firmware" if is_ours else check.action,
        inputs={
            **check.inputs,
            "models": {model.name: model.deployed for model in target.models},
            "codegen": target.output("codegen"),
            "boards": _boards(),
            **({"headers": model_headers(target), "objects": objects} if is_ours else {}),
        },
        options={**check.options, "compiler": compiler_of(target), "choices": _choices(target)},
        tools=[*check.tools, *COMPILER, *INTERPRETERS, *(catalog.build_tools(target.board) if is_ours else ())],
    )


@functools.cache
def _boards() -> dict[str, Input]:
    return {name: Input(file, at=f"shipped/{name}.toml") for name, file in shipped_boards().items()}


def compiler_of(target: Target) -> Compiler:
    board = target.board
    limit = target.memory.max_arena if target.is_fitted else None
    return Compiler(board.isa, target.prefer, limit, board.toolchain, board.flags, board.model_flags)


def _choices(target: Target) -> Choices:
    board, memory = target.board, target.memory
    return Choices(
        max_arena=None if target.is_fitted else memory.max_arena,
        regions=() if target.sdk_owns_layout else target.placement.arenas,
        usual_regions=board.placement.arenas,
        psram=_to_psram(target),
        psram_bytes=board.chip.psram_bytes,
        board=target.board_name,
        backend=target.backend,
        file=target.file,
    )


def _to_psram(target: Target) -> str:
    sdks = [name for name in ([target.sdk] if target.sdk else target.board.sdk_choices) if SDKS[name].owns_layout]
    if not (target.board.chip.psram and sdks) or (target.sdk and target.memory.arena_section):
        return ""
    section = f'arena_section = "psram" under [memory] in {target.file}'
    if target.sdk:
        return f"set {section}"
    first = "make the app a project of that SDK, " * bool(target.app) + "remove `heap`, " * bool(target.memory.heap)
    if target.memory.arena_section == "psram":
        export = f"use `doit export:{target.name}`, whose arenas are in it"
        return f'{export}; or {first}set sdk = "{sdks[0]}" in {target.file}'
    return f'set sdk = "{sdks[0]}", {first}and {"set " * bool(first)}{section}'
