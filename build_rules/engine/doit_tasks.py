"""Wraps the graph's nodes as doit tasks.

The tasks override `execute`, because doit's own Python actions replace the process's stdout and end the build on
`sys.exit`. They have no `file_dep`. One `uptodate` callable asks the Builder whether a task is current.
"""

import inspect
import os
import pkgutil
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, TextIO

import doit
from doit.exceptions import TaskFailed
from doit.task import Task
from msgspec import Struct

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.base.result import Result
from build_rules.engine.builder import Builder, Status
from build_rules.engine.graph import is_internal
from build_rules.engine.narrator import ALWAYS
from build_rules.engine.records import Outcome
from build_rules.engine.step import Command, Group, Node, output_paths


class Run(Struct, frozen=True):
    """The running doit command. A Command that works on the build itself, such as `release`, gets this."""

    builder: Builder
    tasks: Mapping[str, Task]  # This includes the user's plain doit tasks.
    dodo: str  # The path of the dodo.py.
    modules: tuple[str, ...]  # The Python modules that were imported before any task ran.


class _Freshness:
    """The `uptodate` callable. `doit info` prints its repr as the reason."""

    __signature__ = inspect.Signature()  # doit inspects the callable for every task, which is slow without this.

    def __init__(self, task: "EdgeTask") -> None:
        self._task = task

    def __call__(self) -> bool:
        return self._task.is_current()

    def __repr__(self) -> str:
        return self._task.status.reason


