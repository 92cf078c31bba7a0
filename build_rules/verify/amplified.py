"""Judges a firmware whose outputs are beyond the tolerance, as those of a deep quantised ONNX model can be.

Such errors are allowed only if onnxruntime has them too when a few of its roundings change. That proves nothing about
the firmware, so its layers are then checked one by one: onnxruntime continues from the firmware's own tensors, and no
error can grow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from build_rules.base.outline import OutlinedCode
from build_rules.base.text import printable
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected, tolerance
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, ELEMENTS_FOR_AN_OUTLIER, INT16_STEPS_IN_INT8
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Device
from build_rules.verify.served import Running
from build_rules.verify.tracing import layer_outputs, layouts, trace

_FEW_STEPS = 2  # Quantisation steps of an int8. A layer's own rounding moves an element by one.
_SAME = 0.25  # Two tensors may be the same if their mean distance is under this share of their spread.
_TRIALS = 3  # How often the roundings that cannot be traced are changed at random.


class Verdict(NamedTuple):
    wrong: list[str]  # A line for each sample that differs.
    remark: str = ""
    drifts: tuple[str, ...] = ()  # A line for each output whose mean error is too large.


class Traced(NamedTuple):
    """The output of one layer of the firmware."""

    layer: int
    values: Array
    kept: Array  # Which of the model's elements it holds.


def judge(
    device: Running, index: int, code: OutlinedCode, model: Path, outputs: Sequence[Array], expected: Expected
) -> Verdict:
    plain = Verdict(list(compare.mismatches(outputs, expected)), drifts=tuple(compare.drifts(outputs, expected)))
    if not (plain.wrong or plain.drifts) or not expected.about.may_amplify:
        return plain
    from build_rules.model.convert.onnx_tail import outlier_counts

    content, tolerances = model.read_bytes(), list(map(tolerance, expected.outputs, expected.about.slack))
    counts = outlier_counts(content, tolerances, expected.inputs)
    counted = plain._replace(wrong=list(compare.mismatches(outputs, expected, counts)))
    if (counted.wrong or counted.drifts) and not _scatters_as_the_reference(content, outputs, expected, counts):
        return counted
    remark = "the model amplifies rounding, so its outputs may be beyond the tolerance"
    at = compare.worst_sample(outputs, code.outputs, expected)
    sample = [column[at] for column in expected.inputs]
    if not (traced := _trace(device, index, code, sample)):
        unchecked = f"{remark}; its layers were not checked, since this firmware cannot show them"
        return counted._replace(remark=unchecked)
    checked, fault = follow(content, code, sample, traced, [column[at] for column in outputs], tolerances)
    if fault:
        return Verdict([f"{expected.about.names[at]}: {fault}"])
    return Verdict([], remark=f"{remark}; {checked} of its {len(code.layers)} layers were checked one by one")


def _scatters_as_the_reference(
    content: bytes, outputs: Sequence[Array], expected: Expected, outliers: Sequence[int]
) -> bool:
    """For an output that is too small to have outliers, the size of its errors is bounded, and not their number."""
    from build_rules.model.convert.onnx_tail import measured_scatter

    if not (scatter := measured_scatter(content, expected.inputs)).most:
        return False
    bounds = zip(expected.outputs, expected.about.slack, scatter.most, strict=True)
    slack = [max(given, most) if given and y[0].size < ELEMENTS_FOR_AN_OUTLIER else given for y, given, most in bounds]
    wider = replace(expected, about=structs.replace(expected.about, slack=slack))
    return not any((*compare.mismatches(outputs, wider, outliers), *compare.drifts(outputs, expected, scatter.mean)))


def _trace(device: Running, index: int, code: OutlinedCode, sample: Sequence[Array]) -> list[Traced]:
    written = [each for each in layer_outputs(code) if each.dtype in ("int8", "uint8", "int16")]
    if not written or not isinstance(device, Device):
        return []
    if (contents := trace(device, index, sample, written)) is None:
        return []
    return [Traced(each.buffer.first, values, each.kept) for each, values in zip(written, contents, strict=True)]


def follow(
    content: bytes,
    code: OutlinedCode,
    sample: Sequence[Array],
    traced: Sequence[Traced],
    outputs: Sequence[Array],
    tolerances: Sequence[float],
) -> tuple[int, str]:
    """Return how many layers were compared, and what does not follow from the firmware's earlier tensors, if any."""
    from build_rules.model.convert.onnx_errors import Disturbed

    model, fixed, layers = Disturbed(content, sample, watched=True), dict[str, Array](), dict[str, int]()
    results = model.run(sample)
    for each in traced:
        free = {name: x for name, x in zip(model.integers, results[len(outputs) :], strict=True) if name not in fixed}
        if found := _counterparts(each, free):
            fixed, layers = fixed | found, layers | dict.fromkeys(found, each.layer)
            results = model.run(sample, fixed=fixed)

    # A tensor within a fused layer or a chain cannot be traced. What another rounding there may do is measured.
    moved = np.zeros(len(results))
    for _ in range(_TRIALS):
        changes = map(distance, model.run(sample, model.errors(model.integers.keys() - fixed, 1), fixed), results)
        moved = np.maximum(moved, [np.max(each, where=np.isfinite(each), initial=0) for each in changes])

    position = {name: at for at, name in enumerate(model.integers, len(outputs))}
    for name, number in layers.items():
        error, layer = distance(fixed[name], results[position[name]]).max(), code.layers[number]
        if error > max(_FEW_STEPS * _unit(fixed[name]), 1 + 2 * moved[position[name]]):
            return (
                0,
                f"layer {number} ({layer.kind}) is {error:g} steps from what its inputs give: {printable(layer.name)}",
            )
    for at, (ours, most) in enumerate(zip(outputs, tolerances, strict=True)):
        allowed = np.clip(2 * moved[at], most * _FEW_STEPS / APPROXIMATE_STEPS, most)
        if (error := distance(ours.ravel(), results[at].ravel()).max()) > allowed:
            return 0, f"output {at} is {error:g} from what the firmware's last tensors give"
    return len(set(layers.values())), ""


