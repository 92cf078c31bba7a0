"""Makes the interpreters' TFLite_Detection_PostProcess fit to compare with."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from build_rules.model.convert.interpreters import Run
from build_rules.model.convert.tflite_edit import indices, pack, unpack
from build_rules.model.samples.values import Array

DETECTOR = "TFLite_Detection_PostProcess"


def _detectors(model: schema.ModelT) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """Yield the outputs and the options of each such operator in the main subgraph."""
    for operator in model.subgraphs[0].operators or ():
        if model.operatorCodes[operator.opcodeIndex].customCode == DETECTOR.encode():
            yield indices(operator.outputs), flexbuffers.Loads(bytes(operator.customOptions))


def has_several_classes_per_box(model: schema.ModelT) -> bool:
    """TFLite Micro then writes to the wrong rows, and beyond the last."""
    return any(options["max_classes_per_detection"] > 1 for _, options in _detectors(model))


def with_detection_shapes(content: bytes) -> bytes:
    """The converter often records no shapes for the outputs, and TFLite Micro does not work them out."""
    model = unpack(content)
    detectors = list(_detectors(model))
    for outputs, options in detectors:
        rows = options["max_detections"] * options["max_classes_per_detection"]
        for index, shape in zip(outputs, ([1, rows, 4], [1, rows], [1, rows], [1]), strict=True):
            model.subgraphs[0].tensors[index].shape = shape
    return pack(model) if detectors else content


class Rows(NamedTuple):
    """An output of the model whose rows the operator fills only as far as it has detections."""

    output: int
    found: int  # The output that has the number of detections.
    each: int  # The rows of one detection.
    classes: int  # How many of those are written.


def partly_written(model: schema.ModelT) -> list[Rows]:
    """This needs the count to be an output of the model."""
    positions = {index: at for at, index in enumerate(indices(model.subgraphs[0].outputs))}
    found = []
    for (*tables, count), options in _detectors(model):
        each = 1 if options.get("use_regular_nms") else options["max_classes_per_detection"]
        for table in filter(positions.__contains__, tables if count in positions else ()):
            found.append(Rows(positions[table], positions[count], each, options["num_classes"]))
    return found


def with_zeros_in_unused_rows(model: schema.ModelT, run: Run) -> Run:
    """Clear the rows after the last detection, where both interpreters leave whatever their arena held."""
    tables = partly_written(model)

    def cleared(inputs: Sequence[Array]) -> list[Array]:
        results = list(map(np.array, run(inputs)))
        for output, count, each, classes in tables:
            row = np.arange(results[output].shape[1])
            results[output][0, (row >= results[count].item() * each) | (row % each >= classes)] = 0
        return results

    return cleared if tables else run
