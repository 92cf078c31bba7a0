"""Turns a Step into a Job, by hashing its inputs and identifying its tools."""

import functools
import hashlib
import importlib.util
import json
import os
import pkgutil
import posixpath
import sys
import sysconfig
from collections.abc import Callable, Iterable, MappingView, Set
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError, broken_link
from build_rules.base.result import Result
from build_rules.engine.files import Digests, File, Tree, inside, read_tree, walk
from build_rules.engine.job import OUTSIDE, Job
from build_rules.engine.step import Input, Source, Step, is_outside, map_input, normalise, optional_path
from build_rules.engine.store import Store
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Program

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Resolved(Struct, frozen=True):
    job: Job
    sources: dict[str, str]  # The real path of each of the job's files.
    outside: dict[str, str]  # The real path of each input outside the project, by its path in the scratch folder.
    trees: dict[str, Tree]  # The contents of each path that was read.

    @property
    def shown(self) -> dict[str, str]:
        """The name to show for each file. An input with `Input.at`, such as a shipped file, is shown by that path."""
        return {staged: path if staged.startswith(OUTSIDE) else staged for staged, path in self.sources.items()}

    def add_inputs_to(self, store: Store) -> None:
        for staged, file in self.job.files.items():
            if not store.has(file.digest) and store.add(self.sources[staged]) != file.digest:
                raise EdgeError(f"{self.sources[staged]} changed during the build", fix="build again")

    def with_real_paths(self, text: str) -> str:
        for staged, path in self.outside.items():
            text = text.replace(staged, path)
        return text

    def result_with_real_paths(self, result: Result) -> Result:
        summary, fault, *warnings = map(self.with_real_paths, (result.summary, result.fault, *result.warnings))
        return Result(summary, tuple(warnings), fault, result.skippable)


class Resolver:
    """Reads each path and identifies each tool once, however many steps share it, until `look_again` is called."""

    def __init__(self) -> None:
        self._plugin = ""
        self.look_again()

    def look_again(self) -> None:
        self._trees: dict[str, Tree | None] = {}
        self._tools: dict[str, dict[str, str]] = {}

    def tree(self, path: str, digests: Digests) -> Tree | None:
        trees = self._trees  # If another thread calls `look_again` meanwhile, what is read here is dropped too.
        if path not in trees:
            trees[path] = read_tree(path, digests.digest)
        return trees[path]

    def _identities(self, step: Step, digests: Digests) -> dict[str, str]:
        if not all(isinstance(tool, str | Struct) for tool in step.tools):
            return tool_identities(tools_of(step), digests)  # The cache below needs a complete repr, as a Struct has.
        known, asked = self._tools, repr(step.tools)
        if asked not in known:
            known[asked] = tool_identities(tools_of(step), digests)
        return known[asked]

    def resolve(self, step: Step, digests: Digests) -> Resolved:
        self._plugin = self._plugin or plugin_digest(digests)
        staging = _Staging(self.tree, digests, self._plugin)
        inputs = {
            role: map_input(value, functools.partial(staging.add, role))
            for role, value in step.inputs.items()
            if role != step.optional or self.tree(optional_path(step), digests) is not None
        }
        action, file = _locate_action(step)
        job = Job(
            action=action,
            action_file=staging.add("action", file) if file else "",
            plugin=self._plugin,
            tools=self._identities(step, digests),
            files=staging.files,
            folders=staging.folders,
            inputs=inputs,
            outputs={role: _output_path(path) for role, path in step.outputs.items()},
            options=_plain_options(step),
        )
        return Resolved(job, staging.sources, staging.outside, staging.trees)


def tools_of(step: Step) -> list[Tool]:
    return [Program(tool) if isinstance(tool, str) else tool for tool in step.tools]


def tool_identities(tools: Iterable[Tool], digests: Digests) -> dict[str, str]:
    return {"python": _python()} | {tool.name: tool.identity(digests) for tool in tools}


@functools.cache
def _python() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor} {sysconfig.get_platform()}"


def plugin_digest(digests: Digests) -> str:
    # The shipped folders are left out: their files are ordinary inputs of the steps that use them.
    members = [member for member in walk(_PACKAGE) if not member.startswith("_shipped/")]
    listing = [(member, digests.digest(inside(_PACKAGE, member))) for member in members]
    return hashlib.sha256(msgspec.json.encode(listing)).hexdigest()


