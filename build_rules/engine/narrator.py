"""Chooses the lines that a build prints about its tasks. Unless it is verbose, they name no internal step."""

import threading
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from build_rules.engine.console import Console
from build_rules.engine.graph import is_internal, needs_first, reachable

# These reasons tell a user nothing, so only a verbose build prints them.
NEW, ALWAYS, EXTERNAL = "not built here yet", "it always runs", "an outside build decides what is current"


def served_tasks(
    goals: Sequence[str], named: Container[str], needs: Callable[[str], Sequence[str]], owner_of: Callable[[str], str]
) -> dict[str, str]:
    """Map each internal task that is not `named` on the command line to the first task of the run that waits for it."""
    served: dict[str, str] = {}

    def is_hidden(name: str) -> bool:
        return is_internal(owner_of(name)) and name not in named

    def unclaimed_needs(name: str) -> Iterable[str]:
        return (need for need in needs(name) if is_hidden(need) and need not in served)

    for name in needs_first(goals, needs):
        if not is_hidden(name):
            served |= dict.fromkeys(reachable([name], unclaimed_needs)[1:], owner_of(name))
    return served


class Narrator:
    def __init__(self, console: Console, owner_of: Callable[[str], str]) -> None:
        self.served: Mapping[str, str] = {}  # See served_tasks.
        self._console, self._owner_of = console, owner_of
        self._guard = threading.RLock()
        self._warned: set[str] = set()

    def name_of(self, name: str) -> str:
        """Return the task under whose name a step's messages appear."""
        owner = self._owner_of(name)
        return owner if self._console.verbose else self.served.get(owner, owner)

    def mention(self, name: str) -> str:
        """Return the words for a step in the middle of a sentence."""
        task = self.name_of(name)
        return name if self._console.verbose or task == name else f"a step of {task}"

    def starts(self, name: str, reason: str, *, follows_another: bool = False) -> None:
        """`follows_another` means that one of its needs has new outputs, and so has shown the real reason."""
        task, console = self.name_of(name), self._console
        is_rebuild = reason not in (NEW, ALWAYS, EXTERNAL)
        if self._owner_of(name) != name or (task != name and (follows_another or not is_rebuild)):
            return
        with self._guard:
            # If an internal step has just given a reason, that is the cause of this one.
            if console.verbose or (is_rebuild and not console.last_line.startswith(f".  {task}: ")):
                console.say(f".  {task}: {reason}")
            else:
                self._head(task)

    def restored(self, name: str, source: str, reason: str) -> None:
        if self.name_of(name) == name:
            why = f" ({reason})" * (self._console.verbose or reason != NEW)
            with self._guard:
                self._console.say(f"<- {name}: restored from {source}{why}")

    def results(self, name: str, lines: Iterable[str], *, has_run: bool) -> None:
        """The results of a step that has run follow its heading, which is repeated if another has come between."""
        with self._guard:
            if has_run and not self._console.verbose:
                self._head(self.name_of(name))
            self._console.say("\n".join(f"   {line}".rstrip() for line in lines))

    def warn(self, name: str, text: str) -> None:
        line = f"warning: {self.name_of(name)}: {text}"
        if self._console.verbose or line not in self._warned:  # Two steps of one task may find the same thing.
            self._warned.add(line)
            self._console.complain(line)

    def skipped(self, name: str, doc: str, cause: str) -> None:
        self._console.complain(f'warning: skipped {self.mention(name)} ("{doc}"): {cause}')

    def _head(self, task: str) -> None:
        if not f"{self._console.last_line}: ".startswith(f".  {task}: "):
            self._console.say(f".  {task}")
