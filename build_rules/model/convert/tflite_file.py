"""Reads the signature of a TFLite file, and checks the file."""

import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tflite

from build_rules.base import limits
from build_rules.base.signature import Signature, Tensor
from build_rules.model.convert.interpreters import INT16_STEPS_IN_INT8
from build_rules.model.shapes import by_input, pin_shape
from build_rules.model.sniff import damaged, require_format

_DTYPES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}
OPERATOR_NAMES = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
_QUANTISED = {"int8", "uint8", "int16"}
_IS_VARIABLE = 14  # The offset of `is_variable` in the vtable of Tensor.
_BUILTIN_CODE = 10  # Likewise of `builtin_code` in OperatorCode.
STATEFUL = {
    *("VAR_HANDLE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF", "FlexVarHandleOp"),
    *("SignalDelay", "SignalFilterBankSpectralSubtraction", "SignalFramer", "SignalOverlapAdd", "SignalStacker"),
}


def prepare(source: Path, model: Path, shapes: dict[str, tuple[int, ...]], file: str) -> None:
    inputs = signature(source).inputs
    graph = _root(source).Subgraphs(0)
    declared = by_input(shapes, [tensor.name for tensor in inputs], file)
    pinned = [
        pin_shape(tensor.name, _open_shape(graph.Tensors(graph.Inputs(at)), bool(shape)), shape, file)
        for at, (tensor, shape) in enumerate(zip(inputs, declared, strict=True))
    ]
    shutil.copyfile(source, model)
    remove_flex_around_ffts(model)
    if pinned != [tensor.shape for tensor in inputs]:
        from build_rules.model.convert.tflite_resize import resize

        resize(model, pinned, file, has_flex=bool(flex_operators(model)))


def input_shapes(path: Path) -> list[list[int | str]]:
    """A string stands for a symbolic dimension."""
    count, graph = len(signature(path).inputs), _root(path).Subgraphs(0)
    return [_open_shape(graph.Tensors(graph.Inputs(at)), is_declared=False) for at in range(count)]


def remove_flex_around_ffts(model: Path) -> None:
    if flex_operators(model):
        from build_rules.model.convert.tflite_complex import in_real_numbers

        model.write_bytes(in_real_numbers(model.read_bytes()))


def signature(path: Path) -> Signature:
    require_format(path)
    try:
        model = tflite.Model.GetRootAs(path.read_bytes(), 0)
        _check(model, path)
        graph = model.Subgraphs(0)
        tensors = {index: graph.Tensors(index) for index in range(graph.TensorsLength())}  # A list would accept -1.
        inputs = [tensors[graph.Inputs(index)] for index in range(graph.InputsLength())]
        outputs = [tensors[graph.Outputs(index)] for index in range(graph.OutputsLength())]
        nodes = [graph.Operators(index) for index in range(graph.OperatorsLength())]
        operators = tuple(operator_name(model.OperatorCodes(node.OpcodeIndex())) for node in nodes)
        pairs = zip(nodes, operators, strict=True)
        dequantised = {node.Outputs(0): node.Inputs(0) for node, name in pairs if name == "DEQUANTIZE"}
        last_integers = [dequantised.get(index, index) for index in map(graph.Outputs, range(len(outputs)))]
        written = (tensors[node.Outputs(at)] for node in nodes for at in range(node.OutputsLength()))
        wide = INT16_STEPS_IN_INT8 if any(each.Type() == tflite.TensorType.INT8 for each in written) else 1
        lasts = [_describe(tensors[index]) for index in last_integers]
        return Signature(
            inputs=tuple(map(_describe, inputs)),
            outputs=tuple(map(_describe, outputs)),
            precision=_precision(model),
            operators=operators,
            output_steps=tuple(each.scale * (wide if each.dtype == "int16" else 1) for each in lasts),
        )
    except (struct.error, AttributeError, OverflowError, LookupError, TypeError, ValueError):
        raise damaged(path, f"it refers to data that is not within its {path.stat().st_size:,} bytes") from None


def _check(model: Any, path: Path) -> None:
    """Check a file against the limits. Also read each field that this module uses, since flatbuffers checks nothing."""
    where, size = path.as_posix(), path.stat().st_size
    nodes = tensors = 0
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        nodes, tensors = nodes + graph.OperatorsLength(), tensors + graph.TensorsLength()
    if 4 * (nodes + tensors) > size:
        raise damaged(path, "it lists more nodes and tensors than it has room for")
    limits.NODES.require(nodes, "the model has", where)
    limits.TENSORS.require(tensors, "the model has", where)
    for buffer in map(model.Buffers, range(model.BuffersLength())):
        buffer.DataAsNumpy()  # Fails if the weights run past the end of the file.
        if buffer.Offset() > 1 and buffer.Offset() + buffer.Size() > size:
            raise damaged(path, "its weights run past the end of the file")
    for tensor in _tensors(model):
        tensor.IsVariable()
        tensor.ShapeSignatureAsNumpy()
        shape = tensor.ShapeAsNumpy()[: limits.AXES.most + 1].tolist() if tensor.ShapeLength() else []
        if len(shape) > limits.AXES.most:
            raise limits.AXES.exceeded("a tensor has", where)
        if min(shape, default=0) < 0:
            raise damaged(path, f"a tensor has the shape {shape}")
        limits.require_shape(shape, (tensor.Name() or b"").decode(errors="replace"), where)
    _operators(model)


