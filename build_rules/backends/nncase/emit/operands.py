"""The operands of one instruction of the CPU module."""

from collections.abc import Sequence
from dataclasses import dataclass

from build_rules.backends.nncase.emit.memory import Block, Frame, Memory, View, dense_strides
from build_rules.model.convert.kmodel.bytecode import Instruction
from build_rules.model.convert.kmodel.container import Shape, UnsupportedError, dtype_name, require

FLOAT32, INT32, UINT8 = 9, 2, 4  # As `dtype_name` takes them.


@dataclass(frozen=True)
class Operands:
    """`block`, `view` and `tensor` each consume the next address. Types and shape registers are given by number."""

    instruction: Instruction
    frame: Frame
    memory: Memory

    def block(self) -> Block:
        address = self.instruction.address()
        return self.frame.find(address.location, address.offset)

    def view(self, dtype: int, shape: Shape, strides: int | None = None, block: Block | None = None) -> View:
        steps = dense_strides(shape) if strides is None else self.instruction.shape(strides)
        # nncase aligns strides with the last axes: see element_offset in include/nncase/kernels/kernel_utils.h.
        steps = ((0,) * len(shape) + steps)[len(steps) :]
        return View(block or self.block(), dtype_name(dtype), shape, steps)

    def tensor(self, dtype: int, shape: int, strides: int | None = None) -> View:
        return self.view(dtype, self.instruction.shape(shape), strides)

    def choice(self, number: int, names: Sequence[str]) -> str:
        require(number < len(names), f"{self.instruction.name} has no variant {number}")
        return names[number]

    def supported_if(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise UnsupportedError(f"{self.instruction.name} {otherwise}")

    def require_float(self, dtype: int) -> None:
        self.supported_if(dtype == FLOAT32, f"on {dtype_name(dtype)}")
