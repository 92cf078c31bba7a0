"""Decodes the stack-machine code of a kmodel's CPU module into a list of tensor operations.

nncase emits no branches and no arithmetic: it only pushes constant operands, and calls. The opcodes and the fields of
each instruction are those of include/nncase/runtime/stackvm/opcode.h.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from build_rules.model.convert.kmodel.container import Cursor, Shape, UnsupportedError, damaged, require

_NOP, _LDC_I4, _LDC_I4_0, _LDC_I4_1, _LDC_R4, _LEA_BUFFER = 0x00, 0x02, 0x03, 0x04, 0x05, 0x17
_STSHAPE, _STPADDINGS, _RET, _TENSOR = 0x31, 0x32, 0x59, 0x5E

# The tensor functions by number, each with the `struct` format of its fields. None: nncase has no such instruction yet.
_TENSOR_FUNCTIONS = (
    *(("batch_to_space", "6B"), ("binary", "8Bff"), ("broadcast", "5B"), ("call", "IHBB"), ("compare", "8B")),
    *(("clamp", None), ("conv2d", "7B5Hff"), ("conv2d_transpose", None), ("convert", "5B"), ("copy", "4B")),
    *(("cumsum", "2Bi2B"), ("dequantize", "5B"), ("gather", "7B"), ("gather_nd", "7B"), ("hardmax", "3Bi")),
    *(("logistic", None), ("lut1d", "4BH"), ("matmul", "6Bff"), ("onehot", "6B"), ("pad", "6B"), ("quantize", "5B")),
    *(("random_normal", "2B3f"), ("random_uniform", "2B3f"), ("reduce", "7B"), ("reduce_arg", "9B")),
    *(("reduce_prod", "6B"), ("reduce_window2d", "5B6Hff"), ("resize_image", "7B"), ("roi_align", "4Bfq")),
    *(("sigmoid", "4B"), ("slice", "7B"), ("softmax", "4Bif"), ("space_to_batch", "6B"), ("take", None)),
    *(("ternary", "8B"), ("topk", "7Bqi2B"), ("transpose", "5B"), ("trilu", "3Bq"), ("unary", "5B"), ("gru", "4B")),
    *(("tflite_detection_postprocess", "3B3iB2fi4f"), ("layer_normalization", "2Bif"), ("compress", "2Bf")),
    ("gather_elements", "2Bi"),
)


@dataclass(frozen=True)
class Address:
    location: int
    offset: int


@dataclass(frozen=True)
class Padding:
    before: int
    after: int
    interior: int


@dataclass
class Instruction:
    """A tensor operation, with the stack and registers at that point.

    Operands are read in the order of their pushes.
    """

    name: str
    fields: tuple[Any, ...]
    stack: list[Address | bytes]  # A number stays as bytes until it is read as an integer or a float.
    shapes: dict[int, Shape]
    paddings: dict[int, tuple[Padding, ...]]

    def address(self) -> Address:
        if not self.stack or not isinstance(entry := self.stack.pop(0), Address):
            raise damaged(f"{self.name} lacks an address")
        return entry

    def integer(self) -> int:
        return int.from_bytes(self._number(), "little", signed=True)

    def real(self) -> float:
        return float(struct.unpack("<f", self._number())[0])

    def padding(self) -> Padding:
        return Padding(self.integer(), self.integer(), self.integer())

    def shape(self, register: int) -> Shape:
        require(register in self.shapes, f"{self.name} lacks a shape")
        return self.shapes[register]

    def _number(self) -> bytes:
        if not self.stack or not isinstance(entry := self.stack.pop(0), bytes):
            raise damaged(f"{self.name} lacks a number")
        return entry


def instructions(text: bytes) -> Iterator[Instruction]:
    """An unknown opcode raises UnsupportedError, because its length, and so the next instruction, is unknown too."""
    code = Cursor(text, "the bytecode")
    stack: list[Address | bytes] = []
    shapes: dict[int, Shape] = {}
    paddings: dict[int, tuple[Padding, ...]] = {}
    while not code.at_end and (opcode := code.take(1)[0]) != _RET:
        if opcode in (_LDC_I4, _LDC_R4):
            stack.append(code.take(4))
        elif opcode in (_LDC_I4_0, _LDC_I4_1):
            stack.append(struct.pack("<i", opcode - _LDC_I4_0))
        elif opcode == _LEA_BUFFER:
            stack.append(Address(*code.fields("BxI")))
        elif opcode == _STSHAPE:
            register, rank = code.fields("BB")
            shapes[register] = _pop_integers(stack, rank)
        elif opcode == _STPADDINGS:
            register, rank = code.fields("BB")
            numbers = _pop_integers(stack, 3 * rank)
            paddings[register] = tuple(Padding(*numbers[at : at + 3]) for at in range(0, len(numbers), 3))
        elif opcode == _TENSOR:
            (number,) = code.fields("H")
            name, layout = _TENSOR_FUNCTIONS[number] if number < len(_TENSOR_FUNCTIONS) else (f"{number:#x}", None)
            if layout is None:
                raise UnsupportedError(f"the tensor function {name}, after which the bytecode cannot be read")
            yield Instruction(name, code.fields(layout), stack, dict(shapes), dict(paddings))
            stack = []
        elif opcode != _NOP:
            raise UnsupportedError(f"the opcode {opcode:#04x}, after which the bytecode cannot be read")


def _pop_integers(stack: list[Address | bytes], count: int) -> Shape:
    numbers = [entry for entry in stack[len(stack) - count :] if isinstance(entry, bytes)]
    require(len(numbers) == count, "a shape lacks a number")
    del stack[len(stack) - count :]
    return tuple(int.from_bytes(number, "little", signed=True) for number in numbers)
