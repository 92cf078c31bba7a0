"""Builds variants of a target with the target's own rules, without touching its outputs or the shared store."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from build_rules.base.errors import EdgeError, ToolError
from build_rules.engine import external, outputs
from build_rules.engine.files import Digests
from build_rules.engine.graph import Graph, needs_first
from build_rules.engine.job import Entry
from build_rules.engine.pool import Pool
from build_rules.engine.resolve import Resolver, tools_of
from build_rules.engine.step import Step
from build_rules.engine.store import Damaged, Store
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target
from build_rules.rules.all import target_nodes
from build_rules.rules.codegen import generating_task
from build_rules.rules.export import export_nodes
from build_rules.rules.processing import with_processing
from build_rules.tools.identity import prepare_all
from build_rules.tuning.log import Schedule

_Target = TypeVar("_Target", Target, LinuxTarget)


class CheckError(EdgeError):
    """A variant was built but failed a check, such as the memory check."""


def variant(target: _Target, name: str) -> _Target:
    """Return a copy of the target whose outputs go in the tuning folder."""
    return replace(target, name=f"{target.name}/tuning/{name}")


def steps_of(target: Target | LinuxTarget, schedules: Mapping[str, Schedule] = {}) -> dict[str, Step]:
    """Return the steps that build a target with these schedules, ignoring its tuning log."""
    nodes = [*target_nodes(target), *export_nodes([target])]  # An SDK builds from the export.
    steps = {node.name: node for node in with_processing(target.models, nodes) if isinstance(node, Step)}
    codegen = steps[generating_task(target)]
    return steps | {codegen.name: replace(codegen, options={**codegen.options, "schedules": dict(schedules)})}


class Workbench:
    """Runs steps. Their outputs and store are in `folder`, and survive an interruption. The caller holds the lock."""

    def __init__(self, folder: Path, digests: Digests, log: Path) -> None:
        self.folder = folder
        self._digests, self._log = digests, log
        self._resolver = Resolver()
        self._store = Store(folder.absolute() / "store")
        self._pool = Pool(self._store)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")

    def close(self) -> None:
        self._pool.close()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def key(self, step: Step) -> str:
        self._resolver.look_again()
        return self._resolver.resolve(step, self._digests).job.key

    def make(self, steps: Iterable[Step], *goals: str) -> None:
        """Build the goals, and those of the steps that they need."""
        graph = Graph(steps)
        for name in needs_first(goals, graph.needs.__getitem__):
            self.run(graph.steps[name])

    def run(self, step: Step) -> None:
        try:
            entry = external.run(step, self._log, self._digests) if step.external else self._restore_or_run(step)
        except ToolError as error:
            error.details += (f"log: {self._log.as_posix()}",)
            raise
        except Damaged:
            raise OSError(f"{self.folder.as_posix()} is damaged: delete it, and tune again") from None
        if entry.result.fault:
            first, *others = entry.result.fault.split("\n  ")
            raise CheckError(first, details=others)

    def _restore_or_run(self, step: Step) -> Entry:
        self._resolver.look_again()
        resolved = self._resolver.resolve(step, self._digests)
        if (entry := self._store.lookup(resolved.job)) is None:
            resolved.add_inputs_to(self._store)
            prepared = prepare_all(tools_of(step), self._log, print)
            entry = self._pool.run(resolved.job, prepared, self._log).entry_or_raise()
        outputs.publish(self._store, entry.outputs, self._digests)
        return entry
