"""Makes a TFLite model take and give its tensors in the memory, and the order, of the C interface."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.signature import Tensor
from build_rules.model.convert.tflite_edit import add_constant, add_tensor, operator_code


def pin_ports(model: schema.ModelT, outputs: Sequence[Tensor]) -> list[int]:
    """End each output in a RESHAPE to its declared shape. Returns the indices of the inputs, and then the outputs.

    A loop, a Flex operator and any other whose result is sized as it runs drop the memory that they were given, without
    a word. A RESHAPE to a constant shape keeps it, and fails the run if the size is wrong.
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
    model.signatureDefs = None  # LiteRT would go by a signature's order, which need not be the subgraph's.
    return [*map(int, graph.inputs), *pinned]
