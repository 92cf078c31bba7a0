"""Runs one model's test samples through the firmware, and judges its answers and its cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from build_rules.base.duration import Estimate
from build_rules.base.progress import track
from build_rules.model.accuracy.expected import Expected
from build_rules.model.samples.values import Array, columns_of
from build_rules.platforms.devices.device import Device, Inference
from build_rules.verify import answers, camera, duration, recordings, resources, served
from build_rules.verify.boxes import BoxCheck
from build_rules.verify.findings import Findings, ModelUnderTest
from build_rules.verify.sample_answers import answers_of

# The checks of a model's job. Each also takes the cost of one run, and finds nothing for a model that lacks its table.
_JUDGES: tuple[Callable[[ModelUnderTest, Inference], Findings], ...] = (recordings.judge, camera.judge)


def verify_model(tested: ModelUnderTest, max_ms: float | None, target_file: str) -> Findings:
    boxes = BoxCheck(tested) if tested.declared.detect else None
    outputs, runs = _run_samples(tested, boxes)
    inference, layers = _profile(tested, runs[0])
    answered = answers.judge(tested, outputs)
    jobs = [judge(tested, inference) for judge in _JUDGES] + ([boxes.findings(outputs)] if boxes else [])
    processing = [job.cost for job in jobs if job.cost]
    estimate = duration.estimate_of(tested.device, duration.total(inference, processing))
    found = [answered, _cost(tested, runs, inference, layers, estimate, has_processing=bool(processing)), *jobs]
    if max_ms:
        costs = [duration.total(run, processing) for run in runs]
        slowest = max(range(len(costs)), key=lambda at: costs[at].instructions or 0)
        if estimate and slowest:  # Only the first sample has been metered.
            _, metered = tested.run_sample(slowest, metered=True)
            estimate = duration.estimate_of(tested.device, duration.total(metered, processing))
        if fault := duration.missed_limit(tested.code.name, max_ms, target_file, costs, estimate):
            found.append(Findings(faults=[fault]))
    is_judged_by_job = tested.declared.trigger or boxes or any("recordings" in job.row for job in jobs)
    if not is_judged_by_job and _has_one_answer(tested.expected):
        what = f"no test sample makes {tested.code.name} respond: all {len(runs)} give the same outputs; add others"
        found.append(Findings(warnings=[what]))
    streamed = [each for job in jobs for each in job.row.get("recordings", ())]
    found.append(Findings({"answers": boxes.answers() if boxes else answers_of(tested, outputs, streamed)}))
    return Findings.joined(found)


def _run_samples(tested: ModelUnderTest, boxes: BoxCheck | None) -> tuple[list[Array], list[Inference]]:
    """Return one array for each output, and the cost of each sample."""
    rows, runs = [], []
    for at in track(range(len(tested.expected.about.names)), f"{tested.code.name}: samples"):
        # The meter is slow. Where the layers are measured anyway, their work adds up to that of the model.
        outputs, run = tested.run_sample(at, metered=at == 0 and not tested.code.layers)
        rows.append(outputs)
        runs.append(run)
        if boxes:
            boxes.after_run()
    return columns_of(rows), runs


def _profile(tested: ModelUnderTest, first_run: Inference) -> tuple[Inference, list[dict[str, Any]] | None]:
    """Measure each layer on the first sample, and add their work to its run. A Linux board gives no layers."""
    if not isinstance(device := tested.device, Device):
        return first_run, None
    layers = resources.layers(device, tested.index, tested.code, [column[0] for column in tested.expected.inputs])
    if device.meter and layers:
        return replace(first_run, work=device.meter.all_layers.of(first_run.instructions or 0)), layers
    return first_run, layers


def _cost(
    tested: ModelUnderTest,
    runs: Sequence[Inference],
    inference: Inference,
    layers: Sequence[dict[str, Any]] | None,
    estimate: Estimate | None,
    *,
    has_processing: bool,
) -> Findings:
    code = tested.code
    row: dict[str, Any] = {
        "instructions": inference.instructions,
        "instructions_leave_out": inference.uncounted or None,
        "cycles": inference.cycles,
        "microseconds": inference.microseconds,
        "estimated_microseconds": estimate and estimate.microseconds,
        "estimate": estimate,
        "arena_bytes": code.arena_bytes + code.second_arena_bytes,
        "weight_bytes": code.weight_bytes,
    }
    takes = f"one inference takes {served.cost(inference)}"
    if layers is None:
        return Findings(row, [takes])
    stack = max(run.stack_bytes for run in runs)
    lines = [f"{takes}, and {stack:,} bytes of stack"]
    if estimate:
        whole = "with the processing before and after it, " if has_processing else ""
        lines += [f"{whole}that is {estimate}", *estimate.advice]
    elif isinstance(tested.device, Device) and tested.device.meter:
        lines.append("there is no estimate of the time: the meter has missed some of its instructions")
    if len(layers) > 1:
        lines.append(f"the costliest layers are {resources.costliest(layers)}")
    return Findings(row | {"stack_bytes": stack, "layers": layers}, lines)


def _has_one_answer(expected: Expected) -> bool:
    """Whether different test samples all have one answer. Random samples often do, and are not meant to respond."""
    inputs, outputs = (all((each == each[0]).all() for each in side) for side in (expected.inputs, expected.outputs))
    return outputs and not inputs and not expected.about.names[0].startswith("random sample")
