"""Takes out of a converted model whatever varies between runs, or tells of the machine."""

from pathlib import Path

import onnx
from google.protobuf.message import Message

from build_rules.convert.tflite_edit import edit_tflite


def strip_notes(message: Message) -> None:
    """Exporters note stack traces, and so paths, on models, graphs, nodes and values."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                strip_notes(part)


def drop_unused_opsets(model: onnx.ModelProto) -> None:
    """Converters list every operator set that they know, in no fixed order."""
    domains = {"", *(node.domain for node in model.graph.node)}
    used = sorted((each.domain, each.version) for each in model.opset_import if each.domain in domains)
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in used)


def renumber(graph: onnx.GraphProto) -> None:
    """Order and name a graph's parts by its structure alone. tf2onnx numbers them as it meets them in sets."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        raise ValueError("a subgraph refers to the names around it")
    maker = {name: node for node in graph.node for name in node.output if name}
    ordered: dict[str, onnx.NodeProto] = {}
    stack = [value.name for value in reversed(graph.output)]
    while stack:
        node = maker.get(stack[-1])
        waiting = (
            [name for name in node.input if name in maker and maker[name].output[0] not in ordered] if node else []
        )
        if waiting:
            stack.append(waiting[0])
            continue
        stack.pop()
        if node:
            ordered.setdefault(node.output[0], node)

    names = {"": ""} | {value.name: value.name for value in (*graph.input, *graph.output)}
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes, initializers = [], []
    for index, original in enumerate(ordered.values()):
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.name = f"{node.op_type}_{index}"
        for at, name in enumerate(node.output):
            node.output[at] = names.setdefault(name, f"{node.name}_output_{at}")
        # A copy of each constant for each use: which of two equal constants a converter keeps is a matter of chance.
        for at, name in enumerate(node.input):
            if name in weights:
                initializers.append(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights[name])))
                node.input[at] = initializers[-1].name = f"{node.name}_input_{at}"
            else:
                node.input[at] = names[name]
        node.attribute.sort(key=lambda attribute: attribute.name)
        nodes.append(node)
    graph.CopyFrom(onnx.helper.make_graph(nodes, "model", graph.input, graph.output, initializers))


def rewrite_tflite(path: Path) -> None:
    """Drop the converter's account of itself."""
    with edit_tflite(path) as model:
        for entry in model.metadata or ():
            model.buffers[entry.buffer].data = None
        model.metadata = model.description = None
