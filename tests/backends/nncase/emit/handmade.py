"""A kmodel with what nncase's runtime can do but its compiler seldom asks: random tables, and every kind of pooling."""

import math
import struct

import numpy as np

from build_rules.model.convert.kmodel.container import Function, Module, Range
from tests.backends.nncase.emit import writer
from tests.backends.nncase.emit.writer import (
    DATA,
    INPUT,
    KPU,
    OUTPUT,
    RDATA,
    address,
    numbers,
    pack_range,
    shape,
    strides,
)

SHAPE = (1, 3, 9, 13)
_FILTERS = 5
_POOL_STRIDES = (1, 2, 2, 4, 4, 2, 2, 4, 1, 1)
_POOLED = [(1, _FILTERS, SHAPE[2] // stride, SHAPE[3] // stride) for stride in _POOL_STRIDES]
CASES = [*(f"pool_type {number}" for number in range(10)), "symmetric pad", "interior pad", "broadcast", "sigmoid"]


def _tables():
    """The activation at 0, the batch norm at 144 and the weights at 184. Slopes of either sign meet many ties."""
    dice = np.random.default_rng(0)
    starts = [-(1 << 35), *range(-700, 800, 100)]
    slopes = [0, *dice.integers(-9, 10, 15).tolist()]
    words = [start % (1 << 36) << 24 | slope % (1 << 16) << 8 | 3 for start, slope in zip(starts, slopes, strict=True)]
    norms = [
        12 << 56 | offset % (1 << 32) << 24 | factor % (1 << 24)
        for factor, offset in dice.integers(-90, 90, (_FILTERS, 2)).tolist()
    ]
    biases, weights = dice.integers(90, 160, 16, np.uint8), dice.integers(0, 256, _FILTERS * 27, np.uint8)
    return struct.pack("<16Q", *words) + biases.tobytes() + struct.pack(f"<{_FILTERS}Q", *norms) + weights.tobytes()


def _convolution(pool_type, result):
    (_, channels, height, width), (*_, rows, columns) = SHAPE, result.shape
    words = [
        0,
        100 << 32,
        channels - 1 | _FILTERS - 1 << 32 | _FILTERS - 1 << 48,
        width - 1 | height - 1 << 10 | columns - 1 << 32 | rows - 1 << 42,
        1 | pool_type << 4 | 1 << 10 | 15 << 16 | 77 << 24,
        1 | _FILTERS * 27 << 15,
        0,
        height | 1 << 16 | 4 << 28 | 1 << 31,
        rows | 1 << 16 | 4 << 20,
        1 | 2 << 4 | -255 % (1 << 24) << 8 | -511 % (1 << 24) << 32,
        9 * 128 * 128,
        1,
    ]
    tables = [Range(RDATA, "uint8", *place) for place in ((184, _FILTERS * 27), (144, 8 * _FILTERS), (0, 144))]
    return b"\2\0\0\0" + b"".join(map(pack_range, [*tables, result.range])) + struct.pack("<I12Q", 1, *words)


def _kpu_module():
    (source,), results = writer.parameters(INPUT, [SHAPE]), tuple(writer.parameters(OUTPUT, _POOLED))
    upload = bytes(4) + pack_range(source.range) + pack_range(Range(KPU, "uint8", 0, 576)) + struct.pack("<4I", *SHAPE)
    text = upload + b"".join(_convolution(number, result) for number, result in enumerate(results))
    return Module("k210", 0, _tables(), (Function((source,), results, text),))


def _pad(result, mode, *paddings):
    registers = shape(0, SHAPE) + shape(1, strides(SHAPE)) + shape(2, strides(result.shape))
    text = address(INPUT) + address(OUTPUT, result.range.start) + numbers(9) + registers
    return text + numbers(*[0] * 6, *paddings) + b"\x32\0\4" + writer.tensor_function(0x13, "6B", 4, 0, 1, 2, 0, mode)


def _sigmoid(result):
    """In place, between a dequantisation and a quantisation."""

    def scaling(scale, bias):
        return struct.pack("<BfBf", 0x05, scale, 0x05, bias)

    floats, text = address(DATA), shape(0, SHAPE) + shape(1, strides(SHAPE))
    text += address(INPUT) + floats + scaling(0.04, -5) + writer.tensor_function(0x0B, "5B", 4, 9, 0, 1, 1)
    text += floats + floats + writer.tensor_function(0x1D, "4B", 9, 0, 1, 1)
    text += floats + address(OUTPUT, result.range.start) + scaling(255, 0)
    return text + writer.tensor_function(0x14, "5B", 9, 4, 0, 1, 1)


def kmodel():
    shapes = [*_POOLED, (1, 3, 14, 16), (1, 3, 17, 36), (2, 3, 9, 13), SHAPE]
    *pooled, symmetric, interior, stretched, squashed = writer.parameters(OUTPUT, shapes)
    text = b""
    for number, each in enumerate([*writer.parameters(INPUT, [SHAPE]), *pooled]):
        text += address(each.range.location, each.range.start) + numbers(4)
        text += shape(2 * number, each.shape) + shape(2 * number + 1, strides(each.shape))
        text += numbers(2 * number, 2 * number + 1)
    text += writer.tensor_function(0x03, "IHBB", 0, 1, 1, len(pooled))
    text += _pad(symmetric, 2, 2, 3, 0, 1, 2, 0) + _pad(interior, 0, 1, -1, 1, -2, 1, 2)
    text += address(INPUT) + address(OUTPUT, stretched.range.start) + shape(0, SHAPE) + shape(1, strides(SHAPE))
    text += shape(2, stretched.shape) + shape(3, strides(stretched.shape))
    text += writer.tensor_function(0x02, "5B", 4, 0, 1, 2, 3)
    return writer.by_hand(text + _sigmoid(squashed), [SHAPE], shapes, [_kpu_module()], data_bytes=4 * math.prod(SHAPE))
