"""Writes P_feed, which runs the model on each window that its stream fills."""

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part


def part(job: Job) -> Part | None:
    if not job.stream:
        return None
    return job.render("feed", stream=job.stream, keeps_state=job.keeps_state, triggers=bool(job.declared.trigger))
