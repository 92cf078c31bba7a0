"""Runs one model's test samples through the firmware, and judges its answers and its cost."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.channels import output_errors
from build_rules.model.accuracy.expected import Expected
from build_rules.model.convert.divergence import first_divergence
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Device, Inference
from build_rules.verify import amplified, camera, duration, recordings, resources, served
from build_rules.verify.boxes import BoxCheck
from build_rules.verify.findings import Findings, ModelUnderTest

_MISMATCHES_SHOWN = 3

# The checks of a model's job. Each also takes the cost of one run, and finds nothing for a model that lacks its table.
_JUDGES: tuple[Callable[[ModelUnderTest, Inference], Findings], ...] = (recordings.judge, camera.judge)


def verify_model(tested: ModelUnderTest, max_ms: float | None, target_file: str) -> Findings:
    device, index, code, expected, source = tested.device, tested.index, tested.code, tested.expected, tested.source
    count = len(expected.about.names)

    def run(at: int, *, metered: bool) -> tuple[list[Array], Inference]:
        return served.run(device, index, code, [column[at] for column in expected.inputs], metered=metered)

    runs, boxes = [], BoxCheck(tested) if tested.declared.detect else None
    for at in range(count):
        # The meter is slow. Where the layers are measured anyway, their work adds up to that of the model.
        runs.append(run(at, metered=at == 0 and not code.layers))
        if boxes:
            boxes.after_run()
    outputs = [np.stack(column) for column in zip(*(arrays for arrays, _ in runs), strict=True)]
    inference, layers = runs[0][1], None
    if isinstance(device, Device):
        layers = resources.layers(device, index, code, [column[0] for column in expected.inputs])
        if device.meter and layers:
            inference = replace(inference, work=device.meter.all_layers.of(inference.instructions or 0))
    against_deployed, against_source = (compare.measure(outputs, code.outputs, each) for each in (expected, source))

    faults = []
    wrong, remark, drifts = amplified.judge(device, index, code, tested.deployed, outputs, expected)
    if details := wrong[:_MISMATCHES_SHOWN] or drifts:
        what = f"{code.name} differs from {expected.about.reference} on {len(wrong) or count} of {count} samples"
        fix = (
            "run this without --port: if the emulator agrees with the reference, suspect the board's supply or clock"
            if device.ran_on == "board"
            else served.REPORT_THE_FAULT
        )
        faults.append(EdgeError(what, details=details, fix=fix))
    if missed := list(compare.missed_gates(against_source, tested.gates)):
        if all("cannot be checked" in line for line in missed):
            cause, fix = list[str](), "give test samples in a folder for each class, and `labels`; or remove the gate"
        else:
            cause, fix = _cause_of_miss(tested, outputs)
        what = f"{code.name} misses its [verify] gates"
        faults.append(EdgeError(what, where=tested.declared.file, details=[*missed, *cause], fix=fix))
    jobs = [judge(tested, inference) for judge in _JUDGES] + ([boxes.findings(outputs)] if boxes else [])
    faults += [fault for job in jobs for fault in job.faults]

    def with_processing(cost: Inference) -> Inference:
        return functools.reduce(duration.combined, [job.cost for job in jobs if job.cost], cost)

    estimate = duration.estimate_of(device, with_processing(inference))
    if max_ms:
        costs = [with_processing(each) for _, each in runs]
        slowest = max(range(count), key=lambda at: costs[at].instructions or 0)
        worst = estimate
        if estimate and slowest:
            worst = duration.estimate_of(device, with_processing(run(slowest, metered=True)[1]))
        faults += filter(None, [duration.missed_limit(code.name, max_ms, target_file, costs, worst)])

    errors = list(output_errors(outputs, code.outputs, source, read_signature(tested.exported).operators))
    row: dict[str, Any] = {
        "samples": count,
        "reference": source.about.reference,
        **msgspec.structs.asdict(against_source),
        "source_accuracy": compare.measure(source.outputs, source.about.tensors, source).accuracy,
        "outputs": errors,
        "deployed": {"reference": expected.about.reference, "max_abs_error": against_deployed.max_abs_error},
        "instructions": inference.instructions,
        "instructions_leave_out": inference.uncounted or None,
        "cycles": inference.cycles,
        "microseconds": inference.microseconds,
        "estimated_microseconds": estimate and estimate.microseconds,
        "estimate": estimate,
        "arena_bytes": code.arena_bytes + code.second_arena_bytes,
        "weight_bytes": code.weight_bytes,
        "confusion": compare.confusion(outputs, code.outputs, source, tested.labels),
    }
    summary = [_describe_agreement(against_deployed, expected.about.reference, count)]
    summary += filter(None, [remark])
    if source.about != expected.about:
        summary.append(_describe_agreement(against_source, f"the source in {source.about.reference}", count))
    summary.append(f"one inference takes {served.cost(inference)}")
    if layers is not None:
        row["stack_bytes"] = max(each.stack_bytes for _, each in runs)
        row["layers"] = layers
        summary[-1] += f", and {row['stack_bytes']:,} bytes of stack"
        if estimate:
            whole = "with the processing before and after it, " * any(job.cost for job in jobs)
            summary += [f"{whole}that is {estimate}", *estimate.advice]
        elif isinstance(device, Device) and device.meter:
            summary.append("there is no estimate of the time: the meter has missed some of its instructions")
        if len(layers) > 1:
            summary.append(f"the costliest layers are {resources.costliest(layers)}")
    warnings = [f"{code.name}: against the source, {each.loss()}" for each in errors if each.lost]
    for job in jobs:
        row |= job.row
        summary += job.lines
        warnings += job.warnings
    if not (tested.declared.trigger or tested.declared.detect or "recordings" in row) and _is_deaf(expected):
        warnings.append(f"no test sample makes {code.name} respond: all {count} give the same outputs; add others")
    return Findings(row, summary, warnings, faults)


def _is_deaf(expected: Expected) -> bool:
    """Whether different test samples all have one answer. Random samples often do, and are not meant to respond."""
    inputs, outputs = (all((each == each[0]).all() for each in side) for side in (expected.inputs, expected.outputs))
    return outputs and not inputs and not expected.about.names[0].startswith("random sample")


def _cause_of_miss(tested: ModelUnderTest, outputs: list[Array]) -> tuple[list[str], str]:
    """Return lines that explain why a gate was missed, and the advice on how to fix it."""
    source, cause = tested.source, []
    fix = "check [input] against the training's preprocessing, and the samples under [data]"
    own = compare.measure(source.outputs, source.about.tensors, source).accuracy
    source_misses = own is not None and own < (tested.gates.min_accuracy or 0)
    if source_misses:
        cause.append(f"the source itself has an accuracy of {own:.6g}")
    before, after = tested.exported, tested.deployed
    if (
        before.suffix == after.suffix != ".kmodel"
        and read_signature(before).precision != read_signature(after).precision
    ):
        at = compare.worst_sample(outputs, tested.code.outputs, source)
        layer = first_divergence(before, after, [column[at] for column in source.inputs])
        cause.append(f"on {source.about.names[at]}, {layer}")
        if not source_misses:
            fix = (
                "widen layers with `int16` under [quantise], calibrate on more samples like the real ones and with no"
                ' outliers, or use precision = "float32"'
            )
    return cause, fix


def _describe_agreement(figures: compare.Figures, reference: str, count: int) -> str:
    if figures.max_abs_error == 0:
        parts = [f"equals {reference} bit for bit on {count} samples"]
    else:
        parts = [f"within {figures.max_abs_error:.3g} of {reference} on {count} samples"]
        parts += [] if figures.top1_agreement is None else [f"top-1 agreement {figures.top1_agreement:.1%}"]
    return ", ".join(parts + ([] if figures.accuracy is None else [f"accuracy {figures.accuracy:.1%}"]))
