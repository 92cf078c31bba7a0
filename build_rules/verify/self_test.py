"""The check before `flash:T` and `export:T`: each model's self-test sample, run with the chip's own instructions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode, read_code
from build_rules.base.result import Result
from build_rules.base.signature import Tensor, read_self_test
from build_rules.base.text import printable
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.channel import PATIENCE
from build_rules.platforms.devices.console import StackOverflowError
from build_rules.platforms.devices.device import REPORT_THE_FAULT, Device, StrayWriteError
from build_rules.platforms.runnable import Runnable
from build_rules.project.board import Hardware
from build_rules.verify import served
from build_rules.verify.wrong_layer import first_wrong_layer

_OUTPUTS_SHOWN = 3
# A large model must not count as hung. Without an FPU, a multiply-accumulate takes some 200 emulated instructions.
_SECONDS_FOR_A_MAC = 1e-5


def check(
    *,
    folder: Path,
    descriptions: dict[str, Path],
    deployed: dict[str, Path],
    selftests: dict[str, Path],
    hardware: Hardware,
) -> Result:
    notes, faults = Runnable.of(folder).notes, []
    codes = {name: read_code(description) for name, description in descriptions.items()}
    macs = sum(layer.macs * layer.turns for code in codes.values() for layer in code.layers)
    try:
        with served.start_chip(hardware, folder, None, print, PATIENCE + macs * _SECONDS_FOR_A_MAC) as device:
            for index, (name, code) in enumerate(codes.items()):
                details: list[str] = []
                try:
                    for line in _differences(device, index, code, selftests[name], deployed[name]):
                        details.append(line)
                except StrayWriteError as error:
                    return Result(fault=str(EdgeError(error.what, where=name, fix=error.fix)))
                finally:  # A wrong output counts even if the search for its layer fails.
                    if details:
                        what = f"{name} differs from the reference on its self-test sample, in the emulator"
                        faults.append(EdgeError(what, details=details, fix=REPORT_THE_FAULT))
    except EdgeError as error:
        # The stack is sized for the user's app, which may need less than the built-in one.
        if not (error.skippable or isinstance(error, StackOverflowError)):
            raise
        if not faults:
            return Result(fault=str(error), skippable=True)
    summary = "" if faults else f"the self-test passed in the emulator for {', '.join(descriptions)}"
    return Result(summary, notes, "\n".join(map(str, faults)))


def _differences(device: Device, index: int, code: OutlinedCode, selftest: Path, model: Path) -> Iterator[str]:
    """Yield the worst element of each wrong output, and then the first layer that differs."""
    test = read_self_test(selftest)
    inputs = [_read(selftest / f"input_{at}.bin", tensor) for at, tensor in enumerate(code.inputs)]
    outputs, _ = served.run(device, index, code, inputs)
    details, wrong_outputs = [], set()
    for at, (ours, tensor) in enumerate(zip(outputs, code.outputs, strict=True)):
        expected = _read(selftest / f"output_{at}.bin", tensor)
        errors = distance(ours.ravel(), expected.ravel())
        if (errors > test.tolerances[at]).sum() > test.outliers_of(at):
            worst = errors.argmax()
            details.append(f"output {at}[{worst}] is {ours.flat[worst]!s}, not {expected.flat[worst]!s}")
            wrong_outputs.add(ours.tobytes())
    yield from details[:_OUTPUTS_SHOWN]
    if (number := first_wrong_layer(device, index, code, model, inputs, wrong_outputs)) is not None:
        layer = code.layers[number]
        yield f"the first layer that differs is layer {number} ({layer.kind}): {printable(layer.name)}"


def _read(file: Path, tensor: Tensor) -> Array:
    return np.frombuffer(file.read_bytes(), tensor.dtype).reshape(tensor.shape)
