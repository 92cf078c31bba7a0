"""The actions between a target's draft and its final code: see rules/fit.py. If the draft fits, none imports TVM."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from build_rules.backends.tvm.generated import summary_of
from build_rules.backends.tvm.settings import Compiler
from build_rules.base.result import Result
from build_rules.platforms.memory.room import PAGE, Room
from build_rules.project.model import Preprocessing


def choose(*, measured: Path, models: dict[str, Path], draft: Path, room: Path, compiler: Compiler) -> None:
    """Cut the measured room down to what the chosen plans use, so that it changes only when a plan must."""
    # If the smallest plans have too much code, only `refit` can tell whether others will do.
    if (found := _read(measured)) and not (compiler.prefer == "ram" and (found.holds_code or found.code_is_over)):
        from build_rules.backends.tvm.models import load_each
        from build_rules.backends.tvm.plans import fits, plans_of, share, total

        plans = plans_of(load_each(models), compiler, draft)
        shares = share(plans, found.sizes)
        first, second = total(shares)
        # Where the code shares the room, the unused part tells how much code the plans may have.
        unused = (found.sizes[0] - first) // PAGE * PAGE if found.holds_code else 0
        if not fits(shares, found.sizes):
            found = Room((0,))
        elif share(plans, used := (first + unused, *[second] * bool(second))) == shares:
            found = Room(used, found.holds_code)
    room.write_bytes(msgspec.json.encode(found))


def refit(
    *,
    room: Path,
    models: dict[str, Path],
    sources: Mapping[str, Path],
    draft: Path,
    drafted: list[Path],
    headers: list[Path],
    folder: Path,
    preprocessing: Mapping[str, Preprocessing],
    compiler: Compiler,
) -> Result:
    """Write the models' files for the room, or nothing if the draft fits. `drafted` has the draft's objects."""
    if not (chosen := _read(room)):
        return Result()
    from build_rules.backends.tvm.code_size import CodeSizes
    from build_rules.backends.tvm.models import load_each
    from build_rules.backends.tvm.plans import plans_of

    plans = plans_of(load_each(models, sources, preprocessing), compiler, draft)
    sizes = CodeSizes(compiler, headers, drafted)
    shares, found = sizes.share(plans, chosen)
    reason = "to fit the free RAM" if found else "to come nearest to fitting"
    has_too_much_code = compiler.prefer == "ram" and (chosen.code_is_over or (chosen.holds_code and not found))
    if has_too_much_code and (unchained := sizes.without_chains(plans, chosen)):
        shares, reason = unchained, "to need less code"
    for model in plans:
        model.write(shares[model], folder)
    return Result("\n".join(line for model in plans for line in model.concession(shares[model], reason)))


def publish(*, draft: Path, folder: Path, names: list[str], refitted: Path | None = None) -> Result:
    """The action of `codegen:T`. `refitted` is missing if the firmware could not be linked."""
    for source in filter(None, (draft, refitted)):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return Result("\n".join(summary_of(name, folder) for name in names))


def _read(room: Path) -> Room | None:
    found: Room | None = msgspec.json.decode(room.read_bytes(), type=Room | None)
    return found
