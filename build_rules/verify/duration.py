"""How long an inference takes: the estimate from the emulator, and the gate `max_ms`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from build_rules.base.duration import Estimate, milliseconds
from build_rules.base.errors import EdgeError
from build_rules.base.outline import read_code
from build_rules.base.text import printable
from build_rules.model.samples.streams import Stream
from build_rules.platforms.devices.device import Device, Inference
from build_rules.platforms.timing.meter import Work
from build_rules.project.board import Hardware
from build_rules.verify import resources, served
from build_rules.verify.findings import Findings

_LAYERS_SHOWN = 5
_NAME_SHOWN = 70


def estimate_of(device: served.Running, inference: Inference) -> Estimate | None:
    if not (isinstance(device, Device) and device.estimator and (work := inference.work)):
        return None
    estimator, speed = device.estimator, device.estimator.speed
    waits = "the waits for PSRAM" if estimator.board.chip.psram else "any waits for the added RAM"
    left_out = [inference.uncounted] * bool(inference.uncounted) + [waits] * speed.external_ram
    return Estimate(
        microseconds=estimator.microseconds(work),
        cpu_mhz=speed.cpu_mhz,
        flash_mode=speed.flash_mode if estimator.processor.cache else None,
        flash_mhz=speed.flash_mhz,
        cycles=estimator.cycles(work),
        cache_misses=work.misses,
        flash_microseconds=round(estimator.flash_microseconds(work), 3),
        leaves_out=" and ".join(left_out) or None,
        faster=tuple(estimator.faster(work)),
    )


def combined(one: Inference, other: Inference, sign: int = 1) -> Inference:
    """Add up two costs, or take the second from the first."""

    def add(first: Any, second: Any) -> Any:
        return None if first is None or second is None else first + sign * second

    work = one.work and other.work and Work(*map(add, one.work, other.work))
    figures = {key: add(getattr(one, key), getattr(other, key)) for key in ("instructions", "cycles", "microseconds")}
    return replace(one, work=work, **figures)


def total(run: Inference, processing: Sequence[Inference]) -> Inference:
    """Add the cost of what the firmware does before and after a run."""
    return functools.reduce(combined, processing, run)


def load_of(device: served.Running, cost: Inference, stream: Stream, file: str) -> Findings:
    """Say how much of the time a stream keeps the processor busy. `cost` is that of the samples for one run."""
    estimate = estimate_of(device, cost)
    microseconds = estimate.microseconds if estimate else cost.microseconds
    line = f"with the front end, each {stream.step:,} samples take {served.cost(cost)}"
    row: dict[str, Any] = {"samples": stream.step, "instructions": cost.instructions, "load": None}
    if not (microseconds and stream.rate):
        return Findings({"feed": row}, [line])
    row["load"] = load = round(microseconds * stream.rate / stream.step / 1e6, 6)
    busy = f"{'an estimated ' * bool(estimate)}{load:.1%} of the processor's time"
    busy += f" at {estimate.cpu_mhz} MHz" if estimate else ""
    too_slow = f"the firmware cannot keep up: it needs {busy}; use a faster clock, or fewer runs in {file}"
    return Findings({"feed": row}, [line, f"keeping up takes {busy}"], [too_slow] * (load > 1))


def describe(*, folder: Path, description: Path, selftest: Path, words: Path, hardware: Hardware) -> None:
    """The action behind `doit-edge inspect`: put the estimate for the self-test's sample into words."""
    code = read_code(description)
    inputs = [np.fromfile(selftest / f"input_{at}.bin", np.uint8) for at in range(len(code.inputs))]
    with served.start_chip(hardware, folder, None, print, estimate=True) as device:
        lines = list(device.warnings)
        if estimate := estimate_of(device, served.run(device, 0, code, inputs, metered=True)[1]):
            lines += [f"one inference takes {estimate}", *estimate.advice]
            rows = sorted(
                enumerate(resources.layers(device, 0, code, inputs)),
                key=lambda x: -(x[1]["estimated_microseconds"] or 0),
            )
            for number, row in rows[:_LAYERS_SHOWN]:
                time = milliseconds(row["estimated_microseconds"] or 0)
                lines.append(
                    f"an estimated {time} in layer {number} ({row['kind']}): {printable(row['name'])[:_NAME_SHOWN]}"
                )
    words.write_text("\n".join(lines), encoding="utf-8")


def missed_limit(
    name: str, max_ms: float, file: str, runs: Sequence[Inference], estimate: Estimate | None
) -> EdgeError | None:
    """On a board, check the slowest of the runs against `max_ms`. Otherwise check `estimate`, for the slowest run."""
    limit = f"max_ms = {max_ms:g}"
    measured = max(run.microseconds or 0 for run in runs)
    if measured > 1000 * max_ms:
        what = f"{name} took {milliseconds(measured)} {runs[0].place or 'on the board'}, which is above {limit}"
        fix = "use a smaller or int8 model, or faster settings, which verify lists when it has no --port"
        return EdgeError(what, where=file, fix="use a smaller or int8 model" if runs[0].place else fix)
    if estimate and estimate.microseconds > 1000 * max_ms:
        enough = (each for each in estimate.faster if each.microseconds <= 1000 * max_ms and not estimate.leaves_out)
        fix = next((f"set {each}" for each in enough), "use a smaller or int8 model, or a faster board")
        return EdgeError(f"{name} takes {estimate}, which is above {limit}", where=file, fix=fix)
    if measured or (estimate and not estimate.leaves_out):
        return None
    why = f"the estimate leaves out {estimate.leaves_out}" if estimate else "this run gives no time and no estimate"
    fix = "run verify with the board's --port, or remove `max_ms`"
    return EdgeError(f"{limit} cannot be checked for {name}: {why}", where=file, fix=fix)
