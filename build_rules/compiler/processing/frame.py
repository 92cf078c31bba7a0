"""Writes P_set_frame: see model/samples/images.py."""

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part
from build_rules.model.c_interface.picture_header import PICTURE_CODE, declared_pictures, pictures_in_c
from build_rules.model.samples import frames
from build_rules.model.samples.detector import first_picture


def part(job: Job) -> Part | None:
    if camera := job.declared.camera:
        first_picture(job.feeds, "[camera]", job.declared.file)
    if job.stream or not (pictures := declared_pictures(job.feeds, job.declared)):
        return None
    index = min(pictures)
    header, code = job.render(
        "frame",
        PICTURE_CODE,
        index=index,
        picture=pictures[index],
        spec=job.feeds[index].spec,
        camera=camera,
        test_frame=camera and frames.noise_for(camera),
        test_stride=frames.TEST_STRIDE,
    )
    return Part(pictures_in_c(job.code, job.feeds, pictures) + header, code)
