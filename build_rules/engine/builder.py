"""Decides whether a step is current, and if it is not, restores it or runs it."""

import contextlib
import threading
import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError, ToolError, as_edge_error
from build_rules.base.result import Result
from build_rules.engine import outputs
from build_rules.engine.console import Console
from build_rules.engine.files import Tree, tree_digest
from build_rules.engine.graph import Graph
from build_rules.engine.job import Entry, what_changed
from build_rules.engine.lock import Lock
from build_rules.engine.narrator import EXTERNAL, NEW, Narrator
from build_rules.engine.records import Outcome, Record, empty_log, folded, write_last_run
from build_rules.engine.resolve import Resolved, Resolver, tools_of
from build_rules.engine.runner import Runner
from build_rules.engine.state import Receipt, State, lock_project
from build_rules.engine.step import normalise, output_paths
from build_rules.engine.store import Damaged


class Status(Struct, frozen=True):
    reason: str  # Why the step is not current; empty if it is.
    resolved: Resolved | None = None
    error: EdgeError | None = None


class Builder:
    """The state of one doit command. doit may call it from several threads."""

    def __init__(self, graph: Graph, console: Console) -> None:
        self.graph = graph
        self.console = console
        self.narrator = Narrator(console, self.owner_of)
        self.always = False  # `doit -a`
        self.named: set[str] = set()  # The tasks on the command line.
        self._guard = threading.RLock()
        self._lock: Lock | None = None
        self._runner = Runner(console)
        self._unsaved = 0
        self._state: State | None = None
        self._resolver = Resolver()
        self._records: dict[str, Record] = {}

    @property
    def state(self) -> State:
        self._state = self._state or State.load()
        return self._state

    def record_of(self, name: str) -> Record | None:
        """Return what this run has done with a task, or None if it has not reached the task."""
        return self._records.get(name)

    def owner_of(self, name: str) -> str:
        """Return the task that this one is a part of, or else its own name."""
        known = self.graph.steps.get(name) or self.state.receipts.get(name)
        return (known and known.part_of) or name

    def recorded(self) -> list[str]:
        """Return the tasks that this run has reached, in order."""
        return list(self._records)

    def lock(self) -> None:
        """Take the project lock. Nothing is written without it."""
        with self._guard:
            if not self._lock:
                self._lock = lock_project(lambda: self.console.complain("waiting for another build of this project"))
                self._state, self._runner = None, Runner(self.console)
                self.look_again()

    def unlock(self) -> None:
        """Save the state, end the workers and release the project lock."""
        with self._guard:
            if not self._lock:
                return
            try:
                self._runner.close()
                if self._unsaved or self.state.digests.changed:
                    self._save()
                if self._records:
                    write_last_run(folded(self._records, self.owner_of))
            finally:
                self._lock.release()
                self._lock = None

    def look_again(self) -> None:
        """Drop what is known about files and tools, because something has run that may have changed them."""
        self._resolver.look_again()

    def tree(self, path: str) -> Tree | None:
        return self._resolver.tree(path, self.state.digests)

    def status(self, name: str) -> Status:
        try:
            resolved = self._resolver.resolve(self.graph.steps[name], self.state.digests)
            return Status(self._why(name, resolved), resolved)
        except (EdgeError, OSError) as caught:
            error = as_edge_error(caught)
            return Status(error.what, error=error)

    def _why(self, name: str, resolved: Resolved) -> str:
        receipt = self.state.receipts.get(name)
        if self.always:
            return "--always-execute was given"
        if self.graph.steps[name].external:
            return EXTERNAL
        if name in self.state.forgotten:
            return "it was forgotten"
        if not receipt:
            return NEW
        if msgspec.json.encode(receipt.job) != msgspec.json.encode(resolved.job):
            return what_changed(receipt.job, resolved.job, resolved.shown)
        if receipt.entry.result.fault:
            return "it failed last time"
        for path, tree in receipt.entry.outputs.items():
            if (found := self.tree(path)) != tree:
                return f"{path} is missing" if found is None else f"{path} was edited"
        return ""

    def first_unsettled(self, name: str) -> str | None:
        """Return the earliest step that a task needs, but that is not current or that this run failed to build."""
        firm = set(self.graph.firmly_upstream(name))
        for need in reversed(self.graph.upstream(name)):
            record = self._records.get(need)
            if record and record.outcome == "skipped" and need not in firm:
                continue
            if record.outcome in ("failed", "skipped") if record else self.status(need).reason:
                return need
        return None

    def skip(self, name: str) -> None:
        self.record(name, "current", "nothing changed", time.monotonic())
        receipt = self.state.receipts[name]
        self.tell(name, receipt.entry.result, with_summary=name in self.named)
        if self._runner.remote_id not in ("", receipt.shared):
            # The step was built before this remote cache was configured, or while the cache was down.
            entry = self._runner.store.lookup(receipt.job)
            if entry and (shared := self._runner.share(receipt.job, entry)):
                self._keep(name, replace(receipt, shared=shared))

    def build(self, name: str, status: Status) -> None:
        """Bring a step up to date, or raise an EdgeError."""
        start = time.monotonic()
        outcome: Outcome = "failed"
        done: Outcome
        try:
            if status.error:
                raise status.error
            assert status.resolved
            job = status.resolved.job
            if self.graph.steps[name].external:
                done, entry, shared = "ran", self._run_external(name, status.reason), ""
            else:
                done, entry, shared = self._restore_or_run(name, status.resolved, status.reason)
            result = status.resolved.result_with_real_paths(entry.result)
            self._keep(name, Receipt(job, Entry(entry.outputs, result), shared, self.graph.steps[name].part_of))
        except (EdgeError, OSError):
            self.discard([name, *self.graph.downstream(name)])
            raise
        else:
            self.tell(name, result, with_summary=name in self.named or bool(result.fault), has_run=done == "ran")
            if result.fault:
                self.discard(self.graph.downstream(name))
                raise EdgeError(result.fault, skippable=result.skippable)
            outcome = done
        finally:
            self.record(name, outcome, status.reason, start)

    def make(self, name: str) -> None:
        """Build a step and everything that it needs, one at a time. This is for callers that run without doit."""
        if name in self._records and self._records[name].outcome != "failed":
            return
        for need in self.graph.needs[name]:
            with contextlib.suppress(*[EdgeError] * (need in self.graph.optional.get(name, ()))):
                self.make(need)
        self.lock()
        if name in self.graph.steps:
            self.build(name, self.status(name))

    def _restore_or_run(self, name: str, resolved: Resolved, reason: str) -> tuple[Outcome, Entry, str]:
        """Return the outcome, the entry, and the value for `Receipt.shared`."""
        job, runner = resolved.job, self._runner
        if not (self.always or name in self.state.forgotten):
            if entry := runner.store.lookup(job):
                with contextlib.suppress(Damaged):
                    self._publish(entry)
                    self.narrator.restored(name, "the store", reason)
                    return "restored", entry, runner.share(job, entry)
                reason += ", and the stored result is damaged"
            if entry := runner.fetch(job):
                with contextlib.suppress(Damaged):
                    self._publish(entry)
                    self.narrator.restored(name, "the remote cache", reason)
                    return "restored", entry, runner.remote_id
        for path in output_paths(self.graph.steps[name]):
            self._refuse_foreign_files(path)
        follows_another = any(self._has_new_outputs(need) for need in self.graph.needs[name])
        self.narrator.starts(name, reason, follows_another=follows_another)
        for _ in range(2):  # Try twice, because `cache gc` can remove a file from the store at any moment.
            with contextlib.suppress(Damaged):
                entry = self._run(name, resolved)
                self._publish(entry)
                return "ran", entry, runner.share(job, entry)
        raise EdgeError(f"the store in {runner.store.folder} keeps losing files", fix="check its disk, and build again")

    def _has_new_outputs(self, name: str) -> bool:
        return name in self._records and self._records[name].outcome in ("ran", "restored")

    def _publish(self, entry: Entry) -> None:
        written = self.state.written
        outside_build = {path: set(tree) for path, tree in entry.outputs.items() if not outputs.is_disposable(path)}
        for path in outside_build:
            self._refuse_foreign_files(path, entry.outputs[path])
        if outside_build:
            # Save this first. Otherwise, after a kill, the next build would take these files for the user's.
            with self._guard:
                written |= {path: members | written.get(path, set()) for path, members in outside_build.items()}
                self._save()
        outputs.publish(self._runner.store, entry.outputs, self.state.digests)
        written |= outside_build

    def _keep(self, name: str, receipt: Receipt) -> None:
        with self._guard:
            self.state.receipts[name] = receipt
            self.state.origins |= {path: (name, tree_digest(tree)) for path, tree in receipt.entry.outputs.items()}
            self.state.forgotten.discard(name)
            self._unsaved += 1
            # Saving after every step would take quadratic time. A receipt lost in a kill costs one look-up in the
            # store.
            if self._unsaved > len(self.state.receipts) // 50:
                self._save()

    def _save(self) -> None:
        if self._lock:  # After Ctrl-C, another thread may still be finishing its step.
            self.state.save()
            self._unsaved = 0

    def _run(self, name: str, resolved: Resolved) -> Entry:
        log = empty_log(name)
        try:
            return self._runner.run(self.narrator.name_of(name), resolved, tools_of(self.graph.steps[name]), log)
        except EdgeError as error:
            texts = (error.what, error.where, error.fix, *error.details)
            what, where, fix, *details = map(resolved.with_real_paths, texts)
            details += [f"log: {log.as_posix()}"] if isinstance(error, ToolError) else []
            raise EdgeError(what, where=where, details=details, fix=fix, skippable=error.skippable) from None

    def _run_external(self, name: str, reason: str) -> Entry:
        from build_rules.engine import external

        self.narrator.starts(name, reason)
        log = empty_log(name)
        try:
            return external.run(self.graph.steps[name], log, self.state.digests)
        except ToolError as error:
            error.details += (f"log: {log.as_posix()}",)
            raise

    def _refuse_foreign_files(self, path: str, coming: Tree | None = None) -> None:
        outputs.refuse_foreign_files(path, self.state.written.get(path, ()), coming or {}, self.state.digests)

    def discard(self, names: list[str]) -> None:
        """Remove the outputs in build/ of steps that are now out of date, so that nobody flashes them by hand."""
        for name in names:
            outputs.remove(*filter(outputs.is_disposable, output_paths(self.graph.steps[name])))

    def clean(self, name: str, path: str) -> None:
        self.lock()
        receipt = self.state.receipts.get(name)
        self._refuse_foreign_files(path, receipt.entry.outputs.get(path) if receipt else None)
        outputs.remove(path)
        outputs.remove_empty_folders_above(path)

    def forget(self, names: list[str]) -> None:
        self.lock()
        self.state.forgotten.update(names)
        self.state.save()

    def forget_leftover(self, word: str) -> bool:
        """If `word` is the path of a file that a removed step wrote, treat that as a source from now on."""
        self.lock()
        path = normalise(word)
        if self.graph.makers.of(path) or not self.state.origins.pop(path, None):
            return False
        self.state.save()
        self.console.say(f"forgetting that a step wrote {path}")
        return True

    def record(self, name: str, outcome: Outcome, reason: str, start: float) -> None:
        if outcome != "current":
            self.look_again()
        self._records[name] = Record(name, outcome, reason, round(time.monotonic() - start, 3))

    def tell(self, name: str, result: Result, *, with_summary: bool = False, has_run: bool = False) -> None:
        """Print a result's messages. The summaries of a task's parts follow its own."""
        receipts = self.state.receipts
        if result.summary and (with_summary or has_run) and self.owner_of(name) == name:
            parts = (receipts[part] for part in self.recorded() if part in receipts and receipts[part].part_of == name)
            lines = result.summary.splitlines()
            lines += (line for part in parts for line in part.entry.result.summary.splitlines() if line)
            self.narrator.results(name, lines, has_run=has_run)
        for warning in result.warnings:
            self.narrator.warn(name, warning)
