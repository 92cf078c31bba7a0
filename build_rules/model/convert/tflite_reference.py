"""Chooses the reference interpreter for a TFLite model: TFLite Micro where it is right, and otherwise LiteRT."""

import contextlib
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.signature import Signature
from build_rules.model.convert import interpreters
from build_rules.model.convert.flex import flex_reference
from build_rules.model.convert.interpreters import Intermediate, Reference, approximate_slack, invoke_litert
from build_rules.model.convert.tflite_comparisons import with_fine_comparisons
from build_rules.model.convert.tflite_detection import (
    has_several_classes_per_box,
    with_detection_shapes,
    with_zeros_in_unused_rows,
)
from build_rules.model.convert.tflite_edit import builtin_in, indices, unpack
from build_rules.model.convert.tflite_faithful import for_litert, for_micro
from build_rules.model.convert.tflite_file import OPERATOR_NAMES, flex_operators, has_state, signal_operators
from build_rules.model.convert.tflite_lists import without_lists
from build_rules.model.convert.tflite_shapes import with_constant_shapes
from build_rules.model.samples.values import Array
from build_rules.tools import identity
from build_rules.tools.flex import FLEX

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
# TFLite Micro runs these, but not always correctly: see docs/operators.md.
_WRONG_IN_MICRO = {_OP.RELU6, _OP.SPACE_TO_BATCH_ND}
# The float results of these operators are the same in every correct implementation.
_EXACT = {
    *(_OP.DEQUANTIZE, _OP.READ_VARIABLE, _OP.WHILE, _OP.IF, _OP.GATHER, _OP.DYNAMIC_UPDATE_SLICE, _OP.FILL),
    *(_OP.RESHAPE, _OP.EXPAND_DIMS, _OP.SQUEEZE, _OP.TRANSPOSE, _OP.SLICE, _OP.STRIDED_SLICE, _OP.PAD, _OP.TILE),
    *(_OP.CONCATENATION, _OP.PACK, _OP.UNPACK, _OP.SPLIT, _OP.SPLIT_V, _OP.REVERSE_V2, _OP.NEG, _OP.CAST),
}


def tflite_reference(model: Path, signature: Signature, *, interpreted: bool) -> Reference:
    """For `interpreted`, see `open_reference`."""
    content, slack = model.read_bytes(), approximate_slack(signature)
    if operators := flex_operators(model):
        if interpreted or FLEX.name in identity.prepared or (plain := without_lists(content)) is content:
            return flex_reference(model, operators, slack)
        content = plain  # As the compiler reads it. TensorFlow itself is installed only for `flex = true`.
    stateful = has_state(model)
    unpacked = unpack(content)
    if interpreted:  # With LiteRT's default kernels, as on the board.
        start = partial(interpreters.start_litert, content, num_threads=1)
        litert = _running("litert", start, invoke_litert, slack, stateful)
        return replace(litert, run=with_zeros_in_unused_rows(unpacked, litert.run))
    if (needs_micro := bool(signal_operators(signature))) or _suits_tflite_micro(signature, unpacked):
        # The error says that TFLite Micro lacks one of the model's operators, or its dtype.
        with contextlib.suppress(*([] if needs_micro else [RuntimeError])):
            exact = (0,) * len(slack)
            edited = with_fine_comparisons(with_detection_shapes(for_micro(with_constant_shapes(model))))
            micro = _micro_reference(edited, slack if _rounds_floats(unpacked) else exact, stateful)
            micro.run([np.zeros(tensor.shape, tensor.dtype) for tensor in signature.inputs])  # It checks dtypes late.
            return replace(micro, run=with_zeros_in_unused_rows(unpacked, micro.run))
    content = with_fine_comparisons(for_litert(content))

    def trace(inputs: Sequence[Array]) -> list[Intermediate]:
        interpreter = _litert(content, unpacked, keep_tensors=True)
        invoke_litert(interpreter, inputs)
        return list(_intermediates(unpacked, interpreter.get_tensor))

    litert = _running("litert", partial(_litert, content, unpacked), invoke_litert, slack, stateful)
    return replace(litert, run=with_zeros_in_unused_rows(unpacked, litert.run), trace=trace)


def _litert(content: bytes, model: schema.ModelT, *, keep_tensors: bool = False) -> Any:
    """Two of LiteRT's reference kernels are wrong.

    Local response normalisation leaves the last channel out of each window, and SUM reads signed integers as uint8.
    """
    if not any(
        builtin == _OP.LOCAL_RESPONSE_NORMALIZATION
        or (builtin == _OP.SUM and graph.tensors[operator.inputs[0]].type in (_TYPE.INT8, _TYPE.INT16))
        for graph, builtin, operator in _operators(model)
    ):
        return interpreters.litert_interpreter(content, keep_tensors=keep_tensors)
    from ai_edge_litert.interpreter import OpResolverType

    return interpreters.start_litert(
        content,
        experimental_preserve_all_tensors=keep_tensors,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )


