"""`doit-edge lock` and `doit-edge check-release`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from doit import loader
from doit.doit_cmd import DoitMain
from doit.exceptions import InvalidDodoFile, InvalidTask
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.deliver.release import folder as folders
from build_rules.deliver.release import lock
from build_rules.deliver.release.pins import hashed_pins
from build_rules.engine.doit_tasks import EdgeTask
from build_rules.engine.files import Digests
from build_rules.engine.job import Job
from build_rules.engine.resolve import Resolver
from build_rules.engine.state import write_whole
from build_rules.engine.step import Group, Step

_DODO = "dodo.py"


def write_lock(add: bool = False) -> None:
    """Write the lock. A tool that this machine lacks keeps its earlier pin. With `add`, all earlier pins are kept."""
    with contextlib.chdir(_project()):
        before = lock.read() or ()
        lacking: dict[str, str] = {}
        pins = [*hashed_pins(_tools_of(_steps(), lacking)), *(before if add else ())]
        for name, why in lacking.items():
            kept = [pin for pin in before if pin.name == name]
            pins += kept
            print(f"{name} {'keeps its earlier pin' if kept else 'is left out'}: {why}")
        if lock.FILE.exists() and set(pins) == set(before):
            print(f"{lock.FILE} is up to date")
            return
        for line in lock.differences(before, pins, "the earlier lock") if before else ():
            print(line)
        write_whole(lock.FILE, lock.text_of(pins).encode())
        print(f"locked {len(set(pins))} tools in {lock.FILE}; commit it")


def check_release(folder: Path, rebuild: bool) -> None:
    manifest = folders.check(folder)
    git = manifest.git
    source = "outside git" if not git else f"commit {git.commit}" + (", with uncommitted changes" if git.dirty else "")
    checked = f"verified {manifest.verification.where}" if manifest.verification else "not verified"
    print(f"{manifest.target} {manifest.version} for {manifest.board}: {source}; {checked}")
    print(f"every file matches {folders.SUMS} and the manifest", flush=True)
    if not rebuild:
        return
    absolute = folder.absolute()
    with contextlib.chdir(_project(absolute)):
        if not Path("targets", f"{manifest.target}.toml").is_file():
            fix = "run this in a checkout of the project that made the release"
            raise EdgeError(f"{Path.cwd()} has no target {manifest.target}", fix=fix)
        if DoitMain().run(["run", f"release:{manifest.target}", f"--against={absolute}"]):
            raise EdgeError("the release was not reproduced", where=str(folder))


def _project(release: Path | None = None) -> Path:
    """Find the project that holds the current folder, or else the project whose dist/ holds the release."""
    here = Path.cwd()
    owner = [release.parents[1]] if release and release.parent.name == "dist" else []
    for folder in (here, *here.parents, *owner):
        if (folder / _DODO).is_file():
            return folder
    raise EdgeError(f"there is no {_DODO} in this folder or above it", fix="run this in the project's folder")


def _steps() -> list[Step]:
    try:
        tasks = loader.load_tasks(vars(loader.get_module(os.path.abspath(_DODO))))
    except (InvalidDodoFile, InvalidTask) as error:
        raise EdgeError(str(error)) from None
    if not (ours := next((task for task in tasks if isinstance(task, EdgeTask)), None)):
        raise EdgeError("it does not call project_tasks()", where=_DODO)
    for node in ours.builder.graph.nodes.values():
        # A target whose file is broken has no steps, and its tools would silently drop out of the lock.
        if isinstance(node, Group) and node.refusal and node.name.startswith("build:"):
            raise EdgeError(node.refusal)
    return list(ours.builder.graph.steps.values())


def _tools_of(steps: list[Step], lacking: dict[str, str]) -> Iterator[tuple[Step, Job]]:
    """Identify each tool through a step that has no inputs, so that nothing needs to be built first."""
    resolver, digests = Resolver(), Digests()
    empty = Step("lock", f"{__name__}:write_lock")
    yield empty, resolver.resolve(empty, digests).job
    tools = {repr(tool): tool for step in steps for tool in step.tools}
    for tool in tools.values():
        step = replace(empty, tools=[tool])
        try:
            yield step, resolver.resolve(step, digests).job
        except EdgeError as error:
            lacking[tool if isinstance(tool, str) else tool.name] = error.what
