"""Makes a TFLite model use the buffers of the C interface for its inputs and outputs, in the interface's order."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.signature import Tensor
from build_rules.model.convert.tflite_edit import add_constant, add_tensor, operator_code


def pin_ports(model: schema.ModelT, outputs: Sequence[Tensor]) -> list[int]:
    """Add a RESHAPE to each output. Return the tensor indices of the inputs, followed by those of the outputs.

    Some operators, such as loops and Flex operators, size their result as they run, and then silently ignore the buffer
    that they were given. A RESHAPE to a constant shape uses the buffer, and fails the run if the size is wrong.
    """
    graph, reshape = model.subgraphs[0], operator_code(model, schema.BuiltinOperator.RESHAPE)
    pinned = []
    for index, output in zip(graph.outputs, outputs, strict=True):
        old = graph.tensors[index]
        name, old.name = old.name or b"", (old.name or b"") + b"/unpinned"
        shape = add_constant(model, graph, np.array(output.shape, "<i4"), name + b"/shape")
        pinned.append(add_tensor(graph, schema.TensorT(list(output.shape), old.type, 0, name, old.quantization)))
        # A scalar's shape is an empty constant, which TFLite cannot tell from a missing one.
        inputs = [index, shape] if output.shape else [index]
        options = schema.BuiltinOptions.ReshapeOptions, schema.ReshapeOptionsT(list(output.shape))
        graph.operators = [*(graph.operators or ()), schema.OperatorT(reshape, inputs, pinned[-1:], *options)]
    graph.outputs = pinned
    model.signatureDefs = None  # LiteRT would use a signature's order, which may differ from the subgraph's.
    return [*map(int, graph.inputs), *pinned]
