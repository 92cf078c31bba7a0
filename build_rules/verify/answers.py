"""Judges a model's answers to its test samples, against the reference interpreter and the gates of `[verify]`."""

from collections.abc import Iterator

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.channels import output_errors
from build_rules.model.convert.divergence import first_divergence
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import REPORT_THE_FAULT
from build_rules.verify import amplified
from build_rules.verify.findings import Findings, ModelUnderTest

_MISMATCHES_SHOWN = 3


def judge(tested: ModelUnderTest, outputs: list[Array]) -> Findings:
    """Each of the firmware's `outputs` has the samples along its first axis."""
    code, expected, source = tested.code, tested.expected, tested.source
    count = len(expected.about.names)
    against_deployed, against_source = (compare.measure(outputs, code.outputs, each) for each in (expected, source))
    verdict = amplified.judge(tested.device, tested.index, code, tested.deployed, outputs, expected)
    faults = [*_mismatch(tested, verdict), *_missed_gates(tested, outputs, against_source)]
    errors = list(output_errors(outputs, code.outputs, source, tested.original.operators))
    row = {
        "samples": count,
        "reference": source.about.reference,
        **msgspec.structs.asdict(against_source),
        "source_accuracy": compare.measure(source.outputs, source.about.tensors, source).accuracy,
        "outputs": errors,
        "deployed": {"reference": expected.about.reference, "max_abs_error": against_deployed.max_abs_error},
        "confusion": compare.confusion(outputs, code.outputs, source, tested.labels),
    }
    lines = [_describe_agreement(against_deployed, expected.about.reference, count)]
    if verdict.remark:
        lines.append(verdict.remark)
    if source.about != expected.about:
        lines.append(_describe_agreement(against_source, f"the source in {source.about.reference}", count))
    warnings = [f"{code.name}: against the source, {each.loss()}" for each in errors if each.lost]
    return Findings(row, lines, warnings, faults)


def _mismatch(tested: ModelUnderTest, verdict: amplified.Verdict) -> Iterator[EdgeError]:
    if details := verdict.wrong[:_MISMATCHES_SHOWN] or verdict.drifts:
        reference, count = tested.expected.about.reference, len(tested.expected.about.names)
        what = f"{tested.code.name} differs from {reference} on {len(verdict.wrong) or count} of {count} samples"
        fix = (
            "run this without --port: if the emulator agrees with the reference, suspect the board's supply or clock"
            if tested.device.ran_on == "board"
            else REPORT_THE_FAULT
        )
        yield EdgeError(what, details=details, fix=fix)


def _missed_gates(tested: ModelUnderTest, outputs: list[Array], figures: compare.Figures) -> Iterator[EdgeError]:
    if missed := list(compare.missed_gates(figures, tested.gates)):
        if all("cannot be checked" in line for line in missed):
            cause, fix = list[str](), "give test samples in a folder for each class, and `labels`; or remove the gate"
        else:
            cause, fix = _cause_of_miss(tested, outputs)
        yield tested.gates_fault([*missed, *cause], fix)


def _cause_of_miss(tested: ModelUnderTest, outputs: list[Array]) -> tuple[list[str], str]:
    """Return lines that explain why a gate was missed, and the advice on how to fix it."""
    source, cause = tested.source, []
    fix = "check [input] against the training's preprocessing, and the samples under [data]"
    own = compare.measure(source.outputs, source.about.tensors, source).accuracy
    source_misses = own is not None and own < (tested.gates.min_accuracy or 0)
    if source_misses:
        cause.append(f"the source itself has an accuracy of {own:.6g}")
        fix += "; if those are right, train a better model or lower min_accuracy"
    before, after = tested.exported, tested.deployed
    if before.suffix == after.suffix != ".kmodel" and tested.original.precision != read_signature(after).precision:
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
