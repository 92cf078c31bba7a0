"""Links a firmware, and writes its build id into it."""

import dataclasses
import shlex
from functools import partial
from pathlib import Path

from msgspec.structs import astuple, replace

from build_rules.base.result import Result
from build_rules.platforms.toolchain import configure, elf_file, families, gcc, ram_weights
from build_rules.platforms.toolchain.compile import RESERVE
from build_rules.platforms.toolchain.link_messages import LinkMessages
from build_rules.platforms.toolchain.link_plan import LinkPlan
from build_rules.project.board import Placement, Region

# The functions that picolibc expects an operating system to supply (its doc/os.md).
_SYSTEM_CALLS = {
    *("close", "fstat", "getentropy", "getpid", "gettimeofday", "kill", "lseek", "open", "read", "sigprocmask", "stat"),
    *("times", "unlink", "write", "clock_gettime", "nanosleep", "sleep", "usleep"),
}
_ADDRESS_SPACE = 1 << 32


def link(
    *,
    objects: list[Path],
    runtime: Path,
    template: Path,
    elf: Path,
    map_file: Path,
    script: Path,
    toolchain: str,
    flags: str,
    regions: tuple[Region, ...],
    placement: Placement,
    heap: int,
    stack: int,
    remark: str,
    ram_for_weights: int = 0,
    shipped: Path | None = None,
) -> Result:
    """Link the objects in these folders. An overflowing region is not an error here: the memory check explains it.

    Weights may fill the region `placement.fast_weights` up to `ram_for_weights` bytes. A harness puts only those there
    that the `shipped` firmware does, so that its time is that firmware's.
    """
    plan = LinkPlan(toolchain, flags, regions, placement, heap, stack)
    messages = run_linker(plan, objects, runtime, template, elf, map_file, script)
    if ram_for_weights and not messages.overflowed:
        (region,) = (each for each in regions if each.name == placement.fast_weights)
        allowed = ram_weights.weights_in(shipped, ".dram0.weights") if shipped else None
        if chosen := ram_weights.that_fit(elf, region, ram_for_weights, allowed):
            messages = run_linker(
                replace(plan, weights_in_ram=chosen), objects, runtime, template, elf, map_file, script
            )
            remark = f", with the weights of {', '.join(chosen)} in RAM{remark}"
    warnings = messages.warnings
    if not messages.overflowed:
        elf_file.check_placement(elf, script)
    if heap == 0 and elf_file.defines(elf, "sbrk"):
        warnings.append("the app allocates memory, and will get none: set `heap` under [memory] in the target's file")
    return Result(summary=f"build {elf_file.stamp(elf)}{remark}", warnings=tuple(warnings))


def run_linker(
    plan: LinkPlan, objects: list[Path], runtime: Path, template: Path, elf: Path, map_file: Path, script: Path
) -> LinkMessages:
    """Write the last three files, even if a region overflows."""
    toolchain, flags, regions, placement, heap, stack, weights_in_ram = astuple(plan)
    render = partial(configure.render, placement=placement, weights_in_ram=weights_in_ram)
    render(template, script, runtime, regions={each.name: each for each in regions})
    reserve = Path(f"{RESERVE}.o")
    sizes = [f"-DEDGE_HEAP_BYTES={heap}", f"-DEDGE_STACK_BYTES={stack}"]
    gcc.compile_file(toolchain, flags, runtime / RESERVE, reserve, sizes)
    job = families.LinkJob(
        objects=[*(file for folder in objects for file in sorted(folder.rglob("*.o"))), reserve],
        archives=[file for folder in objects for file in sorted(folder.glob("*.a"))],
        script=script,
        elf=gcc.plain_path(elf),
        map_file=gcc.plain_path(map_file),
        flags=shlex.split(flags),
    )
    linker = families.of(toolchain)
    code, messages = linker.link(job)
    if code != 0:
        # --noinhibit-exec ignores every error, so use it only when an overflow is the only one.
        if messages.errors or not messages.overflowed:
            raise messages.as_error(_advice_on_undefined)
        if not linker.links_despite_overflow:
            job = dataclasses.replace(job, script=Path("endless.ld"))
            endless = {each.name: replace(each, length=_ADDRESS_SPACE - each.origin) for each in regions}
            render(template, job.script, runtime, regions=endless)
        _, forced = linker.link(job, despite_errors=True)
        if not elf.is_file():
            raise forced.as_error(_advice_on_undefined)
    return messages


def _advice_on_undefined(name: str) -> str:
    if name in _SYSTEM_CALLS:
        return "there is no operating system, and so no file or calendar: use the console, and edge_micros() for time"
    if name.startswith(("__atomic_", "__sync_")):
        return "the compiler has no atomic operations; the app has one core and no threads, so use a plain variable"
    if "(" in name:
        return 'define it in the app or an `include` folder; if it is written in C, declare it extern "C"'
    return "define it in the app's folder, or in a folder named under `include` in the target's file"
