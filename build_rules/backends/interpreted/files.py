"""Writes the C interface of a model that a library interprets."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.signature import ModelCode, Signature, Tensor, c_prefix
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.c_interface.model_files import write_model
from build_rules.model.convert.frameworks.network import Port, probes
from build_rules.model.convert.interpreters import Reference
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.tflite_detection import Rows
from build_rules.platforms.toolchain.literal import whole_string
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")
_DTYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
_ALIGNMENT = 64  # TFLite requires this alignment of a tensor's memory.
_OVERREAD = 16  # XNN_EXTRA_BYTES: XNNPACK's kernels may read this far past a tensor.


@dataclass(frozen=True)
class Interpreter:
    title: str
    source: Path  # `NAME.c`, which defines the `struct edge_interpreter` called NAME.


def measured_outputs(signature: Signature, reference: Reference, file: str) -> tuple[Tensor, ...]:
    """Run the model, and return its outputs with their real shapes. A file need not record them."""
    for tensor in (*signature.inputs, *signature.outputs):
        if tensor.dtype not in _DTYPES:
            fix = f"cast it within the model to one of {', '.join(_DTYPES)}"
            raise EdgeError(f'"{tensor.name}" is {tensor.dtype}, which the C interface lacks', where=file, fix=fix)
    try:
        answers = reference.run_all(probes([Port(each.name, each.shape, each.dtype) for each in signature.inputs]))
    except EdgeError as error:
        error.where = error.where or file
        raise
    except Exception as error:  # The interpreters have no common error type.
        details = str(error).strip().splitlines()[:3]
        raise ToolError(f"{reference.name} cannot run this model", where=file, details=details) from error
    pairs = zip(signature.outputs, answers, strict=True)
    outputs = tuple(replace(tensor, shape=column.shape[1:]) for tensor, column in pairs)
    if empty := [tensor for tensor in outputs if not tensor.elements]:
        what = f'the output "{empty[0].name}" is empty for a random input'
        raise EdgeError(what, where=file, fix="pad it to a fixed size within the model, and return a count beside it")
    return outputs


def copy_into_bundle(model: Path, folder: Path, name: str, suffix: str) -> Path:
    (folder / "models").mkdir(exist_ok=True)
    return shutil.copyfile(model, folder / "models" / f"{c_prefix(name)}{suffix}")


def write_interface(
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *,
    file: Path,
    interpreter: Interpreter,
    source: Path,
    preprocessing: Preprocessing,
    indices: Sequence[int] = (),
    variable_flags: Sequence[int] = (),
    builtin_kernels: bool = False,
    stateful: bool = False,
    partly_written: Sequence[Rows] = (),
) -> str:
    """Write the C for the model in `file`, and return a summary. edge_interpreter.h explains the TFLite arguments."""
    folder, tensors = file.parents[1], [*inputs, *outputs]
    _refuse_lost_scales(tensors, source, preprocessing.file)
    sizes = [-(-(tensor.bytes + _OVERREAD) // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]
    *offsets, arena_bytes = itertools.accumulate(sizes, initial=0)
    code = ModelCode(name, tuple(inputs), tuple(outputs), arena_bytes, weight_bytes=file.stat().st_size)
    write_model(
        code,
        folder,
        templates=_TEMPLATES,
        context={
            "file": file.relative_to(folder).as_posix(),
            "interpreter": interpreter,
            "tensors": list(zip(tensors, offsets, sizes, indices or [-1] * len(tensors), strict=True)),
            "alignment": _ALIGNMENT,
            "variable_flags": variable_flags,
            "builtin_kernels": builtin_kernels,
            "stateful": stateful,
            "partly_written": partly_written,
        },
        filters={"whole_string": whole_string},
        weights=b"",
        processing=processing_in_c(code, source, preprocessing),
    )
    for suffix in (".S", ".bin"):  # The weights are in the model's file.
        (folder / f"{c_prefix(name)}_weights{suffix}").unlink()
    for shared in (_TEMPLATES / "edge_interpreter.h", _TEMPLATES / "edge_interpreter.c", interpreter.source):
        shutil.copyfile(shared, folder / shared.name)
    return f"{code.weight_bytes:,} bytes, run by {interpreter.title}"


def _refuse_lost_scales(tensors: Sequence[Tensor], source: Path, file: str) -> None:
    signature = read_signature(source)
    for ours, theirs in zip(tensors, (*signature.inputs, *signature.outputs), strict=True):
        if theirs.scale and not ours.scale:
            fix = "use the backend that takes the source's own format, or give the float model"
            raise EdgeError(f'the converted model does not tell the scale of "{theirs.name}"', where=file, fix=fix)