def _suits_tflite_micro(signature: Signature, model: schema.ModelT) -> bool:
    """TFLite Micro has no uint8 arithmetic and no int64 ARG_MAX, and lacks many float kernels."""
    dtypes = {tensor.dtype for tensor in (*signature.inputs, *signature.outputs)}
    return (
        signature.precision == "int8"
        and "int64" not in dtypes
        and "RFFT2D" not in signature.operators
        and not ("uint8" in dtypes and "QUANTIZE" not in signature.operators)
        and _WRONG_IN_MICRO.isdisjoint(builtin for _, builtin, _ in _operators(model))
        and not has_several_classes_per_box(model)
        and not _has_changing_slices(model)
        and importlib.util.find_spec("tflite_micro") is not None
    )


def _has_changing_slices(model: schema.ModelT) -> bool:
    """Whether a loop computes a slice's size. TFLite Micro keeps the shape that the file records, without a word."""
    return any(
        builtin == _OP.SLICE
        and graph is not model.subgraphs[0]
        and model.buffers[graph.tensors[operator.inputs[2]].buffer].data is None
        for graph, builtin, operator in _operators(model)
    )


def _rounds_floats(model: schema.ModelT) -> bool:
    """Whether a QUANTIZE follows float arithmetic. Correct code may then round a result the other way."""
    computed = False
    for graph, builtin, operator in _operators(model):
        floats = [
            any(graph.tensors[index].type == _TYPE.FLOAT32 for index in indices(side) if index >= 0)
            for side in (operator.inputs, operator.outputs)
        ]
        if computed and builtin == _OP.QUANTIZE and floats[0]:
            return True
        computed |= floats[1] and builtin not in _EXACT
    # Subgraphs are not listed in the order in which they run.
    return computed and any(builtin in (_OP.WHILE, _OP.IF) for _, builtin, _ in _operators(model))


def _operators(model: schema.ModelT) -> Iterator[tuple[schema.SubGraphT, int, schema.OperatorT]]:
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            yield graph, builtin_in(model, operator), operator


def _micro_reference(content: bytes, slack: tuple[float, ...], stateful: bool) -> Reference:
    def invoke(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
        return interpreters.invoke_micro(interpreter, inputs, len(slack))

    def trace(inputs: Sequence[Array]) -> list[Intermediate]:
        model = unpack(content)
        shapes = [each.shape for graph in model.subgraphs for each in graph.tensors if each.shape is not None]
        # No two tensors share memory, and no element is larger than 8 bytes.
        arena_bytes = interpreters.MICRO_ARENA_BYTES + 8 * sum(math.prod(map(int, shape)) for shape in shapes)
        interpreter = interpreters.micro_interpreter(content, arena_bytes, keep_tensors=True)
        invoke(interpreter, inputs)
        return list(_intermediates(model, lambda index: interpreter.GetTensor(index, 0)["tensor_data"]))

    start = partial(interpreters.micro_interpreter, content)
    return replace(_running("tflite-micro", start, invoke, slack, stateful), trace=trace)


def _running(
    name: str,
    start: Callable[[], Any],
    invoke: Callable[[Any, Sequence[Array]], list[Array]],
    slack: tuple[float, ...],
    stateful: bool,
) -> Reference:
    """A model with state gets a new interpreter for each run, because a reset does not restore initial values."""
    run = partial(invoke, start())
    if not stateful:
        return Reference(name, run, slack)
    return Reference(name, lambda inputs: invoke(start(), inputs), slack, start_stream=lambda: partial(invoke, start()))


def _intermediates(model: schema.ModelT, read_tensor: Callable[[int], Array]) -> Iterator[Intermediate]:
    """Yield each tensor of the main subgraph that an operator writes, unless it is the same in every run."""
    graph = model.subgraphs[0]
    varying = {*indices(graph.inputs), *(index for index, tensor in enumerate(graph.tensors) if tensor.isVariable)}
    read = {*indices(graph.outputs), *(x for operator in graph.operators or () for x in indices(operator.inputs))}
    for operator in graph.operators or ():
        builtin = builtin_in(model, operator)
        inputs, outputs = indices(operator.inputs), indices(operator.outputs)
        if builtin in (_OP.IF, _OP.WHILE):  # LiteRT gives no memory to their results that nothing reads.
            outputs = [index for index in outputs if index in read]
        if builtin == _OP.VAR_HANDLE or (builtin not in (_OP.SHAPE, _OP.RANK) and varying.intersection(inputs)):
            varying.update(outputs)
            for index in outputs:
                tensor = graph.tensors[index]
                if tensor.type not in (_TYPE.RESOURCE, _TYPE.VARIANT, _TYPE.STRING, _TYPE.COMPLEX64):
                    name = (tensor.name or b"").decode(errors="replace")
                    yield Intermediate(name, OPERATOR_NAMES[builtin], np.array(read_tensor(index)), *_scaling(tensor))


def _scaling(tensor: schema.TensorT) -> tuple[float, int]:
    """Return the scale and zero point of a tensor that has one of each, and zeros for any other."""
    quantisation = tensor.quantization
    if quantisation is None or quantisation.scale is None or len(quantisation.scale) != 1:
        return 0.0, 0
    return float(quantisation.scale[0]), 0 if quantisation.zeroPoint is None else int(quantisation.zeroPoint.sum())
