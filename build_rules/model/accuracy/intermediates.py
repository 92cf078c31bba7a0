"""The values inside a model during one run, with which to find the first wrong layer of a firmware."""

from collections.abc import Sequence
from pathlib import Path

from build_rules.model.convert.reference import open_reference
from build_rules.model.samples.values import Array


def intermediate_tensors(model: Path, inputs: Sequence[Array]) -> list[Array]:
    """Run one sample on the reference interpreter, from a fresh state, and return every tensor that an operator writes.

    The tensors come in the order of the operators, each in the dtype that the model gives it. Constants, and results
    that depend only on constants and shapes, are left out. The list is empty where the interpreter cannot show its
    tensors: for a kmodel, a vendor's own format, and a model with Flex operators.
    """
    if model.suffix == ".tflite":
        from build_rules.model.convert.tflite_file import flex_operators

        if flex_operators(model):
            return []
    elif model.suffix != ".onnx":
        return []
    trace = open_reference(model).trace
    return [tensor.values for tensor in trace(inputs)] if trace else []
