"""Writes the stream of [audio]: see model/samples/audio/.

sound.c.j2 cuts the frames and keeps the window. It includes the front end's template, which defines `sound_frame`, and
gives each feature to `sound_store`.
"""

from functools import partial
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.audio.front_end import table_of
from build_rules.model.samples.audio.micro import LOG_CORRECTIONS
from build_rules.model.samples.audio.stream import AudioStream
from build_rules.project.model import Preprocessing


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
        front_end_c=partial(_compiled, job.declared),
    )


def _compiled(declared: Preprocessing, prefix: str) -> str:
    """A model file becomes portable C, which suits every backend, and takes the least RAM that it can."""
    from build_rules.compiler.c.embedded import embedded_c
    from build_rules.compiler.frontends.load import load_graph
    from build_rules.compiler.plan.program import build_program

    try:
        return embedded_c(prefix, build_program(load_graph(Path(declared.front_end)), "generic", "ram"))
    except EdgeError as error:
        what = f"the front end, {table_of(declared).features}: {error.what}"
        raise EdgeError(what, where=declared.file, details=error.details, fix=error.fix) from None
