"""Translates a function of a kmodel's KPU module to calls of the driver in firmware/boards/k210/edge_kpu.h.

The instructions are those of modules/k210/include/nncase/runtime/k210/runtime_types.h.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from build_rules.backends.nncase.emit.cpu.movement import copied
from build_rules.backends.nncase.emit.loops import CpuLayer
from build_rules.backends.nncase.emit.memory import Block, Frame, Memory, View, check_shape, dense
from build_rules.model.convert.kmodel.container import Cursor, Location, Range, Shape, UnsupportedError, require
from build_rules.model.convert.kmodel.kpu_layer import (
    ACTIVATION_ALIGNMENT,
    ACTIVATION_BYTES,
    LINE_BYTES,
    POOLS,
    KpuLayer,
    map_bytes,
)

_UPLOAD, _DOWNLOAD, _CONV2D, _COPY = range(4)


@dataclass(frozen=True)
class Transfer:
    """The copy of one image of a batch into the KPU's RAM, or out of it."""

    operator: str  # "upload" or "download"
    to: Block
    source: Block
    shape: Shape


@dataclass(frozen=True)
class Convolution:
    """One layer on the KPU, with its register values for each image of the batch."""

    weights: Block
    batch_norm: Block
    activation: Block
    images: tuple[KpuLayer, ...]

    operator = "kpu_conv2d"

    def __str__(self) -> str:
        layer = self.images[0]
        source, result = (f"uint8[{', '.join(map(str, shape))}]" for shape in (layer.source_shape, layer.result_shape))
        pool = POOLS[layer.pool_type]
        pooling = f", {pool.kind} of {pool.size}x{pool.size} at stride {pool.stride}" if layer.pool_type else ""
        return f"{layer.kernel}x{layer.kernel}{' depthwise' * layer.depthwise}{pooling}: {source} -> {result}"


def kpu_work(text: bytes, frame: Frame, memory: Memory) -> Iterator[Transfer | Convolution | CpuLayer]:
    code = Cursor(text, "the KPU's code")
    while not code.at_end:
        (opcode,) = code.fields("B3x")
        if opcode in (_UPLOAD, _DOWNLOAD):
            source, result, shape = code.range(), code.range(), code.fields("4I")
            in_ram, in_kpu = (source, result) if opcode == _UPLOAD else (result, source)
            require(in_kpu.location == Location.KPU, "a feature map is not in the KPU's RAM")
            yield from _transfers(opcode == _UPLOAD, _find(frame, in_ram), in_kpu.start, shape, memory)
        elif opcode == _CONV2D:
            yield from _convolution(code, frame, memory)
        elif opcode == _COPY:
            source, result = code.range(), code.range()
            shape, source_strides, result_strides = (code.fields("4I") for _ in range(3))
            x = View(_find(frame, source), source.dtype, shape, source_strides)
            yield copied("kpu_copy", x, x, View(_find(frame, result), source.dtype, shape, result_strides))
        else:
            raise UnsupportedError(f"the KPU's opcode {opcode}")


def _find(frame: Frame, span: Range) -> Block:
    return frame.find(span.location, span.start)


def _transfers(upload: bool, block: Block, start: int, shape: Shape, memory: Memory) -> Iterator[Transfer]:
    check_shape(shape)
    require(upload or block.space == "ARENA", "a layer writes to a constant")
    images, size = dense(block, "uint8", shape), map_bytes(*shape[1:])
    maps = memory.in_kpu(start, shape[0] * size)
    for image in range(shape[0]):
        in_ram, in_kpu = block.part(image * images.strides[0]), maps.part(image * size)
        operator, to, source = ("upload", in_kpu, in_ram) if upload else ("download", in_ram, in_kpu)
        yield Transfer(operator, to, source, shape[1:])


def _convolution(code: Cursor, frame: Frame, memory: Memory) -> Iterator[Convolution | Transfer]:
    """Translate one convolution, in the way that modules/k210/src/runtime/ops/kpu_conv2d.cpp runs it on the chip."""
    tables = [code.range() for _ in range(3)]
    in_ram, (batch,), layer = code.range(), code.fields("I"), KpuLayer(code.fields("12Q"))
    require(all(table.location == Location.RDATA for table in tables), "a table of the KPU is not constant")
    require(batch > 0, "a layer has a batch of 0")
    require(not (fault := layer.fault()), f"a layer {fault}")
    sizes = (math.prod(layer.weight_shape), 8 * layer.result_shape[0], ACTIVATION_BYTES)
    weights, batch_norm, activation = (
        _find(frame, table).part(0, size) for table, size in zip(tables, sizes, strict=True)
    )
    require(activation.offset % ACTIVATION_ALIGNMENT == 0, "an activation table is not aligned")

    source_bytes, result_bytes = map_bytes(*layer.source_shape), map_bytes(*layer.result_shape)
    memory.in_kpu(layer.source.start, batch * source_bytes)
    memory.in_kpu(layer.result.start, batch * result_bytes)
    # The second word has the first line of the source in its low half, and that of the result in its high half.
    step = source_bytes // LINE_BYTES | result_bytes // LINE_BYTES << 32
    first, addresses, *rest = layer.without_tables().words
    images = tuple(replace(layer, words=(first, addresses + image * step, *rest)) for image in range(batch))
    yield Convolution(weights, batch_norm, activation, images)
    if in_ram.size:
        yield from _transfers(False, _find(frame, in_ram), layer.result.start, (batch, *layer.result_shape), memory)
