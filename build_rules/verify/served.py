"""Starts the firmware of any kind of target, and runs its models on NumPy arrays."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.signature import ModelCode, Tensor
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.channel import PATIENCE, RefusedError
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.devices.device import Device, Inference
from build_rules.platforms.devices.link import Say
from build_rules.platforms.linux.client import Served
from build_rules.platforms.linux.device import open_bundle
from build_rules.platforms.runnable import Runnable
from build_rules.project.board import Hardware
from build_rules.project.linux import LinuxHardware

HARNESS_NOTE = "the target has its own app or an SDK, so the built-in app runs the same models in its place"

AnyHardware = Hardware | LinuxHardware
Running = Device | Served


def start(
    hardware: AnyHardware, files: Sequence[Path], port: str | None, say: Say, *, estimate: bool = False
) -> AbstractContextManager[Running]:
    """`files` are a Linux target's bundles, or the one folder that `platforms.runnable` wrote."""
    if isinstance(hardware, LinuxHardware):
        return open_bundle(hardware, files, port, say)
    return start_chip(hardware, files[0], port, say, estimate=estimate)


def start_chip(
    hardware: Hardware, folder: Path, port: str | None, say: Say, patience: float = PATIENCE, *, estimate: bool = False
) -> AbstractContextManager[Device]:
    runnable = Runnable.of(folder)
    if port and runnable.extra_ram_bytes:
        raise EdgeError(
            "the arenas do not fit the chip's own RAM, so the built-in app cannot run on a board or a virtual chip",
            where="--port",
            fix="leave out --port, to run the models in an emulator with more RAM",
        )
    hardware = replace(hardware, board=runnable.board)
    if runnable.extra_ram_bytes and hardware.speed:
        hardware = replace(hardware, speed=replace(hardware.speed, external_ram=True))
    return open_device(hardware, list(folder.iterdir()), port, say, patience=patience, estimate=estimate)


@contextmanager
def needing_new_app(purpose: str) -> Iterator[None]:
    try:
        yield
    except RefusedError:
        what = f"the project's own copy of the built-in app is too old to {purpose}"
        raise EdgeError(what, where="firmware/apps/builtin", fix="remove that folder, or copy it again") from None


def runnable_of(hardware: AnyHardware, files: Sequence[Path]) -> Runnable | None:
    return Runnable.of(files[0]) if isinstance(hardware, Hardware) else None


def is_in_place_of_app(hardware: AnyHardware, firmware: str) -> bool:
    """Whether the harness replaces the user's app. A Linux target may also use one because QEMU lacks a driver."""
    return hardware.own_app if isinstance(hardware, LinuxHardware) else firmware == "harness"


def run(
    device: Running, index: int, code: ModelCode, inputs: Sequence[Array], *, reset: bool = True, metered: bool = False
) -> tuple[list[Array], Inference]:
    data = [array.tobytes() for array in inputs]
    if metered and isinstance(device, Device):
        inference = device.run(index, data, reset, metered=True)
    else:
        inference = device.run(index, data, reset)
    return as_arrays(inference.outputs, code.outputs), inference


def as_arrays(contents: Sequence[bytes], tensors: Sequence[Tensor]) -> list[Array]:
    return [np.frombuffer(raw, each.dtype).reshape(each.shape) for raw, each in zip(contents, tensors, strict=True)]


def is_timed(inference: Inference) -> bool:
    return inference.instructions is not None or inference.microseconds is not None


def cost(inference: Inference) -> str:
    if inference.instructions is not None:
        left_out = f", which leave out {inference.uncounted}" if inference.uncounted else ""
        return f"{inference.instructions:,} instructions in the emulator{left_out}"
    if inference.cycles is None:
        if inference.microseconds is None:
            return f"a time that only the board can tell: this ran {inference.place}"
        return f"{inference.microseconds / 1000:.2f} ms {inference.place}"
    return f"{inference.cycles:,} cycles, {(inference.microseconds or 0) / 1000:.2f} ms on the board"