def flex_operators(path: Path) -> list[str]:
    """Return the operators that only TensorFlow has, in loops too. `signature` must have checked the file."""
    return sorted(name for name in _operators(_root(path)) if name.startswith("Flex"))


def signal_operators(signature: Signature) -> list[str]:
    """Return the operators of TFLite Micro's Signal library, which no other interpreter has."""
    return sorted({name for name in signature.operators if name.startswith("Signal")})


def has_loops(path: Path) -> bool:
    return "WHILE" in _operators(_root(path))


def has_state(path: Path) -> bool:
    return bool(STATEFUL & _operators(_root(path)) or variable_flags(path))


def variable_flags(path: Path) -> list[int]:
    """Return the file offset of the `is_variable` byte of each variable tensor."""
    tables = [tensor._tab for tensor in _tensors(_root(path)) if tensor.IsVariable()]
    return [table.Pos + table.Offset(_IS_VARIABLE) for table in tables]


def operator_number(code: Any) -> int:
    """Source: GetBuiltinCode in TFLite's schema/schema_utils.cc. A file may set either of the two fields.

    The accessor in the `tflite` package ignores the newer field for small numbers, and would then give ADD.
    """
    at = code._tab.Offset(_BUILTIN_CODE)
    newer = struct.unpack_from("<i", code._tab.Bytes, code._tab.Pos + at)[0] if at else 0
    return int(max(newer, code.DeprecatedBuiltinCode()))


def operator_name(code: Any) -> str:
    number = operator_number(code)
    if number == tflite.BuiltinOperator.CUSTOM:
        return str((code.CustomCode() or b"CUSTOM").decode(errors="replace"))
    return str(OPERATOR_NAMES.get(number, f"operator {number}"))


def _describe(tensor: Any) -> Tensor:
    quantisation = tensor.Quantization()
    quantised = quantisation is not None and quantisation.ScaleLength() > 0 and "int" in _DTYPES[tensor.Type()]
    return Tensor(
        name=(tensor.Name() or b"").decode(errors="replace"),
        dtype=_DTYPES[tensor.Type()],
        shape=tuple(tensor.Shape(axis) for axis in range(tensor.ShapeLength())),
        scale=quantisation.Scale(0) if quantised else 0.0,
        zero_point=quantisation.ZeroPoint(0) if quantised and quantisation.ZeroPointLength() else 0,
    )


def _open_shape(tensor: Any, is_declared: bool) -> list[int | str]:
    """Return an input's shape, with "?" for each symbolic dimension that needs a size.

    For a symbolic dimension the converter writes 1, and sizes every layer by that, which is right only for a batch. Any
    other size there was chosen by the file's author, and is kept unless the user declares a shape.
    """
    symbolic = {axis for axis in range(tensor.ShapeSignatureLength()) if tensor.ShapeSignature(axis) < 0}
    sizes = enumerate(_describe(tensor).shape)
    return ["?" if axis in symbolic and (size == 1 or is_declared) else size for axis, size in sizes]


def _root(path: Path) -> Any:
    return tflite.Model.GetRootAs(path.read_bytes(), 0)


def _operators(model: Any) -> set[str]:
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    used = {graph.Operators(index).OpcodeIndex() for graph in graphs for index in range(graph.OperatorsLength())}
    return {operator_name(model.OperatorCodes(index)) for index in used}


def _tensors(model: Any) -> Iterator[Any]:
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        yield from map(graph.Tensors, range(graph.TensorsLength()))


def _precision(model: Any) -> str:
    """A model with any quantised activations is "int8", even if they are int16, as in a 16x8 model.

    Integer tensors without a scale are pixels, indices and the like, so they do not count as quantised.
    """
    dtypes: dict[bool, set[str]] = {True: set(), False: set()}
    for tensor in _tensors(model):
        dtype, buffer = _DTYPES[tensor.Type()], model.Buffers(tensor.Buffer())
        if dtype == "float16" or (dtype in _QUANTISED and _describe(tensor).scale):
            dtypes[buffer.DataLength() > 0 or buffer.Offset() > 1].add(dtype)
    constants, activations = dtypes[True], dtypes[False]
    if activations & _QUANTISED:
        return "int8"
    return "dynamic" if "int8" in constants else "float16" if "float16" in constants else "float32"
