"""Measures the code size, the stack use and the run time of a model on a microcontroller."""

from collections.abc import Sequence
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Device

# The high-water mark counts only bytes that were written, and an ESP32's timer interrupt can add 32 at any moment.
_STACK_MARGIN = 64
_LAYERS_SHOWN = 3


def stack_fault(size: int, used: int | None, file: str, details: Sequence[str] = ()) -> EdgeError | None:
    """`used` is None if the firmware stopped at an overflow."""
    if used is not None and used + _STACK_MARGIN <= size:
        return None
    return EdgeError(
        f"the stack of {size:,} bytes is too small: "
        + ("it overflowed" if used is None else f"{used:,} were used, which leaves less than {_STACK_MARGIN}"),
        where=file,
        details=details,
        fix=f'set stack = "{-(-2 * size // 1024)}K" under [memory], and verify again to see what is used',
    )


def layers(device: Device, index: int, code: OutlinedCode, inputs: Sequence[Array]) -> list[dict[str, Any]]:
    costs = device.profile(index, [array.tobytes() for array in inputs], len(code.layers)) if code.layers else []
    unit = "instructions" if device.ran_on == "emulator" else "cycles"
    estimates: list[float | None] = [None] * len(costs)
    if device.meter and device.estimator:
        works = (work.of(cost) for work, cost in zip(device.meter.layers, costs, strict=False))
        estimates = [device.estimator.microseconds(work) if work else None for work in works]
    return [
        {"name": layer.name, "kind": layer.kind, "macs": layer.macs, "instructions": None, "cycles": None}
        | {unit: cost, "estimated_microseconds": estimate}
        for layer, cost, estimate in zip(code.layers, costs, estimates, strict=False)
    ]


def costliest(rows: Sequence[dict[str, Any]]) -> str:
    costs = [row["estimated_microseconds"] or row["instructions"] or row["cycles"] or 0 for row in rows]
    first = sorted(range(len(rows)), key=lambda number: -costs[number])[:_LAYERS_SHOWN]
    return ", ".join(f"{number} ({rows[number]['kind']}) {costs[number] / (sum(costs) or 1):.0%}" for number in first)
