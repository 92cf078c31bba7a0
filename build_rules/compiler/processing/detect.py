"""Writes P_boxes: see model/samples/boxes.py."""

from pathlib import Path

import numpy as np

from build_rules.base.signature import Tensor
from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.model_files import float_literal
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.boxes import MOST_NORMALISED, real
from build_rules.model.samples.detector import class_labels, open_detector
from build_rules.model.samples.labels import label_lines
from build_rules.platforms.toolchain.configure import c_string


def part(job: Job) -> Part | None:
    if not (table := job.declared.detect):
        return None
    detector = open_detector(table, job.feeds, job.code.outputs, job.declared.file)
    labels = class_labels(label_lines(Path(job.declared.labels)), detector) if job.declared.labels else ()
    tensors = [job.code.outputs[at] for at in detector.layout.outputs]
    return job.render(
        "boxes",
        detector=detector,
        table=table,
        layout=detector.layout,
        tensors=tensors,
        labels=list(map(c_string, labels)),
        too_low=_below(table.min_score * table.full_score, tensors[2 if table.decoder == "ssd" else 0]),
        most_normalised=_below(MOST_NORMALISED, tensors[0]),
    )


def _below(least: float, tensor: Tensor) -> str:
    """Return the highest stored value that stands for less than `least`, so that C compares with no conversion."""
    if tensor.dtype == "float32":
        return float_literal(float(np.nextafter(np.float32(least), np.float32(0))))
    limits = np.iinfo(tensor.dtype)
    return str(limits.min - 1 + np.sum(real(np.arange(limits.min, limits.max + 1), tensor) < np.float32(least)))
