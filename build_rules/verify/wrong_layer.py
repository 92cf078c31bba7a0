"""Finds the first layer of a firmware whose output differs from the reference interpreter's.

The compiler fuses, splits and transposes operators, so not every layer's output is a tensor of the reference. A layer
is right if the reference has any tensor with the same contents. One that has no such match is wrong if:

- its output is a model's output that is known to be wrong;
- the last layer that reads its output is wrong; or
- the reference is bit-exact, and has a quantised tensor of the same name. This finds a fault that later layers hide on
  this sample, as a saturated softmax does.
"""

from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from build_rules.base.outline import OutlinedCode
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, INT16_STEPS_IN_INT8, float_tolerance
from build_rules.model.convert.parity import distance
from build_rules.model.convert.reference import open_reference
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Device
from build_rules.verify.tracing import layer_outputs, layouts, trace


def first_wrong_layer(
    device: Device, index: int, code: OutlinedCode, model: Path, inputs: Sequence[Array], wrong_outputs: Set[bytes]
) -> int | None:
    """The layer's position in `code.layers`, or None if no layer is found to be wrong."""
    written = list(layer_outputs(code))
    if not (written and wrong_outputs) and all(each.dtype == "float32" for each in written):
        return None
    reference = open_reference(model)
    steps = APPROXIMATE_STEPS if any(reference.slack) else 0
    if not reference.trace or (steps and not wrong_outputs):
        return None
    tensors = reference.trace(inputs)
    exact = {(each.name, each.values.nbytes) for each in tensors if each.name and each.scale and not steps}
    if (contents := trace(device, index, inputs, written)) is None:
        return None
    wrong: set[int] = set()
    for (buffer, _, kept), ours in reversed(list(zip(written, contents, strict=True))):
        is_named = (buffer.name, kept.size * ours.itemsize) in exact
        must_match = ours.tobytes() in wrong_outputs or buffer.last in wrong or is_named
        if must_match and not any(_equals(ours, x.values, kept, steps) for x in tensors if x.values.size == kept.size):
            wrong.add(buffer.first)
    return min(wrong, default=None)


def _equals(ours: Array, theirs: Array, kept: Array, steps: int) -> bool:
    """`ours` is flat."""
    allowed = float_tolerance(theirs) if theirs.dtype.kind == "f" else steps
    allowed *= INT16_STEPS_IN_INT8 if theirs.dtype == np.int16 else 1
    return any(distance(ours, each.ravel()[kept]).max(initial=0) <= allowed for each in layouts(theirs))
