"""What an action has to tell, beside its files."""

from msgspec import Struct


class Result(Struct, frozen=True):
    """The words and the verdict of an action. They are stored with its outputs, so a cached step repeats them.

    `summary` is shown when the step runs or is named on the command line; `warnings` are always shown. A check that
    finds a fault writes its report all the same and sets `fault` to the text of an EdgeError: the report is published,
    the task fails, and the outputs downstream are removed.
    """

    summary: str = ""
    warnings: tuple[str, ...] = ()
    fault: str = ""
    skippable: bool = False  # Of the fault: see EdgeError.
