"""The value that an action may return, besides writing its files."""

from msgspec import Struct


class Result(Struct, frozen=True):
    """An action's messages and verdict. They are stored with its outputs, so a cached step repeats them.

    `summary` is shown when the step runs or is named on the command line. `warnings` are always shown. A check that
    finds a fault still writes its report, and sets `fault` to the text of an EdgeError. The engine then publishes the
    report, fails the task and removes the outputs of the steps that depend on it.
    """

    summary: str = ""
    warnings: tuple[str, ...] = ()
    fault: str = ""
    skippable: bool = False  # Whether the fault is skippable: see EdgeError.


def warning(text: str) -> Result:
    """The action of a step that only gives a warning."""
    return Result(warnings=(text,))
