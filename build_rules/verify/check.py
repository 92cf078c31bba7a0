"""The action of `verify:T`: start the firmware, verify each model, and write verify.json."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.outline import read_code
from build_rules.base.result import Result
from build_rules.model.accuracy.expected import Expected
from build_rules.model.samples.labels import label_lines, read_labels
from build_rules.platforms.devices.console import StackOverflowError
from build_rules.platforms.devices.device import Device, StrayWriteError
from build_rules.platforms.devices.ports import VIRTUAL
from build_rules.platforms.toolchain.elf_file import code_bytes
from build_rules.project.board import Hardware
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Gates
from build_rules.verify import resources, served
from build_rules.verify.findings import ModelUnderTest
from build_rules.verify.one_model import verify_model


def verify(
    *,
    files: list[Path],
    descriptions: dict[str, Path],
    expected: dict[str, Path],
    source_answers: dict[str, Path],
    deployed: dict[str, Path],
    exported: dict[str, Path],
    labels: dict[str, Path],
    objects: dict[str, Path],
    report: Path,
    hardware: served.AnyHardware,
    firmware: str,
    gates: dict[str, Gates],
    preprocessing: dict[str, Preprocessing],
    data: dict[str, Path],
    interpreted: bool,
    max_ms: float | None = None,
    target_file: str = "",
    stack: int | None = None,  # The size of a microcontroller's stack. None for Linux.
    port: str | None = None,
    say: Callable[[str], None] = print,
) -> Result:
    """Run every model on its test samples. Without a port this is a cached step, and `say` goes to its log."""
    report.unlink(missing_ok=True)
    lines: list[str] = []
    faults, warnings, models = [], list[str](), {}
    if served.is_in_place_of_app(hardware, firmware):
        (say if port else lines.append)(served.HARNESS_NOTE)
    findings: dict[str, Any] = {"schema": 1, "ran_on": "emulator" if port in (None, VIRTUAL) else "board"}
    if runnable := served.runnable_of(hardware, files):
        findings["extra_ram_bytes"] = runnable.extra_ram_bytes
    used, overflow, notes = None, list[str](), runnable.notes if runnable else ()
    try:
        with served.start(hardware, files, port, say, estimate=True) as device:
            findings |= {"ran_on": device.ran_on, "build_id": device.build_id}
            notes += tuple(device.warnings) if isinstance(device, Device) else ()
            for index, (name, description) in enumerate(descriptions.items()):
                code, is_detector = read_code(description), bool(preprocessing[name].detect)
                tested = ModelUnderTest(
                    device=device,
                    index=index,
                    code=code,
                    expected=Expected.load(expected[name]),
                    source=Expected.load(source_answers[name]),
                    deployed=deployed[name],
                    exported=exported[name],
                    gates=gates[name],
                    is_interpreted=interpreted,
                    declared=preprocessing[name],
                    data=data.get(name),
                    labels=label_lines(labels[name])
                    if is_detector and name in labels
                    else read_labels(labels.get(name), code.outputs),
                )
                try:
                    found = verify_model(tested, max_ms, target_file)
                except StrayWriteError as error:
                    faults.append(EdgeError(error.what, where=name, fix=error.fix))
                    break  # The rest of the RAM cannot be trusted.
                size = code_bytes(objects[name]) if name in objects else None
                models[name] = {**found.row, "code_bytes": size}
                lines += [f"{name}: {line}" for line in found.lines]
                warnings += found.warnings
                faults += found.faults
            used = device.stack_peak if isinstance(device, Device) else None
    except StackOverflowError as error:
        overflow = list(error.details)
    if stack is not None and isinstance(hardware, Hardware):
        findings["stack"] = {"size": stack, "used": used}
        if too_small := resources.stack_fault(stack, used, hardware.file, overflow):
            faults.insert(0, too_small)  # It may be the cause of the others.
        else:
            lines.append(f"the stack's high-water mark is {used:,} of {stack:,} bytes")
    findings |= {"ok": not faults, "firmware": firmware, "models": models, "faults": list(map(str, faults))}
    report.write_bytes(json_bytes(findings))
    if findings["ran_on"] == "board":  # The next verify without a port replaces the report.
        report.with_name("verify-board.json").write_bytes(json_bytes(findings))
    return Result("\n".join(lines), (*notes, *warnings), "\n".join(map(str, faults)))
