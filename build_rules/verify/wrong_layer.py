"""Finds the first layer of a firmware whose output differs from the reference interpreter's.

The compiler fuses, splits and transposes operators, so not every layer's output is a tensor of the reference. A layer
is right if the reference has any tensor with the same contents. One that has no such match is wrong if:

- its output is a model's output that is known to be wrong;
- the last layer that reads its output is wrong; or
- the reference is bit-exact, and has a quantised tensor of the same name. This finds a fault that later layers hide on
  this sample, as a saturated softmax does.
"""

import math
import re
from collections.abc import Iterator, Sequence, Set
from itertools import repeat
from pathlib import Path

import numpy as np

from build_rules.base.outline import BufferOutline, OutlinedCode
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, INT16_STEPS_IN_INT8, float_tolerance
from build_rules.model.convert.parity import distance
from build_rules.model.convert.reference import open_reference
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.client import RefusedError
from build_rules.platforms.devices.device import Device


def first_wrong_layer(
    device: Device, index: int, code: OutlinedCode, model: Path, inputs: Sequence[Array], wrong_outputs: Set[bytes]
) -> int | None:
    """The layer's position in `code.layers`, or None if no layer is found to be wrong."""
    written = list(layer_outputs(code))
    if not (written and wrong_outputs) and all(dtype == "float32" for _, dtype, _ in written):
        return None
    reference = open_reference(model)
    steps = APPROXIMATE_STEPS if any(reference.slack) else 0
    if not reference.trace or (steps and not wrong_outputs):
        return None
    tensors = reference.trace(inputs)
    exact = {(each.name, each.values.nbytes) for each in tensors if each.name and each.scale and not steps}
    parts = [(buffer.first, buffer.offset, buffer.bytes) for buffer, _, _ in written]
    try:
        contents = device.trace(index, [array.tobytes() for array in inputs], parts)
    except RefusedError:
        return None  # The project has its own copy of the built-in app of 0.1.0, which cannot pause a run.
    wrong: set[int] = set()
    for (buffer, dtype, kept), data in reversed(list(zip(written, contents, strict=True))):
        ours = np.frombuffer(data, dtype)
        is_named = (buffer.name, kept.size * ours.itemsize) in exact
        must_match = data in wrong_outputs or buffer.last in wrong or is_named
        if must_match and not any(_equals(ours, x.values, kept, steps) for x in tensors if x.values.size == kept.size):
            wrong.add(buffer.first)
    return min(wrong, default=None)


def layer_outputs(code: OutlinedCode) -> Iterator[tuple[BufferOutline, str, Array]]:
    """In order, each buffer that one call of a layer fills, its dtype, and which of the model's elements it holds."""
    given = {tensor.name for tensor in code.inputs}
    for buffer in sorted(code.buffers if code.layers else (), key=lambda buffer: buffer.first):
        if buffer.kind == "tensor" and buffer.name not in given:
            layer = code.layers[buffer.first]
            for text, removed in zip(layer.outputs, layer.removed_channels or repeat(()), strict=False):
                dtype, *shape = re.findall(r"\w+", text)  # Such as "int8[1, 25, 5, 64]".
                *outer, channels = map(int, shape or [1])
                if math.prod(outer) * channels * np.dtype(dtype).itemsize == buffer.bytes:
                    kept = ~np.isin(np.arange(channels + len(removed)), removed)
                    yield buffer, dtype, np.tile(kept, math.prod(outer))
                    break


def _equals(ours: Array, theirs: Array, kept: Array, steps: int) -> bool:
    """`ours` is flat. The compiler may have moved the channels of `theirs` from the front to the end, or back."""
    allowed = float_tolerance(theirs) if theirs.dtype.kind == "f" else steps
    allowed *= INT16_STEPS_IN_INT8 if theirs.dtype == np.int16 else 1
    layouts = [theirs, np.moveaxis(theirs, 1, -1), np.moveaxis(theirs, -1, 1)] if theirs.ndim > 2 else [theirs]
    return any(distance(ours, each.ravel()[kept]).max(initial=0) <= allowed for each in layouts)
