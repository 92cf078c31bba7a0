"""What a tool is, as far as a step's key goes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable


class Memory(Protocol):
    """What the engine remembers between runs, so that identifying a tool starts no process."""

    def digest(self, path: Path) -> str: ...

    def answer(self, question: str, find: Callable[[], list[str]]) -> list[str]: ...


class Tool(Protocol):
    @property
    def name(self) -> str: ...

    def identity(self, memory: Memory) -> str:
        """A text that changes whenever the tool's results might, and that holds no path."""


@runtime_checkable
class NeedsPreparing(Protocol):
    """A tool that is installed or looked for only when a step is about to run."""

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Make the tool ready, and return where it is. That is no part of a key."""


def prepare_all(tools: Iterable[Tool], log: Path, say: Callable[[str], None]) -> dict[str, list[str]]:
    return {tool.name: tool.prepare(log, say) for tool in tools if isinstance(tool, NeedsPreparing)}


# In a worker: what `prepare` returned for each of the running step's tools, by name.
prepared: dict[str, list[str]] = {}
