"""Reads the output of each layer from the firmware's arena, by pausing a run between its layers."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from build_rules.base.outline import BufferOutline, OutlinedCode
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.channel import RefusedError
from build_rules.platforms.devices.device import Device


class LayerOutput(NamedTuple):
    buffer: BufferOutline
    dtype: str
    kept: Array  # For each element of the model's tensor, whether the buffer has it. Dead filters have been removed.


def layer_outputs(code: OutlinedCode) -> Iterator[LayerOutput]:
    """Yield each buffer that one call of a layer fills, in the order of the layers."""
    given = {tensor.name for tensor in code.inputs}
    for buffer in sorted(code.buffers if code.layers else (), key=lambda buffer: buffer.first):
        if buffer.kind == "tensor" and buffer.name not in given:
            layer = code.layers[buffer.first]
            for text, removed in zip(layer.outputs, layer.removed_channels or repeat(()), strict=False):
                dtype, *shape = re.findall(r"\w+", text)  # Such as "int8[1, 25, 5, 64]".
                *outer, channels = map(int, shape or [1])
                if math.prod(outer) * channels * np.dtype(dtype).itemsize == buffer.bytes:
                    kept = ~np.isin(np.arange(channels + len(removed)), removed)
                    yield LayerOutput(buffer, dtype, np.tile(kept, math.prod(outer)))
                    break


def trace(device: Device, index: int, inputs: Sequence[Array], wanted: Sequence[LayerOutput]) -> list[Array] | None:
    """Run a model on one sample, and return the flat contents of each buffer."""
    parts = [(each.buffer.first, each.buffer.offset, each.buffer.bytes) for each in wanted]
    try:
        contents = device.trace(index, [array.tobytes() for array in inputs], parts)
    except RefusedError:
        return None  # The project has its own copy of the built-in app of 0.1.0, which cannot pause a run.
    return [np.frombuffer(data, each.dtype) for each, data in zip(wanted, contents, strict=True)]


def layouts(tensor: Array) -> list[Array]:
    """Return a model's tensor in each order that the compiler may store it in: as it is, or with its channels moved."""
    return [tensor, np.moveaxis(tensor, 1, -1), np.moveaxis(tensor, -1, 1)] if tensor.ndim > 2 else [tensor]
