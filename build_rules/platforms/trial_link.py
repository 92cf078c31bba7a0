"""The action of `_room:T`. It links the models' fastest code, to learn whether they must make do with less RAM."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from build_rules.platforms.memory.analysis import analyse
from build_rules.platforms.memory.room import Room, arena_bytes, room_in
from build_rules.platforms.toolchain.link import run_linker
from build_rules.platforms.toolchain.link_plan import LinkPlan


def measure(
    *,
    objects: list[Path],
    apps: list[Path],
    runtime: Path,
    template: Path,
    room: Path,
    plan: LinkPlan,
    budget: dict[str, int],
    prefixes: list[str],
    may_have_less_code: bool,
) -> None:
    """Write the Room that suits each of the `apps`, or null if the arenas fit their region as they are.

    The heap and the budget are for the first app. A second one is the harness, which must run the same plan.
    With `may_have_less_code`, the code must fit its region too.
    """
    elves = [Path(f"trial-{number}.elf") for number in range(len(apps))]
    links = zip(apps, elves, (plan, replace(plan, heap=0)), strict=False)
    overflows = [
        run_linker(each, [*objects, app], runtime, template, elf, Path("trial.map"), Path("trial.ld")).overflowed
        for app, elf, each in links
    ]
    names, rooms, fits = plan.placement.arenas, [], True
    for elf, limits in zip(elves, (budget, {}), strict=False) if any(overflows) or budget else ():
        analysis = analyse(elf, regions=plan.regions)
        rooms.append(room_in(analysis, names, prefixes, limits))
        (region,) = (each for each in analysis.regions if each.name == names[0])
        fits &= arena_bytes(analysis, region, prefixes) <= rooms[-1].sizes[0]
    least = tuple(map(min, zip(*(each.sizes for each in rooms), strict=True)))
    code_is_over = may_have_less_code and any(each.code_is_over for each in rooms)
    found = Room(least, any(each.holds_code for each in rooms), code_is_over)
    room.write_bytes(msgspec.json.encode(None if fits and not code_is_over else found))
