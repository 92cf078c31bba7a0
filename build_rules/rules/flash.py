"""Declares `flash:T` and `monitor:T` for a microcontroller."""

from collections.abc import Iterator

from build_rules.engine.step import Command, Flag, Node
from build_rules.project.target import Target
from build_rules.rules.image import hardware, image_files

PORT = Flag("port", "a serial port, or `virtual` for a virtual chip", shared=True)


def self_test_task(target: Target) -> str:
    """The check in the emulator that `flash:T` and `export:T` run first. rules/verify.py declares it."""
    return f"_check:{target.name}"


def flash_steps(target: Target) -> Iterator[Node]:
    options = {"hardware": hardware(target), "files": image_files(target)}
    yield Command(
        name=f"flash:{target.name}",
        doc="Flash a target to a board, or to a virtual chip",
        action="build_rules.platforms.devices.flash:flash",
        needs=[f"image:{target.name}"],
        wants=[self_test_task(target)],
        options={
            **options,
            "own_app": target.app is not None,
            "by_sdk": target.sdk is not None,
            "has_banner": not target.sdk_owns_layout,
        },
        flags=[PORT],
    )
    yield Command(
        name=f"monitor:{target.name}",
        doc="Show what a board prints, and send it what you type",
        action="build_rules.platforms.devices.monitor:monitor",
        options=options,
        flags=[PORT],
        holds_lock=False,
    )
