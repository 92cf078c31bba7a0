"""What a task is made from: the tasks before it, in order, and the files that none of them writes."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from build_rules.engine.doit_tasks import EdgeTask, Run
from build_rules.engine.files import inside, read_tree
from build_rules.engine.graph import Makers
from build_rules.engine.job import Job
from build_rules.engine.step import Step, input_paths, is_outside, normalise
from build_rules.project.firmware import SHIPPED

PLUGIN_FOLDER = Path(__file__).parents[2]


class SourceFile(Struct, frozen=True, order=True):
    path: str  # Relative to the project if it lies within, else absolute.
    name: str  # The same in every checkout.
    sha256: str
    shipped: bool = False  # Whether it comes with doit-edge.


class Recipe(Struct, frozen=True):
    jobs: list[tuple[Step, Job]]
    sources: list[SourceFile]
    declared: list[str]  # The inputs as steps name them: a folder stands for the files that it has lost, too.


def tasks_before(run: Run, names: Iterable[str]) -> list[str]:
    """These tasks and all that they need, each after its own needs. The user's plain tasks are among them."""
    order: dict[str, None] = {}

    def visit(name: str) -> None:
        if name in order:
            return
        task = run.tasks[name]
        needs = [*task.task_dep, *task.setup_tasks]
        if isinstance(task, EdgeTask):
            # Its `task_dep` also has what merely goes first in this run.
            plain = [need for need in needs if not isinstance(run.tasks[need], EdgeTask)]
            needs = [*run.builder.graph.needs[name], *plain]
        for need in needs:
            visit(need)
        order[name] = None

    for name in names:
        visit(name)
    return list(order)


def outputs_of(run: Run, name: str) -> list[str]:
    return [normalise(path) for path in run.tasks[name].targets]


def find(run: Run, goals: Sequence[str], settings: Iterable[str]) -> Recipe:
    """`settings` are the files that declare these tasks, beside dodo.py."""
    order = tasks_before(run, goals)
    made = Makers()
    for name in order:
        for path in outputs_of(run, name):
            made.add(path, name)

    jobs, found = [], []
    plain = [*settings, run.dodo, *_own_modules(run.modules)]
    for name in order:
        if not (step := run.builder.graph.steps.get(name)):
            plain += sorted(run.tasks[name].file_dep)
            continue
        status = run.builder.status(name)
        if status.error:
            raise status.error
        assert status.resolved
        job, paths = status.resolved.job, status.resolved.sources
        jobs.append((step, job))
        found += [_source(paths[place], place, file.digest) for place, file in job.files.items()]
    for path in map(normalise, plain):
        for member, file in (read_tree(path, run.builder.state.digests.digest) or {}).items():
            found.append(_source(inside(path, member), inside(f"_outside/{Path(path).name}", member), file.digest))
    sources = {source.path: source for source in sorted(found, reverse=True) if not made.of(source.path)}
    return Recipe(jobs, sorted(sources.values()), [path for step, _ in jobs for path in input_paths(step)])


def _source(path: str, place: str, digest: str) -> SourceFile:
    # In doit-edge's own repository they are the project's files.
    if (whole := Path(path).absolute()).is_relative_to(SHIPPED) and SHIPPED.parent != Path.cwd():
        return SourceFile(path, f"firmware/{whole.relative_to(SHIPPED).as_posix()}", digest, shipped=True)
    return SourceFile(path, place if is_outside(path) else path, digest)


def _own_modules(names: Iterable[str]) -> Iterator[str]:
    """The files of the modules that dodo.py has imported, less those of Python, of its packages and of doit-edge."""
    installed = [Path(folder) for folder in (sys.prefix, sys.base_prefix, os.path.dirname(os.__file__))]
    # A project may itself lie under a prefix, such as /usr.
    installed = [PLUGIN_FOLDER, *(folder for folder in installed if not Path.cwd().is_relative_to(folder))]
    for name in names:
        module = sys.modules.get(name)
        # The main one is doit's launcher.
        file = None if module is sys.modules["__main__"] else getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or {"site-packages", "dist-packages"} & set(Path(file).parts):
            continue
        if not any(map(Path(file).absolute().is_relative_to, installed)):
            yield file
