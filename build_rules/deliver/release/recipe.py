"""Finds a task's recipe: the tasks that it needs, in order, and the source files, which none of them writes."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from build_rules.engine.doit_tasks import EdgeTask, Run
from build_rules.engine.files import inside, read_tree
from build_rules.engine.graph import Makers, needs_first
from build_rules.engine.job import Job
from build_rules.engine.step import Step, input_paths, is_outside, normalise
from build_rules.project.firmware import SHIPPED

PLUGIN_FOLDER = Path(__file__).parents[2]


class SourceFile(Struct, frozen=True, order=True):
    path: str  # Relative to the project if it lies within, else absolute.
    name: str  # The name in the manifest, which is the same in every checkout.
    sha256: str
    shipped: bool = False  # Whether it comes with doit-edge.


class Recipe(Struct, frozen=True):
    jobs: list[tuple[Step, Job]]
    sources: list[SourceFile]
    declared: list[str]  # The inputs as steps name them. A folder also covers files deleted from it.


def tasks_before(run: Run, names: Sequence[str]) -> list[str]:
    """Return these tasks and all that they need, in build order. The user's plain doit tasks are included."""

    def needs_of(name: str) -> list[str]:
        task = run.tasks[name]
        needs = [*task.task_dep, *task.setup_tasks]
        if not isinstance(task, EdgeTask):
            return needs
        # Our tasks' `task_dep` also holds tasks that only come earlier in this run, so use the graph.
        return [*run.builder.graph.needs[name], *(need for need in needs if not isinstance(run.tasks[need], EdgeTask))]

    return list(needs_first(names, needs_of))


def outputs_of(run: Run, name: str) -> list[str]:
    return [normalise(path) for path in run.tasks[name].targets]


def find(run: Run, goals: Sequence[str], settings: Iterable[str]) -> Recipe:
    """Return the recipe of `goals`. `settings` are the TOML files that declare those tasks."""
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
        found += [_source(paths[staged_at], staged_at, file.digest) for staged_at, file in job.files.items()]
    for path in map(normalise, plain):
        for member, file in (read_tree(path, run.builder.state.digests.digest) or {}).items():
            found.append(_source(inside(path, member), inside(f"_outside/{Path(path).name}", member), file.digest))
    sources = {source.path: source for source in sorted(found, reverse=True) if not made.of(source.path)}
    return Recipe(jobs, sorted(sources.values()), [path for step, _ in jobs for path in input_paths(step)])


def _source(path: str, staged_at: str, digest: str) -> SourceFile:
    # In doit-edge's own repository, the shipped files count as the project's files.
    if (absolute := Path(path).absolute()).is_relative_to(SHIPPED) and SHIPPED.parent != Path.cwd():
        return SourceFile(path, f"firmware/{absolute.relative_to(SHIPPED).as_posix()}", digest, shipped=True)
    return SourceFile(path, staged_at if is_outside(path) else path, digest)


def _own_modules(names: Iterable[str]) -> Iterator[str]:
    """Yield the files of the modules that dodo.py imported, except Python's, installed packages' and doit-edge's."""
    installed = [Path(folder) for folder in (sys.prefix, sys.base_prefix, os.path.dirname(os.__file__))]
    # A project may itself lie under a prefix, such as /usr.
    installed = [PLUGIN_FOLDER, *(folder for folder in installed if not Path.cwd().is_relative_to(folder))]
    for name in names:
        module = sys.modules.get(name)
        # The main module is doit's launcher.
        file = None if module is sys.modules["__main__"] else getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or {"site-packages", "dist-packages"} & set(Path(file).parts):
            continue
        if not any(map(Path(file).absolute().is_relative_to, installed)):
            yield file
