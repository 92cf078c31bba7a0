"""Gives fixed sizes to the symbolic dimensions of a TFLite file."""

from collections.abc import Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import litert_after_zeros
from build_rules.model.convert.tflite_edit import edit_tflite, record_shapes


def resize(path: Path, shapes: Sequence[Sequence[int]], file: str, *, has_flex: bool) -> None:
    """Set the shapes of the inputs, and then those of the other tensors, which a compiler reads from the file."""
    with edit_tflite(path) as model:
        graph = model.subgraphs[0]
        for index, shape in zip(graph.inputs, shapes, strict=True):
            graph.tensors[index].shape, graph.tensors[index].shapeSignature = list(shape), None
    if has_flex:
        return  # Only an interpreter can run Flex operators, and an interpreter works out the other shapes itself.
    try:
        interpreter = litert_after_zeros(path)
    except (RuntimeError, ValueError) as error:
        what = f"the model cannot run on inputs of {', '.join(str(list(shape)) for shape in shapes)}"
        raise EdgeError(what, where=file, details=str(error).splitlines()[:1], fix="correct `shape`") from error
    with edit_tflite(path) as model:
        record_shapes(model.subgraphs[0], interpreter)
