"""Build small .onnx files for tests."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def node(operator, inputs, outputs, **attributes):
    """Names are separated by single spaces, so two spaces leave out an optional input."""
    return helper.make_node(operator, inputs.split(" ") if inputs else [], outputs.split(" "), **attributes)


def body(nodes, inputs, outputs):
    """The graph of a loop or a branch. ONNX infers the types of its inputs and outputs."""
    ports = ([helper.make_empty_tensor_value_info(name) for name in names.split()] for names in (inputs, outputs))
    return helper.make_graph(nodes, "body", *ports)


def save_onnx(folder, nodes, inputs, constants=None, outputs="y", opset=17, types=None):
    """`inputs` gives the shape of each input, which is float unless it is in `types`. The outputs' are inferred."""
    kinds = {name: helper.np_dtype_to_tensor_dtype(np.dtype((types or {}).get(name, "float32"))) for name in inputs}
    declared = {name: helper.make_tensor_value_info(name, kinds[name], shape) for name, shape in inputs.items()}
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declared.values(), [], initializers)
    opsets = [
        helper.make_opsetid(domain, 1 if domain else opset) for domain in sorted({"", *(n.domain for n in nodes)})
    ]
    model = onnx.shape_inference.infer_shapes(
        helper.make_model(graph, opset_imports=opsets, ir_version=8), data_prop=True
    )
    declared |= {entry.name: entry for entry in model.graph.value_info}
    for name in outputs.split(" "):
        model.graph.output.append(
            declared.get(name) or helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])
        )
    path = folder / "model.onnx"
    onnx.save(model, path)
    return path


def save_cases(folder, cases):
    """One model with all these cases side by side, which compiles much faster than a model for each.

    A case is its nodes from x to y, its constants, and the shape of x. Its output is called "NAME/y".
    """
    nodes, inputs, constants, outputs = [], {}, {}, []
    for case, (own_nodes, own_constants, shape) in cases.items():
        prefix = f"{case.replace(' ', '_')}/"
        for each in map(copy.deepcopy, own_nodes):
            for names in (each.input, each.output):
                names[:] = [name and prefix + name for name in names]
            nodes.append(each)
        inputs[f"{prefix}x"] = shape
        constants |= {prefix + name: array for name, array in own_constants.items()}
        outputs.append(f"{prefix}y")
    return save_onnx(folder, nodes, inputs, constants, " ".join(outputs))


def in_groups(cases, size=16):
    """Parameters for pytest: the cases, a few at a time."""
    groups = [list(cases)[start : start + size] for start in range(0, len(cases), size)]
    return [pytest.param({name: cases[name] for name in names}, id=f"{names[0]} to {names[-1]}") for names in groups]
