"""Running a Linux target's bundle: `flash`, `monitor`, `verify` and `infer`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from build_rules.engine.step import Command, Flag
from build_rules.platforms import catalog
from build_rules.project.linux import Emulator, LinuxHardware, LinuxTarget
from build_rules.rules.linux_build import Build
from build_rules.rules.verify import run_commands, verify_step
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Program

PORT = Flag("port", "user@host:folder, a folder of this machine, or `virtual`", shared=True)
# For each emulator: its programs, and the libraries that it uses where the target has no sysroot.
_EMULATOR_TOOLS: dict[Emulator | None, tuple[Sequence[Program], Sequence[Program]]] = {
    "qemu-user": ([catalog.QEMU_USER], catalog.QEMU_LIBRARIES)
}


def hardware(target: LinuxTarget) -> LinuxHardware:
    sysroot = str(target.sysroot.path) if target.sysroot else ""
    return LinuxHardware(target.app is not None, target.output("virtual").as_posix(), sysroot)


def flash_steps(shipped: Build) -> Iterator[Command]:
    target = shipped.target
    where = {"virtual": target.output("virtual"), "sysroot": hardware(target).sysroot}
    yield Command(
        name=f"flash:{target.name}",
        doc="Copy a target's bundle to a board or a folder, test it there, and switch to it",
        action="build_rules.platforms.linux.flash:flash",
        needs=[shipped.task("image")],
        options={"bundle": shipped.output("bundle"), **where},
        flags=[PORT],
    )
    yield Command(
        name=f"monitor:{target.name}",
        doc="Run the program that was flashed, and send it what you type",
        action="build_rules.platforms.linux.flash:monitor",
        options={"own_app": shipped.has_app, **where},
        flags=[PORT],
        holds_lock=False,
    )


def emulator_tools(emulator: Emulator | None, *, has_sysroot: bool = False) -> list[Program]:
    programs, libraries = _EMULATOR_TOOLS.get(emulator, ((), ()))
    return [*programs, *(() if has_sysroot else libraries)]


def verify_steps(builds: Sequence[Build], drivers: Sequence[Tool]) -> Iterator[Command]:
    """With --port, the first of `builds` runs. Without, the last runs on this machine, using `drivers`."""
    target, local = builds[0].target, builds[-1]
    firmware = "harness" if builds[0].has_app else "shipped"
    emulated = verify_step(
        target,
        files=[build.output("bundle") for build in builds],
        objects={},
        emulator=[*emulator_tools(local.emulator, has_sysroot=bool(local.root)), *local.root, *drivers],
        hardware=replace(hardware(target), sysroot=""),
        firmware=firmware if local.ships else "harness",
    )
    images = [build.task("image") for build in builds]
    return run_commands(target, emulated, images, {"hardware": hardware(target), "firmware": firmware}, PORT)
