"""The precisions `float16` and `dynamic`, which shrink a TFLite model's weights and keep its activations in float32."""

import itertools
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.model.convert.parity import cosine, cosine_fault
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.convert.tflite_edit import (
    add_constant,
    builtin_in,
    edit_tflite,
    indices,
    operator_code,
    replace_input,
    widen_first,
)
from build_rules.model.samples.dataset import as_columns
from build_rules.model.samples.values import Array, real_rows
from build_rules.project.model import Preprocessing

_OP = schema.BuiltinOperator
# For float16: which input of an operator holds its weights.
_FLOAT16_WEIGHTS = {
    **dict.fromkeys((_OP.CONV_2D, _OP.DEPTHWISE_CONV_2D, _OP.TRANSPOSE_CONV, _OP.FULLY_CONNECTED), 1),
    **{_OP.BATCH_MATMUL: 1, _OP.EMBEDDING_LOOKUP: 1, _OP.GATHER: 0},
}
# For dynamic: the weights' channel axis, and the version of the operator that takes int8 weights with float inputs. The
# versions are from tflite/converter/tools/versioning/op_version.cc.
_HYBRID = {_OP.CONV_2D: (0, 5), _OP.DEPTHWISE_CONV_2D: (3, 6), _OP.FULLY_CONNECTED: (0, 12)}
_DEQUANTIZE_FLOAT16 = 3
_FEWEST_WEIGHTS = 1024  # As in TensorFlow's converter. A smaller layer saves little, and loses most accuracy.
_SAMPLES_CHECKED = 100


def narrow_weights(
    *,
    source: Path,
    exported: Path,
    model: Path,
    precision: str,
    preprocessing: Preprocessing,
    min_cosine: float | None,
    test: Path | None = None,
    calibration: Path | None = None,
    labels: Path | None = None,
) -> Result:
    actual, file = read_signature(source).precision, preprocessing.file
    shutil.copyfile(source, model)
    if actual == precision:
        return Result(f"the source is {precision} already")
    if actual != "float32":
        what = f'the model is {actual}, and a target asks for precision = "{precision}"'
        raise EdgeError(what, where=file, fix="remove `precision` from the target, or give a float32 model")
    narrow(model, precision)
    if read_signature(model).precision != precision:
        what = f'no layer has weights that precision = "{precision}" narrows, so it stays float32'
        return Result(warnings=(f"{file}: {what}",))

    reference_model = ReferenceModel(source, exported, preprocessing, labels, interpreted=True)
    columns = as_columns(list(itertools.islice(reference_model.test_samples(test, calibration), _SAMPLES_CHECKED)))
    ours, theirs = (
        real_rows(reference.run_all(columns), reference_model.outputs)
        for reference in (open_reference(model, interpreted=True), reference_model.reference)
    )
    similarity = cosine(ours, theirs)
    sizes = f"{source.stat().st_size:,} bytes became {model.stat().st_size:,}"
    summary = f"{sizes}; against float32, cosine {similarity:.4f} and largest error {np.abs(ours - theirs).max():.3g}"
    if what := cosine_fault(f"as {precision}", similarity, min_cosine):
        return Result(summary, fault=str(EdgeError(what, where=file, fix="remove `precision`, or lower min_cosine")))
    return Result(summary)


def narrow(path: Path, precision: str) -> None:
    with edit_tflite(path) as model:
        for graph in model.subgraphs:
            (_to_float16 if precision == "float16" else _to_int8)(model, graph)
        _drop_unused_constants(model)


def _to_float16(model: schema.ModelT, graph: schema.SubGraphT) -> None:
    widened: dict[int, int] = {}
    for operator, at, values in list(_weights(model, graph, _FLOAT16_WEIGHTS)):
        if np.abs(values).max() <= np.finfo(np.float16).max:
            if (index := int(operator.inputs[at])) not in widened:
                halves = add_constant(model, graph, values.astype("<f2"), graph.tensors[index].name or b"")
                widened[index] = widen_first(model, graph, halves, _DEQUANTIZE_FLOAT16)
            replace_input(operator, at, widened[index])


def _to_int8(model: schema.ModelT, graph: schema.SubGraphT) -> None:
    made: dict[tuple[int, int], int] = {}
    for operator, at, values in _weights(model, graph, dict.fromkeys(_HYBRID, 1)):
        builtin = builtin_in(model, operator)
        is_grouped = builtin == _OP.CONV_2D and list(graph.tensors[operator.inputs[0]].shape)[-1:] != [values.shape[-1]]
        if values.size < _FEWEST_WEIGHTS or is_grouped or not np.isfinite(values).all():
            continue
        (axis, version), index = _HYBRID[builtin], int(operator.inputs[at])
        if (index, axis) not in made:
            largest = np.abs(values).max(axis=tuple(set(range(values.ndim)) - {axis}), keepdims=True)
            scales = np.where(largest / 127 >= np.finfo(np.float32).tiny, largest / 127, np.float32(1))
            integers = np.round(values / scales).astype(np.int8)
            made[index, axis] = add_constant(model, graph, integers, graph.tensors[index].name or b"")
            graph.tensors[-1].quantization = schema.QuantizationParametersT(
                scale=scales.ravel(), zeroPoint=np.zeros(scales.size, np.int64), quantizedDimension=axis
            )
        replace_input(operator, at, made[index, axis])
        operator.opcodeIndex = operator_code(model, builtin, version)
        if builtin == _OP.FULLY_CONNECTED:
            operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
            operator.builtinOptions = operator.builtinOptions or schema.FullyConnectedOptionsT()
            operator.builtinOptions.asymmetricQuantizeInputs = True


def _weights(
    model: schema.ModelT, graph: schema.SubGraphT, positions: Mapping[int, int]
) -> Iterator[tuple[schema.OperatorT, int, Array]]:
    """Yield the operator, the input's position and the values, for each listed input that is a float32 constant."""
    for operator in graph.operators or ():
        if (at := positions.get(builtin_in(model, operator))) is not None:
            tensor = graph.tensors[operator.inputs[at]]
            data = model.buffers[tensor.buffer].data
            if tensor.type == schema.TensorType.FLOAT32 and data is not None and len(data) and not tensor.sparsity:
                yield operator, at, np.frombuffer(data.tobytes(), "<f4").reshape(tensor.shape)


def _drop_unused_constants(model: schema.ModelT) -> None:
    """Remove the data of unused constants. Their tensors stay, empty, so that the others keep their indices."""
    kept = {entry.buffer for entry in model.metadata or ()}
    for graph in model.subgraphs:
        lists = [graph.inputs, graph.outputs]
        lists += [each for node in graph.operators or () for each in (node.inputs, node.outputs, node.intermediates)]
        used = {index for each in lists for index in indices(each)}
        for index, tensor in enumerate(graph.tensors):
            if index not in used:
                tensor.buffer, tensor.shape, tensor.shapeSignature = 0, [0], None
            kept.add(tensor.buffer)
    for index, buffer in enumerate(model.buffers):
        if index not in kept:
            buffer.data = None
