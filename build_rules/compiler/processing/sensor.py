"""Writes the stream of [sensor]: see model/samples/sensor.py."""

import numpy as np

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.sensor import SensorStream


def part(job: Job) -> Part | None:
    if not (isinstance(stream := job.stream, SensorStream) and job.declared.sensor):
        return None
    return job.render(
        "sensor",
        stream=stream,
        columns=job.declared.sensor.columns,
        is_normalised=stream.mean.any() or (stream.std != 1).any(),
        bounds=np.iinfo(stream.tensor.dtype) if stream.tensor.scale else None,
    )
