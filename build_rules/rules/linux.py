"""The steps after `codegen:T` for a Linux board. They are the same for every backend."""

from collections.abc import Iterator

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.engine.step import Node
from build_rules.project.linux import OLDEST_GLIBC, LinuxTarget, Platform, host_arch
from build_rules.rules.codegen import rule_of
from build_rules.rules.linux_build import Build, build_steps
from build_rules.rules.linux_run import flash_steps, verify_steps


def linux_steps(target: LinuxTarget) -> Iterator[Node]:
    rule = rule_of(target.backend)
    libraries = rule.libraries(target)
    if (libraries or rule.stand_in) and any(model.prefix == "needs" for model in target.models):
        what = f'the model "needs" would collide with needs.json, where backend "{target.backend}" lists its libraries'
        raise EdgeError(what, where=target.file, fix="rename the model")
    builds = [Build(target, libraries, target.platform, None if rule.stand_in else target.board.emulator)]
    if rule.stand_in and target.has_emulator:
        builds.append(Build(target, libraries, _this_machine(target), "host", ships=False))
    for build in builds:
        yield from build_steps(build)
    yield from flash_steps(builds[0])
    yield from verify_steps(builds, rule.stand_in)


def _this_machine(target: LinuxTarget) -> Platform:
    """Describe this machine by its architecture alone, so that no key changes with its CPU or a system update."""
    return replace(target.platform, arch=host_arch() or "x86_64", cpu="baseline", glibc=OLDEST_GLIBC)
