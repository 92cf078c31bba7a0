"""The interface of a tool: how it is identified in a step's key, and how it is prepared."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable


class Memory(Protocol):
    """The engine's cache between runs. With it, identifying a tool usually starts no process."""

    def digest(self, path: Path) -> str: ...

    def answer(self, question: str, find: Callable[[], list[str]]) -> list[str]: ...


class Tool(Protocol):
    @property
    def name(self) -> str: ...

    def identity(self, memory: Memory) -> str:
        """Return a text that changes whenever the tool's results might. It must hold no path."""


@runtime_checkable
class NeedsPreparing(Protocol):
    """A tool that is installed or looked for only when a step is about to run."""

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Make the tool ready, and return its paths. They are not part of any key."""


def prepare_all(tools: Iterable[Tool], log: Path, say: Callable[[str], None]) -> dict[str, list[str]]:
    return {tool.name: tool.prepare(log, say) for tool in tools if isinstance(tool, NeedsPreparing)}


# In a worker: what `prepare` returned for each of the running step's tools, by name.
prepared: dict[str, list[str]] = {}
