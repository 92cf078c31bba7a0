"""Sorts the board's `model_flags` into those that another build system can take and those that it cannot."""

import re
import shlex
from dataclasses import dataclass

_OPTIMISATION = re.compile(r"-O\w|-f[\w=-]+", re.ASCII)
_MACRO = re.compile(r"-D([A-Za-z_]\w*)(?:=([\w.+-]+))?", re.ASCII)


@dataclass(frozen=True)
class Flags:
    optimisation: list[str]
    macros: dict[str, str]  # They turn on code for the board's own chip.
    left_out: list[str]  # All other flags, except -m flags: the other build chooses the CPU and the ABI.

    @classmethod
    def parse(cls, text: str) -> "Flags":
        words = [word for word in shlex.split(text) if not word.startswith("-m")]
        return cls(
            [word for word in words if _OPTIMISATION.fullmatch(word)],
            {macro[1]: macro[2] or "1" for macro in map(_MACRO.fullmatch, words) if macro},
            [word for word in words if not _OPTIMISATION.fullmatch(word) and not _MACRO.fullmatch(word)],
        )

    @property
    def for_pragma(self) -> list[str]:
        return [word.removeprefix("-f").removeprefix("-") for word in self.optimisation]
