"""Gathers every rule's steps into the build graph of a project."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.engine.step import Group, Node, Step, output_paths
from build_rules.project.linux import LinuxTarget
from build_rules.project.load import Project, RefusedTarget, load_project
from build_rules.project.target import Target
from build_rules.rules.codegen import generating_task, rule_of
from build_rules.rules.export import export_nodes
from build_rules.rules.firmware import firmware_steps
from build_rules.rules.flash import flash_steps
from build_rules.rules.image import image_steps
from build_rules.rules.linux import linux_steps
from build_rules.rules.memory import memory_steps
from build_rules.rules.model import model_steps
from build_rules.rules.processing import front_end_step, with_processing
from build_rules.rules.refusals import with_refusals
from build_rules.rules.release import with_releases
from build_rules.rules.report import with_reports
from build_rules.rules.sdk import sdk_steps
from build_rules.rules.tune import TUNE_DOC, with_tuning
from build_rules.rules.unused import with_unused_tables
from build_rules.rules.verify import verify_steps

_MICROCONTROLLER_RULES = (firmware_steps, sdk_steps, memory_steps, image_steps, flash_steps, verify_steps)
_NEED_A_TARGET = {
    "flash": "Flash a target to a board, or to a virtual chip",
    "monitor": "Show what a board prints",
    "infer": "Run a target's model on your samples",
    "tune": TUNE_DOC,
}


def project_nodes(users_steps: Iterable[Step]) -> Iterator[Node]:
    steps = list(users_steps)
    if strays := [step for step in steps if not isinstance(step, Step)]:
        raise EdgeError(f"project_tasks(steps=...) takes Steps, not a {type(strays[0]).__name__}", where="dodo.py")
    yield from steps
    yield from nodes_of(load_project((Path(path) for step in steps for path in output_paths(step)), strict=False))


def nodes_of(project: Project) -> Iterator[Node]:
    """Return all of a project's tasks. A target that a rule refuses, say for an unknown toolchain, fails alone."""
    nodes: list[Node] = []
    refused = dict(project.refused_targets)
    for target in project.targets:
        try:
            nodes += list(with_tuning(target, target_nodes(target), project.generated))
            nodes.append(Group(f"build:{target.name}", [f"image:{target.name}"], doc="Build a target"))
        except (EdgeError, OSError) as error:
            refused[target.name] = RefusedTarget(as_edge_error(error), target.default)
    targets = tuple(target for target in project.targets if target.name not in refused)
    project = replace(project, targets=targets, refused_targets=refused)
    nodes = [
        *_model_nodes(project),
        *with_unused_tables(project, nodes),
        *export_nodes(targets),
        *_groups_of_targets(project),
    ]
    nodes = list(with_processing(project.models, nodes))
    return with_refusals(project, with_reports(project, with_releases(project, nodes)))


def _model_nodes(project: Project) -> Iterator[Node]:
    for model in project.models:
        yield from rule_of(model.format.backend).source_steps(model) if model.format.backend else model_steps(model)
        if model.front_end:
            yield front_end_step(model)
    for model in {(model.name, model.variant): model for each in project.targets for model in each.models}.values():
        users = [target for target in project.targets if model in target.models]
        yield from rule_of(users[0].backend).reference_steps(model, list(map(generating_task, users)))


def target_nodes(target: Target | LinuxTarget) -> Iterator[Node]:
    yield from rule_of(target.backend).steps(target)
    if isinstance(target, LinuxTarget):
        yield from linux_steps(target)
    else:
        for rule in _MICROCONTROLLER_RULES:
            yield from rule(target)


def _groups_of_targets(project: Project) -> Iterator[Group]:
    names = [*(target.name for target in project.targets), *project.refused_targets]
    no_target = "there is no target\n  fix: write targets/NAME.toml with `board` and `models`, or run `doit-edge init`"
    yield Group(
        "build",
        [f"build:{target.name}" for target in project.targets if target.default],
        doc="Build the default targets",
        refusal="" if names else no_target,
    )
    for task, doc in _NEED_A_TARGET.items():
        members = [f"{task}:{name}" for name in names]
        yield Group(task, members, doc, refusal=f"name a target: {', '.join(members)}" if names else no_target)