class _Staging:
    """Chooses each input's path in the scratch folder, and collects its files."""

    def __init__(self, read: Callable[[str, Digests], Tree | None], digests: Digests, plugin: str) -> None:
        self._read = read
        self._digests = digests
        self._plugin = plugin
        self.files: dict[str, File] = {}
        self.folders: list[str] = []
        self.sources: dict[str, str] = {}
        self.outside: dict[str, str] = {}
        self.trees: dict[str, Tree] = {}

    def add(self, role: str, source: Source, index: str = "") -> str:
        declared = source if isinstance(source, Input) else Input(source if isinstance(source, Path) else Path(source))
        path = normalise(declared.path)
        staged = declared.at or path
        if is_outside(staged):
            staged = f"{OUTSIDE}{role}{index}/{os.path.basename(os.path.abspath(path))}"
        if staged.startswith(OUTSIDE):
            self.outside[staged] = path
        self._stage(path, staged, declared.origin)
        if declared.scanner and os.path.isfile(path):
            for name in self._scan(path, declared):
                real, file_at = (posixpath.normpath(posixpath.join(each, "..", name)) for each in (path, staged))
                if is_outside(file_at):
                    raise EdgeError(f"refers to {name}, which cannot be an input", where=path)
                self._stage(real, file_at, origin=path)
        return staged

    def _stage(self, path: str, staged: str, origin: str) -> None:
        tree = self._read(path, self._digests)
        if tree is None:
            raise _missing(path, origin)
        self.trees[path] = tree
        if "" not in tree:
            self.folders.append(staged)
        for member, file in tree.items():
            file_at = inside(staged, member)
            self.files[file_at], self.sources[file_at] = file, inside(path, member)

    def _scan(self, path: str, declared: Input) -> list[str]:
        def scan() -> list[str]:
            return list(pkgutil.resolve_name(declared.scanner)(Path(path)))

        if not declared.cache_scan:
            return scan()
        return self._digests.answer(f"{declared.scanner} {self._plugin} {self._digests.digest(path)}", scan)


def _missing(path: str, origin: str) -> EdgeError:
    import difflib

    if broken := broken_link(path, origin):
        return broken
    folder, name = os.path.split(path)
    siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    near = difflib.get_close_matches(name, [sibling for sibling in siblings if sibling != name], n=1, cutoff=0.75)
    guess = f'; did you mean "{near[0]}"?' if near else ""
    return EdgeError(f"{path} does not exist{guess}", where=origin)


def _output_path(path: str | os.PathLike[str]) -> str:
    return normalise(path) + ("/" if os.fspath(path).endswith("/") else "")


def _locate_action(step: Step) -> tuple[str, str]:
    """Return the action's name and the file that defines it. The file is "" for a built-in action."""
    if isinstance(step.action, str):
        name = step.action
    else:
        name = f"{step.action.__module__}:{getattr(step.action, '__qualname__', '<object>')}"
    module, _, function = name.partition(":")
    if not function.isidentifier():
        raise EdgeError(
            f"the action {name} cannot be called by name in a worker process",
            fix='give a function defined at the top level of a module, or "module:function"; pass values as options',
        )
    if module.startswith("build_rules."):
        return name, ""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.has_location or spec.origin is None:
        raise EdgeError(f"the action's module {module} was not found", fix=f"put {module}.py beside dodo.py")
    return name, spec.origin


def _plain_options(step: Step) -> dict[str, Any]:
    def convert(value: object) -> object:
        if isinstance(value, msgspec.Struct):
            return msgspec.to_builtins(value)
        if isinstance(value, range | MappingView):
            return list(value)  # type: ignore[arg-type]
        if isinstance(value, Set):
            return sorted(value)
        raise TypeError(f"a {type(value).__name__} is not a JSON value")

    try:
        options: dict[str, Any] = json.loads(json.dumps(dict(step.options), default=convert, allow_nan=False))
    except (TypeError, ValueError) as error:
        fix = "use numbers, texts, lists and dicts; a file belongs in `inputs`"
        raise EdgeError(f"an option cannot be part of a key: {error}", fix=fix) from None
    return options
