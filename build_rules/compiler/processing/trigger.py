"""Writes P_triggered: see model/samples/events.py."""

from pathlib import Path

from build_rules.compiler.processing.job import Job
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.events import rule_of
from build_rules.model.samples.labels import gives_label, read_labels


def part(job: Job) -> Part | None:
    if not (table := job.declared.trigger):
        return None
    has_label, outputs = gives_label(job.source), job.code.outputs
    labels = read_labels(Path(job.declared.labels) if job.declared.labels else None, outputs[has_label:])
    rule = rule_of(table, outputs, labels, has_label, job.declared.file)
    return job.render("trigger", rule=rule, threshold=table.threshold, labels=labels, is_fed=bool(job.stream))