class LockUsers:
    """Counts the tasks that need the project lock. Under `-n`, a Command that releases it can run beside them."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._guard = threading.Lock()
        self._holding: set[str] = set()
        self._waiving: set[str] = set()

    def hold(self, name: str) -> None:
        with self._guard:
            self._holding.add(name)
            self._builder.lock()

    def waive(self, name: str) -> None:
        """Until `leave` is called for this task, release the lock whenever no other task holds it."""
        with self._guard:
            self._waiving.add(name)
            self._free_if_idle()

    def leave(self, name: str) -> None:
        with self._guard:
            self._holding.discard(name)
            self._waiving.discard(name)
            self._free_if_idle()

    def _free_if_idle(self) -> None:
        if self._waiving and not self._holding:
            self._builder.unlock()


class EdgeTask(Task):  # type: ignore[misc]
    def __init__(self, node: Node, builder: Builder, lock: LockUsers, *, building: bool) -> None:
        graph = builder.graph
        step = graph.steps.get(node.name)
        self.node = node
        self.builder = builder
        self._lock = lock
        self.building = building  # False under `list`, `info` and the like, which must change nothing.
        self.status = Status("")
        self.flags = node.flags if isinstance(node, Command) else ()
        self.given: dict[str, str | bool] = {}  # Flags from the command line.
        self.run: Run | None = None
        self.complaint = ""  # The error message, if the task failed in this run.
        self.is_optional = False  # Whether this run reaches the task only through `wants` or optional inputs.
        self.is_dispensable = False  # Whether only through optional inputs. If so, no failure of it stops the run.
        self.is_wanted = False  # Whether one of those names this task directly. If so, it warns when it is skipped.
        self.skipped_for: EdgeError | None = None
        self.refusal = node.refusal if isinstance(node, Group) else ""
        super().__init__(
            node.name,
            actions=None,
            targets=output_paths(step) if step else (),
            task_dep=() if self.refusal and building else graph.needs[node.name],
            uptodate=[_Freshness(self)],
            subtask_of=node.name.partition(":")[0] if ":" in node.name else None,
            has_subtask=isinstance(node, Group) and ":" not in node.name,
            doc=node.doc,
            params=[
                {"name": flag.name, "long": flag.name, "help": flag.help}
                | ({"type": bool, "default": False} if flag.kind == "switch" else {"default": None})
                for flag in self.flags
            ],
        )

    def is_current(self) -> bool:
        self.status = self._find_status()
        if self.building and not self.status.reason:
            self.builder.skip(self.name)
            self._lock.leave(self.name)
        return not self.status.reason

    def _find_status(self) -> Status:
        builder = self.builder
        if self.refusal:
            return Status(self.refusal)
        if self.is_live():
            return Status(ALWAYS)
        if not self.building and (stale := builder.first_unsettled(self.name)):
            return Status(f"it needs {stale}: {builder.status(stale).reason}")
        if isinstance(self.node, Group):
            return Status("it is a group" if self.building else "")
        if not self.building:
            return builder.status(self.name)
        self._lock.hold(self.name)
        with self._progress():  # Identifying a tool may install it.
            return builder.status(self.name)

    def _progress(self) -> AbstractContextManager[None]:
        return self.builder.console.progress(self.builder.narrator.name_of(self.name))

    def _flag_values(self) -> dict[str, Any]:
        self.init_options()
        values: dict[str, Any] = self.options | self.given
        for flag in self.flags:
            if flag.kind == "path" and values[flag.name]:
                values[flag.name] = os.path.join(doit.get_initial_workdir() or "", values[flag.name])
        return {name.replace("-", "_"): value for name, value in values.items()}

    def needs_nothing(self) -> bool:
        return any(flag.replaces_needs and flag.name in self.given for flag in self.flags)

    def is_live(self) -> bool:
        if not isinstance(self.node, Command):
            return False
        return not self.node.without_flags or any(self._flag_values().values())

    def execute(self, stream: object) -> TaskFailed | None:
        try:
            if self.refusal:
                raise EdgeError(self.refusal)
            if cause := self._skipped_need():
                raise cause
            self._warn_of_wants_left_out()
            with self._progress():
                if isinstance(self.node, Command) and self.is_live():
                    self._run_command(self.node)
                elif not isinstance(self.node, Group):
                    self.builder.build(self.name, self.status)
        except (EdgeError, OSError) as caught:
            error = as_edge_error(caught)
            if self.is_dispensable or (self.is_optional and error.skippable):
                self._skip(error)
                return None
            # A skippable fault casts no doubt on the results of the steps that only want this task.
            self.builder.discard(self.builder.graph.downstream(self.name, wanting=not error.skippable))
            self.complaint = _headed(self.builder.owner_of(self.name), str(error))
            self.builder.console.complain(_headed(self.builder.narrator.name_of(self.name), str(error)))
            return TaskFailed(self.complaint, report=False)
        finally:
            self._lock.leave(self.name)
        return None

    def _skipped_need(self) -> EdgeError | None:
        if not (self.is_optional and self.run):
            return None
        causes = (self.run.tasks[need].skipped_for for need in self.builder.graph.firm_needs(self.name))
        return next(filter(None, causes), None)

    def _warn_of_wants_left_out(self) -> None:
        """`doit --single` lets a task start without what it wants, such as the check before a flash."""
        builder = self.builder
        for name in () if self.needs_nothing() else builder.graph.wants.get(self.name, ()):
            step = None if builder.record_of(name) else builder.graph.steps.get(name)
            if step and (builder.first_unsettled(name) or builder.status(name).reason):
                builder.narrator.skipped(name, step.doc, "--single was given")

    def _skip(self, cause: EdgeError) -> None:
        self.skipped_for = cause
        self.builder.record(self.name, "skipped", cause.what.partition("\n")[0], time.monotonic())
        if self.is_wanted:
            self.builder.narrator.skipped(self.name, self.doc, str(cause))

    def _run_command(self, command: Command) -> None:
        builder = self.builder
        start = time.monotonic()
        outcome: Outcome = "failed"
        if command.holds_lock:
            self._lock.hold(self.name)
        else:
            self._lock.waive(self.name)
        try:
            # `doit --single` and `doit ignore` let a task start without what it needs.
            if not (self.needs_nothing() or command.after_failure) and (stale := builder.first_unsettled(self.name)):
                what = f"{builder.narrator.mention(stale)} is not up to date"
                raise EdgeError(what, fix=f"run `doit {self.name}` without --single")
            builder.narrator.starts(self.name, self.status.reason)
            action = pkgutil.resolve_name(command.action)
            seen = {"run": self.run} if command.sees_run else {}
            result = action(say=self._say, **command.options, **seen, **self._flag_values()) or Result()
            builder.tell(self.name, result, has_run=True)
            if result.fault:
                raise EdgeError(result.fault)
            outcome = "ran"
        finally:
            builder.record(self.name, outcome, self.status.reason, start)

    def _say(self, text: str) -> None:
        self.builder.tell(self.name, Result(text or " "), has_run=True)

    def own_steps(self) -> list[str]:
        """Return the steps that `clean` and `forget` act on for this task, including the hidden steps it needs."""
        graph = self.builder.graph
        if isinstance(self.node, Group):
            return [] if self.has_subtask else graph.upstream(self.name)
        return [self.name, *graph.upstream(self.name, through=is_internal)] if self.name in graph.steps else []

    def clean(self, outstream: TextIO, dryrun: bool) -> None:
        for name in self.own_steps():
            for path in filter(os.path.lexists, output_paths(self.builder.graph.steps[name])):
                if not dryrun:
                    self.builder.clean(name, path)
                outstream.write(f"{name} - removing '{path}'\n")


def _headed(task: str, message: str) -> str:
    return message if message.startswith(f"{task}:") else f"{task}: {message}"
