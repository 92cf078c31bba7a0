"""Declares `memory:T`, which checks that the firmware fits its memory regions and its budgets."""

from collections.abc import Iterator

from build_rules.engine.step import Step
from build_rules.project.backends import BACKENDS
from build_rules.project.board import Region
from build_rules.project.target import Target
from build_rules.rules.fit import with_remedies
from build_rules.rules.sources import inputs_of
from build_rules.tools.programs import Package

_DOC = "Show each memory region's use; fail on an overflow or a broken budget"
_TOOLS = (Package("pyelftools"), Package("rich"))


def memory_steps(target: Target) -> Iterator[Step]:
    """Check the linked firmware against its board's, or its SDK's, memory regions."""
    check = plain_check(target)
    yield with_remedies(target, check) if BACKENDS[target.backend].fits_arenas else check


def plain_check(target: Target) -> Step:
    """Declare a `memory:T` that knows nothing of the models."""
    return _of_sdk(target) if target.sdk_owns_layout else _of_board(target)


def _of_board(target: Target) -> Step:
    return Step(
        name=f"memory:{target.name}",
        doc=_DOC,
        action="build_rules.platforms.memory.check:check_firmware",
        inputs={"elf": target.output("firmware.elf")},
        outputs={"report": target.output("memory.json")},
        options={
            "regions": target.regions,
            "budget": dict(target.memory.budget),
            "larger_flash": larger_flash(target),
            "file": target.file,
        },
        tools=_TOOLS,
    )


def larger_flash(target: Target) -> dict[int, tuple[Region, ...]]:
    """The regions for each larger size of flash, so that an overflow can advise one that is enough."""
    return {size: target.board.regions_with(size) for size in target.board.flash_sizes if size > target.flash_size}


def _of_sdk(target: Target) -> Step:
    return Step(
        name=f"memory:{target.name}",
        doc=_DOC,
        action="build_rules.deliver.sdks.check:check_firmware",
        inputs={
            "elf": target.output("firmware.elf"),
            "map_file": target.output("firmware.map"),
            "linked": target.output("linked"),
            "partitions": inputs_of(target.partitions),
        },
        outputs={"report": target.output("memory.json")},
        options={
            "budget": dict(target.memory.sdk_budget),
            "prefixes": [model.prefix for model in target.models],
            "flash_size": target.flash_size,
            "file": target.file,
        },
        tools=_TOOLS,
    )
