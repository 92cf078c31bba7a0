"""Turns the shape computations of a TFLite model into constants, so that TFLite Micro can run the model.

For a model with a free batch size, the converter computes shapes as the model runs: SHAPE, then arithmetic, and then an
operator such as RESHAPE or FILL. TFLite Micro refuses many of these, and trusts the shapes that the file records for
their results, which may be placeholders. The values here come from LiteRT, and not from our compiler's own folding, so
that the reference stays independent of the compiler.
"""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.interpreters import litert_after_zeros
from build_rules.model.convert.tflite_edit import builtin_in, indices, pack, record_shapes, unpack

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_READ_ONLY_THE_SHAPE = (_OP.SHAPE, _OP.RANK, _OP.ZEROS_LIKE)
# These only copy values, so their quantised results are the same on every interpreter.
_COPYING = (*_READ_ONLY_THE_SHAPE, _OP.FILL, _OP.TILE, _OP.BROADCAST_TO, _OP.RESHAPE, _OP.EXPAND_DIMS, _OP.SQUEEZE)
# These may give another result in each run, even from constant inputs.
_NOT_CONSTANT = (_OP.CUSTOM, _OP.IF, _OP.WHILE, _OP.RANDOM_UNIFORM, _OP.RANDOM_STANDARD_NORMAL, _OP.MULTINOMIAL)


def with_constant_shapes(path: Path) -> bytes:
    """Return the file with its real shapes, and a constant for each result that depends only on those and constants."""
    content = path.read_bytes()
    model = unpack(content)
    graph = model.subgraphs[0]
    folded = _constant_operators(model)
    if not folded and not any(-1 in indices(tensor.shapeSignature) for tensor in graph.tensors):
        return content
    try:
        interpreter = litert_after_zeros(path)
    except (RuntimeError, ValueError):
        return content  # TFLite Micro has a few operators that LiteRT lacks, so it may still run this model.
    record_shapes(graph, interpreter)
    for index in (index for operator in folded for index in indices(operator.outputs)):
        model.buffers.append(schema.BufferT(data=np.frombuffer(interpreter.get_tensor(index).tobytes(), np.uint8)))
        graph.tensors[index].buffer = len(model.buffers) - 1
    graph.operators = [operator for operator in graph.operators if operator not in folded]
    return pack(model)


def _constant_operators(model: schema.ModelT) -> set[schema.OperatorT]:
    """Quantised arithmetic is never among them, even on constants, because LiteRT rounds it differently."""
    graph = model.subgraphs[0]
    known = {index for index, tensor in enumerate(graph.tensors) if _is_constant(model, tensor)}
    found = set()
    for operator in graph.operators or ():
        builtin = builtin_in(model, operator)
        inputs, outputs = [index for index in indices(operator.inputs) if index >= 0], indices(operator.outputs)
        is_known = builtin in _READ_ONLY_THE_SHAPE or (known.issuperset(inputs) and builtin not in _NOT_CONSTANT)
        is_exact = builtin in _COPYING or not any(_is_quantised(graph.tensors[index]) for index in inputs + outputs)
        if inputs and outputs and is_known and is_exact:
            known.update(outputs)
            found.add(operator)
    return found


def _is_constant(model: schema.ModelT, tensor: schema.TensorT) -> bool:
    data = model.buffers[tensor.buffer].data
    return (0 in indices(tensor.shape) or (data is not None and len(data) > 0)) and not tensor.isVariable


def _is_quantised(tensor: schema.TensorT) -> bool:
    return tensor.type in (_TYPE.INT8, _TYPE.UINT8, _TYPE.INT16, _TYPE.INT4)
