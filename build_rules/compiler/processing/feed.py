"""Writes P_feed, which runs the model on each window that its stream fills."""

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part


def part(job: Job) -> Part | None:
    return job.render("feed", stream=job.stream, triggers=bool(job.declared.trigger)) if job.stream else None
