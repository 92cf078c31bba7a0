"""Writes the stream of [audio]: see model/samples/audio/.

sound.c.j2 cuts the frames and keeps the window. It includes the front end's template, which defines `sound_frame`, and
gives each feature to `sound_store`.
"""

from pathlib import Path

import numpy as np

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.audio.micro import LOG_CORRECTIONS
from build_rules.model.samples.audio.stream import AudioStream


def part(job: Job) -> Part | None:
    if not isinstance(stream := job.stream, AudioStream):
        return None
    return job.render(
        "sound",
        Path(__file__).parent,
        stream=stream,
        front=stream.front,
        scaling=stream.scaling,
        bounds=None if stream.tensor.dtype == "float32" else np.iinfo(stream.tensor.dtype),
        log_corrections=LOG_CORRECTIONS,
    )
