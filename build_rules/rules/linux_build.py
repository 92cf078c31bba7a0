"""Compiles, links, checks and bundles the generated code of a Linux target."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.engine.step import Source, Step
from build_rules.platforms.linux.board_root import BoardRoot
from build_rules.platforms.linux.decoders import Libpng, decoders
from build_rules.platforms.linux.manifest import APP, BUILTIN
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.project.linux import Emulator, LinuxTarget, Platform
from build_rules.rules.firmware import shipped_input
from build_rules.rules.sources import INTERPRETERS, neighbours
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Package
from build_rules.tools.zig import ZIG

_ELF_READER = Package("pyelftools")


class Build(Struct, frozen=True):
    """One bundle of a target: the one for the board, or a stand-in that `verify` runs on this machine."""

    target: LinuxTarget
    libraries: Sequence[Runtime | Kit]  # Those that the backend's code needs.
    platform: Platform
    emulator: Emulator | None
    ships: bool = True

    def task(self, stage: str) -> str:
        name = f"{stage}:{self.target.name}"
        return name if self.ships else f"_{name.lstrip('_')}:stand-in"

    def output(self, name: str) -> Path:
        return self.target.output(name if self.ships else f"stand-in/{name}")

    @property
    def has_app(self) -> bool:
        return self.ships and self.target.app is not None

    @property
    def runtimes(self) -> list[Runtime]:
        return [*(each for each in self.libraries if isinstance(each, Runtime)), *decoders(self.platform.arch)]

    @property
    def kits(self) -> list[Kit]:
        return [each for each in self.libraries if isinstance(each, Kit)]

    @property
    def root(self) -> list[BoardRoot]:
        """The target's sysroot as a list of tools, which is empty if it has none."""
        named = self.target.sysroot
        if named is None or not self.ships:
            return []
        return [BoardRoot(str(named.path), self.platform.arch, named.origin, self.target.libraries)]

    @property
    def programs(self) -> dict[str, Path]:
        """Each ELF file, by its path in the bundle. The built-in program is always there, to test the models."""
        if self.has_app:
            return {APP: self.output("firmware.elf"), BUILTIN: self.output("harness/firmware.elf")}
        return {BUILTIN: self.output("firmware.elf")}

    def objects(self, *programs: str) -> list[Path]:
        """Return the folders of objects that these programs are linked from."""
        parts = ["runtime", "models", *["builtin", "table"] * (BUILTIN in programs), *["app"] * (APP in programs)]
        return [self.output("objects") / part for part in parts]


def build_steps(build: Build) -> Iterator[Step]:
    yield from _compile_steps(build)
    for program, elf in build.programs.items():
        yield _link(build, program, elf)
    target = build.target
    linked: dict[str, dict[str, Path] | list[Path]]
    linked = {"programs": build.programs, "objects": build.objects(*build.programs)}
    options = {"platform": build.platform, "runtimes": build.runtimes}
    if build.ships:
        yield Step(
            name=build.task("memory"),
            doc="Check that the board can load each file of the bundle",
            action="build_rules.platforms.linux.check:check_bundle",
            inputs=linked,
            outputs={"report": build.output("memory.json")},
            options={**options, "kits": build.kits, "file": target.file},
            tools=[*build.runtimes, *build.kits, *build.root, _ELF_READER],
        )
    yield Step(
        name=build.task("image"),
        doc="Pack a target's program, models and libraries into a bundle",
        action="build_rules.platforms.linux.bundle:make_bundle",
        inputs={
            **linked,
            "codegen": target.output("codegen"),
            "data": build.output("objects") / "data",
            **({"check": build.output("memory.json")} if build.ships else {}),
        },
        outputs={"bundle": f"{build.output('bundle')}/"},
        options={
            **options,
            "board": target.board_name,
            "backend": target.backend,
            "emulator": build.emulator,
            "models": [model.name for model in target.models],
        },
        tools=[*build.runtimes, *build.root, _ELF_READER],
    )


def _compile_steps(build: Build) -> Iterator[Step]:
    target, codegen = build.target, build.target.output("codegen")
    runtime, builtin = shipped_input("linux/runtime"), shipped_input("linux/builtin")
    headers = [codegen / f"{model.prefix}.h" for model in target.models]
    with_headers = [each for each in build.libraries if isinstance(each, Runtime) and each.headers]
    yield _compile(
        build,
        "models",
        "models",
        {"codegen": codegen, "runtime": runtime},
        {"runtimes": with_headers, "kits": build.kits},
        [*with_headers, *build.kits],
    )
    yield _compile(build, "runtime", "own", {"folder": runtime, "runtime": runtime})
    pictures: list[Tool] = [*decoders(build.platform.arch), Libpng(build.platform.arch)]
    yield _compile(build, "builtin", "builtin", {"folder": builtin, "runtime": runtime}, tools=pictures)
    table = _compile(
        build,
        "table",
        "table",
        {
            "builtin": builtin,
            "headers": headers,
            "descriptions": [codegen / f"{model.prefix}.json" for model in target.models],
            "selftests": [model.selftest for model in target.models],
            "exported": [model.exported for model in target.models],
        },
        {"preprocessing": [model.preprocessing for model in target.models]},
        [*INTERPRETERS, Package("jinja2")],
    )
    yield replace(table, outputs={**table.outputs, "data": f"{build.output('objects') / 'data'}/"})
    if build.ships and target.app is not None:
        app, *include = neighbours([target.app, *target.include])
        step = _compile(build, "app", "app", {"app": app, "include": include, "runtime": runtime, "headers": headers})
        yield replace(step, tools=[ZIG, _ELF_READER, *(replace(root, with_headers=True) for root in build.root)])


def _compile(
    build: Build,
    part: str,
    kind: str,
    inputs: Mapping[str, Source | Sequence[Source]],
    options: Mapping[str, object] = {},
    tools: Sequence[Tool] = (),
) -> Step:
    return Step(
        name=f"{build.task('_compile')}:{part}",
        action=f"build_rules.platforms.linux.compile:compile_{kind}",
        inputs=inputs,
        outputs={"objects": f"{build.output('objects') / part}/"},
        options={"platform": build.platform, **options},
        tools=[ZIG, *build.root, *tools],
    )


def _link(build: Build, program: str, elf: Path) -> Step:
    is_harness = build.has_app and program == BUILTIN
    return Step(
        name=f"_{build.task('firmware')}:harness" if is_harness else build.task("firmware"),
        doc="Compile and link a target's firmware",
        action="build_rules.platforms.linux.link:link",
        inputs={"objects": build.objects(program)},
        outputs={"elf": elf, "map_file": elf.with_suffix(".map")},
        options={
            "platform": build.platform,
            "runtimes": build.runtimes,
            "kits": build.kits,
            "libraries": build.target.libraries if program == APP else (),
        },
        tools=[ZIG, *build.runtimes, *build.kits, *build.root, _ELF_READER],
    )
