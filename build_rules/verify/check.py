"""The actions of `verify:T`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from build_rules.convert.divergence import first_divergence
from build_rules.convert.reference import read_signature
from build_rules.errors import EdgeError
from build_rules.json_file import json_bytes
from build_rules.project.schema import Gates
from build_rules.result import Result
from build_rules.samples.values import Array
from build_rules.signature import ModelCode
from build_rules.verify import compare, served
from build_rules.verify.expected import Expected

_MISMATCHES_SHOWN = 3


@dataclass(frozen=True)
class _Subject:
    """One model. The firmware must equal `expected`, the answers of `deployed`; the gates compare it with `source`."""

    code: ModelCode
    expected: Expected
    source: Expected
    deployed: Path
    exported: Path
    gates: Gates
    file: str


def verify(
    *,
    files: list[Path],
    descriptions: dict[str, Path],
    expected: dict[str, Path],
    source_answers: dict[str, Path],
    deployed: dict[str, Path],
    exported: dict[str, Path],
    objects: dict[str, Path],
    report: Path,
    hardware: served.AnyHardware,
    firmware: str,
    gates: dict[str, Gates],
    model_files: dict[str, str],
    port: str | None = None,
    say: Callable[[str], None] = print,
) -> Result:
    """Run every model on its test samples. Without a port this is a cached step, and `say` goes to its log."""
    report.unlink(missing_ok=True)
    lines: list[str] = []
    faults, models = [], {}
    if served.is_in_place_of_app(hardware, firmware):
        (say if port else lines.append)(served.HARNESS_NOTE)
    with served.start(hardware, files, port, say) as device:
        for index, (name, description) in enumerate(descriptions.items()):
            code = served.read_code(description)
            subject = _Subject(
                code=code,
                expected=Expected.load(expected[name]),
                source=Expected.load(source_answers[name]),
                deployed=deployed[name],
                exported=exported[name],
                gates=gates[name],
                file=model_files[name],
            )
            row, summary, fault = _verify_model(device, index, subject)
            models[name] = row | {"code_bytes": _code_bytes(objects[name]) if name in objects else None}
            lines += summary
            faults += fault
        findings = {"schema": 1, "ok": not faults, "ran_on": device.ran_on, "firmware": firmware, "models": models}
        findings["build_id"] = device.build_id
    report.write_bytes(json_bytes(findings))
    return Result(summary="\n".join(lines), fault="\n".join(map(str, faults)))


def _verify_model(
    device: served.Running, index: int, subject: _Subject
) -> tuple[dict[str, Any], list[str], list[EdgeError]]:
    code, expected, source = subject.code, subject.expected, subject.source
    count = len(expected.about.names)
    runs = [served.run(device, index, code, [column[at] for column in expected.inputs]) for at in range(count)]
    outputs = [np.stack(column) for column in zip(*(arrays for arrays, _ in runs), strict=True)]
    inference = runs[0][1]
    against_deployed, against_source = (compare.measure(outputs, code.outputs, each) for each in (expected, source))

    faults = []
    wrong = list(compare.mismatches(outputs, expected))
    if details := wrong[:_MISMATCHES_SHOWN] or list(compare.drifts(outputs, expected)):
        what = f"{code.name} differs from {expected.about.reference} on {len(wrong) or count} of {count} samples"
        fix = (
            "run this without --port: if the emulator agrees with the reference, suspect the board's supply or clock"
            if device.ran_on == "board"
            else "do not ship this firmware; please report the fault, with the model"
        )
        faults.append(EdgeError(what, details=details, fix=fix))
    if missed := list(compare.missed_gates(against_source, subject.gates)):
        if all("cannot be checked" in line for line in missed):
            cause, fix = list[str](), "give test samples in a folder for each class, and `labels`; or remove the gate"
        else:
            cause, fix = _cause_of_miss(subject, outputs)
        what = f"{code.name} misses its [verify] gates"
        faults.append(EdgeError(what, where=subject.file, details=[*missed, *cause], fix=fix))

    row = {
        "samples": count,
        "reference": source.about.reference,
        **msgspec.structs.asdict(against_source),
        "deployed": {"reference": expected.about.reference, "max_abs_error": against_deployed.max_abs_error},
        "instructions": inference.instructions,
        "instructions_leave_out": inference.uncounted or None,
        "cycles": inference.cycles,
        "microseconds": inference.microseconds,
        "arena_bytes": code.arena_bytes,
        "weight_bytes": code.weight_bytes,
    }
    summary = [_verdict(against_deployed, expected.about.reference, count)]
    if source.about != expected.about:
        summary.append(_verdict(against_source, f"the source in {source.about.reference}", count))
    summary.append(f"one inference takes {served.cost(inference)}")
    return row, [f"{code.name}: {line}" for line in summary], faults


def _cause_of_miss(subject: _Subject, outputs: list[Array]) -> tuple[list[str], str]:
    """What is known of the cause, and the fix."""
    source, cause = subject.source, []
    fix = "check [input] against the training's preprocessing, and the samples under [data]"
    own = compare.measure(source.outputs, source.about.tensors, source).accuracy
    source_misses = own is not None and own < (subject.gates.min_accuracy or 0)
    if source_misses:
        cause.append(f"the source itself has an accuracy of {own:.6g}")
    before, after = subject.exported, subject.deployed
    if (
        before.suffix == after.suffix != ".kmodel"
        and read_signature(before).precision != read_signature(after).precision
    ):
        at = compare.worst_sample(outputs, subject.code.outputs, source)
        layer = first_divergence(before, after, [column[at] for column in source.inputs])
        cause.append(f"on {source.about.names[at]}, {layer}")
        if not source_misses:
            fix = 'calibrate on more samples like the real ones and with no outliers, or use precision = "float32"'
    return cause, fix


def _verdict(figures: compare.Figures, reference: str, count: int) -> str:
    if figures.max_abs_error == 0:
        parts = [f"equals {reference} bit for bit on {count} samples"]
    else:
        parts = [f"within {figures.max_abs_error:.3g} of {reference} on {count} samples"]
        parts += [] if figures.top1_agreement is None else [f"top-1 agreement {figures.top1_agreement:.1%}"]
    return ", ".join(parts + ([] if figures.accuracy is None else [f"accuracy {figures.accuracy:.1%}"]))


def _code_bytes(objects: Path) -> int:
    total = 0
    for path in objects.rglob("*.o"):
        with open(path, "rb") as stream:
            sections = ELFFile(stream).iter_sections()
            total += sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
    return total
