"""Finishes a run that has nothing to do, without making the graph's edges, doit's tasks or every step's job.

When a run has only cacheable steps, the engine saves a note of their dependencies: the declarations, the command line,
the paths that they read and wrote, and their receipts. If none of these has changed, the steps are current. A
dependency that is not a file, such as a tool, is checked by resolving one step that uses it. That step is a probe.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.engine.builder import Builder
from build_rules.engine.files import Tree
from build_rules.engine.graph import is_internal
from build_rules.engine.job import Job
from build_rules.engine.resolve import Resolved
from build_rules.engine.state import write_whole
from build_rules.engine.step import Command, Input, Node, Step, input_sources

_FILE = Path("build", ".edge", "shortcut.json")


class _Note(Struct, frozen=True):
    declared: str  # The digest of the nodes and the command line.
    steps: list[str]  # In the order in which they ran.
    named: list[str]
    served: dict[str, str]  # As in the Narrator.
    probes: list[str]
    paths: list[str]
    seen: str = ""  # The digest of the other fields, and of the files and receipts that they name.


class Shortcut:
    """In these methods, `context` is anything else that affects the run, as JSON values."""

    def __init__(self, nodes: Sequence[Node], words: Sequence[str]) -> None:
        self._nodes = nodes
        self._declared = ""
        self._note: _Note | None = None
        with contextlib.suppress(OSError, TypeError, ValueError):  # There may be no note, and a step may not encode.
            # A Command's options do not affect the graph, and can be large.
            shapes = [replace(node, options={}) if isinstance(node, Command) else node for node in nodes]
            self._declared = _digest([os.getcwd(), words, shapes])
            note = msgspec.json.decode(_FILE.read_bytes(), type=_Note)
            self._note = note if note.declared == self._declared else None

    def probes(self) -> list[Step]:
        """Return the steps that the Builder given to `take` must know. There are none if no note matches this run."""
        wanted = set(self._note.probes if self._note else ())
        nodes = (node for node in self._nodes if node.name in wanted)
        steps = (node.without_flags if isinstance(node, Command) else node for node in nodes)
        return [replace(step, wants=()) for step in steps if isinstance(step, Step)]

    def take(self, builder: Builder, context: object) -> list[tuple[Step, Job]]:
        """If nothing has changed, print and record what the full run would, and return the probes and their jobs."""
        note = self._note
        assert note
        builder.lock()
        try:
            if _seen(note, builder, context, map(builder.tree, note.paths)) != note.seen:
                return []
        except (EdgeError, OSError):
            return []  # The step that reads this path will say what is wrong.
        used = []
        for name, step in builder.graph.steps.items():
            status = builder.status(name)
            if status.reason or not status.resolved:
                return []
            used.append((step, status.resolved.job))
        builder.named, builder.narrator.served = set(note.named), note.served
        for name in note.steps:
            builder.skip(name)
            if not is_internal(name):
                builder.console.say(f"-- {name}")
        return used

    def save(self, builder: Builder, context: object, run: Mapping[str, Resolved]) -> None:
        """Save the note. `run` has every step of a successful run that had nothing but cacheable steps."""
        trees: dict[str, Tree] = {}
        probes: dict[str, str] = {}
        for name, resolved in run.items():
            step = builder.graph.steps[name]
            for path, tree in (*resolved.trees.items(), *builder.state.receipts[name].entry.outputs.items()):
                if trees.setdefault(path, tree) != tree:
                    return  # It changed during the run.
            shared_by = name if _needs_own_probe(step, resolved) else repr((step.tools, resolved.job.tools))
            probes.setdefault(shared_by, name)
        if self._declared and run:
            named, served = sorted(builder.named), dict(builder.narrator.served)
            note = _Note(self._declared, list(run), named, served, list(probes.values()), list(trees))
            note = replace(note, seen=_seen(note, builder, context, trees.values()))
            with contextlib.suppress(OSError):
                write_whole(_FILE, msgspec.json.encode(note))


def _needs_own_probe(step: Step, resolved: Resolved) -> bool:
    """Whether a step's job depends on more than its declaration, its paths and tools that other steps may share."""
    return (
        bool(resolved.job.action_file)
        or not all(isinstance(tool, str | Struct) for tool in step.tools)
        or any(isinstance(source, Input) and not source.cache_scan for source in input_sources(step))
    )


def _seen(note: _Note, builder: Builder, context: object, trees: Iterable[Tree | None]) -> str:
    state = builder.state
    receipts = [state.receipts.get(name) for name in note.steps]
    return _digest([replace(note, seen=""), context, list(trees), receipts, sorted(state.forgotten)])


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=_as_text)).hexdigest()


def _as_text(value: object) -> str:
    if isinstance(value, Path):
        return str(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    raise TypeError(type(value).__name__)
