"""The records that make up a build graph."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Reversible, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from build_rules.tools.identity import Tool


class Input(Struct, frozen=True):
    """An input that needs more than a path."""

    path: Path
    at: str = ""  # Its path in the scratch folder. The default is its path in the project.
    origin: str = ""  # The file and line that name it, for the error when it is missing.
    scanner: str = ""  # A "module:function" that lists the files that this file refers to, relative to its folder.
    cache_scan: bool = True  # Set this to False unless the scanner's answer depends only on this file's contents.


Source = str | PathLike[str] | Input
# The key of the inputs that are no argument of the action, because its options hold their paths.
NAMED_BY_OPTIONS = "named-by-options"
Item = TypeVar("Item")


class Step(Struct, frozen=True):
    """A cached unit of work.

    `action` is a module-level function, or its name as "module:function". It runs in a scratch folder that is laid out
    like the project but holds only copies of `inputs`. It gets one keyword argument for each key of `inputs`, `outputs`
    and `options`. An input is a file or folder, or a list or dict of them, and arrives as `Path`s in the same shape. An
    output that ends in "/" is a folder, which the engine makes first. Options are JSON values or structs, and are
    converted to the types in the action's annotations. The step reruns if one of its `tools` changes.

    An `external` step calls another build system, such as a vendor's SDK, which decides for itself what is current. It
    always runs, in the project's own folder and with the user's environment. It also gets `log`, a file for the output
    of the programs that it starts. Later steps run only if its outputs have changed.
    """

    name: str
    action: str | Callable[..., object]
    inputs: Mapping[str, Source | Sequence[Source] | Mapping[str, Source]] = {}
    outputs: Mapping[str, str | PathLike[str]] = {}
    options: Mapping[str, object] = {}
    tools: Sequence[str | Tool] = ()
    doc: str = ""
    external: bool = False
    after: Sequence[str] = ()  # Tasks that run first, if the command runs them anyway. They are not in the key.
    # Tasks that run first. If one fails, so does this step, unless the fault is skippable. They are not in the key.
    wants: Sequence[str] = ()
    # The key of an input, one path, that the action can do without. If the run needs that path for nothing else and it
    # cannot be built, or if it is made from this step's own outputs, the action does not get it.
    optional: str = ""
    # A task that this step does some of the work of. The step prints no line of its own, and fails under that name.
    part_of: str = ""

    def __post_init__(self) -> None:
        """Turn sets and iterators, such as Path.glob's, into lists. The engine reads each field many times."""
        if isinstance(self.inputs, dict) and not _USUAL_INPUTS.issuperset(map(type, self.inputs.values())):
            force_setattr(self, "inputs", {role: _ordered(value) for role, value in self.inputs.items()})
        if isinstance(self.options, dict) and any(hasattr(value, "__next__") for value in self.options.values()):
            force_setattr(self, "options", {name: rereadable(value) for name, value in self.options.items()})
        for field, value in (("tools", self.tools), ("after", self.after), ("wants", self.wants)):
            if type(value) is not tuple:
                force_setattr(self, field, [value] if isinstance(value, str) else _ordered(value))


_USUAL_INPUTS = {str, type(Path()), Input, list, tuple, dict}


def _ordered(value: Any) -> Any:
    """Sort a collection that has no order of its own. Path.glob's order, for one, depends on the file system."""
    if isinstance(value, Reversible | Mapping) or not isinstance(value, Iterable):
        return value
    return sorted(rereadable(value), key=str)


def rereadable(value: Any) -> Any:
    """Return an iterator's items as a list, and any other value as it is."""
    return _items_of(value) if hasattr(value, "__next__") else value


@functools.cache  # Two steps may be given the same iterator.
def _items_of(iterator: Any) -> list[object]:
    return list(iterator)


class Flag(Struct, frozen=True):
    """A command-line option of a Command. A path is relative to the folder in which the user ran doit."""

    name: str
    help: str
    kind: Literal["text", "path", "switch"] = "text"
    shared: bool = False  # If one task on the command line is given it, so is every task that has this flag.
    replaces_needs: bool = False  # If given, it names the task's input, so the task's `needs` are not built.


class Command(Struct, frozen=True):
    """Work that is never cached, because it deals with something outside the project, such as a board.

    `action`, a "module:function", runs in doit's own process and in the project's folder, once the steps in `needs` are
    current. Its keyword arguments are `say` (which prints a line), the `options` unchanged, and the flags (None or
    False if not given). It may return a Result.
    """

    name: str
    action: str
    needs: Sequence[str] = ()
    wants: Sequence[str] = ()  # As for a Step.
    options: Mapping[str, object] = {}
    flags: Sequence[Flag] = ()
    doc: str = ""
    holds_lock: bool = True
    without_flags: Step | None = None  # The cached step that runs instead when no flag is given.
    sees_run: bool = False  # The action also gets `run`: see doit_tasks.Run.
    after_failure: bool = False  # It runs even if `needs` are not current. If a failure stops the run, it runs last.


class Group(Struct, frozen=True):
    """A task that stands for other tasks. If it has a `refusal`, it fails with that message instead."""

    name: str
    members: Sequence[str] = ()
    doc: str = ""
    refusal: str = ""
    withholds: Sequence[str] = ()  # With a refusal: paths that no task may use. Their readers need this group.


Node = Step | Command | Group


def normalise(path: str | PathLike[str]) -> str:
    """Return a path's canonical form: relative to the project (the current folder) if it is inside, else absolute."""
    return _normalise(os.fspath(path), os.getcwd())


@functools.cache
def _normalise(path: str, project: str) -> str:
    path = os.path.normpath(path)
    if is_outside(path.replace(os.sep, "/")):
        path = os.path.abspath(path).removeprefix(os.path.join(project, ""))
    return path.replace(os.sep, "/")


def is_outside(path: str) -> bool:
    return os.path.isabs(path) or path.partition("/")[0] == ".."


def input_sources(step: Step) -> Iterator[Source]:
    for value in step.inputs.values():
        if isinstance(value, str | PathLike | Input):
            yield value
        else:
            yield from value.values() if isinstance(value, Mapping) else value


def map_input(value: Any, convert: Callable[[Any, str], Item]) -> Item | list[Item] | dict[str, Item]:
    """Convert each path of one input, and keep its shape. `convert` also gets a suffix, such as "/0", for the index."""
    if isinstance(value, str | PathLike | Input):
        return convert(value, "")
    if isinstance(value, Mapping):
        return {key: convert(each, f"/{index}") for index, (key, each) in enumerate(value.items())}
    return [convert(each, f"/{index}") for index, each in enumerate(value)]


def input_paths(step: Step) -> Iterator[str]:
    return (normalise(source.path if isinstance(source, Input) else source) for source in input_sources(step))


def optional_path(step: Step) -> str:
    return normalise(str(step.inputs[step.optional]))


def output_paths(step: Step) -> list[str]:
    return [normalise(path) for path in step.outputs.values()]
