"""The parts of the processing, in the order in which they stand in a model's files."""

from collections.abc import Callable
from pathlib import Path

from build_rules.base.signature import ModelCode
from build_rules.compiler.processing import audio, detect, feed, frame, sensor, trigger
from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import NO_PART, Part
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.project.model import Preprocessing

# Each returns None for a model that does not need it. A stream comes before `feed`, which calls it.
PARTS: tuple[Callable[[Job], Part | None], ...] = (
    frame.part,
    detect.part,
    audio.part,
    sensor.part,
    trigger.part,
    feed.part,
)
_HEADER_NEEDS = "\n#include <stdbool.h>\n#include <stddef.h>\n"
_CODE_NEEDS = "\n#include <string.h>\n"


def processing_in_c(code: ModelCode, source: Path, declared: Preprocessing | None) -> Part:
    """`source` is `Model.exported`."""
    if not declared or (declared == Preprocessing({}, declared.file) and not any(x.pixels for x in code.inputs)):
        return NO_PART
    original = read_signature(source)
    reader = Reader(code.inputs, declared, original.inputs, original.operators)
    job = Job(code, original, declared, reader.feeds, reader.stream, reader.keeps_state)
    parts = [part for make in PARTS if (part := make(job))]
    header, text = "".join(part.header for part in parts), "".join(part.code for part in parts)
    return Part(_HEADER_NEEDS + header, _CODE_NEEDS + text) if text else Part(header)
