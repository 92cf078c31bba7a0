"""Builds a task a second time, in another folder and with an empty cache, and compares the outputs."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.text import read_output
from build_rules.deliver.release import project_copy
from build_rules.deliver.release.git import Repository
from build_rules.deliver.release.recipe import Recipe, outputs_of, tasks_before
from build_rules.engine import settings
from build_rules.engine.doit_tasks import Run
from build_rules.engine.files import Tree, inside, read_tree, sha256
from build_rules.engine.outputs import is_disposable
from build_rules.engine.records import empty_log
from build_rules.tools import process

_LAUNCHER = Path(__file__).with_name("second_main.py")
# Two values for each variable. The second build gets the first value, unless the first build already had it.
_VARIED = {"TZ": ("FAR-13:45", "FAR+9:30"), "LC_ALL": ("C", "C.UTF-8"), "PYTHONHASHSEED": ("1", "2")}
_PROGRESS = re.compile(r"\.  |-- |<- |   |warning: ")
_SHOWN_LINES = 12
_BLOCK = 1 << 20


@contextlib.contextmanager
def reproduced(
    run: Run, goal: str, recipe: Recipe, repository: Repository | None, shipped: Collection[str]
) -> Iterator[Path]:
    """Build `goal` again, require the same outputs as the first time, and yield the second build's folder."""
    order = tasks_before(run, [goal])
    made = [path for name in order for path in outputs_of(run, name)]
    with tempfile.TemporaryDirectory(prefix="edge-", ignore_cleanup_errors=True) as temporary:
        root = Path(temporary).resolve()
        folder = project_copy.make(root / "copy", recipe, repository, made, run.builder.graph.steps.values())
        _build(run, goal, root, folder)
        for name in order:
            step = run.builder.graph.steps.get(name)
            external = bool(step and step.external)
            for path in outputs_of(run, name):
                # An external step's other outputs, such as a linker map, may contain the folder's path.
                if path in shipped or not external:
                    _compare(name, path, _in_second_build(path, folder), _advice(path, goal, external=external))
        yield folder


def _build(run: Run, goal: str, root: Path, folder: Path) -> None:
    log = empty_log(f"second-{goal}")
    # Each value is joined to its flag, because doit takes a separate word with "=" in it for a variable.
    words = ["run", f"--file={os.path.relpath(run.dodo)}", f"--dir={folder}", f"--db-file={root / 'doit.db'}", goal]
    with open(log, "wb") as stream, run.builder.console.progress("the second build", log):
        command = [sys.executable, "-P", str(_LAUNCHER), str(folder), *words]
        with process.start(command, stdout=stream, env=_environment(root / "store"), tethered=True) as doit:
            try:
                doit.wait()
            finally:
                doit.kill()
    if doit.returncode != 0:
        lines = [line for line in read_output(log).splitlines() if not _PROGRESS.match(line)]
        raise EdgeError(
            "the second build, in a copy of the project and with an empty cache, failed",
            details=[*lines[-_SHOWN_LINES:], f"log: {log.as_posix()}"],
        )


def _environment(store: Path) -> dict[str, str]:
    env = dict(os.environ)
    for name in ("PATH", "PYTHONPATH"):
        if env.get(name):
            env[name] = os.pathsep.join(map(os.path.abspath, env[name].split(os.pathsep)))
    for name, value in env.items():
        if value.startswith(("../", "..\\")) and os.path.exists(value):
            env[name] = os.path.abspath(value)
    before = env | {"LC_ALL": env.get("LC_ALL") or env.get("LANG") or "C"}
    env |= {name: other if before.get(name) == usual else usual for name, (usual, other) in _VARIED.items()}
    env.pop("PWD", None)
    # An SDK may use ccache, which would hide differences. The log is read as UTF-8.
    return env | settings.without_caches(store) | {"CCACHE_DISABLE": "1", "PYTHONIOENCODING": "utf-8"}


def _in_second_build(path: str, folder: Path) -> str:
    """Find an output of the second build. A plain task may write beside the copy, or to one fixed path both times."""
    with contextlib.suppress(ValueError):  # It is on another drive.
        if (other_path := folder / os.path.relpath(path)).exists():
            return str(other_path)
    return str(folder / path)


def _advice(path: str, goal: str, *, external: bool) -> str:
    make_repeatable = "take the time, the folder's name and unseeded random numbers out of that step"
    if external:
        # For example, ESP-IDF asks git for the app's version only when it configures the build.
        home = Path(path).parent.as_posix()
        again = f"delete {home} and release again" if is_disposable(home) else "clean it and release again"
        return f"{again}, since another build system can keep old results; if it still differs, {make_repeatable}"
    doubt = f"if the first build came from a cache that you doubt, run `doit -a {goal}`"
    return f"{make_repeatable}, or commit its result as a source; {doubt}"


def _compare(name: str, path: str, other_path: str, fix: str) -> None:
    first: Tree = read_tree(path, sha256) or {}
    second: Tree = read_tree(other_path, sha256) or {}
    for member in sorted({*first, *second}):
        if first.get(member) != second.get(member):
            file = inside(path, member)
            raise EdgeError(
                f"the build is not reproducible: {name} is the first step that differs, in {file}",
                details=_evidence(Path(file), Path(inside(other_path, member))),
                fix=fix,
            )


def _evidence(first: Path, second: Path) -> Iterator[str]:
    if not (first.is_file() and second.is_file()):
        yield f"only the {'first' if first.is_file() else 'second'} build wrote it"
        return
    with open(first, "rb") as one, open(second, "rb") as other:
        start = 0
        while (blocks := (one.read(_BLOCK), other.read(_BLOCK)))[0] == blocks[1]:
            if not blocks[0]:
                yield "only one of the builds made it executable"
                return
            start += _BLOCK
    at = next((at for at, (a, b) in enumerate(zip(*blocks, strict=False)) if a != b), min(map(len, blocks)))
    yield f"from byte {start + at:,}:"
    for label, block in zip(("first build: ", "second build:"), blocks, strict=True):
        yield f"  {label} {repr(block[max(0, at - 16) : at + 32])[1:]}"
