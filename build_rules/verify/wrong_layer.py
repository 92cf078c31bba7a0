"""Finds the first layer of a firmware whose output differs from the reference interpreter's.

The compiler fuses, splits and transposes operators, so a layer's name does not lead to a tensor of the reference.
Tensors are therefore matched by their contents. A layer is right if the reference has a tensor that equals its output.
It is also right if the last layer that reads its output is right, since the reference may not have that tensor at all.
"""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from build_rules.base.outline import BufferOutline, OutlinedCode
from build_rules.model.accuracy.intermediates import intermediate_tensors
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, float_tolerance
from build_rules.model.convert.parity import distance
from build_rules.model.convert.reference import open_reference
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Device


def first_wrong_layer(
    device: Device, index: int, code: OutlinedCode, model: Path, inputs: Sequence[Array], outputs: Sequence[Array]
) -> int | None:
    """`outputs` are what the firmware gave for `inputs`. None if the backend lists no layers, or none is found."""
    written = list(_layer_outputs(code))
    if not written or not (reference := intermediate_tensors(model, inputs)):
        return None
    steps = APPROXIMATE_STEPS if any(open_reference(model).slack) else 0
    parts = [(buffer.first, buffer.offset, buffer.bytes) for buffer, _ in written]
    contents = device.trace(index, [array.tobytes() for array in inputs], parts)
    returned = {array.tobytes() for array in outputs}
    wrong: set[int] = set()
    for (buffer, dtype), data in reversed(list(zip(written, contents, strict=True))):
        ours = np.frombuffer(data, dtype)
        matters = data in returned or buffer.last in wrong
        if matters and not any(_equals(ours, theirs, steps) for theirs in reference if theirs.size == ours.size):
            wrong.add(buffer.first)
    return min(wrong, default=None)


def _layer_outputs(code: OutlinedCode) -> Iterator[tuple[BufferOutline, str]]:
    """Each buffer that one call of a layer fills, with its dtype, in the order of the layers."""
    given = {tensor.name for tensor in code.inputs}
    for buffer in sorted(code.buffers if code.layers else (), key=lambda buffer: buffer.first):
        if buffer.kind == "tensor" and buffer.name not in given:
            for text in code.layers[buffer.first].outputs:  # Such as "int8[1, 25, 5, 64]".
                dtype, *shape = re.findall(r"\w+", text)
                if math.prod(map(int, shape)) * np.dtype(dtype).itemsize == buffer.bytes:
                    yield buffer, dtype
                    break


def _equals(ours: Array, theirs: Array, steps: int) -> bool:
    """`ours` is flat. The compiler may have moved the channels of `theirs` from the front to the end, or back."""
    allowed = float_tolerance(theirs) if theirs.dtype.kind == "f" else steps
    layouts = [theirs, np.moveaxis(theirs, 1, -1), np.moveaxis(theirs, -1, 1)] if theirs.ndim > 2 else [theirs]
    return any(distance(ours, each.ravel()).max(initial=0) <= allowed for each in layouts)
