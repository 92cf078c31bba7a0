"""Choose the front end for a model file."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler.frontends.tflite.file import read_tflite
from build_rules.compiler.frontends.tflite.translate import tflite_graph
from build_rules.compiler.graph import Graph
from build_rules.model.sniff import refuse_placeholder

_INTERFACE_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32")


def load_graph(path: Path, *, int16: bool = True) -> Graph:
    """Read a model, or raise one error that lists all its unsupported parts. Only float layers import TVM.

    Without `int16`, an ONNX model whose activations all have 16 bits is computed as the file has it, in float.
    """
    try:
        graph = _read(path, int16)
        _check_interface(graph)
    except EdgeError as error:
        error.where = str(path)
        raise
    return graph


def _read(path: Path, int16: bool) -> Graph:
    refuse_placeholder(path)
    content = path.read_bytes()
    if path.suffix.lower() == ".onnx":
        return _read_onnx(content, int16)
    if path.suffix.lower() != ".tflite":
        raise EdgeError("the tvm backend reads only .tflite and .onnx files", fix="convert the model to one of them")
    model = read_tflite(content)
    if any(node.operator == "RFFT2D" for node in model.every_node()):
        from build_rules.model.convert.tflite_complex import in_real_numbers

        model = read_tflite(content := in_real_numbers(content))
    if any("FlexTensorList" in node.operator for node in model.nodes):
        from build_rules.model.convert.tflite_lists import without_lists

        model = read_tflite(without_lists(content))
    return tflite_graph(model)


def _read_onnx(content: bytes, int16: bool) -> Graph:
    from build_rules.compiler.frontends.onnx.translate import onnx_graph

    return onnx_graph(content, int16=int16)


def _check_interface(graph: Graph) -> None:
    for role, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            if value.dtype not in _INTERFACE_TYPES or value.elements == 0:
                raise EdgeError(
                    f'the {role} "{printable(value.name)}" is {value}, which generated code cannot hold',
                    fix=f"give it at least one element, and one of these types: {', '.join(_INTERFACE_TYPES)}",
                )
