"""Compares a quantised model with its float source, layer by layer."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.signature import Signature
from build_rules.model.convert.interpreters import Reference
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.tflite_file import flex_operators
from build_rules.model.samples.values import Array, dequantise, quantise

# A layer has diverged when its error is over this fraction of the tensor's own variation. Rounding to 8 bits over a
# well-chosen range gives a few percent.
_DIVERGED = 0.2

Trace = dict[str, tuple[str, Array]]  # By tensor name, in execution order: the operator, and the real values.


def first_divergence(source: Path, model: Path, sample: Sequence[Array]) -> str:
    """Run one sample of the source through both models, and name the first tensor that differs too much."""
    if source.suffix == ".tflite" and flex_operators(source):
        return "a model with Flex operators cannot be traced layer by layer"
    found = tensor_errors(source, model, [sample])
    errors = [(f'{operator} "{name[:80]}"', error) for name, (operator, error) in found.items()]
    if not errors:
        return "the two models have no tensor in common to compare"
    if diverged := [(layer, error) for layer, error in errors if error > _DIVERGED]:
        return "the first layer that diverges is {}: its error is {:.0%} of its signal".format(*diverged[0])
    before = [0.0, *(error for _, error in errors)]
    layer, error = errors[int(np.argmax(np.diff(before)))]
    return f"no layer diverges by {_DIVERGED:.0%}; the error grows most at {layer}, to {error:.1%}"


def tensor_errors(source: Path, model: Path, samples: Sequence[Sequence[Array]]) -> dict[str, tuple[str, float]]:
    """For each tensor that both models have, return its operator, and its mean error as a share of its signal."""
    (original, before), (signature, after) = ((read_signature(each), open_reference(each)) for each in (source, model))
    errors: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for sample in samples:
        integers = _trace(signature, after, list(map(quantise, sample, signature.inputs)))
        for name, (operator, wanted) in _trace(original, before, sample).items():
            got = integers[name][1] if name in integers else np.empty(0)
            if got.size == wanted.size > 0 and np.isfinite(wanted).all() and np.isfinite(got).all():
                errors[name, operator].append(_relative_error(got.ravel(), wanted.ravel()))
    return {name: (operator, float(np.mean(each))) for (name, operator), each in errors.items()}


def _relative_error(got: Array, wanted: Array) -> float:
    """Return the larger of two measures.

    The root mean square shows clipping. The median shows an outlier that leaves few levels for the other values.
    """
    errors, nonzero = np.abs(got - wanted), wanted != 0
    if not nonzero.any():
        return 0
    by_squares = float(np.sqrt(np.mean(errors**2)) / (wanted.std() or np.abs(wanted).max()))
    if wanted.min() >= 0 and wanted.max() <= 1:  # Most scores after a softmax are tiny, and rightly round to 0.
        return by_squares
    return max(by_squares, float(np.median(errors[nonzero]) / np.median(np.abs(wanted[nonzero]))))


def _trace(signature: Signature, reference: Reference, inputs: Sequence[Array]) -> Trace:
    fed = zip(signature.inputs, inputs, strict=True)
    trace = {tensor.name: ("the input", dequantise(array, tensor)) for tensor, array in fed}
    outputs = {tensor.name: tensor for tensor in signature.outputs}
    for each in reference.trace(inputs) if reference.trace else ():
        if each.name in outputs:
            trace[each.name] = each.operator, dequantise(each.values, outputs[each.name])
        elif each.scale or each.values.dtype.kind == "f":
            trace[each.name] = each.operator, (each.values.astype(np.float32) - each.zero_point) * (each.scale or 1)
    return trace
