"""Makes a converted model reproducible, by removing whatever varies between runs or between machines."""

from pathlib import Path

import onnx
from google.protobuf.message import Message

from build_rules.model.convert.onnx_limits import graphs
from build_rules.model.convert.tflite_edit import edit_tflite


def strip_notes(message: Message) -> None:
    """Remove doc strings and metadata throughout a model. Exporters put stack traces there, which hold paths."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                strip_notes(part)


def drop_unused_opsets(model: onnx.ModelProto) -> None:
    """Keep only the operator sets in use, sorted. Converters list all that they know, in no fixed order."""
    domains = {"", *(node.domain for graph in graphs(model.graph, "") for node in graph.node)}
    used = sorted((each.domain, each.version) for each in model.opset_import if each.domain in domains)
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in used)


def renumber(graph: onnx.GraphProto) -> None:
    """Order and name a graph's nodes and tensors by its structure alone. tf2onnx's numbers vary from run to run."""
    _renumber(graph, "", {"": ""} | {value.name: value.name for value in (*graph.input, *graph.output)}, {})


def _renumber(graph: onnx.GraphProto, prefix: str, names: dict[str, str], weights: dict[str, onnx.TensorProto]) -> None:
    """`names` and `weights` belong to the enclosing graphs, whose tensors a loop's body or a branch may read."""
    names = names | {value.name: f"{prefix}input_{at}" for at, value in enumerate(graph.input) if prefix}
    weights = weights | {tensor.name: tensor for tensor in graph.initializer}
    nodes, initializers = [], []

    def use(name: str, new_name: str) -> str:
        if name not in weights:
            return names[name]
        # Each use gets its own copy, because it is chance which of two equal constants a converter keeps.
        initializers.append(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights[name]), new_name))
        return new_name

    for index, original in enumerate(_in_order(graph)):
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.name = f"{prefix}{node.op_type}_{index}"
        node.attribute.sort(key=lambda attribute: attribute.name)
        for attribute in (each for each in node.attribute if each.HasField("g")):
            _renumber(attribute.g, f"{node.name}/{attribute.name}/", names, weights)
        for at, name in enumerate(node.output):
            node.output[at] = names.setdefault(name, f"{node.name}_output_{at}")
        for at, name in enumerate(node.input):
            node.input[at] = use(name, f"{node.name}_input_{at}")
        nodes.append(node)
    for at, value in enumerate([*graph.input, *graph.output] if prefix else []):
        value.name = use(value.name, f"{prefix}constant_{at}")
        for dim in value.type.tensor_type.shape.dim:
            if dim.HasField("dim_param"):  # Such as unk__17.
                dim.Clear()
    graph.CopyFrom(onnx.helper.make_graph(nodes, prefix or "model", graph.input, graph.output, initializers))


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes in the order of a depth-first search from the outputs."""
    producer = {name: node for node in graph.node for name in node.output if name}
    ordered: dict[str, onnx.NodeProto] = {}
    stack = [value.name for value in reversed(graph.output)]
    while stack:
        if (node := producer.get(stack[-1])) is None:
            stack.pop()
        elif waiting := [name for name in _uses(node) if name in producer and producer[name].output[0] not in ordered]:
            stack.append(waiting[0])
        else:
            ordered.setdefault(node.output[0], node)
            stack.pop()
    return list(ordered.values())


def _uses(node: onnx.NodeProto) -> list[str]:
    bodies = [each.g for each in sorted(node.attribute, key=lambda each: each.name) if each.HasField("g")]
    within = [name for body in bodies for inner in _in_order(body) for name in _uses(inner)]
    return [*node.input, *within, *(value.name for body in bodies for value in body.output)]


def rewrite_tflite(path: Path) -> None:
    """Remove the metadata and the description that the converter wrote about itself."""
    with edit_tflite(path) as model:
        for entry in model.metadata or ():
            model.buffers[entry.buffer].data = None
        model.metadata = model.description = None
