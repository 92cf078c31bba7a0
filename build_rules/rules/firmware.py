"""Declares the steps that compile the generated C and the app, and link them into firmware."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from build_rules.engine.step import Input, Node, Source, Step
from build_rules.platforms import catalog
from build_rules.project.firmware import firmware_folder
from build_rules.project.target import Target
from build_rules.rules.sources import neighbours
from build_rules.tools.programs import Package

_Inputs = Mapping[str, Source | Sequence[Source]]


def firmware_steps(target: Target) -> Iterator[Node]:
    """A target with its own app or an SDK also gets a harness: the built-in app, linked with the same models."""
    codegen, name = target.output("codegen"), target.name
    runtime = shipped_input("runtime")
    headers = [codegen / f"{model.prefix}.h" for model in target.models]

    for model in target.models:
        files: list[Source] = [codegen / f"{model.prefix}{end}" for end in (".h", ".c", "_weights.S", "_weights.bin")]
        files += model_headers(target)
        yield from _from_generated(
            target, f"models/{model.prefix}", "model", {"files": files}, model_flags=target.board.model_flags
        )
    yield _compile(
        target,
        "runtime",
        "runtime",
        {
            "runtime": runtime,
            "board": _board_file(target, ""),
            "shared": [shipped_input(f"shared/{folder}") for folder in target.board.shared],
        },
        uart=target.board.uart,
        cpu_mhz=target.cpu_mhz,
        baud=target.baud,
        flash=(target.speed.flash_mode, target.speed.flash_mhz) if target.sets_up_flash else None,
        file=target.file,
    )
    builtin: dict[str, Source | list[Path]] = {
        "app": shipped_input("apps/builtin"),
        "runtime": runtime,
        "headers": headers,
        "descriptions": [codegen / f"{model.prefix}.json" for model in target.models],
        "selftests": [model.selftest for model in target.models],
    }
    yield from _from_generated(target, "builtin", "builtin_app", builtin)

    shipped_app = "builtin" if target.app is None else "app"
    if target.sdk is None:
        yield _link(target, f"firmware:{name}", target.output("."), shipped_app, target.memory.heap)
    if target.sdk is None and target.app is not None:
        app, *include = neighbours([target.app, *target.include])
        inputs: _Inputs = {"app": app, "include": include, "runtime": runtime, "headers": headers}
        yield from _from_generated(target, "app", "app", inputs)
    if target.needs_harness:
        harness = _link(target, f"_firmware:{name}:harness", target.output("harness"), "builtin", heap=0)
        if _ram_for_weights(target):
            shipped = {"shipped": target.output("firmware.elf")}
            harness = replace(harness, inputs={**harness.inputs, **shipped}, optional="shipped")
        yield harness


def model_headers(target: Target) -> list[Input]:
    """The board's own files that a model's code may include."""
    return [_board_file(target, header) for header in target.board.model_headers]


def shipped_input(name: str) -> Input:
    """A folder of `firmware/`. Source paths end up in the ELF file, so a step always sees it at the same path."""
    return Input(firmware_folder(name), at=f"firmware/{name}")


def _board_file(target: Target, name: str) -> Input:
    return Input(target.board_folder / name, at=Path("firmware", "boards", target.board_name, name).as_posix())


def _from_generated(target: Target, part: str, kind: str, inputs: _Inputs, **options: object) -> Iterator[Step]:
    """Compile a part that reads generated files. If the target has a draft, that comes first: see rules/fit.py."""
    step = _compile(target, part, kind, inputs, **options)
    if not target.is_fitted:
        yield step
        return
    final, drafted = target.output("codegen"), target.output(f"draft/objects/{part}")
    lists = {role: each for role, each in inputs.items() if isinstance(each, list)}
    generated = [path for each in lists.values() for path in each if isinstance(path, Path) and path.parent == final]
    drafts = {path: target.output(f"draft/code/{path.name}") for path in generated}
    # A draft is compiled under the final file's path, which ends up in the objects.
    staged = {
        role: [Input(drafts[path], at=path.as_posix()) if path in drafts else path for path in each]
        for role, each in lists.items()
    }
    yield replace(step, inputs={**inputs, **staged}, outputs={"objects": f"{drafted}/"})
    yield replace(
        step,
        name=step.name.replace("_compile", "_recompile", 1),
        action="build_rules.platforms.toolchain.compile:compile_again",
        inputs={**inputs, "drafts": list(drafts.values()), "finals": generated, "drafted": drafted},
        options={**step.options, "compiler": step.action},
        part_of=f"firmware:{target.name}",
    )


def _compile(target: Target, part: str, kind: str, inputs: _Inputs, **options: object) -> Step:
    return Step(
        name=f"_compile:{target.name}:{part.replace('models/', 'model:')}",
        action=f"build_rules.platforms.toolchain.compile:compile_{kind}",
        inputs=inputs,
        outputs={"objects": f"{target.output('objects') / part}/"},
        options={"toolchain": target.board.toolchain, "flags": target.board.flags, **options},
        tools=[*catalog.build_tools(target.board), Package("jinja2")],
    )


def link_inputs(target: Target, app: str) -> dict[str, Input | list[Path]]:
    parts = ["runtime", *(f"models/{model.prefix}" for model in target.models), app]
    return {
        "objects": [target.output("objects") / part for part in parts],
        "runtime": shipped_input("runtime"),
        "template": _board_file(target, "firmware.ld.j2"),
    }


def _ram_for_weights(target: Target) -> int:
    """How far weights may fill their RAM. An SDK leaves them in flash, and so its harness does too."""
    regions = (each for each in target.regions if each.name == target.placement.fast_weights and target.sdk is None)
    return next((min(each.length, target.memory.budget.get(each.name, each.length)) for each in regions), 0)


def _link(target: Target, name: str, folder: Path, app: str, heap: int) -> Step:
    board = target.board
    remark = f", CPU at {target.cpu_mhz} MHz"
    if target.cpu_mhz_is_default and target.cpu_mhz < max(board.cpu_mhz):
        remark += f" (the default; for more speed set cpu_mhz = {max(board.cpu_mhz)} in {target.file})"
    return Step(
        name=name,
        doc="Compile and link a target's firmware",
        action="build_rules.platforms.toolchain.link:link",
        inputs=link_inputs(target, app),
        outputs={
            "elf": folder / "firmware.elf",
            "map_file": folder / "firmware.map",
            "script": folder / "link" / "firmware.ld",
        },
        options={
            "toolchain": board.toolchain,
            "flags": board.flags,
            "regions": target.regions,
            "placement": target.placement,
            "heap": heap,
            "stack": target.memory.stack,
            "remark": remark,
            "ram_for_weights": _ram_for_weights(target),
        },
        tools=[*catalog.build_tools(board), Package("jinja2"), Package("pyelftools")],
    )
