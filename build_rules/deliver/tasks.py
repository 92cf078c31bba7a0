"""The outcome of each task that a report or a comparison depends on."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from build_rules.engine.doit_tasks import EdgeTask, Run
from build_rules.engine.graph import needs_first
from build_rules.engine.records import Outcome, Record, folded, read_last_run
from build_rules.engine.step import normalise

NOT_RUN = "not run"


class Task(Struct, frozen=True):
    name: str
    needs: tuple[str, ...]
    outcome: str  # An outcome as the builder records it, or NOT_RUN.
    reason: str = ""
    seconds: float = 0
    complaint: str = ""  # The error that it printed, if it failed.
    warnings: tuple[str, ...] = ()
    before: Record | None = None  # For a current task: its record from the previous doit command, if it has one.


class Build:
    """The goals and all the tasks that they need or want, in build order."""

    def __init__(self, run: Run, goals: Sequence[str]) -> None:
        self._run = run
        self._before = {step.task: step for step in read_last_run() if step.outcome in ("ran", "restored")}
        self.tasks: dict[str, Task] = {}
        for name in needs_first(goals, self._needs):
            self.tasks[name] = self._task(name)

    def with_outcome(self, outcome: str) -> list[Task]:
        return [task for task in self.tasks.values() if task.outcome == outcome]

    def shown(self) -> list[Task]:
        """The tasks as last-run.json lists them: a part that ran with its task counts as that task."""
        ended = (task for task in self.tasks.values() if task.outcome != "failed")
        records = {task.name: Record(task.name, cast(Outcome, task.outcome), "", task.seconds) for task in ended}
        seconds = {row.task: row.seconds for row in folded(records, self._run.builder.owner_of)}
        hidden, shown = dict[str, tuple[str, ...]](), []
        for name, task in self.tasks.items():
            needs = tuple(dict.fromkeys(each for need in task.needs for each in hidden.get(need, (need,))))
            if name in records and name not in seconds:
                hidden[name] = needs
            else:
                shown.append(replace(task, needs=needs, seconds=seconds.get(name, task.seconds)))
        return shown

    def why_missing(self, path: Path) -> str:
        """Say why a step's output cannot be shown, or return "". A file that an earlier build left does not count."""
        makers = self._run.builder.graph.makers.of(normalise(path))
        for task in (self.tasks[name] for name in makers):
            if task.outcome == NOT_RUN:
                return f"{task.name} did not run, as {task.reason}."
            if task.outcome == "failed" and not path.exists():  # A check that fails still writes its findings.
                return f"{task.name} failed, and left no result."
        return "" if path.exists() else f"{path.as_posix()} is missing."

    def _needs(self, name: str) -> tuple[str, ...]:
        graph = self._run.builder.graph
        return tuple(dict.fromkeys([*graph.needs[name], *graph.wants.get(name, ())]))

    def _task(self, name: str) -> Task:
        builder, needs = self._run.builder, self._needs(name)
        record = builder.record_of(name)
        if not record:
            if failed := next(self._failures(needs), None):
                return Task(name, needs, NOT_RUN, f"{failed} failed")
            if any(self.tasks[need].outcome == NOT_RUN for need in needs) or builder.status(name).reason:
                return Task(name, needs, NOT_RUN, "doit stopped before it, or skipped it")
            record = Record(name, "current", "nothing changed", 0)
        task, receipt = self._run.tasks[name], builder.state.receipts.get(name)
        assert isinstance(task, EdgeTask)
        return Task(
            name,
            needs,
            record.outcome,
            record.reason,
            record.seconds,
            task.complaint,
            receipt.entry.result.warnings if receipt and record.outcome != "failed" else (),
            self._before.get(name) if record.outcome == "current" else None,
        )

    def _failures(self, needs: Iterable[str]) -> Iterator[str]:
        for task in (self.tasks[need] for need in needs):
            if task.outcome == "failed":
                yield task.name
            elif task.outcome == NOT_RUN:
                yield from self._failures(task.needs)
