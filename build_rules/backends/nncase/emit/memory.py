"""Gives a kmodel's tensors their addresses: in the arena, among the weights, or in the KPU's RAM."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from build_rules.backends.nncase.kpu import RAM_BYTES
from build_rules.model.c_interface.model_files import C_TYPES
from build_rules.model.convert.kmodel.container import Shape, UnsupportedError, damaged, require

_ALIGNMENT = 16
_MOST_AXES = 8
_MOST_ELEMENTS = 1 << 28  # Far beyond any RAM that a K210 has, and well within an int.


@dataclass(frozen=True)
class Block:
    """A range of bytes in the arena, the weights or the KPU's RAM."""

    space: str  # ARENA, WEIGHTS or KPU_RAM, the macro that turns an offset into a pointer.
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.space}({self.offset})"

    def part(self, start: int, size: int | None = None) -> "Block":
        size = self.size - start if size is None else size
        require(start >= 0 and 0 <= size <= self.size - start, "a tensor reaches outside its memory")
        return Block(self.space, self.offset + start, size)


@dataclass(frozen=True)
class View:
    """A tensor within a block. `start` and `strides` count elements. No view reaches outside its block."""

    block: Block
    dtype: str
    shape: Shape
    strides: Shape
    start: int = 0

    def __post_init__(self) -> None:
        if self.dtype not in C_TYPES:
            raise UnsupportedError(f"tensors of {self.dtype}")
        check_shape(self.shape)
        require(len(self.strides) == len(self.shape), "a tensor's strides do not match its shape")
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        first = self.start + sum(min(reach, 0) for reach in reaches)
        last = self.start + sum(max(reach, 0) for reach in reaches)
        item = np.dtype(self.dtype).itemsize
        self.block.part(first * item, (last - first + 1) * item)
        require(self.block.offset % item == 0, "a tensor is not aligned")

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in pairs)

    def broadcast_to(self, shape: Shape) -> "View":
        added = len(shape) - len(self.shape)
        pairs = list(zip(self.shape, shape[added:], self.strides, strict=False))
        require(added >= 0 and all(own in (1, wanted) for own, wanted, _ in pairs), "two shapes do not match")
        return replace(self, shape=shape, strides=(0,) * added + tuple(step * (own > 1) for own, _, step in pairs))

    def along(self, axes: Sequence[int]) -> "View":
        """Return the view that keeps only these axes, in this order, with index 0 on the others."""
        require(all(0 <= axis < len(self.shape) for axis in axes), "an axis is out of range")
        shape, strides = (tuple(numbers[axis] for axis in axes) for numbers in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, picks: Sequence[range]) -> "View":
        pairs = list(zip(picks, self.strides, strict=True))
        start = self.start + sum(pick.start * stride for pick, stride in pairs)
        strides = tuple(pick.step * stride for pick, stride in pairs)
        return replace(self, shape=tuple(map(len, picks)), strides=strides, start=start)


def check_shape(shape: Shape) -> None:
    plausible = len(shape) <= _MOST_AXES and min(shape, default=1) > 0 and math.prod(shape) <= _MOST_ELEMENTS
    require(plausible, f"a tensor has the shape {list(shape)}")


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense(block: Block, dtype: str, shape: Shape) -> View:
    return View(block, dtype, shape, dense_strides(shape))


class Memory:
    """Lays out the arena and the weights, and notes how much of the KPU's RAM is used."""

    def __init__(self) -> None:
        self.arena_bytes = 0
        self.kpu_bytes = 0
        self.weights = bytearray()

    def allocate(self, size: int) -> Block:
        require(size <= 4 * _MOST_ELEMENTS, f"it asks for {size:,} bytes of memory")
        block = Block("ARENA", self.arena_bytes, size)
        self.arena_bytes += size + -size % _ALIGNMENT
        return block

    def constant(self, data: bytes, alignment: int = _ALIGNMENT) -> Block:
        self.weights += bytes(-len(self.weights) % alignment)
        block = Block("WEIGHTS", len(self.weights), len(data))
        self.weights += data + bytes(-len(data) % _ALIGNMENT)
        return block

    def table(self, values: NDArray[Any], axis: int, shape: Shape) -> View:
        """Add a table to the weights, with one value for each index along an axis of `shape`."""
        block = self.constant(values.astype(values.dtype.newbyteorder("<")).tobytes())
        return View(block, values.dtype.name, shape, tuple(int(each == axis) for each in range(len(shape))))

    def read(self, view: View) -> NDArray[Any]:
        """Return the elements of a contiguous constant."""
        return np.frombuffer(bytes(self.weights), view.dtype, math.prod(view.shape), view.block.offset)

    def in_kpu(self, start: int, size: int) -> Block:
        block = Block("KPU_RAM", 0, RAM_BYTES).part(start, size)
        self.kpu_bytes = max(self.kpu_bytes, start + size)
        return block


@dataclass(frozen=True)
class Frame:
    """The memory that one function sees. For each `Location`, it maps a start offset to a block."""

    blocks: Mapping[int, Mapping[int, Block]]

    def find(self, location: int, offset: int) -> Block:
        """Return the rest of the block at this address, as LEA_BUFFER in src/runtime/stackvm/ops/loadstore.cpp."""
        blocks = self.blocks.get(location, {})
        if not (starts := [start for start in blocks if start <= offset]):
            raise damaged(f"it uses memory of an unknown kind, {location}")
        return blocks[max(starts)].part(offset - max(starts))
