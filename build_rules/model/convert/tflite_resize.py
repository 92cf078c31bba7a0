"""Gives sizes to the symbolic dimensions of a ready TFLite file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.convert.reference import invoke_litert, litert_interpreter
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.model.convert.tflite_file import flex_operators


def resize(path: Path, shapes: Sequence[Sequence[int]], file: str) -> None:
    with edit_tflite(path) as model:
        graph = model.subgraphs[0]
        for index, shape in zip(graph.inputs, shapes, strict=True):
            graph.tensors[index].shape, graph.tensors[index].shapeSignature = list(shape), None
    if flex_operators(path):
        return  # Only an interpreter will take it, and those work out the other shapes for themselves.

    # A compiler reads them from the file.
    try:
        interpreter = litert_interpreter(path, keep_tensors=True)
        invoke_litert(interpreter, [np.zeros(each["shape"], each["dtype"]) for each in interpreter.get_input_details()])
    except (RuntimeError, ValueError) as error:
        what = f"the model cannot run on inputs of {', '.join(str(list(shape)) for shape in shapes)}"
        raise EdgeError(what, where=file, details=str(error).splitlines()[:1], fix="correct `shape`") from error
    found = {details["index"]: details["shape"] for details in interpreter.get_tensor_details()}
    with edit_tflite(path) as model:
        graph = model.subgraphs[0]
        for index in (int(index) for operator in graph.operators or () for index in operator.outputs):
            graph.tensors[index].shape = found.get(index, graph.tensors[index].shape)