def _counterparts(traced: Traced, tensors: dict[str, Array]) -> dict[str, Array]:
    """The tensors of the model that a layer's output stands for, with the firmware's values in them.

    There are none if the compiler has already brought it to another scale, as for a concatenation.
    """
    ours, found = _signed(traced.values), dict[str, Array]()
    best = _SAME * max(1, np.abs(ours - ours.mean()).mean())
    for name, theirs in tensors.items():
        for positions in _positions(theirs, traced):
            flat = _signed(theirs).ravel()
            error = np.abs(flat[positions] - ours).mean()
            if error <= best and _trend(ours, flat[positions]) <= _unit(theirs):
                flat[positions] = ours
                values = (flat - _signed(np.zeros(1, theirs.dtype))).astype(theirs.dtype).reshape(theirs.shape)
                found, best = (found if error == best else {}) | {name: values}, error
    return found


def _trend(ours: Array, theirs: Array) -> float:
    """Fit a line to their differences, and return its largest value. If that is large, their scales differ."""
    centred, errors = (ours + theirs) / 2 - (ours + theirs).mean() / 2, ours - theirs
    slope = centred @ errors / max(centred @ centred, 1)
    return float(np.abs(slope * centred + errors.mean()).max())


def _positions(theirs: Array, traced: Traced) -> Iterator[Array]:
    """For each layout, yield the flat positions in the model's tensor of the layer's elements."""
    if (theirs.size, theirs.itemsize) == (traced.kept.size, traced.values.itemsize):
        at = np.arange(theirs.size).reshape(theirs.shape)
        yield from (each.ravel()[traced.kept] for each in layouts(at))


def _signed(integers: Array) -> Array:
    """The compiler stores an unsigned integer minus half of its range."""
    return integers.astype(np.int32) - (2 ** (8 * integers.itemsize - 1) if integers.dtype.kind == "u" else 0)


def _unit(integers: Array) -> int:
    return INT16_STEPS_IN_INT8 if integers.itemsize > 1 else 1
