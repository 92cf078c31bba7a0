"""Reads a kmodel's signature, checks that nncase 1.9 wrote it, and corrects the KPU tables that nncase writes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Signature, Tensor
from build_rules.model.convert.kmodel.bytecode import instructions
from build_rules.model.convert.kmodel.container import (
    CPU_MODULE,
    KPU_MODULE,
    RECOMPILE,
    Cursor,
    Module,
    Parameter,
    Range,
    UnsupportedError,
    read_kmodel,
    require,
    require_version,
)
from build_rules.model.convert.kmodel.kpu_layer import ACTIVATION_BYTES
from build_rules.model.sniff import damaged, refuse_placeholder

# The sizes in bytes of the KPU's instructions: upload, download, convolution and copy. They are from
# modules/k210/include/nncase/runtime/k210/runtime_types.h.
_KPU_SIZES = (44, 44, 152, 76)
_KPU_CONVOLUTION = 2
_ACTIVATION_WORDS = 16


def signature(path: Path) -> Signature:
    """Describe a kmodel, or refuse it. The file keeps no names, so they are `input_0`, `output_0` and so on."""
    require_version(refuse_placeholder(path), path.as_posix())
    try:
        kmodel = read_kmodel(path.read_bytes())
    except EdgeError as error:
        raise damaged(path, error.what.rpartition(": ")[2]) from None
    kinds = {module.kind for module in kmodel.modules}
    if others := sorted(kinds - {CPU_MODULE, KPU_MODULE}):
        what = f"this kmodel is for another chip: it holds code for {', '.join(others)}"
        raise EdgeError(what, where=path.as_posix(), fix=RECOMPILE)
    on_the_cpu = [each for module in kmodel.modules if module.kind == CPU_MODULE for each in module.functions]
    if not all(_decodes(function.text) for function in on_the_cpu):
        raise EdgeError(
            "this kmodel is version 5, but its opcodes are not those of nncase 1.9",
            where=path.as_posix(),
            details=["nncase renumbered them between 1.0 and 1.9, and left the version as it was"],
            fix=RECOMPILE,
        )
    entry = kmodel.modules[kmodel.entry_module].functions[kmodel.entry_function]
    inputs, outputs = tuple(_tensors("input", entry.inputs)), tuple(_tensors("output", entry.outputs))
    for tensor in (*inputs, *outputs):
        limits.require_shape(tensor.shape, tensor.name, path.as_posix())
    return Signature(inputs, outputs, "int8" if KPU_MODULE in kinds else "float32", (), (0.0,) * len(outputs))


def canonical(content: bytes) -> bytes:
    """Make a kmodel reproducible, by clearing the top four bits of each batch-norm word and activation word.

    Their bit fields fill 60 bits. `to_runtime` in modules/k210/src/transforms/k210/kpu_conv2d.cpp leaves the other four
    uninitialised.
    """

    def clear(tables: bytearray, batch_norm: Range, activation: int) -> None:
        for start, size in ((batch_norm.start, batch_norm.size), (activation, 8 * _ACTIVATION_WORDS)):
            for top_byte in range(start + 7, start + size, 8):
                tables[top_byte] &= 0x0F

    return _edited(content, clear)


def saturating(content: bytes) -> bytes:
    """Make each activation constant below the lowest input that calibration saw.

    For such inputs, `quantize_act` in modules/k210/src/transforms/k210/kpu_conv2d.cpp gives the byte 0, which is the
    bottom of the output's range. So a sigmoid would jump from 0.4 to 0, and a SiLU from 0 to -0.28.
    """

    def flatten_first_segment(tables: bytearray, _batch_norm: Range, activation: int) -> None:
        biases = activation + 8 * _ACTIVATION_WORDS  # One byte for each segment: the value at its start.
        tables[biases] = tables[biases + 1]

    return _edited(content, flatten_first_segment)


def _edited(content: bytes, edit: Callable[[bytearray, Range, int], None]) -> bytes:
    for module in read_kmodel(content).modules:
        if module.kind == KPU_MODULE:
            tables = bytearray(module.rdata)
            for batch_norm, activation in _tables(module):
                end = max(batch_norm.start + batch_norm.size, activation + ACTIVATION_BYTES)
                require(end <= len(tables), "a table of the KPU is cut short")
                edit(tables, batch_norm, activation)
            content = content.replace(module.rdata, tables, 1)
    return content


def _tables(module: Module) -> Iterator[tuple[Range, int]]:
    """Yield the location of each layer's batch-norm table, and the offset of its activation table."""
    for function in module.functions:
        code = Cursor(function.text, "the KPU's code")
        while not code.at_end:
            start, (opcode,) = code.position, code.fields("B3x")
            require(opcode < len(_KPU_SIZES), f"the KPU has no opcode {opcode}")
            if opcode == _KPU_CONVOLUTION:
                _weights, batch_norm, activation = (code.range() for _ in range(3))
                yield batch_norm, activation.start
            code.skip_to(start + _KPU_SIZES[opcode])


def _decodes(text: bytes) -> bool:
    """Say whether this is nncase 1.9's bytecode. Other releases number the opcodes differently, and fail to decode."""
    try:
        list(instructions(text))
    except (EdgeError, UnsupportedError):
        return False
    return True


def _tensors(stem: str, parameters: Sequence[Parameter]) -> Iterator[Tensor]:
    for index, each in enumerate(parameters):
        # Only nncase's own preprocessing of pictures gives a kmodel such an input.
        pixels = (stem, each.range.dtype, len(each.shape)) == ("input", "uint8", 4)
        yield Tensor(f"{stem}_{index}", each.range.dtype, each.shape, pixels=pixels)
