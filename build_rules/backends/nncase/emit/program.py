"""Translates a kmodel to one list of layers and transfers, with a fixed address for every tensor."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from build_rules.backends.nncase.emit.cpu import OPERATORS
from build_rules.backends.nncase.emit.kpu import Convolution, Transfer, kpu_work
from build_rules.backends.nncase.emit.loops import CpuLayer
from build_rules.backends.nncase.emit.memory import Block, Frame, Memory, View, check_shape, dense
from build_rules.backends.nncase.emit.operands import Operands
from build_rules.base.errors import EdgeError
from build_rules.model.c_interface.model_files import C_TYPES
from build_rules.model.convert.kmodel.bytecode import instructions
from build_rules.model.convert.kmodel.container import (
    CPU_MODULE,
    KPU_MODULE,
    Kmodel,
    Location,
    Module,
    Parameter,
    UnsupportedError,
    require,
)
from build_rules.model.convert.kmodel.kpu_layer import ACTIVATION_ALIGNMENT

Work = CpuLayer | Transfer | Convolution


@dataclass(frozen=True)
class Program:
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    work: tuple[Work, ...]
    kpu_tables: tuple[Block, ...]
    memory: Memory


def build_program(kmodel: Kmodel) -> Program:
    translator = _Translator(kmodel)
    try:
        program = translator.translate()
    except UnsupportedError as error:
        translator.unsupported[str(error)] += 1
    if translator.unsupported:
        raise EdgeError(
            "the kmodel needs what the firmware does not have",
            details=[what + f" ({count} times)" * (count > 1) for what, count in translator.unsupported.items()],
            fix='end the model before these and do the rest in the app, or set sdk = "kendryte" for nncase\'s runtime',
        )
    return program


class _Translator:
    def __init__(self, kmodel: Kmodel) -> None:
        self._kmodel = kmodel
        self._memory = Memory()
        others = [each.kind for each in kmodel.modules if each.kind not in (CPU_MODULE, KPU_MODULE)]
        self.unsupported = Counter(f'the module "{kind}"' for kind in others)
        self._pools = [self._allocate_module(module) for module in kmodel.modules]

    def _allocate_module(self, module: Module) -> dict[int, dict[int, Block]]:
        constants = self._memory.constant(module.rdata, ACTIVATION_ALIGNMENT)
        return {Location.RDATA: {0: constants}, Location.DATA: {0: self._memory.allocate(module.data_bytes)}}

    def translate(self) -> Program:
        kmodel = self._kmodel
        entry = kmodel.modules[kmodel.entry_module]
        if entry.kind != CPU_MODULE:
            raise UnsupportedError(f'an entry point in the module "{entry.kind}"')
        main = entry.functions[kmodel.entry_function]
        inputs, outputs = (tuple(map(self._allocate, side)) for side in (main.inputs, main.outputs))
        frame = self._frame(kmodel.entry_module, kmodel.entry_function, inputs, outputs)
        work: list[Work] = []
        for instruction in instructions(main.text):
            take = Operands(instruction, frame, self._memory)
            try:
                if instruction.name == "call":
                    work += self._call(take, *instruction.fields)
                elif instruction.name in OPERATORS:
                    work.append(OPERATORS[instruction.name](take, *instruction.fields))
                else:
                    raise UnsupportedError(f"the operator {instruction.name}")
            except UnsupportedError as error:
                self.unsupported[str(error)] += 1
        pools = zip(self._pools, kmodel.modules, strict=True)
        tables = tuple(pool[Location.RDATA][0] for pool, module in pools if module.kind == KPU_MODULE and module.rdata)
        return Program(inputs, outputs, tuple(work), tables, self._memory)

    def _allocate(self, parameter: Parameter) -> View:
        dtype, shape = parameter.range.dtype, parameter.shape
        if dtype not in C_TYPES:
            raise UnsupportedError(f"tensors of {dtype}")
        check_shape(shape)
        return dense(self._memory.allocate(math.prod(shape) * np.dtype(dtype).itemsize), dtype, shape)

    def _frame(self, module: int, number: int, inputs: Sequence[View], outputs: Sequence[View]) -> Frame:
        function = self._kmodel.modules[module].functions[number]
        require((len(inputs), len(outputs)) == (len(function.inputs), len(function.outputs)), "a call lacks an operand")
        sides = {Location.INPUT: (function.inputs, inputs), Location.OUTPUT: (function.outputs, outputs)}
        given: dict[int, dict[int, Block]] = {
            location: {parameter.range.start: view.block for parameter, view in zip(*side, strict=True)}
            for location, side in sides.items()
        }
        return Frame(self._pools[module] | given)

    def _call(self, take: Operands, function: int, module: int, input_count: int, output_count: int) -> Iterator[Work]:
        """Translate a call of a function of the KPU's module, as src/runtime/stackvm/ops/tensor.call.cpp runs it."""
        modules, number = self._kmodel.modules, take.instruction.integer
        require(
            module < len(modules) and function < len(modules[module].functions), "it calls a function that it lacks"
        )
        if modules[module].kind != KPU_MODULE:
            take.supported_if(modules[module].kind != CPU_MODULE, "of a function on the CPU")
            return
        given = []
        for _ in range(input_count + output_count):
            block, dtype, shape = take.block(), number(), take.instruction.shape(number())
            given.append(take.view(dtype, shape, number(), block))
        take.supported_if(all(view.is_dense for view in given), "of the KPU's module on a part of a tensor")
        frame = self._frame(module, function, given[:input_count], given[input_count:])
        yield from kpu_work(modules[module].functions[function].text, frame, self._memory)
