"""Checks the sizes that an ONNX file declares against the limits of base/limits.py."""

from collections.abc import Iterator

import onnx

from build_rules.base import limits


def require_limits(graph: onnx.GraphProto, where: str) -> None:
    nodes = tensors = tree_nodes = 0
    for each in graphs(graph, where):
        nodes, tensors = nodes + len(each.node), tensors + len(each.initializer) + len(each.value_info)
        limits.NODES.require(nodes, "the model has", where)
        limits.TENSORS.require(tensors, "the model has", where)
        tables = (table for node in each.node for table in node.attribute if table.name == "nodes_featureids")
        tree_nodes += sum(len(table.ints) for table in tables)
        limits.TREE_NODES.require(tree_nodes, "the model's decision trees have", where)
        for tensor in constants(each):
            limits.require_shape(tensor.dims, str(tensor.name), where)
        for sparse in each.sparse_initializer:
            limits.require_shape(sparse.dims, str(sparse.values.name), where)
        for value in (*each.input, *each.value_info, *each.output):
            limits.require_shape([dim.dim_value for dim in value.type.tensor_type.shape.dim], str(value.name), where)


def graphs(graph: onnx.GraphProto, where: str, level: int = 0) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then the branches and loop bodies within it."""
    if level > limits.NESTING.most:
        raise limits.NESTING.exceeded("its subgraphs nest", where)
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs(subgraph, where, level + 1)


def constants(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in graphs(model.graph, "") for node in graph.node)
